//! Tests of PersistentVolumes and PersistentVolumeClaims.

use crate::harness::Subject;

fn claim() -> Subject {
    Subject::namespaced(
        "v1 PersistentVolumeClaim",
        "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}",
    )
}

fn volume() -> Subject {
    let spec = "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: \
                disk, volumeHandle: a}}";
    Subject::cluster_wide("v1 PersistentVolume", spec)
}

fn affinity(key: &str, value: &str) -> String {
    let expression = format!("{{key: {key}, operator: In, values: [{value}]}}");
    format!(
        "nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{expression}]}}]}}}}"
    )
}

#[test]
fn a_claim_needs_a_mode_and_a_size() {
    claim().at("spec").creates(&[
        (
            "accessModes: [ReadWriteOncePod, ReadOnlyMany]",
            "Forbidden .accessModes",
        ),
        (
            "resources: {requests: null}",
            "Required .resources[storage]",
        ),
        (
            "dataSourceRef: {kind: Pod, name: a}",
            "Invalid .dataSource, Invalid .dataSourceRef",
        ),
    ]);
    claim().at("spec").becomes(&[
        (
            "dataSource: {kind: PersistentVolumeClaim, name: a}",
            "{volumeMode: Filesystem, dataSourceRef: {name: a}}",
        ),
        ("dataSource: {kind: Pod, name: a}", "dataSource: null"),
        (
            "dataSourceRef: {kind: PersistentVolumeClaim, name: a, namespace: b}",
            "dataSourceRef: null",
        ),
    ]);
}

#[test]
fn only_a_bound_claim_can_grow() {
    let size = |size| format!("resources: {{requests: {{storage: {size}}}}}");
    claim().at("spec").updates(&[
        ("{volumeName: a, storageClassName: b}", ""),
        (&size("3Gi"), "Forbidden spec"),
    ]);
    let bound =
        claim().with("{spec: {volumeName: a}, status: {phase: Bound, capacity: {storage: 2Gi}}}");
    bound.at("spec").updates(&[
        (&size("3Gi"), ""),
        (&size("1Gi"), "Forbidden .resources.requests.storage"),
        ("volumeName: b", "Forbidden spec"),
    ]);
    bound.at("status").updates_through(
        "status",
        &[(
            "allocatedResources: {cpu: '1'}",
            "NotSupported .allocatedResources",
        )],
    );
    bound.shows(&[(
        "status: {accessModes: [ReadWriteOnce]}",
        "Bound|a|2Gi|RWO||<unset>|5m|Filesystem",
    )]);
}

#[test]
fn a_volume_has_one_sound_source() {
    volume().at("spec").creates(&[
        ("csi: null", "Required spec"),
        ("nfs: {server: a, path: /}", "Forbidden .csi"),
        (
            "csi: {nodeExpandSecretRef: {name: a}}",
            "Required .csi.nodeExpandSecretRef.namespace",
        ),
        (
            "{csi: null, local: {path: /data}}",
            "Required .nodeAffinity",
        ),
        (
            "{csi: null, hostPath: {path: /./}, persistentVolumeReclaimPolicy: Recycle}",
            "Forbidden .persistentVolumeReclaimPolicy",
        ),
        ("capacity: {cpu: '1'}", "NotSupported .capacity"),
    ]);
    volume().at("spec").warns(&[(
        "persistentVolumeReclaimPolicy: Recycle",
        ".persistentVolumeReclaimPolicy",
    )]);
    volume().shows(&[(
        "spec: {claimRef: {namespace: a, name: b}}",
        "1Gi|RWO|Retain|Pending|a/b||<unset>||5m|Filesystem",
    )]);
}

#[test]
fn a_volume_stays_where_it_is() {
    volume().at("spec").with(&affinity("beta.kubernetes.io/os", "linux")).updates(&[
        ("{capacity: {storage: 2Gi}, csi: {controllerExpandSecretRef: {name: a, namespace: b}}}", ""),
        ("csi: {volumeHandle: b}", "Forbidden .persistentvolumesource"),
        ("volumeMode: Block", "Invalid volumeMode"),
        (&affinity("kubernetes.io/os", "linux"), ""),
        (&affinity("kubernetes.io/os", "windows"), "Invalid nodeAffinity"),
    ]);
}

#[test]
fn a_volume_remembers_when_its_phase_changed() {
    let earlier = "lastPhaseTransitionTime: '2020-01-01T00:00:00Z'";
    let volume = volume().at("status").with(earlier);
    volume.becomes_through("status", &[("lastPhaseTransitionTime: null", earlier)]);
    let stamp = |object: &skeg_object::Value| {
        object["status"]["lastPhaseTransitionTime"]
            .text()
            .to_owned()
    };
    assert!(stamp(&volume.updated("status", "phase: Bound")) > stamp(&volume.stored()));
}
