//! Tests of Deployments, ReplicaSets, ReplicationControllers, StatefulSets, DaemonSets and
//! ControllerRevisions.

use skeg_release::Minor;

use crate::harness::Subject;

fn workload(kind: &str) -> Subject {
    let template =
        "{metadata: {labels: {app: shop}}, spec: {containers: [{name: app, image: shop}]}}";
    let fields =
        format!("spec: {{selector: {{matchLabels: {{app: shop}}}}, template: {template}}}");
    Subject::namespaced(&format!("apps/v1 {kind}"), &fields)
}

const CLAIM: &str = "volumeClaimTemplates: [{metadata: {name: data}, \
                     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";

#[test]
fn every_workload_needs_a_fixed_selector_and_pods_that_keep_running() {
    for kind in ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"] {
        let spec = workload(kind).at("spec");
        spec.creates(&[
            ("selector: {matchLabels: null}", "Invalid .selector"),
            (
                "selector: {matchLabels: {app: other}}",
                "Invalid .template.metadata.labels",
            ),
            ("minReadySeconds: -1", "Invalid .minReadySeconds"),
            (
                "template: {spec: {restartPolicy: Never}}",
                "NotSupported .template.spec.restartPolicy",
            ),
            (
                "template: {spec: {activeDeadlineSeconds: 5}}",
                "Forbidden .template.spec.activeDeadlineSeconds",
            ),
            (
                "template: {spec: {containers: []}}",
                "Required .template.spec.containers",
            ),
        ]);
        spec.warns(&[(
            "template: {spec: {nodeSelector: {beta.kubernetes.io/os: linux}}}",
            ".template.spec.nodeSelector[beta.kubernetes.io/os]",
        )]);
        let refusal = if kind == "StatefulSet" {
            "Forbidden spec"
        } else {
            "Invalid spec.selector"
        };
        spec.updates(&[(
            "selector: {matchExpressions: [{key: app, operator: Exists}]}",
            refusal,
        )]);
    }
}

#[test]
fn a_deployment_rolls_by_quarters_unless_told_otherwise() {
    workload("Deployment").at("spec").becomes(&[
        (
            "{}",
            "{replicas: 1, revisionHistoryLimit: 10, progressDeadlineSeconds: 600}",
        ),
        (
            "{}",
            "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}",
        ),
        (
            "{replicas: 0, strategy: {type: Recreate}}",
            "{replicas: 0, strategy: {rollingUpdate: null}}",
        ),
    ]);
}

#[test]
fn a_deployment_must_be_able_to_progress() {
    workload("Deployment").at("spec").creates(&[
        (
            "selector: null",
            "Required .selector, Invalid .template.metadata.labels",
        ),
        ("minReadySeconds: 600", "Invalid .progressDeadlineSeconds"),
        ("strategy: {type: Other}", "NotSupported .strategy"),
        (
            "strategy: {type: Recreate, rollingUpdate: {}}",
            "Forbidden .strategy.rollingUpdate",
        ),
    ]);
    workload("Deployment")
        .at("spec.strategy.rollingUpdate")
        .creates(&[
            (
                "{maxSurge: 0, maxUnavailable: 0%}",
                "Invalid .maxUnavailable",
            ),
            (
                "{maxSurge: 200%, maxUnavailable: 101%}",
                "Invalid .maxUnavailable",
            ),
            ("maxSurge: many", "Invalid .maxSurge"),
        ]);
}

#[test]
fn a_deployments_generation_follows_its_spec_and_annotations() {
    let deployment = workload("Deployment");
    deployment.becomes_through(
        "",
        &[
            ("spec: {replicas: 2}", "metadata: {generation: 2}"),
            (
                "metadata: {annotations: {a: b}}",
                "metadata: {generation: 2}",
            ),
            ("metadata: {labels: {a: b}}", "metadata: {generation: 1}"),
        ],
    );
    deployment.becomes_through(
        "status",
        &[(
            "{metadata: {labels: {a: b}}, status: {replicas: 1, terminatingReplicas: 1}}",
            "{metadata: {labels: null}, status: {replicas: 1, terminatingReplicas: null}}",
        )],
    );
}

#[test]
fn the_counts_in_a_status_must_add_up() {
    for kind in ["Deployment", "ReplicaSet", "StatefulSet"] {
        workload(kind).at("status").updates_through(
            "status",
            &[
                ("{replicas: 2, readyReplicas: 2, availableReplicas: 1}", ""),
                ("{replicas: 1, readyReplicas: 2}", "Invalid .readyReplicas"),
                (
                    "{replicas: 2, availableReplicas: 1}",
                    "Invalid .availableReplicas",
                ),
            ],
        );
    }
    for kind in ["Deployment", "DaemonSet", "StatefulSet"] {
        workload(kind)
            .at("status")
            .with("collisionCount: 2")
            .updates_through(
                "status",
                &[
                    ("collisionCount: 3", ""),
                    ("collisionCount: 1", "Invalid .collisionCount"),
                    ("collisionCount: null", "Invalid .collisionCount"),
                ],
            );
    }
}

