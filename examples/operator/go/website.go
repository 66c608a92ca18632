// Package operator runs a Deployment for each Website, and refuses those whose image is not pinned.
package operator

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type Website struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              WebsiteSpec   `json:"spec"`
	Status            WebsiteStatus `json:"status"`
}

type WebsiteSpec struct {
	Image    string `json:"image"`
	Replicas int32  `json:"replicas"`
}

type WebsiteStatus struct {
	Ready int32 `json:"ready"`
}

type WebsiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Website `json:"items"`
}

func (w *Website) DeepCopyObject() runtime.Object {
	clone := *w
	w.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	return &clone
}

func (l *WebsiteList) DeepCopyObject() runtime.Object {
	clone := WebsiteList{l.TypeMeta, *l.ListMeta.DeepCopy(), slices.Clone(l.Items)}
	for i := range l.Items {
		l.Items[i].ObjectMeta.DeepCopyInto(&clone.Items[i].ObjectMeta)
	}
	return &clone
}

func addToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Website{}, &WebsiteList{})
	metav1.AddToGroupVersion(scheme, version)
}
