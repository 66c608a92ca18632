//! Tests of the defaults, validation and warnings of new Pods.

use crate::harness::Subject;

pub(super) fn pod() -> Subject {
    Subject::namespaced(
        "v1 Pod",
        "spec: {containers: [{name: app, image: 'shop:1'}]}",
    )
}

fn container() -> Subject {
    pod().at("spec.containers[0]")
}

#[test]
fn a_container_gets_its_defaults() {
    container().becomes(&[
        (
            "{}",
            "{imagePullPolicy: IfNotPresent, terminationMessagePolicy: File}",
        ),
        ("image: example.com:5000/shop", "imagePullPolicy: Always"),
        ("image: shop:latest", "imagePullPolicy: Always"),
        (
            "resources: {limits: {cpu: '0.0001'}}",
            "resources: {limits: {cpu: 1m}, requests: {cpu: 1m}}",
        ),
        (
            "livenessProbe: {httpGet: {port: 80}}",
            "livenessProbe: {periodSeconds: 10, httpGet: {path: /, scheme: HTTP}}",
        ),
    ]);
    let on_host = pod()
        .with("spec: {hostNetwork: true}")
        .at("spec.containers[0]");
    on_host.becomes(&[(
        "ports: [{containerPort: 80}]",
        "ports: [{hostPort: 80, protocol: TCP}]",
    )]);
    on_host.creates(&[(
        "ports: [{containerPort: 80, hostPort: 81}]",
        "Invalid .ports[0].hostPort",
    )]);
}

#[test]
fn a_template_gets_no_defaults_that_only_pods_have() {
    let spec = "template: {spec: {containers: [{name: app, image: shop, resources: {limits: {cpu: \
                '1'}}}]}}";
    let template = Subject::namespaced("v1 PodTemplate", spec).at("template.spec");
    template.becomes(&[(
        "{}",
        "{dnsPolicy: ClusterFirst, enableServiceLinks: null, containers: [{resources: {requests: \
         null}}]}",
    )]);
    template.creates(&[(
        "ephemeralContainers: [{name: debug, image: tools}]",
        "Forbidden .ephemeralContainers",
    )]);
}

#[test]
fn fields_behind_closed_gates_are_dropped() {
    container().becomes(&[(
        "{restartPolicy: Never, lifecycle: {stopSignal: SIGINT}}",
        "{restartPolicy: null, lifecycle: null}",
    )]);
    let mounting = container()
        .with("volumeMounts: [{name: data, mountPath: /data}]")
        .at("spec");
    mounting.becomes(&[(
        "volumes: [{name: data, image: {reference: data}}]",
        "{volumes: null, containers: [{volumeMounts: null}]}",
    )]);
}

#[test]
fn a_new_pod_is_pending_and_has_a_class() {
    let resources = |resources| {
        format!("spec: {{containers: [{{name: app, image: shop, resources: {resources}}}]}}")
    };
    pod().becomes(&[
        (
            "status: {phase: Running}",
            "status: {phase: Pending, qosClass: BestEffort}",
        ),
        (
            &resources("{requests: {cpu: '1'}}"),
            "status: {qosClass: Burstable}",
        ),
        (
            &resources("{limits: {cpu: '1', memory: 1Gi}}"),
            "status: {qosClass: Guaranteed}",
        ),
        (
            "spec: {resources: {limits: {cpu: '1', memory: 1Gi}}}",
            "status: {qosClass: Guaranteed}",
        ),
        (
            "spec: {schedulingGates: [{name: wait}]}",
            "status: {conditions: [{reason: SchedulingGated}]}",
        ),
    ]);
}

#[test]
fn a_container_is_checked_in_every_part() {
    container().creates(&[
        ("{name: App, image: ''}", "Invalid .name, Required .image"),
        (
            "ports: [{containerPort: 70000, name: '80'}]",
            "Invalid .ports[0].containerPort, Invalid .ports[0].name",
        ),
        ("env: [{name: 'A=B'}]", "Invalid .env[0].name"),
        (
            "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]",
            "NotSupported .env[0].valueFrom.fieldRef.fieldPath",
        ),
        (
            "resources: {requests: {cpu: '2'}, limits: {cpu: '1'}}",
            "Invalid .resources.requests",
        ),
        (
            "resources: {requests: {example.com/gpu: '1'}}",
            "Required .resources.limits",
        ),
        (
            "resources: {limits: {hugepages-2Mi: 3Mi}}",
            "Forbidden .resources, Invalid .resources.limits[hugepages-2Mi], \
             Invalid .resources.requests[hugepages-2Mi]",
        ),
        (
            "resources: {claims: [{name: gpu}]}",
            "NotFound .resources.claims[0]",
        ),
        (
            "volumeMounts: [{name: data, mountPath: /data}]",
            "NotFound .volumeMounts[0].name",
        ),
        ("readinessProbe: {}", "Required .readinessProbe"),
        (
            "livenessProbe: {grpc: {port: 1}, successThreshold: 2}",
            "Invalid .livenessProbe.successThreshold",
        ),
        (
            "lifecycle: {preStop: {sleep: {seconds: 31}}}",
            "Invalid .lifecycle.preStop.sleep",
        ),
        (
            "securityContext: {privileged: true, allowPrivilegeEscalation: false}",
            "Invalid .securityContext",
        ),
        (
            "securityContext: {procMount: Unmasked}",
            "Invalid .securityContext.procMount",
        ),
    ]);
}

