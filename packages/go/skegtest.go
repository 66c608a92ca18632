// Package skegtest gives each test a Kubernetes cluster of its own. It needs the program skeg on the PATH.
package skegtest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// The command ends when its input closes, so the cluster never outlives this process.
var hold = []string{"--", "sh", "-c", `echo "$SKEG_TEST_KUBECONFIG"; exec cat`}

// A Cluster is a throwaway cluster. It stops with the test that has started it, and its methods
// fail that test if they go wrong.
type Cluster struct {
	// Config is for the code under test.
	Config *rest.Config
	// TestConfig is for the test's own requests, which get no faults.
	TestConfig *rest.Config
	// Kubeconfig is the path of a file with what Config has.
	Kubeconfig string

	t       testing.TB
	control *http.Client
}

// A Rule says which requests get a fault. A field that is left out matches all, and Count is then 1.
type Rule struct {
	// Fault is conflict, too-many-requests, internal-error, lost-answer, restart, dropped-watch,
	// late-watch or expired-watch.
	Fault     string `json:"fault"`
	Verb      string `json:"verb,omitempty"`
	Resource  string `json:"resource,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	User      string `json:"user,omitempty"`
	Count     int    `json:"count,omitempty"`
}

// Start is New for a test that needs only the cluster's Config.
func Start(t testing.TB, flags ...string) *rest.Config {
	t.Helper()
	return New(t, flags...).Config
}

// New starts a cluster with these flags of `skeg run`. Under `skeg run`, that one's flags count instead.
func New(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	if enclosing := os.Getenv("SKEG_TEST_KUBECONFIG"); enclosing != "" {
		return connect(t, enclosing).Fork(t)
	}
	command := exec.Command("skeg", append(append([]string{"run"}, flags...), hold...)...)
	command.Stderr = os.Stderr
	input, err := command.StdinPipe()
	check(t, err)
	output, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() {
		check(t, input.Close())
		check(t, command.Wait())
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	path := strings.TrimSuffix(line, "\n")
	if path == "" {
		t.Fatal("skeg did not start a throwaway cluster; see its standard error")
	}
	return connect(t, path)
}

// Fork starts another cluster with this one's present objects, for the test t.
func (c *Cluster) Fork(t testing.TB) *Cluster {
	t.Helper()
	var answer struct{ TestKubeconfig string }
	c.call(t, http.MethodPost, "fork", nil, &answer)
	fork := connect(t, answer.TestKubeconfig)
	t.Cleanup(func() { fork.call(t, http.MethodPost, "stop", nil, nil) })
	return fork
}

// Checkpoint saves the objects under a name.
func (c *Cluster) Checkpoint(name string) {
	c.t.Helper()
	c.call(c.t, http.MethodPut, "checkpoints/"+url.PathEscape(name), nil, nil)
}

// Reset brings back the objects of a checkpoint.
func (c *Cluster) Reset(name string) {
	c.t.Helper()
	c.call(c.t, http.MethodPost, "checkpoints/"+url.PathEscape(name)+"/reset", nil, nil)
}

// AdvanceClock moves the clock forward by whole seconds.
func (c *Cluster) AdvanceClock(duration time.Duration) {
	c.t.Helper()
	c.call(c.t, http.MethodPost, "clock", map[string]int64{"seconds": int64(duration / time.Second)}, nil)
}

// Inject makes the next matching requests go wrong.
func (c *Cluster) Inject(rule Rule) {
	c.t.Helper()
	c.call(c.t, http.MethodPost, "faults", rule, nil)
}

// PendingFaults says how many of the faults that were asked for have yet to happen.
func (c *Cluster) PendingFaults() int {
	c.t.Helper()
	var answer struct{ Pending int }
	c.call(c.t, http.MethodGet, "faults", nil, &answer)
	return answer.Pending
}

func connect(t testing.TB, testKubeconfig string) *Cluster {
	t.Helper()
	kubeconfig := filepath.Join(filepath.Dir(testKubeconfig), "kubeconfig")
	cluster := &Cluster{Config: load(t, kubeconfig), TestConfig: load(t, testKubeconfig), Kubeconfig: kubeconfig, t: t}
	var err error
	cluster.control, err = rest.HTTPClientFor(cluster.TestConfig)
	check(t, err)
	return cluster
}

func load(t testing.TB, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)
	// client-go's own limit of five requests a second would set the pace of every test.
	config.QPS = -1
	return config
}

func (c *Cluster) call(t testing.TB, method, path string, body, answer any) {
	t.Helper()
	encoded, err := json.Marshal(body)
	check(t, err)
	request, err := http.NewRequest(method, c.TestConfig.Host+"/skeg/v1/"+path, bytes.NewReader(encoded))
	check(t, err)
	response, err := c.control.Do(request)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("skeg: %s %s: %s", method, path, text)
	}
	if answer != nil {
		check(t, json.Unmarshal(text, answer))
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("skeg: %v", err)
	}
}
