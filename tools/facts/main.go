// Command facts prints the tables that say what each release of Kubernetes has. The script `generate` runs it.
//
// It is built once for each release, against that release's Go module, and joins the Go types with what a fresh
// reference server says about itself.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

// reference is a server started by tools/upstream.
type reference struct {
	dir, port string
}

func (r reference) file(name string) string {
	return strings.TrimSpace(string(must(os.ReadFile(filepath.Join(r.dir, name)))))
}

func (r reference) get(path string, into any) {
	check(json.Unmarshal(r.body(path), into))
}

func (r reference) body(path string) []byte {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.file("pki/apiserver.crt")))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	request := must(http.NewRequest(http.MethodGet, "https://127.0.0.1:"+r.port+path, nil))
	request.Header.Set("Authorization", "Bearer "+r.file("token"))
	response := must(client.Do(request))
	if response.StatusCode != http.StatusOK {
		log.Fatalf("GET %s: %s", path, response.Status)
	}
	body := must(io.ReadAll(response.Body))
	check(response.Body.Close())
	return body
}

// line is one row of the table: leading words, then flags and key=value pairs.
type line []string

func (l *line) flag(name string, on bool) {
	if on {
		*l = append(*l, name)
	}
}

func (l *line) pair(key string, values ...string) {
	value := strings.Join(values, ",")
	if strings.Contains(value, " ") {
		log.Fatalf("%s=%q would not be one word", key, value)
	}
	l.flag(key+"="+value, value != "")
}

func (l line) String() string { return strings.Join(l, " ") }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

const usage = `usage: facts features|served|types DIR PORT    as given to "tools/upstream up DIR PORT -- -v=2"
       facts merge FILE...                      one table for each release, the oldest first`

func main() {
	if len(os.Args) > 2 && os.Args[1] == "merge" {
		printMerged(os.Args[2:])
		return
	}
	if len(os.Args) != 4 {
		log.Fatal(usage)
	}
	server := reference{dir: os.Args[2], port: os.Args[3]}
	var version struct{ GitVersion string }
	server.get("/version", &version)
	fmt.Println(version.GitVersion)

	switch os.Args[1] {
	case "features":
		printFeatures(server)
	case "served":
		printServed(server)
	case "types":
		types := newTypes()
		printResources(server, types)
		types.readKinds(server)
		for _, envelope := range envelopes {
			types.addKind(reflect.TypeOf(envelope), false)
		}
		types.print()
	default:
		log.Fatal(usage)
	}
}
