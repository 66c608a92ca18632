//! Tests of the kinds in the `storage.k8s.io` group.

use skeg_release::Minor;

use crate::harness::Subject;

fn subject(kind: &str, fields: &str) -> Subject {
    Subject::cluster_wide(&format!("storage.k8s.io/v1 {kind}"), fields)
}

#[test]
fn a_storage_class_is_fixed_but_for_expansion_and_topology() {
    let class = subject("StorageClass", "provisioner: example.com/Disk");
    let term = "{matchLabelExpressions: [{key: zone, values: [a]}]}";
    class.creates(&[
        ("provisioner: null", "Required provisioner"),
        (
            "{reclaimPolicy: Recycle, parameters: {'': a}}",
            "NotSupported reclaimPolicy, Invalid parameters",
        ),
        (
            &format!("allowedTopologies: [{term}, {term}]"),
            "Duplicate allowedTopologies[1].matchLabelExpressions",
        ),
    ]);
    class.updates(&[
        (
            &format!("{{allowVolumeExpansion: true, allowedTopologies: [{term}]}}"),
            "",
        ),
        (
            "{parameters: {a: b}, reclaimPolicy: Retain}",
            "Forbidden parameters, Forbidden reclaimPolicy",
        ),
        (
            "volumeBindingMode: WaitForFirstConsumer",
            "Invalid volumeBindingMode",
        ),
    ]);
    class.shows(&[("{}", "example.com/Disk|Delete|Immediate|false|5m")]);
}

#[test]
fn an_attributes_class_has_fixed_parameters() {
    let class = subject(
        "VolumeAttributesClass",
        "{driverName: disk, parameters: {iops: '1'}}",
    );
    class.creates(&[("parameters: null", "Required parameters")]);
    class.updates(&[(
        "{driverName: other, parameters: {iops: '2'}}",
        "Forbidden driverName, Forbidden parameters",
    )]);
}

#[test]
fn a_driver_keeps_how_it_attaches_and_counts_changes_from_zero() {
    let driver = subject("CSIDriver", "spec: {}");
    driver.at("spec").becomes(&[(
        "nodeAllocatableUpdatePeriodSeconds: 5",
        "{nodeAllocatableUpdatePeriodSeconds: null, seLinuxMount: false}",
    )]);
    driver.at("spec").creates(&[
        (
            "volumeLifecycleModes: [Other]",
            "NotSupported .volumeLifecycleModes",
        ),
        (
            "tokenRequests: [{expirationSeconds: 599}, {}]",
            "Invalid .tokenRequests[0].expirationSeconds, Duplicate .tokenRequests[1].audience",
        ),
    ]);
    driver
        .at("spec")
        .updates(&[("attachRequired: false", "Invalid .attachedRequired")]);
    driver.becomes_through(
        "",
        &[
            ("{}", "metadata: {generation: null}"),
            ("spec: {podInfoOnMount: true}", "metadata: {generation: 1}"),
        ],
    );
    driver.shows(&[("{}", "true|false|false|<unset>|false|Persistent|5m")]);
}

#[test]
fn a_nodes_drivers_come_and_go_but_do_not_change() {
    let node = subject("CSINode", "spec: {drivers: [{name: disk, nodeID: one}]}").at("spec");
    node.creates(&[
        (
            "drivers: [{name: a, nodeID: b}, {name: a}]",
            "Duplicate .drivers[1].name, Required .drivers[1].nodeID",
        ),
        (
            "drivers: [{name: a, nodeID: b, topologyKeys: [c, c]}]",
            "Duplicate .drivers[0]",
        ),
    ]);
    node.updates(&[
        ("drivers: [{name: other, nodeID: two}]", ""),
        ("drivers: [{name: disk, nodeID: two}]", "Invalid .drivers"),
    ]);
}

#[test]
fn a_capacity_report_keeps_its_class_and_place() {
    let report = Subject::namespaced(
        "storage.k8s.io/v1 CSIStorageCapacity",
        "storageClassName: fast",
    );
    report.creates(&[(
        "{capacity: '-1', storageClassName: null}",
        "Invalid capacity, Invalid storageClassName",
    )]);
    report.updates(&[
        ("capacity: 1Gi", ""),
        (
            "{nodeTopology: {}, storageClassName: slow}",
            "Invalid nodeTopology, Invalid storageClassName",
        ),
    ]);
}

#[test]
fn an_attachment_names_a_volume_or_holds_a_csi_one() {
    let named = subject(
        "VolumeAttachment",
        "spec: {attacher: disk, nodeName: one, source: {persistentVolumeName: data}}",
    );
    named.at("spec").creates(&[
        ("source: null", "Required .source"),
        ("source: {inlineVolumeSpec: {}}", "Forbidden .source"),
    ]);
    named.updates(&[("spec: {nodeName: two}", "Invalid spec")]);
    named.at("status").becomes_through(
        "status",
        &[(
            "attachError: {message: full, errorCode: 8}",
            "attachError: {errorCode: null}",
        )],
    );

    let source = "{persistentVolumeName: null, \
                  inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: disk, volumeHandle: a}}}";
    named
        .at("spec.source")
        .with(source)
        .at("spec.source.inlineVolumeSpec")
        .creates(&[
            ("persistentVolumeReclaimPolicy: Retain", ""),
            (
                "{capacity: {storage: 1}, volumeMode: Block, accessModes: []}",
                "Forbidden .capacity, Forbidden .volumeMode, Required .accessModes",
            ),
            ("{csi: null, hostPath: {path: /data}}", "Required .csi"),
        ]);
}

#[test]
fn a_nodes_volume_limit_can_change_since_1_35() {
    let node = subject("CSINode", "spec: {drivers: [{name: a, nodeID: b}]}").at("spec.drivers[0]");
    let limit = "allocatable: {count: 3}";
    node.updates(&[(limit, "Invalid spec.drivers")]);
    node.on(Minor::V1_35)
        .updates(&[(limit, ""), ("nodeID: c", "Invalid spec.drivers")]);
}
