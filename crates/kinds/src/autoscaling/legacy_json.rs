//! Reads and writes the JSON in the annotations of an `autoscaling/v1` HorizontalPodAutoscaler. No
//! schema describes its types, so they are listed here, with their keys in the order in which
//! upstream writes them.

use skeg_object::{Map, Value};
use skeg_schema::Schema;
use skeg_schema::api::autoscaling::v2::CrossVersionObjectReference;
use skeg_schema::api::meta::v1::LabelSelector;

pub(super) const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
pub(super) const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
pub(super) const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
pub(super) const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

/// The annotations that stand for `v2` fields. They never appear in a `v2` object.
pub(super) const ANNOTATIONS: [&str; 6] = [
    METRICS,
    BEHAVIOR,
    CURRENT_METRICS,
    CONDITIONS,
    "autoscaling.alpha.kubernetes.io/scale-down-tolerance",
    "autoscaling.alpha.kubernetes.io/scale-up-tolerance",
];

/// A key in the annotation, and the path to its value in `autoscaling/v2`.
#[derive(Clone, Copy)]
enum Key {
    Optional(&'static str, &'static str),
    /// A quantity that is written as `"0"` when it is unset.
    Always(&'static str, &'static str),
}

use Key::{Always, Optional};

/// For each type of metric source, the keys that its JSON has.
pub(super) struct Layout([(&'static str, &'static [Key]); 5]);

const OBJECT: Key = Optional("target", "describedObject");
const METRIC: Key = Optional("metricName", "metric.name");
const SELECTOR: Key = Optional("selector", "metric.selector");
const METRIC_SELECTOR: Key = Optional("metricSelector", "metric.selector");
const NAME: Key = Optional("name", "name");
const CONTAINER: Key = Optional("container", "container");

pub(super) const TARGETS: Layout = {
    const PERCENTAGE: Key = Optional("targetAverageUtilization", "target.averageUtilization");
    const AVERAGE: Key = Optional("targetAverageValue", "target.averageValue");
    const OBJECT_AVERAGE: Key = Optional("averageValue", "target.averageValue");
    Layout([
        (
            "object",
            &[
                OBJECT,
                METRIC,
                Always("targetValue", "target.value"),
                SELECTOR,
                OBJECT_AVERAGE,
            ],
        ),
        (
            "pods",
            &[
                METRIC,
                Always("targetAverageValue", "target.averageValue"),
                SELECTOR,
            ],
        ),
        ("resource", &[NAME, PERCENTAGE, AVERAGE]),
        ("containerResource", &[NAME, PERCENTAGE, AVERAGE, CONTAINER]),
        (
            "external",
            &[
                METRIC,
                METRIC_SELECTOR,
                Optional("targetValue", "target.value"),
                AVERAGE,
            ],
        ),
    ])
};

pub(super) const CURRENT: Layout = {
    const PERCENTAGE: Key = Optional("currentAverageUtilization", "current.averageUtilization");
    const AVERAGE: Key = Always("currentAverageValue", "current.averageValue");
    const TOTAL: Key = Always("currentValue", "current.value");
    Layout([
        (
            "object",
            &[
                OBJECT,
                METRIC,
                TOTAL,
                SELECTOR,
                Optional("averageValue", "current.averageValue"),
            ],
        ),
        ("pods", &[METRIC, AVERAGE, SELECTOR]),
        ("resource", &[NAME, PERCENTAGE, AVERAGE]),
        ("containerResource", &[NAME, PERCENTAGE, AVERAGE, CONTAINER]),
        (
            "external",
            &[
                METRIC,
                METRIC_SELECTOR,
                TOTAL,
                Optional("currentAverageValue", "current.averageValue"),
            ],
        ),
    ])
};

impl Layout {
    pub(super) fn write(&self, metric: &Value) -> String {
        let sources = self.0.iter().filter_map(|&(name, keys)| {
            let source = metric.get(name)?;
            Some((
                name,
                object(keys.iter().filter_map(|key| key.write(source))),
            ))
        });
        object(
            [("type", metric["type"].to_string())]
                .into_iter()
                .chain(sources),
        )
    }