#[test]
fn only_a_sidecar_among_init_containers_has_probes() {
    pod()
        .with(
            "spec: {initContainers: [{name: init, image: shop, startupProbe: {grpc: {port: 1}}}]}",
        )
        .at("spec.initContainers[0]")
        .creates(&[
            ("{}", "Forbidden .startupProbe"),
            ("restartPolicy: Always", ""),
            ("{restartPolicy: Always, name: app}", "Duplicate .name"),
        ]);
}

#[test]
fn a_volume_has_one_sound_source() {
    let volume = pod()
        .with("spec: {volumes: [{name: data}]}")
        .at("spec.volumes[0]");
    volume.becomes(&[
        ("{}", "emptyDir: {}"),
        (
            "secret: {secretName: a}",
            "{emptyDir: null, secret: {defaultMode: 420}}",
        ),
    ]);
    volume.creates(&[
        ("{emptyDir: {}, nfs: {}}", "Forbidden .nfs"),
        ("hostPath: {path: /a/../b}", "Invalid .hostPath.path"),
        (
            "configMap: {name: a, items: [{key: a, path: ../a}]}",
            "Invalid .configMap.items[0].path",
        ),
        ("iscsi: {targetPortal: a, iqn: disk}", "Invalid .iscsi.iqn"),
        ("csi: {}", "Required .csi.driver, Invalid .csi.driver"),
        ("ephemeral: {}", "Required .ephemeral.volumeClaimTemplate"),
        (
            "projected: {sources: [{serviceAccountToken: {path: a}}]}",
            "Forbidden .projected.sources[0].serviceAccountToken",
        ),
    ]);
}

#[test]
fn a_spec_is_checked_as_a_whole() {
    pod().at("spec").creates(&[
        ("dnsPolicy: None", "Required .dnsConfig"),
        (
            "{nodeName: a, schedulingGates: [{name: wait}]}",
            "Forbidden .nodeName",
        ),
        (
            "tolerations: [{key: a, tolerationSeconds: 1}]",
            "Invalid .tolerations[0].effect",
        ),
        (
            "topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]",
            "Invalid .topologySpreadConstraints[0].maxSkew",
        ),
        (
            "{hostUsers: false, hostNetwork: true}",
            "Forbidden .hostNetwork",
        ),
        (
            "{hostNetwork: true, securityContext: {sysctls: [{name: net.a, value: b}]}}",
            "Invalid .securityContext.sysctls[0].name",
        ),
        (
            "{os: {name: windows}, securityContext: {runAsUser: 1}}",
            "Forbidden .securityContext.runAsUser",
        ),
        (
            "resources: {limits: {storage: 1Gi}}",
            "NotSupported .resources.limits[storage]",
        ),
    ]);
}

#[test]
fn label_keys_are_merged_into_selectors() {
    let constraint =
        "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}";
    let pod = pod().with(&format!(
        "{{metadata: {{labels: {{rev: a}}}}, spec: {{topologySpreadConstraints: [{constraint}]}}}}"
    ));
    pod.at("spec.topologySpreadConstraints[0]").becomes(&[(
        "matchLabelKeys: [rev, absent]",
        "labelSelector: {matchExpressions: [{key: rev, operator: In, values: [a]}]}",
    )]);
}

#[test]
fn likely_mistakes_are_warned_of() {
    pod().warns(&[
        ("{}", ""),
        ("metadata: {name: a.b}", "metadata.name"),
        ("spec: {overhead: {memory: 1m}}", "spec.overhead[memory]"),
    ]);
    container().warns(&[
        (
            "resources: {requests: {memory: 100m}}",
            ".resources.requests[memory]",
        ),
        ("env: [{name: A}, {name: A, value: b}]", ".env[1]"),
        ("env: [{name: A}, {name: A, value: $(A)b}]", ""),
        (
            "ports: [{containerPort: 80}, {containerPort: 80}]",
            ".ports[1]",
        ),
    ]);
}

#[test]
fn a_row_names_what_the_pod_waits_for() {
    let wide = "5m|<none>|<none>|<none>|<none>";
    let waiting = "[{name: app, restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]";
    pod().shows(&[
        (
            "status: {phase: Running, containerStatuses: [{name: app, ready: true, state: \
             {running: {}}}]}",
            &format!("1/1|Running|0|{wide}"),
        ),
        (
            &format!("status: {{containerStatuses: {waiting}}}"),
            &format!("0/1|CrashLoopBackOff|3|{wide}"),
        ),
        (
            &format!("status: {{initContainerStatuses: {waiting}}}"),
            &format!("0/1|Init:CrashLoopBackOff|3|{wide}"),
        ),
        (
            "metadata: {deletionTimestamp: '2024-01-01T00:00:00Z'}",
            &format!("0/1|Terminating|0|{wide}"),
        ),
    ]);
    assert_eq!(
        pod()
            .with("spec: {nodeName: a}")
            .field("spec.nodeName")
            .as_deref(),
        Some("a")
    );
    assert_eq!(pod().field("spec.hostname"), None);
}
