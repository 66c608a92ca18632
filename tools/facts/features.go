package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
	_ "k8s.io/kubernetes/pkg/features"
)

// printFeatures lists the feature gates of a server that has the defaults. Its metrics have each gate's stage and
// default. Whether a gate is locked, and which others it needs, only the Go module tells.
func printFeatures(server reference) {
	specs := feature.DefaultMutableFeatureGate.GetAll()
	var dependencies map[featuregate.Feature][]featuregate.Feature
	if gates, ok := feature.DefaultMutableFeatureGate.(interface {
		Dependencies() map[featuregate.Feature][]featuregate.Feature
	}); ok {
		dependencies = gates.Dependencies()
	}

	pattern := regexp.MustCompile(`kubernetes_feature_enabled{name="(\w+)",stage="(\w*)"} (\d)`)
	for _, match := range pattern.FindAllStringSubmatch(string(server.body("/metrics")), -1) {
		name := featuregate.Feature(match[1])
		if name == "AllAlpha" || name == "AllBeta" {
			continue
		}
		row := line{"feature", string(name), cmp.Or(strings.ToLower(match[2]), "ga")}
		row.flag("on", match[3] == "1")
		row.flag("locked", specs[name].LockToDefault)
		var needs []string
		for _, dependency := range dependencies[name] {
			needs = append(needs, string(dependency))
		}
		row.pair("needs", needs...)
		fmt.Println(row)
	}
}
