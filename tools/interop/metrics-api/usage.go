package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/kubernetes"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// podUsage reports for each pod the CPU that its annotation "usage" states. A warning says who was taken to ask.
type podUsage struct {
	rest.TableConvertor
	cluster kubernetes.Interface
}

func newPodUsage(cluster kubernetes.Interface) podUsage {
	return podUsage{rest.NewDefaultTableConvertor(metrics.Resource("pods")), cluster}
}

func (podUsage) New() runtime.Object     { return &metrics.PodMetrics{} }
func (podUsage) NewList() runtime.Object { return &metrics.PodMetricsList{} }
func (podUsage) NamespaceScoped() bool   { return true }
func (podUsage) GetSingularName() string { return "podmetrics" }
func (podUsage) Destroy()                {}

func (u podUsage) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	if user, ok := request.UserFrom(ctx); ok {
		warning.AddWarning(ctx, "", "asked by "+user.GetName())
	}
	selection := metav1.ListOptions{}
	if options.LabelSelector != nil {
		selection.LabelSelector = options.LabelSelector.String()
	}
	pods, err := u.cluster.CoreV1().Pods(request.NamespaceValue(ctx)).List(ctx, selection)
	if err != nil {
		return nil, err
	}
	list := &metrics.PodMetricsList{}
	for _, pod := range pods.Items {
		cpu, err := resource.ParseQuantity(pod.Annotations["usage"])
		if err != nil {
			continue
		}
		list.Items = append(list.Items, metrics.PodMetrics{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			Timestamp:  metav1.Now(),
			Window:     metav1.Duration{Duration: time.Second},
			Containers: []metrics.ContainerMetrics{
				{Name: pod.Spec.Containers[0].Name, Usage: corev1.ResourceList{corev1.ResourceCPU: cpu}},
			},
		})
	}
	return list, nil
}
