//! The HPA's decisions, with fake metrics.

use skeg_kinds::conditions;
use skeg_object::{Time, value};
use skeg_release::{Minor, Release};
use skeg_schema::api::autoscaling::v2::MetricSpec;

use super::decision::SCALING_ACTIVE;
use super::metrics::{MetricError, Metrics, Sample};
use super::*;

const START: i64 = 1_000_000;

/// The value of each pod, where a negative one is missing. A total is their sum. The metric `gone`
/// is unknown.
struct Fake<'a>(&'a [i64]);

impl Metrics for Fake<'_> {
    async fn per_pod(
        &self,
        _: &str,
        _: &LabelSelector,
        _: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, MetricError> {
        let known = self.0.iter().enumerate().filter(|(_, used)| **used >= 0);
        Ok(known
            .map(|(index, &used)| (index.to_string().into(), (used, time(0))))
            .collect())
    }

    async fn total(&self, _: &str, metric: MetricSpec<'_>) -> Result<i64, MetricError> {
        if metric.external().metric().name() == "gone" {
            Err(MetricError::Request(skeg_object::Status::unavailable(
                "it is not served",
            )))
        } else {
            Ok(self.0.iter().sum())
        }
    }
}

fn time(second: i64) -> Time {
    Time::from_unix(START + second, 0).unwrap()
}

