package main

import (
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const podMetrics = "io.k8s.metrics.pkg.apis.metrics.v1beta1.PodMetrics"

// definitions outlines the types that the server's routes name, in place of generated code.
func definitions(refer common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	outlines := map[string]common.OpenAPIDefinition{}
	for _, name := range []string{
		"io.k8s.apimachinery.pkg.apis.meta.v1.APIGroup",
		"io.k8s.apimachinery.pkg.apis.meta.v1.APIGroupList",
		"io.k8s.apimachinery.pkg.apis.meta.v1.APIResourceList",
		"io.k8s.apimachinery.pkg.version.Info",
		podMetrics,
	} {
		outlines[name] = common.OpenAPIDefinition{Schema: object(name, "kind", spec.StringProperty())}
	}
	items := spec.ArrayProperty(&spec.Schema{SchemaProps: spec.SchemaProps{Ref: refer(podMetrics)}})
	list := object(podMetrics+"List", "items", items)
	outlines[podMetrics+"List"] = common.OpenAPIDefinition{Schema: list, Dependencies: []string{podMetrics}}
	return outlines
}

func object(name, field string, schema *spec.Schema) spec.Schema {
	return *new(spec.Schema).Typed("object", "").WithDescription("An outline of "+name).SetProperty(field, *schema)
}
