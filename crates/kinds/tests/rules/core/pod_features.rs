//! Tests of the rules of a Pod that differ between releases or feature gates.

use skeg_release::Minor;

use super::pod::pod;
use crate::harness::Subject;

const ALL_GATES: &str = "AllAlpha=true,AllBeta=true";
const RULE: &str =
    "restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]";

fn newest() -> Subject {
    pod().on(Minor::V1_37)
}

#[test]
fn alpha_fields_are_kept_only_with_their_gates_or_if_stored() {
    let patches = [
        "schedulingGroup: {podGroupName: workers}",
        "evictionResponders: [{name: example.com/a, priority: 1000}]",
        "volumes: [{name: a, emptyDir: {mode: 1023}}]",
        "volumes: [{name: a, secret: {secretName: a, defaultUser: 1}}]",
        "volumes: [{name: a, configMap: {name: a, items: [{key: a, path: a, user: 1}]}}]",
        "volumes: [{name: a, projected: {sources: [{clusterTrustBundle: {name: a, path: a, user: 1}}]}}]",
        "containers: [{name: a, image: a, livenessProbe: {grpc: {port: 1, mode: TLS}}}]",
        "containers: [{name: a, image: a, lifecycle: {preStop: {httpGet: {port: 1, protocol: HTTP2}}}}]",
        "tolerations: [{key: level, operator: Gt, value: '5'}]",
        "{hostUsers: false, hostNetwork: true}",
    ];
    newest().at("spec").keeps_only_if_stored(&patches);
    newest()
        .gated(ALL_GATES)
        .at("spec")
        .becomes(&patches.map(|patch| (patch, patch)));
}

#[test]
fn the_beta_fields_of_the_oldest_version_can_be_switched_off() {
    pod()
        .on(Minor::V1_34)
        .at("spec")
        .gated("InPlacePodVerticalScaling=false,SupplementalGroupsPolicy=false")
        .keeps_only_if_stored(&[
            "securityContext: {supplementalGroupsPolicy: Strict}",
            "initContainers: [{name: i, image: i, \
             resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]}]",
        ]);
}

#[test]
fn a_beta_field_is_dropped_when_its_gate_is_switched_off() {
    let spec = pod().on(Minor::V1_35).at("spec");
    spec.gated("HostnameOverride=false,PodLevelResources=false,ImageVolume=false")
        .keeps_only_if_stored(&[
            "hostnameOverride: web",
            "resources: {requests: {cpu: '1'}}",
            "volumes: [{name: a, image: {reference: a}}]",
        ]);
    spec.becomes(&[(
        "volumes: [{name: a, image: {reference: a}}]",
        "volumes: [{image: {pullPolicy: Always}}]",
    )]);
}

#[test]
fn a_sidecar_may_have_restart_rules_since_1_36() {
    let patch =
        format!("initContainers: [{{name: relay, image: relay, restartPolicy: Always, {RULE}}}]");
    let spec = pod().at("spec");
    spec.on(Minor::V1_35)
        .creates(&[(&patch, "Forbidden .initContainers[0].restartPolicyRules")]);
    spec.on(Minor::V1_36).creates(&[(&patch, "")]);
}

#[test]
fn a_container_runs_again_only_after_an_exit_code_that_its_rules_name() {
    let runs = "status: {containerStatuses: [{name: app, state: {running: {}}}]}";
    for (exit_code, errors) in [(42, ""), (1, "Forbidden status.containerStatuses[0].state")] {
        newest()
            .with(&format!("spec: {{containers: [{{name: app, image: a, restartPolicy: Never, {RULE}}}]}}"))
            .with(&format!("status: {{containerStatuses: [{{name: app, state: {{terminated: {{exitCode: {exit_code}}}}}}}]}}"))
            .updates_through("status", &[(runs, errors)]);
    }
}

#[test]
fn an_env_file_must_be_in_an_empty_dir() {
    let container = "containers: [{name: a, image: a, env: [{name: A, valueFrom: {fileKeyRef: {volumeName: files, path: a, key: A}}}]}]";
    let volume_name = ".containers[0].env[0].valueFrom.fileKeyRef.volumeName";
    newest().at("spec").with(container).creates(&[
        ("volumes: [{name: files}]", ""),
        ("{}", &format!("NotFound {volume_name}")),
        (
            "volumes: [{name: files, secret: {secretName: a}}]",
            &format!("Invalid {volume_name}"),
        ),
    ]);
}