    pub(super) fn read(&self, written: &Value) -> Value {
        let mut metric = Value::map();
        metric.set("type", &written["type"]);
        for &(name, keys) in self.0.iter().filter(|(name, _)| !written[*name].is_null()) {
            let source = metric.entry(name);
            for &(Optional(key, path) | Always(key, path)) in keys {
                *path
                    .split('.')
                    .fold(&mut *source, |value, step| value.entry(step)) =
                    written[name][key].clone();
            }
            if let Some(target) = source.get_mut("target") {
                infer_target_type(target);
            }
        }
        metric
    }
}

impl Key {
    fn write(self, source: &Value) -> Option<(&'static str, String)> {
        let (Optional(key, path) | Always(key, path)) = self;
        let text = match (source.at(path.split('.')), path) {
            (Some(reference), "describedObject") => {
                in_schema_order(reference, CrossVersionObjectReference::schema())
            }
            (Some(selector), "metric.selector") => {
                in_schema_order(selector, LabelSelector::schema())
            }
            (Some(value), _) => value.to_string(),
            (None, _) => matches!(self, Always(..)).then(|| r#""0""#.to_owned())?,
        };
        Some((key, text))
    }
}

/// Sets a target's `type`. The annotation has no such field, so it is inferred from the values.
fn infer_target_type(target: &mut Value) {
    let has = |key: &str| !target[key].is_null();
    let kind = match (has("averageUtilization"), has("averageValue"), has("value")) {
        (true, ..) => "Utilization",
        (_, false, true) => "Value",
        _ => "AverageValue",
    };
    // This zero only stood for an absent value. Upstream keeps it, and then rejects the object.
    if kind == "AverageValue" && target["value"] == "0" {
        target.remove("value");
    }
    target.set("type", kind);
}

/// Writes `spec.behavior` as upstream does: with Go's capitalized field names, and null for unset
/// fields.
pub(super) fn write_behavior(behavior: &Value) -> String {
    fn fields(value: &Value, names: &[&str], write: fn(&Value) -> String) -> String {
        object(names.iter().map(|&name| {
            let field = &value[uncapitalized(name).as_str()];
            (
                name,
                if field.as_map().is_some() || field.as_list().is_some() {
                    write(field)
                } else {
                    field.to_string()
                },
            )
        }))
    }
    fields(behavior, &["ScaleUp", "ScaleDown"], |rules| {
        fields(
            rules,
            &[
                "StabilizationWindowSeconds",
                "SelectPolicy",
                "Policies",
                "Tolerance",
            ],
            |policies| {
                let policy = |policy| {
                    fields(
                        policy,
                        &["Type", "Value", "PeriodSeconds"],
                        Value::to_string,
                    )
                };
                list(policies.items().iter().map(policy)).unwrap_or_else(|| "[]".to_owned())
            },
        )
    })
}

pub(super) fn read_behavior(written: &Value) -> Value {
    match written {
        Value::Map(fields) => fields
            .iter()
            .map(|(key, value)| (uncapitalized(key), read_behavior(value)))
            .collect::<Map>()
            .into(),
        Value::List(items) => items.iter().map(read_behavior).collect(),
        other => other.clone(),
    }
}

fn uncapitalized(name: &str) -> String {
    name.char_indices()
        .map(|(at, letter)| {
            if at == 0 {
                letter.to_ascii_lowercase()
            } else {
                letter
            }
        })
        .collect()
}

pub(super) fn in_schema_order(value: &Value, schema: &Schema) -> String {
    String::from_utf8_lossy(&schema.to_json(value)).into_owned()
}

/// Joins JSON texts into a JSON list, or returns `None` if there are none.
pub(super) fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| format!("[{}]", items.join(",")))
}

fn object<'a>(fields: impl Iterator<Item = (&'a str, String)>) -> String {
    format!(
        "{{{}}}",
        crate::table::join(fields.map(|(key, value)| format!("\"{key}\":{value}")), ",")
    )
}
