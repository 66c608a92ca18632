package skegtest_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"skeg.dev/skegtest"
)

func create(t *testing.T, config *rest.Config, name string) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return core.NewForConfigOrDie(config).Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{})
}

func mustCreate(t *testing.T, config *rest.Config, name string) *corev1.Secret {
	t.Helper()
	secret, err := create(t, config, name)
	if err != nil {
		t.Fatal(err)
	}
	return secret
}

func expect(t *testing.T, config *rest.Config, expected ...string) {
	t.Helper()
	list, err := core.NewForConfigOrDie(config).Secrets("default").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	if !slices.Equal(names, expected) {
		t.Fatalf("the Secrets are %q, and should be %q", names, expected)
	}
}

func TestStart(t *testing.T) {
	config := skegtest.Start(t)
	mustCreate(t, config, "one")
	expect(t, config, "one")
}

func TestEachTestHasItsOwnFork(t *testing.T) {
	base := skegtest.New(t)
	mustCreate(t, base.Config, "common")
	for _, name := range []string{"one", "two"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := base.Fork(t)
			cluster.Checkpoint("start")
			mustCreate(t, cluster.Config, name)
			expect(t, cluster.Config, "common", name)
			cluster.Reset("start")
			expect(t, cluster.Config, "common")
		})
	}
}

func TestAWriteWhoseAnswerIsLostIsMade(t *testing.T) {
	cluster := skegtest.New(t)
	cluster.Inject(skegtest.Rule{Fault: "lost-answer", Verb: "create", Resource: "secrets"})
	mustCreate(t, cluster.TestConfig, "spared")
	if pending := cluster.PendingFaults(); pending != 1 {
		t.Fatalf("%d faults are pending", pending)
	}
	if _, err := create(t, cluster.Config, "one"); !errors.IsTimeout(err) {
		t.Fatalf("the answer should be lost, and is %v", err)
	}
	expect(t, cluster.Config, "one", "spared")
}

func TestTheClockMoves(t *testing.T) {
	cluster := skegtest.New(t)
	cluster.AdvanceClock(time.Hour)
	created := mustCreate(t, cluster.Config, "one").CreationTimestamp
	if time.Until(created.Time) < 50*time.Minute {
		t.Fatalf("the Secret was created at %v", created)
	}
}