/// It has long been ready, and its two containers each request half a core.
fn pod(index: usize) -> Value {
    let container = |name| value!({"name": name, "resources": {"requests": {"cpu": "500m"}}});
    value!({
        "metadata": {"name": (index.to_string())},
        "spec": {"containers": [(container("a")), (container("b"))]},
        "status": {
            "phase": "Running",
            "startTime": (time(-1000)),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn cpu() -> Value {
    let target = value!({"type": "Utilization", "averageUtilization": 50});
    value!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

fn external(name: &str, target: Value) -> Value {
    value!({"type": "External", "external": {"metric": {"name": name}, "target": target}})
}

/// Decides for a workload with one pod for each of `usage`.
async fn decide(
    mut spec: Value,
    usage: &[i64],
    second: i64,
    history: &mut ScaleHistory,
) -> (Option<i64>, Value) {
    spec.make_map()
        .extend([("minReplicas", 2), ("maxReplicas", 20)]);
    let mut report = Report {
        autoscaler: value!({"spec": spec}),
        warnings: Vec::new(),
        now: time(second),
        release: Release::of(Minor::OLDEST),
    };
    let scale =
        value!({"spec": {"replicas": (usage.len())}, "status": {"replicas": (usage.len())}});
    let pods = || {
        Ok((
            LabelSelector::default(),
            (0..usage.len()).map(pod).collect(),
        ))
    };
    let decision = report
        .decide(&Fake(usage), Scale::of(&scale), pods, history)
        .await;
    (
        decision.map(|decision| decision.replicas),
        report.autoscaler,
    )
}

fn reasons(autoscaler: &Value) -> String {
    let reason =
        |kind| conditions::find(autoscaler, kind).map_or("-", |found| found["reason"].text());
    [ABLE_TO_SCALE, SCALING_ACTIVE, "ScalingLimited"]
        .map(reason)
        .join(" ")
}

#[tokio::test]
async fn each_kind_of_metric_asks_for_the_size_that_meets_its_target() {
    let whole = value!({"type": "Value", "value": "1"});
    let each = value!({"type": "AverageValue", "averageValue": "400m"});
    let container = value!({"type": "ContainerResource", "containerResource": {
        "name": "cpu", "container": "a",
        "target": {"type": "Utilization", "averageUtilization": 50},
    }});
    let gone = external("gone", whole.clone());
    for (metrics, usage, expected) in [
        (vec![cpu()], &[750, 750, 750, 750][..], Some(6)),
        (vec![cpu()], &[540, 540, 540, 540], Some(4)),
        (vec![cpu()], &[300, 300, 300, 300], Some(3)),
        (vec![cpu()], &[900, 900, -1, -1], Some(4)),
        (vec![cpu()], &[100, 100, 100, -1], Some(3)),
        (vec![cpu()], &[-1, -1], None),
        (vec![cpu()], &[], Some(0)),
        (vec![cpu()], &[0], Some(2)),
        (vec![container], &[400, 400, 400], Some(5)),
        (
            vec![value!({"type": "Pods", "pods": {"metric": {"name": "m"}, "target": (&each)}})],
            &[700, 500],
            Some(3),
        ),
        (
            vec![
                value!({"type": "Object", "object": {"metric": {"name": "m"}, "target": (&whole)}}),
            ],
            &[750, 750],
            Some(3),
        ),
        (
            vec![external("m", each.clone()), cpu()],
            &[700, 700, 700],
            Some(6),
        ),
        (vec![gone.clone(), cpu()], &[700, 700, 700], Some(5)),
        (vec![gone, cpu()], &[100, 100, 100], None),
    ] {
        let mut history = ScaleHistory::default();
        history.begin(0, 0);
        let (size, autoscaler) = decide(value!({"metrics": metrics}), usage, 0, &mut history).await;
        assert_eq!(size, expected, "{usage:?} {autoscaler}");
    }
}

#[tokio::test]
async fn the_status_has_the_current_values_or_says_why_not() {
    let metrics = value!([(external("gone", value!({"value": "1"}))), (cpu())]);
    let (_, autoscaler) = decide(
        value!({"metrics": metrics}),
        &[100, 200],
        0,
        &mut ScaleHistory::default(),
    )
    .await;
    assert_eq!(
        reasons(&autoscaler),
        "SucceededGetScale FailedGetExternalMetric -"
    );
    let current = value!({"averageUtilization": 15, "averageValue": "150m"});
    let cpu = value!({"type": "Resource", "resource": {"name": "cpu", "current": current}});
    let expected = value!([{"type": ""}, cpu]);
    assert_eq!(autoscaler["status"]["currentMetrics"], expected);
}

#[tokio::test]
async fn changes_of_size_keep_to_the_windows_and_rates() {
    let policy = |kind, amount: i64| value!({"type": kind, "value": amount, "periodSeconds": 60});
    let behavior = value!({
        "scaleUp": {
            "stabilizationWindowSeconds": 30, "selectPolicy": "Max",
            "policies": [(policy("Pods", 3)), (policy("Percent", 100))],
        },
        "scaleDown": {
            "stabilizationWindowSeconds": 0, "selectPolicy": "Min",
            "policies": [(policy("Pods", 4)), (policy("Percent", 25))],
        },
    });
    // The second, the use of each pod, and then the size and reasons.
    let by_default = [
        (0, 5000, 4, "ReadyForNewScale ValidMetricFound ScaleUpLimit"),
        (
            15,
            0,
            8,
            "ScaleDownStabilized ValidMetricFound ScaleUpLimit",
        ),
        (
            301,
            250,
            4,
            "ReadyForNewScale ValidMetricFound DesiredWithinRange",
        ),
        (
            602,
            0,
            2,
            "ReadyForNewScale ValidMetricFound TooFewReplicas",
        ),
    ];
    let as_told = [
        (
            0,
            5000,
            2,
            "ScaleUpStabilized ValidMetricFound DesiredWithinRange",
        ),
        (
            31,
            5000,
            5,
            "ReadyForNewScale ValidMetricFound ScaleUpLimit",
        ),
        (
            45,
            5000,
            5,
            "ScaleUpStabilized ValidMetricFound ScaleUpLimit",
        ),
        (
            92,
            5000,
            10,
            "ReadyForNewScale ValidMetricFound ScaleUpLimit",
        ),
        (
            153,
            5000,
            20,
            "ReadyForNewScale ValidMetricFound TooManyReplicas",
        ),
        (
            214,
            0,
            16,
            "ReadyForNewScale ValidMetricFound ScaleDownLimit",
        ),
        (
            229,
            0,
            16,
            "ReadyForNewScale ValidMetricFound ScaleDownLimit",
        ),
    ];
    for (behavior, steps) in [(Value::Null, &by_default[..]), (behavior, &as_told)] {
        let mut history = ScaleHistory::default();
        let mut size = 2;
        for &(second, used, expected, why) in steps {
            let spec = value!({"metrics": [(cpu())], "behavior": (&behavior)});
            let (decided, autoscaler) =
                decide(spec, &vec![used; size as usize], second, &mut history).await;
            assert_eq!(
                (decided, reasons(&autoscaler).as_str()),
                (Some(expected), why),
                "at {second}"
            );
            history.record_change(
                START + second,
                expected - std::mem::replace(&mut size, expected),
            );
        }
    }
}

#[tokio::test]
async fn an_autoscaler_may_tolerate_more_or_less_than_a_tenth() {
    for (tolerance, usage, wanted) in [
        (None, 540, 4),
        (Some("0.05"), 540, 5),
        (Some("0.5"), 700, 4),
    ] {
        let spec = value!({"metrics": [(cpu())], "behavior": {"scaleUp": {
            "tolerance": tolerance, "policies": [{"type": "Pods", "value": 9, "periodSeconds": 1}],
        }}});
        let (replicas, _) = decide(spec, &[usage; 4], 0, &mut ScaleHistory::default()).await;
        assert_eq!(replicas, Some(wanted), "{tolerance:?}");
    }
}

#[tokio::test]
async fn only_a_target_that_the_autoscaler_scaled_to_zero_is_brought_back() {
    let metric = external("queue", value!({"type": "Value", "value": "1"}));
    let spec = value!({"minReplicas": 0, "maxReplicas": 20, "metrics": [metric]});
    let scale = value!({"spec": {"replicas": 0}});
    for (minor, was_rescaled, wanted) in [
        (Minor::V1_37, true, 3),
        (Minor::V1_37, false, 0),
        (Minor::V1_36, true, 0),
    ] {
        let mut report = Report {
            autoscaler: value!({"spec": (&spec)}),
            warnings: Vec::new(),
            now: time(0),
            release: Release::of(minor),
        };
        if was_rescaled {
            report.record_rescale(0);
        }
        let no_pods = || Ok((LabelSelector::default(), Vec::new()));
        let mut history = ScaleHistory::default();
        let decision = report
            .decide(&Fake(&[2500]), Scale::of(&scale), no_pods, &mut history)
            .await;
        assert_eq!(
            decision.map(|it| it.replicas),
            Some(wanted),
            "{minor} {was_rescaled}"
        );
    }
}
