package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// definition is the part of an OpenAPI schema that Go's types do not tell.
type definition struct {
	Ref        string `json:"$ref"`
	Default    json.RawMessage
	Enum       []string
	Required   []string
	Properties map[string]definition
	Items      *definition
	Values     *definition                             `json:"additionalProperties"`
	ListType   string                                  `json:"x-kubernetes-list-type"`
	ListKeys   []string                                `json:"x-kubernetes-list-map-keys"`
	MapType    string                                  `json:"x-kubernetes-map-type"`
	Unions     json.RawMessage                         `json:"x-kubernetes-unions"`
	Kinds      []struct{ Group, Version, Kind string } `json:"x-kubernetes-group-version-kind"`
}

// types collects the structs that the table must describe.
type types struct {
	known       map[schema.GroupVersionKind]reflect.Type
	definitions map[string]definition
	structs     map[string]reflect.Type
	kinds       map[reflect.Type]bool
	// visible holds the structs that clients see, as opposed to those that are only stored.
	visible map[reflect.Type]bool
}

func newTypes() *types {
	return &types{
		known:       newScheme().AllKnownTypes(),
		definitions: map[string]definition{},
		structs:     map[string]reflect.Type{},
		kinds:       map[reflect.Type]bool{},
		visible:     map[reflect.Type]bool{},
	}
}

// readOpenAPI keeps the definitions of one group version, and returns its paths.
func (t *types) readOpenAPI(server reference, root string) map[string]pathItem {
	var document struct {
		Paths      map[string]pathItem
		Components struct{ Schemas map[string]definition }
	}
	server.get("/openapi/v3"+root, &document)
	maps.Copy(t.definitions, document.Components.Schemas)
	return document.Paths
}

// readKinds takes the versions in which each type is published from OpenAPI v2. A document of v3 may name only its own.
func (t *types) readKinds(server reference) {
	var document struct{ Definitions map[string]definition }
	server.get("/openapi/v2", &document)
	for name, own := range t.definitions {
		if shared, found := document.Definitions[name]; found {
			own.Kinds = shared.Kinds
			t.definitions[name] = own
		}
	}
}

// ownCodec names the structs that marshal themselves.
var ownCodec = []string{
	"Time", "MicroTime", "Quantity", "IntOrString", "RawExtension", "FieldsV1",
	"JSON", "JSONSchemaPropsOrArray", "JSONSchemaPropsOrBool", "JSONSchemaPropsOrStringArray",
}

func packageName(t reflect.Type) string {
	return path.Base(path.Dir(t.PkgPath())) + "." + path.Base(t.PkgPath())
}

func openAPIPackage(t reflect.Type) string {
	return "io.k8s." + strings.ReplaceAll(strings.TrimPrefix(t.PkgPath(), "k8s.io/"), "/", ".")
}

func marshalsItself(t reflect.Type, format string) bool {
	_, found := reflect.PointerTo(t).MethodByName("Marshal" + format)
	return found
}

// spell gives the table's name for a type.
func spell(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + spell(t.Elem())
	case reflect.Map:
		return "map:" + spell(t.Elem())
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "bytes"
		}
		if marshalsItself(t, "") {
			return "wrapped:" + spell(t.Elem())
		}
		return "list:" + spell(t.Elem())
	case reflect.Interface:
		return "any"
	case reflect.Struct:
		if slices.Contains(ownCodec, t.Name()) {
			return t.Name()
		}
		if marshalsItself(t, "JSON") {
			log.Fatalf("%s needs a codec of its own", t)
		}
		return packageName(t) + "." + t.Name()
	default:
		return t.Kind().String()
	}
}

func jsonFields(t reflect.Type) (fields []reflect.StructField) {
	for i := range t.NumField() {
		if field := t.Field(i); field.IsExported() && field.Tag.Get("json") != "-" {
			fields = append(fields, field)
		}
	}
	return fields
}

func (t *types) addKind(kind reflect.Type, storedOnly bool) {
	t.kinds[kind] = true
	t.add(kind, storedOnly)
}