#[test]
fn a_stateful_set_completes_its_claims_and_strategy() {
    workload("StatefulSet").at("spec").becomes(&[
        (CLAIM, "volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Pending}}]"),
        ("{}", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}"),
        ("updateStrategy: {type: RollingUpdate}", "updateStrategy: {rollingUpdate: null}"),
        (
            "updateStrategy: {rollingUpdate: {maxUnavailable: 2}}",
            "updateStrategy: {rollingUpdate: {partition: 0, maxUnavailable: null}}",
        ),
    ]);
}

#[test]
fn a_stateful_sets_pods_can_mount_its_claims() {
    let mounting = workload("StatefulSet").at("spec.template.spec.containers[0]");
    let mounting = mounting
        .with("volumeMounts: [{name: data, mountPath: /data}]")
        .at("spec");
    mounting.creates(&[
        (CLAIM, ""),
        (
            "{}",
            "NotFound .template.spec.containers[0].volumeMounts[0].name",
        ),
    ]);
}

#[test]
fn a_stateful_set_keeps_what_names_and_stores_its_pods() {
    let spec = workload("StatefulSet").at("spec");
    spec.creates(&[
        ("serviceName: a.b", "Invalid .serviceName"),
        ("ordinals: {start: -1}", "Invalid .ordinals.start"),
    ]);
    spec.updates(&[
        ("{replicas: 3, revisionHistoryLimit: 1, updateStrategy: {type: OnDelete, rollingUpdate: null}}", ""),
        ("serviceName: other", "Forbidden spec"),
        ("podManagementPolicy: Parallel", "Forbidden spec"),
        (CLAIM, "Forbidden spec"),
    ]);
}

#[test]
fn a_daemon_set_either_surges_or_leaves_a_gap() {
    workload("DaemonSet")
        .at("spec.updateStrategy.rollingUpdate")
        .creates(&[
            ("{maxSurge: 10%, maxUnavailable: 0}", ""),
            ("maxSurge: 1", "Invalid .maxSurge"),
            ("maxUnavailable: 0", "Required .maxUnavailable"),
        ]);
}

#[test]
fn a_daemon_set_counts_its_templates() {
    let count = |count| {
        format!(
            "metadata: {{annotations: {{deprecated.daemonset.template.generation: '{count}'}}}}"
        )
    };
    workload("DaemonSet").becomes_through(
        "",
        &[
            ("spec: {minReadySeconds: 1}", &count(1)),
            (&count(7), &count(1)),
            ("spec: {template: {spec: {hostNetwork: true}}}", &count(2)),
        ],
    );
}

#[test]
fn a_revision_holds_an_object_for_good() {
    let revision = Subject::namespaced("apps/v1 ControllerRevision", "{revision: 1, data: {a: 1}}");
    revision.creates(&[
        ("data: null", "Required data"),
        ("revision: -1", "Invalid revision"),
    ]);
    revision.updates(&[("revision: 2", ""), ("data: {a: 2}", "Invalid data")]);
    let owner = "{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: u, controller: true}";
    revision.shows(&[
        ("{}", "<none>|1|5m"),
        (
            &format!("metadata: {{ownerReferences: [{owner}]}}"),
            "daemonset.apps/logs|1|5m",
        ),
    ]);
}

#[test]
fn rows_show_readiness_and_the_template() {
    let status = "status: {replicas: 3, readyReplicas: 2}";
    workload("Deployment").shows(&[(status, "2/1|0|0|5m|app|shop|app=shop")]);
    workload("ReplicaSet").shows(&[(status, "1|3|2|5m|app|shop|app=shop")]);
    workload("StatefulSet").shows(&[(status, "2/1|5m|app|shop")]);
    workload("DaemonSet").shows(&[(
        "status: {desiredNumberScheduled: 4}",
        "4|0|0|0|0|<none>|5m|app|shop|app=shop",
    )]);
}

#[test]
fn a_replication_controller_selects_its_templates_labels() {
    let template =
        "{metadata: {labels: {app: shop}}, spec: {containers: [{name: app, image: shop}]}}";
    let controller = Subject::namespaced(
        "v1 ReplicationController",
        &format!("spec: {{template: {template}}}"),
    );
    controller.becomes(&[(
        "{}",
        "{metadata: {labels: {app: shop}}, spec: {replicas: 1, selector: {app: shop}}}",
    )]);
    controller.at("spec").creates(&[
        ("template: null", "Required .selector, Required .template"),
        (
            "selector: {app: other}",
            "Invalid .template.metadata.labels",
        ),
    ]);
    assert_eq!(
        controller
            .with("status: {replicas: 2}")
            .field("status.replicas")
            .as_deref(),
        Some("2")
    );
}

#[test]
fn a_stateful_set_of_1_37_has_max_unavailable_and_names_its_immutable_fields() {
    let spec = workload("StatefulSet").on(Minor::V1_37).at("spec");
    spec.becomes(&[("{}", "updateStrategy: {rollingUpdate: {maxUnavailable: 1}}")]);
    spec.updates(&[("serviceName: other", "Invalid .serviceName")]);
    let recreate = "updateStrategy: {type: Recreate}";
    spec.creates(&[(recreate, "Invalid .updateStrategy")]);
    spec.gated("StatefulSetRecreateStrategy=true")
        .creates(&[(recreate, "")]);
}
