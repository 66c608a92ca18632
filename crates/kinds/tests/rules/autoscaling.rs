//! Tests of the kinds in the `autoscaling` group.

use skeg_object::Value;
use skeg_release::Minor;
use skeg_schema::builtin;

use crate::harness::Subject;

const METRICS: &str = "metrics:
- {type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 1k}}}
- type: Object
  object:
    describedObject: {kind: Service, name: shop}
    metric: {name: hits}
    target: {type: AverageValue, averageValue: '5'}
- type: External
  external: {metric: {name: queue, selector: {matchLabels: {a: b}}}, target: {type: Value, value: '30'}}
- type: ContainerResource
  containerResource: {name: cpu, container: app, target: {type: Utilization, averageUtilization: 9}}
- {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}";
const STATUS: &str = "status:
  currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 70, averageValue: 350m}}}]
  conditions: [{type: AbleToScale, status: 'True', lastTransitionTime: '2024-01-01T00:00:00Z'}]";

fn autoscaler(version: &str) -> Subject {
    let spec = "spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, \
                name: shop}}";
    Subject::namespaced(
        &format!("autoscaling/{version} HorizontalPodAutoscaler"),
        spec,
    )
}

fn converted(object: Value, api_version: &str) -> Value {
    let mut object = skeg_kinds::convert(object, api_version);
    assert_eq!(
        builtin::by_kind(api_version, object.kind())
            .unwrap()
            .conform(&mut object),
        Ok(Vec::new())
    );
    object
}

#[test]
fn an_autoscaler_follows_cpu_unless_told_otherwise() {
    autoscaler("v1")
        .at("spec")
        .becomes(&[("{}", "{minReplicas: 1, targetCPUUtilizationPercentage: 80}")]);
    autoscaler("v2").at("spec").becomes(&[
        ("{}", "{behavior: null, metrics: [{resource: {name: cpu, target: {averageUtilization: 80}}}]}"),
        ("behavior: {}", "behavior: {scaleUp: {policies: [{value: 4}, {value: 100}]}, scaleDown: {selectPolicy: Max}}"),
        ("behavior: {scaleUp: {tolerance: 50m}}", "behavior: {scaleUp: {tolerance: null}}"),
    ]);
}

#[test]
fn an_autoscaler_needs_a_range_and_a_target() {
    for version in ["v1", "v2"] {
        autoscaler(version).at("spec").creates(&[
            ("minReplicas: 4", "Invalid .maxReplicas"),
            ("minReplicas: 0", "Invalid .minReplicas, Forbidden .metrics"),
            (
                "scaleTargetRef: {apiVersion: v1}",
                "Invalid .scaleTargetRef.apiVersion",
            ),
            (
                "scaleTargetRef: {apiVersion: v1, kind: ReplicationController}",
                "",
            ),
        ]);
    }
    let path = "Invalid .metrics[0].resource.target.averageUtilization";
    autoscaler("v1")
        .at("spec")
        .creates(&[("targetCPUUtilizationPercentage: 0", path)]);
    autoscaler("v2").at("spec.behavior.scaleUp").creates(&[
        (
            "stabilizationWindowSeconds: 3601",
            "Invalid .stabilizationWindowSeconds",
        ),
        (
            "policies: [{type: Pods, value: 0, periodSeconds: 1801}]",
            "Invalid .policies[0].value, Invalid .policies[0].periodSeconds",
        ),
    ]);
}

#[test]
fn a_metric_has_the_one_source_that_its_type_names() {
    let autoscaler = autoscaler("v2").at("spec").with(METRICS);
    autoscaler.at("spec.metrics[0]").creates(&[
        ("type: Resource", "Required .resource"),
        ("resource: {name: cpu}", "Forbidden .resource"),
        (
            "pods: {target: {averageValue: null, value: '1'}}",
            "Required .pods.target.averageValue",
        ),
    ]);
    autoscaler.at("spec.metrics[4].resource.target").creates(&[
        ("averageValue: '1'", "Forbidden .averageValue"),
        ("type: null", "Required .type, Invalid .type"),
    ]);
}

#[test]
fn nothing_is_lost_on_the_way_through_v1() {
    let original = autoscaler("v2")
        .with(STATUS)
        .at("spec")
        .with(METRICS)
        .with("behavior: {}")
        .stored();
    let legacy = converted(original.clone(), "autoscaling/v1");
    assert_eq!(
        legacy["spec"]["targetCPUUtilizationPercentage"].as_int(),
        Some(60)
    );
    assert_eq!(
        legacy.annotation("autoscaling.alpha.kubernetes.io/current-metrics"),
        Some(concat!(
            r#"[{"type":"Resource","resource":"#,
            r#"{"name":"cpu","currentAverageUtilization":70,"currentAverageValue":"350m"}}]"#
        )),
    );
    assert_eq!(converted(legacy, "autoscaling/v2"), original);
}

#[test]
fn a_v1_annotation_belongs_to_the_part_that_it_stands_for() {
    let annotation = |key, text| {
        format!("metadata: {{annotations: {{autoscaling.alpha.kubernetes.io/{key}: {text}}}}}")
    };
    let condition = r#"'[{"type":"A"}]'"#;
    let memory = r#"'[{"type":"Resource","resource":{"name":"memory"}}]'"#;
    let none = "metadata: {annotations: null}";
    autoscaler("v1").becomes_through("", &[(&annotation("conditions", condition), none)]);
    autoscaler("v1").becomes_through("status", &[(&annotation("metrics", memory), none)]);
    autoscaler("v1").becomes(&[(&annotation("metrics", "nonsense"), none)]);
}

#[test]
fn a_row_shows_the_first_two_metrics() {
    autoscaler("v1").shows(&[(
        "status: {currentCPUUtilizationPercentage: 7}",
        "Deployment/shop|cpu: 7%/80%|1|3|0|5m",
    )]);
    autoscaler("v2").at("spec").shows(&[(
        METRICS,
        "Deployment/shop|<unknown>/1k, <unknown>/5 (avg) + 3 more...|1|3|0|5m",
    )]);
}

#[test]
fn an_autoscaler_has_a_generation_and_may_scale_to_zero_since_1_37() {
    for version in ["v1", "v2"] {
        let change = "spec: {maxReplicas: 9}";
        let subject = autoscaler(version);
        subject
            .on(Minor::V1_36)
            .becomes_through("", &[(change, "metadata: {generation: null}")]);
        subject.on(Minor::V1_37).becomes_through(
            "",
            &[
                (change, "metadata: {generation: 2}"),
                ("metadata: {labels: {a: b}}", "metadata: {generation: 1}"),
            ],
        );
    }
    let spec = autoscaler("v2").at("spec").with(METRICS);
    spec.on(Minor::V1_36)
        .creates(&[("minReplicas: 0", "Invalid .minReplicas")]);
    spec.on(Minor::V1_37).creates(&[("minReplicas: 0", "")]);
}
