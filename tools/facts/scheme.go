package main

import (
	admission "k8s.io/api/admission/v1"
	apidiscovery "k8s.io/api/apidiscovery/v2"
	core "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clients "k8s.io/client-go/kubernetes/scheme"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	registrationv1beta1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1beta1"
)

// newScheme knows every version that the reference server serves or stores.
func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clients.AddToScheme, admission.AddToScheme, apidiscovery.AddToScheme, extensionsv1.AddToScheme,
		extensionsv1beta1.AddToScheme, registrationv1.AddToScheme, registrationv1beta1.AddToScheme,
	)
	check(builder.AddToScheme(scheme))
	return scheme
}

// envelopes are the kinds that cross the wire without being a resource.
var envelopes = []any{
	meta.APIGroup{}, meta.APIGroupList{}, meta.APIResourceList{}, meta.APIVersions{},
	meta.CreateOptions{}, meta.DeleteOptions{}, meta.GetOptions{}, meta.ListOptions{}, meta.PatchOptions{},
	meta.UpdateOptions{}, meta.TableOptions{}, meta.Table{}, meta.Status{}, meta.WatchEvent{},
	meta.PartialObjectMetadata{}, meta.PartialObjectMetadataList{},
	apidiscovery.APIGroupDiscoveryList{}, admission.AdmissionReview{}, extensionsv1.ConversionReview{},
	core.PodLogOptions{}, core.RangeAllocation{},
}