#[test]
fn projected_certificates_need_a_signer_and_files_of_their_own() {
    let subject = newest().with("spec: {volumes: [{name: a, projected: {}}]}");
    subject.at("spec.volumes[0].projected").creates(&[
        ("sources: [{clusterTrustBundle: {name: 'example.com:a:roots', path: a}}]", ""),
        ("sources: [{clusterTrustBundle: {path: a}}]", "Required .sources[0].clusterTrustBundle"),
        (
            "sources: [{podCertificate: {signerName: a, keyType: ED25519, keyPath: a, certificateChainPath: a}}]",
            "Invalid .sources[0].podCertificate.signerName, Invalid spec.volumes[0].projected",
        ),
    ]);
}

#[test]
fn pod_level_limits_follow_the_containers_since_1_37() {
    let spec = pod()
        .at("spec")
        .with("containers: [{name: a, image: a, resources: {limits: {cpu: '2', memory: 1Gi}}}]");
    let patch = "resources: {requests: {cpu: '3'}}";
    spec.on(Minor::V1_36)
        .becomes(&[(patch, "resources: {requests: {memory: null}, limits: null}")]);
    spec.on(Minor::V1_37).becomes(&[(
        patch,
        "resources: {requests: {memory: 1Gi}, limits: {cpu: '3', memory: 1Gi}}",
    )]);
}

#[test]
fn pods_and_init_containers_can_be_resized_since_1_36() {
    let whole = pod()
        .at("spec")
        .with("resources: {requests: {cpu: '1', memory: 1Gi}}");
    let larger = "resources: {requests: {cpu: '2'}}";
    whole
        .on(Minor::V1_35)
        .updates_through("resize", &[(larger, "Forbidden []")]);
    whole
        .on(Minor::V1_36)
        .becomes_through("resize", &[(larger, larger)]);
    whole.on(Minor::V1_36).updates_through(
        "resize",
        &[(
            "resources: {requests: {memory: null}}",
            "Forbidden .resources.requests",
        )],
    );

    let init = pod()
        .with("spec: {initContainers: [{name: init, image: a, resources: {requests: {cpu: '1'}}}]}")
        .at("spec.initContainers[0]");
    init.on(Minor::V1_35)
        .updates_through("resize", &[(larger, "Forbidden spec")]);
    init.on(Minor::V1_36)
        .becomes_through("resize", &[(larger, larger)]);
}

#[test]
fn a_bound_pod_cannot_be_nominated_since_1_35() {
    let bound = pod().with("spec: {nodeName: a}").at("status");
    let patch = "nominatedNodeName: b";
    bound
        .on(Minor::V1_34)
        .updates_through("status", &[(patch, "")]);
    bound
        .on(Minor::V1_35)
        .updates_through("status", &[(patch, "Forbidden .nominatedNodeName")]);
}

#[test]
fn a_status_reports_the_health_only_of_what_was_requested() {
    let report = newest()
        .with("spec: {containers: [{name: app, image: a, resources: {limits: {example.com/gpu: '1'}}}]}")
        .with("status: {containerStatuses: [{name: app}]}")
        .at("status.containerStatuses[0]");
    report.updates_through("status", &[
        ("allocatedResourcesStatus: [{name: example.com/gpu, resources: [{resourceID: a, health: Healthy}]}]", ""),
        ("allocatedResourcesStatus: [{name: 'claim:gpu'}]", "Invalid .allocatedResourcesStatus[0].name"),
    ]);
}

#[test]
fn a_status_without_claims_keeps_those_that_are_stored_since_1_37() {
    let claims = "resourceClaimStatuses: [{name: gpu, resourceClaimName: made}]";
    let cleared = "resourceClaimStatuses: null";
    let status = pod()
        .with("spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}")
        .at("status")
        .with(claims);
    status
        .on(Minor::V1_36)
        .becomes_through("status", &[(cleared, cleared)]);
    status
        .on(Minor::V1_37)
        .becomes_through("status", &[(cleared, claims)]);
}
