//! Updates of objects that a server with other feature gates, or an earlier release, has stored.

use crate::harness::Subject;

const POD: &str = "{containers: [{name: app, image: app}]}";

fn workload(kind: &str) -> Subject {
    let template = format!("{{metadata: {{labels: {{app: a}}}}, spec: {POD}}}");
    Subject::namespaced(
        kind,
        &format!("{{spec: {{selector: {{matchLabels: {{app: a}}}}, template: {template}}}}}"),
    )
}

fn pod_specs() -> [Subject; 5] {
    let job = "{template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}";
    let cron_job = format!("{{spec: {{schedule: '@daily', jobTemplate: {{spec: {job}}}}}}}");
    [
        Subject::namespaced("v1 Pod", &format!("{{spec: {POD}}}")).at("spec"),
        Subject::namespaced("v1 PodTemplate", &format!("{{template: {{spec: {POD}}}}}"))
            .at("template.spec"),
        workload("apps/v1 Deployment").at("spec.template.spec"),
        workload("apps/v1 DaemonSet").at("spec.template.spec"),
        Subject::namespaced("batch/v1 CronJob", &cron_job)
            .at("spec.jobTemplate.spec.template.spec"),
    ]
}

fn autoscaler() -> Subject {
    let spec = "{spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, \
                name: a}}}";
    Subject::namespaced("autoscaling/v2 HorizontalPodAutoscaler", spec).at("spec")
}

#[test]
fn a_pod_keeps_the_gated_fields_that_are_stored() {
    for subject in pod_specs() {
        subject.keeps_only_if_stored(&[
            "{hostnameOverride: mail}",
            "{volumes: [{name: a, image: {reference: app}}]}",
            "{volumes: [{name: a, projected: {sources: [{clusterTrustBundle: {name: a, path: \
             a}}]}}]}",
            "{volumes: [{name: a, projected: {sources: [{podCertificate: {signerName: \
             a.example/b, keyType: ED25519, keyPath: a}}]}}]}",
            "{containers: [{name: app, image: app, restartPolicy: Never}]}",
            "{initContainers: [{name: first, image: app, restartPolicy: OnFailure}]}",
            "{os: {name: linux}, containers: [{name: app, image: app, lifecycle: {stopSignal: \
             SIGINT}}]}",
            "{containers: [{name: app, image: app, env: [{name: A, valueFrom: {fileKeyRef: {key: \
             a, path: a, volumeName: a}}}]}], volumes: [{name: a}]}",
        ]);
    }
}

#[test]
fn other_kinds_keep_the_gated_fields_that_are_stored() {
    workload("apps/v1 StatefulSet").keeps_only_if_stored(&[
        "{spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}}}",
    ]);
    autoscaler().keeps_only_if_stored(&["{behavior: {scaleUp: {tolerance: 50m}}}"]);
    Subject::namespaced("coordination.k8s.io/v1 Lease", "{}").keeps_only_if_stored(&[
        "{spec: {strategy: OldestEmulationVersion}}",
        "{spec: {strategy: example.com/a, preferredHolder: a}}",
    ]);
    Subject::cluster_wide("storage.k8s.io/v1 CSIDriver", "{}")
        .keeps_only_if_stored(&["{spec: {nodeAllocatableUpdatePeriodSeconds: 60}}"]);
    Subject::cluster_wide("resource.k8s.io/v1 DeviceClass", "{}")
        .keeps_only_if_stored(&["{spec: {extendedResourceName: example.com/gpu}}"]);
    let slice =
        "{spec: {driver: a.example, pool: {name: a, resourceSliceCount: 1}, allNodes: true}}";
    Subject::cluster_wide("resource.k8s.io/v1 ResourceSlice", slice)
        .at("spec")
        .keeps_only_if_stored(&[
            "{devices: [{name: a, taints: [{key: a, effect: NoSchedule}]}]}",
            "{devices: [{name: a, bindsToNode: true}]}",
            "{devices: [{name: a, allowMultipleAllocations: true, \
         capacity: {memory: {value: '1', requestPolicy: {default: '1'}}}}]}",
            "{allNodes: null, perDeviceNodeSelection: true, devices: [{name: a, nodeName: a}]}",
        ]);
    let request = "{devices: {requests: [{name: a, exactly: {deviceClassName: a, capacity: \
                   {requests: {memory: '1'}}}}]}}";
    Subject::namespaced("resource.k8s.io/v1 ResourceClaim", "{}")
        .at("spec")
        .keeps_only_if_stored(&[request]);
    Subject::namespaced("resource.k8s.io/v1 ResourceClaimTemplate", "{}")
        .at("spec.spec")
        .keeps_only_if_stored(&[request]);
}

