//! `--kubernetes-version` above the source's own.

use super::{folder_with, run};

/// One obstacle in each object but the first, which gives the dump its version.
const DUMP: &str = "
--- {apiVersion: v1, kind: Node, metadata: {name: new}, status: {nodeInfo: {kubeletVersion: v1.34.3}}}
--- {apiVersion: v1, kind: Node, metadata: {name: old}, status: {nodeInfo: {kubeletVersion: v1.33.5}}}
--- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: a, parameters: {a: b},
     metadata: {name: fast, managedFields: [{manager: tuner, operation: Update, apiVersion: storage.k8s.io/v1beta1}]}}
--- {apiVersion: v1, kind: PodTemplate, metadata: {name: octal}, template:
     {spec: {hostAliases: [{ip: 010.0.0.1, hostnames: [a]}], containers: [{name: a, image: a}]}}}
--- {apiVersion: v1, kind: Service, metadata: {name: front}, spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}
";

#[test]
fn each_obstacle_is_named_for_the_release_that_brings_it() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let doctor = |version: &str| {
        run(
            folder.path(),
            &format!("doctor --from dump.yaml -o json --kubernetes-version {version}"),
        )
        .findings()
    };
    assert!(doctor("1.34").is_empty());
    assert_eq!(doctor("1.35"), ["removed-api fast"]);
    assert_eq!(
        doctor("1.37"),
        [
            "kubelet-too-old old",
            "removed-api fast",
            "invalid-field octal",
            "api-warning front"
        ]
    );
}
