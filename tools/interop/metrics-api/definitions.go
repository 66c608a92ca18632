package main

import (
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// definitions outlines the types that the server's routes name, in place of generated code.
func definitions(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	outlines := map[string]common.OpenAPIDefinition{}
	for _, name := range []string{
		"k8s.io/apimachinery/pkg/apis/meta/v1.APIGroup",
		"k8s.io/apimachinery/pkg/apis/meta/v1.APIGroupList",
		"k8s.io/apimachinery/pkg/apis/meta/v1.APIResourceList",
		"k8s.io/apimachinery/pkg/version.Info",
		"k8s.io/metrics/pkg/apis/metrics/v1beta1.PodMetrics",
		"k8s.io/metrics/pkg/apis/metrics/v1beta1.PodMetricsList",
	} {
		outline := spec.SchemaProps{Type: []string{"object"}, Description: "An outline of " + name}
		outlines[name] = common.OpenAPIDefinition{Schema: spec.Schema{SchemaProps: outline}}
	}
	return outlines
}