func (t *types) add(of reflect.Type, storedOnly bool) {
	switch of.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		t.add(of.Elem(), storedOnly)
	case reflect.Struct:
		name := spell(of)
		if slices.Contains(ownCodec, name) || t.visible[of] || (storedOnly && t.structs[name] != nil) {
			return
		}
		t.structs[name], t.visible[of] = of, !storedOnly
		for _, field := range jsonFields(of) {
			t.add(field.Type, storedOnly)
		}
	}
}

func (t *types) apiVersion(kind reflect.Type) string {
	if packageName(kind) == "meta.v1" {
		return "meta.k8s.io/v1"
	}
	for name, known := range t.known {
		if known == kind {
			return name.GroupVersion().String()
		}
	}
	log.Fatalf("%s is not in scheme.go", kind)
	return ""
}

func (t *types) print() {
	current := ""
	for _, name := range slices.Sorted(maps.Keys(t.structs)) {
		of := t.structs[name]
		if packageName(of) != current {
			current = packageName(of)
			fmt.Println(line{"package", current, openAPIPackage(of)})
		}
		published := t.definitions[openAPIPackage(of)+"."+of.Name()]
		row := line{"type", name}
		if t.kinds[of] {
			row.pair("kind", t.apiVersion(of))
		}
		row.flag("stored-only", !t.visible[of])
		row.flag("json-only", !marshalsItself(of, ""))
		row.pair("map", published.MapType)
		row.pair("unions", string(published.Unions))
		var versions []string
		for _, kind := range published.Kinds {
			versions = append(versions, schema.GroupVersion{Group: kind.Group, Version: kind.Version}.String())
		}
		row.pair("published", versions...)
		fmt.Println(row)
		for _, field := range jsonFields(of) {
			fmt.Println(t.fieldRow(of, field))
		}
	}
}

// publisher finds the definition that lists a struct's fields: its own, or that of a struct that inlines it.
func (t *types) publisher(of reflect.Type) definition {
	if own, found := t.definitions[openAPIPackage(of)+"."+of.Name()]; found {
		return own
	}
	for _, name := range slices.Sorted(maps.Keys(t.structs)) {
		for _, field := range jsonFields(t.structs[name]) {
			if field.Type == of && isInline(field) {
				if outer := t.publisher(t.structs[name]); outer.Properties != nil {
					return outer
				}
			}
		}
	}
	return definition{}
}

func isInline(field reflect.StructField) bool {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return field.Anonymous && name == ""
}

func (t *types) fieldRow(of reflect.Type, field reflect.StructField) line {
	options := strings.Split(field.Tag.Get("json"), ",")
	name := options[0]
	row := line{"  field", name, spell(field.Type)}
	if isInline(field) {
		row = line{"  inline", field.Name, spell(field.Type)}
	}
	if wire := strings.Split(field.Tag.Get("protobuf"), ","); len(wire) > 1 {
		row.pair("tag", wire[1])
	}
	if isInline(field) {
		return row
	}
	owner := t.publisher(of)
	published := owner.Properties[name]
	row.flag("omitempty", slices.Contains(options[1:], "omitempty"))
	row.flag("omitzero", slices.Contains(options[1:], "omitzero"))
	row.flag("required", slices.Contains(owner.Required, name))
	row.flag("bare-ref", published.Ref != "")
	row.pair("list", published.ListType)
	row.pair("keys", published.ListKeys...)
	row.pair("map", published.MapType)
	row.pair("patch", field.Tag.Get("patchStrategy"))
	row.pair("merge-key", field.Tag.Get("patchMergeKey"))
	if field.Type.Kind() != reflect.Struct {
		row.pair("default", string(published.Default))
	}
	for _, holder := range []*definition{&published, published.Items, published.Values} {
		if holder != nil && holder.Enum != nil {
			row.pair("enum", strings.ReplaceAll(string(must(json.Marshal(holder.Enum))), " ", `\u0020`))
		}
	}
	return row
}
