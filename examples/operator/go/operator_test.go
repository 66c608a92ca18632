package operator

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// Nothing here names Skeg. Only the last two steps need it, as plain envtest has no controllers and no nodes.
func TestWebsite(t *testing.T) {
	ctx, cluster := t.Context(), start(t)
	site := &Website{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "blog"}, Spec: WebsiteSpec{"blog:latest", 2}}
	eventually(t, "the webhook refuses an image that is not pinned", func() bool {
		err := cluster.Create(ctx, site, client.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "pin the image")
	})

	site.Spec.Image = "blog:1.0"
	check(t, cluster.Create(ctx, site))
	eventually(t, "its pods become ready", func() bool {
		check(t, cluster.Get(ctx, client.ObjectKeyFromObject(site), site))
		return site.Status.Ready == 2
	})

	check(t, cluster.Delete(ctx, site))
	eventually(t, "its pods go with it", func() bool {
		var pods corev1.PodList
		check(t, cluster.List(ctx, &pods))
		return len(pods.Items) == 0
	})
}

// start runs a cluster and the operator until the test ends.
func start(t *testing.T) client.Client {
	environment := &envtest.Environment{
		CRDDirectoryPaths:     []string{"../crd.yaml"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../webhook.yaml"}},
	}
	config, err := environment.Start()
	check(t, err)
	t.Cleanup(func() { check(t, environment.Stop()) })

	local := environment.WebhookInstallOptions
	server := webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort, CertDir: local.LocalServingCertDir}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		WebhookServer: webhook.NewServer(server),
		Metrics:       metrics.Options{BindAddress: "0"},
	})
	check(t, err)
	check(t, AddTo(manager))
	stopped := make(chan error)
	go func() { stopped <- manager.Start(t.Context()) }()
	t.Cleanup(func() { check(t, <-stopped) })

	cluster, err := client.New(config, client.Options{Scheme: manager.GetScheme()})
	check(t, err)
	return cluster
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	poll := func(context.Context) (bool, error) { return holds(), nil }
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, poll) != nil {
		t.Fatal("never happened:", what)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
