package main

import (
	"fmt"
	"log"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// gates names the feature gate that a resource needs besides --runtime-config. No server tells this, so
// switches.gate checks it against what a server with the default gates serves.
var gates = map[string]string{
	"clustertrustbundles":      "ClusterTrustBundle",
	"compositepodgroups":       "CompositePodGroup",
	"evictionrequests":         "EvictionRequestAPI",
	"evictions":                "EvictionRequestAPI",
	"podcertificaterequests":   "PodCertificateRequest",
	"podgroups":                "GenericWorkload",
	"pods/resize":              "InPlacePodVerticalScaling",
	"storageversionmigrations": "StorageVersionMigrator",
	"workloads":                "GenericWorkload",
}

// printServed lists every resource and subresource that the server has.
func printServed(server reference) {
	for _, version := range servedVersions(server) {
		var list meta.APIResourceList
		server.get(rootOf(version), &list)
		for _, resource := range list.APIResources {
			fmt.Println(version.String() + "/" + resource.Name)
		}
	}
}

// switches holds what servers with other flags than the reference's have said.
type switches struct {
	byDefault, withDefaultGates []string
	// features has each gate's default.
	features map[string]bool
}

// readSwitches reads the files that `generate` has left beside the server's folder.
func readSwitches(server reference) switches {
	var version struct{ Major, Minor string }
	server.get("/version", &version)
	features := map[string]bool{}
	for _, row := range strings.Split(server.file("../features-"+version.Major+"."+version.Minor), "\n")[1:] {
		words := strings.Fields(row)
		features[words[1]] = slices.Contains(words, "on")
	}
	return switches{
		byDefault:        strings.Fields(server.file("../served-by-default")),
		withDefaultGates: strings.Fields(server.file("../served-with-default-gates")),
		features:         features,
	}
}

// isOff tells whether the resource needs --runtime-config.
func (s switches) isOff(version schema.GroupVersion, resource string) bool {
	isPrerelease := strings.Contains(version.Version, "alpha") || strings.Contains(version.Version, "beta")
	return isPrerelease && !slices.Contains(s.byDefault, version.String()+"/"+resource)
}

// gate names the feature gate that the resource or subresource needs, if any.
func (s switches) gate(version schema.GroupVersion, resource string) string {
	parent, _, _ := strings.Cut(resource, "/")
	isOn := func(resource string) bool {
		on, exists := s.features[gates[resource]]
		return on || !exists
	}
	expected := isOn(resource) && isOn(parent)
	if served := slices.Contains(s.withDefaultGates, version.String()+"/"+resource); served != expected {
		log.Printf("%s/%s: served with the default gates is %t; mend `gates` in switches.go", version, resource, served)
	}
	if _, exists := s.features[gates[resource]]; !exists {
		return ""
	}
	return gates[resource]
}
