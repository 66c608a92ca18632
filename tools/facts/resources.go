package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// servedVersions lists group versions in the order of discovery.
func servedVersions(server reference) []schema.GroupVersion {
	versions := []schema.GroupVersion{{Version: "v1"}}
	var groups meta.APIGroupList
	server.get("/apis", &groups)
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: version.Version})
		}
	}
	return versions
}

func rootOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/v1"
	}
	return "/apis/" + version.String()
}

// keyPrefixes reads each resource's etcd prefix from the server's log, the only place that names them all.
func keyPrefixes(server reference) map[string]string {
	pattern := regexp.MustCompile(`resource="([^"]+)" path="<storage-prefix>/+([^"]+)"`)
	prefixes := map[string]string{}
	for _, match := range pattern.FindAllStringSubmatch(server.file("kube-apiserver.log"), -1) {
		prefixes[match[1]] = "/registry/" + match[2]
	}
	return prefixes
}

// storedKind finds the kind that a storageVersionHash stands for.
func (t *types) storedKind(hash string) schema.GroupVersionKind {
	for kind := range t.known {
		sum := sha256.Sum256([]byte(kind.Group + "/" + kind.Version + "/" + kind.Kind))
		if base64.StdEncoding.EncodeToString(sum[:8]) == hash {
			return kind
		}
	}
	log.Fatalf("no kind in scheme.go has the storage version hash %s", hash)
	return schema.GroupVersionKind{}
}

// pathItem is the part of an OpenAPI path that tells what a delete answers with.
type pathItem struct {
	Delete struct {
		Responses map[string]struct {
			Content map[string]struct{ Schema definition }
		}
	}
}

// returnsDeleted tells whether a delete answers with the object, not with a Status.
func returnsDeleted(paths map[string]pathItem, root string, resource meta.APIResource) bool {
	if resource.Namespaced {
		root += "/namespaces/{namespace}"
	}
	answer := paths[root+"/"+resource.Name+"/{name}"].Delete.Responses["200"].Content["application/json"]
	return strings.HasSuffix(answer.Schema.Ref, "."+resource.Kind)
}

// addLifecycle says in which release a version of a kind is deprecated, and what replaces it.
func addLifecycle(row *line, kind reflect.Type) {
	object := reflect.New(kind).Interface()
	if lifecycle, ok := object.(interface{ APILifecycleDeprecated() (int, int) }); ok {
		_, minor := lifecycle.APILifecycleDeprecated()
		row.pair("deprecated", strconv.Itoa(minor))
	}
	if lifecycle, ok := object.(interface{ APILifecycleRemoved() (int, int) }); ok {
		_, minor := lifecycle.APILifecycleRemoved()
		row.pair("removed", strconv.Itoa(minor))
	}
	if lifecycle, ok := object.(interface {
		APILifecycleReplacement() schema.GroupVersionKind
	}); ok {
		replacement := lifecycle.APILifecycleReplacement()
		row.pair("replacement", replacement.GroupVersion().String(), replacement.Kind)
	}
}

func printResources(server reference, types *types) {
	prefixes := keyPrefixes(server)
	switches := readSwitches(server)
	for _, version := range servedVersions(server) {
		root := rootOf(version)
		paths := types.readOpenAPI(server, root)
		var list meta.APIResourceList
		server.get(root, &list)
		for _, resource := range list.APIResources {
			owner := version
			if resource.Version != "" {
				owner = schema.GroupVersion{Group: resource.Group, Version: resource.Version}
			}
			types.addKind(types.known[owner.WithKind(resource.Kind)], false)
			if _, name, nested := strings.Cut(resource.Name, "/"); nested {
				row := line{"  subresource", name, owner.String(), resource.Kind}
				row.pair("verbs", resource.Verbs...)
				row.pair("gate", switches.gate(version, resource.Name))
				fmt.Println(row)
				continue
			}
			if list, found := types.known[version.WithKind(resource.Kind+"List")]; found {
				types.addKind(list, false)
			}
			row := line{"resource", resource.Name, version.String(), resource.Kind}
			row.pair("singular", resource.SingularName)
			row.flag("namespaced", resource.Namespaced)
			row.pair("verbs", resource.Verbs...)
			row.pair("short", resource.ShortNames...)
			row.pair("categories", resource.Categories...)
			row.flag("returns-deleted", returnsDeleted(paths, root, resource))
			if hash := resource.StorageVersionHash; hash != "" {
				stored := types.storedKind(hash)
				types.addKind(types.known[stored], true)
				prefix := cmp.Or(
					prefixes[version.WithResource(resource.Name).GroupResource().String()],
					prefixes[stored.GroupVersion().WithResource(resource.Name).GroupResource().String()],
				)
				if prefix == "" {
					log.Fatalf("the log names no key prefix for %s; start the server with -v=2", resource.Name)
				}
				row.pair("stored", stored.GroupVersion().String())
				row.pair("prefix", prefix)
			}
			addLifecycle(&row, types.known[version.WithKind(resource.Kind)])
			row.flag("off", switches.isOff(version, resource.Name))
			row.pair("gate", switches.gate(version, resource.Name))
			fmt.Println(row)
		}
	}
}
