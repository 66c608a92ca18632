package faults

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	core "k8s.io/client-go/kubernetes/typed/core/v1"

	"skeg.dev/skegtest"
)

// TestTenants knows nothing of faults. The variable BUG gives the operator a bug.
func TestTenants(t *testing.T) {
	cluster := skegtest.New(t, "--api-only")
	client := core.NewForConfigOrDie(cluster.TestConfig)
	ctx := t.Context()
	_, err := client.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: named(Namespace)}, metav1.CreateOptions{})
	check(t, err)
	go Run(ctx, cluster.Config, Bug(os.Getenv("BUG")))

	tenants := []string{"a", "b", "c"}
	for i, name := range tenants {
		_, err := client.ConfigMaps(Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{})
		check(t, err)
		awaitSecrets(t, client, tenants[:i+1])
	}
	for i, name := range tenants {
		check(t, client.ConfigMaps(Namespace).Delete(ctx, name, metav1.DeleteOptions{}))
		awaitSecrets(t, client, tenants[i+1:])
	}
}

// awaitSecrets waits until just these tenants have a Secret, and checks that no two have one port.
func awaitSecrets(t *testing.T, client *core.CoreV1Client, tenants []string) {
	t.Helper()
	var owners, ports []string
	err := wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, 30*time.Second, false, func(ctx context.Context) (bool, error) {
		list, err := client.Secrets(Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		owners, ports = nil, nil
		for _, secret := range list.Items {
			owners = append(owners, secret.Labels[TenantLabel])
			ports = append(ports, string(secret.Data["port"]))
		}
		return slices.Equal(slices.Compact(slices.Clone(owners)), tenants), nil
	})
	if err != nil || !slices.Equal(owners, tenants) {
		t.Fatalf("the Secrets are those of %q, and should be those of %q", owners, tenants)
	}
	slices.Sort(ports)
	if len(slices.Compact(ports)) != len(tenants) {
		t.Fatal("two tenants have the same port")
	}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
