// Package faults is an operator that can have one of three bugs, none of which a plain test finds.
//
// A ConfigMap in the namespace "tenants" is a tenant. Each gets a Secret with a port of its own,
// which is deleted with the tenant.
package faults

import (
	"context"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	Namespace   = "tenants"
	TenantLabel = "example.com/tenant"
)

// A Bug is one of those below, or empty for none.
type Bug string

const (
	// CreateIsNotIdempotent lets the server choose the Secret's name, so a retry makes a second one.
	CreateIsNotIdempotent Bug = "create"
	// TrustsStaleCache looks for a free port in the cache, which may lack the latest Secret.
	TrustsStaleCache Bug = "cache"
	// MissesDeletion ignores a deletion that the informer has only noticed in a new list.
	MissesDeletion Bug = "deletion"
)

type operator struct {
	bug     Bug
	client  *core.CoreV1Client
	tenants cache.SharedInformer
	secrets cache.SharedInformer
	queue   workqueue.TypedRateLimitingInterface[string]
}

// Run runs the operator until ctx is done.
func Run(ctx context.Context, config *rest.Config, bug Bug) error {
	o := &operator{
		bug:    bug,
		client: core.NewForConfigOrDie(config),
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()),
	}
	o.tenants = o.startInformer(ctx, "configmaps", &corev1.ConfigMap{})
	o.secrets = o.startInformer(ctx, "secrets", &corev1.Secret{})
	if _, err := o.tenants.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: o.enqueue, DeleteFunc: o.enqueue}); err != nil {
		return err
	}
	context.AfterFunc(ctx, o.queue.ShutDown)
	cache.WaitForCacheSync(ctx.Done(), o.tenants.HasSynced, o.secrets.HasSynced)
	for {
		name, isShutDown := o.queue.Get()
		if isShutDown {
			return nil
		}
		if err := o.reconcile(ctx, name); err != nil {
			o.queue.AddRateLimited(name)
		} else {
			o.queue.Forget(name)
		}
		o.queue.Done(name)
	}
}

func (o *operator) startInformer(ctx context.Context, resource string, example runtime.Object) cache.SharedInformer {
	source := cache.NewListWatchFromClient(o.client.RESTClient(), resource, Namespace, fields.Everything())
	informer := cache.NewSharedInformer(source, example, 0)
	go informer.RunWithContext(ctx)
	return informer
}

func (o *operator) enqueue(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok && o.bug != MissesDeletion {
		object = tombstone.Obj
	}
	if tenant, ok := object.(*corev1.ConfigMap); ok {
		o.queue.Add(tenant.Name)
	}
}

func (o *operator) reconcile(ctx context.Context, tenant string) error {
	secrets := o.client.Secrets(Namespace)
	_, exists, err := o.tenants.GetStore().GetByKey(Namespace + "/" + tenant)
	if err != nil {
		return err
	}
	if !exists {
		own := metav1.ListOptions{LabelSelector: TenantLabel + "=" + tenant}
		return secrets.DeleteCollection(ctx, metav1.DeleteOptions{}, own)
	}

	port, err := o.freePort(ctx)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{Data: map[string][]byte{"port": []byte(port)}}
	secret.Labels = map[string]string{TenantLabel: tenant}
	if o.bug == CreateIsNotIdempotent {
		secret.GenerateName = tenant + "-"
	} else {
		secret.Name = tenant
	}
	if _, err := secrets.Create(ctx, secret, metav1.CreateOptions{}); !errors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (o *operator) freePort(ctx context.Context) (string, error) {
	var taken []string
	if o.bug == TrustsStaleCache {
		for _, secret := range o.secrets.GetStore().List() {
			taken = append(taken, string(secret.(*corev1.Secret).Data["port"]))
		}
	} else {
		list, err := o.client.Secrets(Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return "", err
		}
		for _, secret := range list.Items {
			taken = append(taken, string(secret.Data["port"]))
		}
	}
	port := 8000
	for slices.Contains(taken, strconv.Itoa(port)) {
		port++
	}
	return strconv.Itoa(port), nil
}