#[test]
fn a_status_keeps_the_gated_fields_that_are_stored() {
    for kind in ["apps/v1 Deployment", "apps/v1 ReplicaSet"] {
        workload(kind)
            .with("{status: {terminatingReplicas: 1}}")
            .becomes_through(
                "status",
                &[(
                    "{status: {terminatingReplicas: 2}}",
                    "{status: {terminatingReplicas: 2}}",
                )],
            );
        workload(kind).becomes_through(
            "status",
            &[(
                "{status: {terminatingReplicas: 2}}",
                "{status: {terminatingReplicas: null}}",
            )],
        );
    }
}

#[test]
fn faults_that_upstream_once_allowed_may_stay() {
    let odd_value = "{key: a, operator: In, values: ['not valid']}";
    for subject in pod_specs() {
        subject.keeps_only_if_stored(&[
            "{securityContext: {seLinuxChangePolicy: MountOption}}",
            "{hostNetwork: true, securityContext: {sysctls: [{name: net.core.somaxconn, value: \
             '1'}]}}",
            "{containers: [{name: app, image: app, resources: {limits: {cpu: '1', hugepages-2Mi: \
             3Mi}}}]}",
            &format!(
                "{{affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: \
                 {{nodeSelectorTerms: [{{matchExpressions: [{odd_value}]}}]}}}}}}}}"
            ),
        ]);
    }
    Subject::namespaced("policy/v1 PodDisruptionBudget", "{}").keeps_only_if_stored(&[&format!(
        "{{spec: {{selector: {{matchExpressions: [{odd_value}]}}}}}}"
    )]);
    let ingress = "{spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}}";
    Subject::namespaced("networking.k8s.io/v1 Ingress", ingress)
        .at("spec")
        .keeps_only_if_stored(&[
            "{tls: [{secretName: Not_Valid}]}",
            "{defaultBackend: {service: {name: 1st}}}",
        ]);
    autoscaler().keeps_only_if_stored(&[
        "{minReplicas: 0, metrics: [{type: External, external: {metric: {name: a}, target: {type: \
         Value, value: '1'}}}]}",
    ]);
}

#[test]
fn one_stored_fault_excuses_no_other() {
    let subject = workload("apps/v1 Deployment").at("spec.template.spec");
    let errors = subject.errors_after_storing(
        "{securityContext: {seLinuxChangePolicy: MountOption}}",
        "{hostNetwork: true, securityContext: {sysctls: [{name: net.core.somaxconn, value: '1'}]}}",
    );
    assert_eq!(
        errors,
        ["spec.template.spec.securityContext.sysctls[0].name"]
    );
}

#[test]
fn a_second_target_for_cpu_survives_autoscaling_v1() {
    let cpu = |share| {
        format!(
            "{{type: Resource, resource: {{name: cpu, target: {{type: Utilization, \
             averageUtilization: {share}}}}}}}"
        )
    };
    let stored = autoscaler()
        .with(&format!("{{metrics: [{}, {}]}}", cpu(50), cpu(70)))
        .stored();
    let mut restored = skeg_kinds::convert(
        skeg_kinds::convert(stored.clone(), "autoscaling/v1"),
        "autoscaling/v2",
    );
    skeg_schema::builtin::by_kind("autoscaling/v2", "HorizontalPodAutoscaler")
        .unwrap()
        .conform(&mut restored)
        .unwrap();
    assert_eq!(restored["spec"], stored["spec"]);
}
