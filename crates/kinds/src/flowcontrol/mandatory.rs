//! The mandatory FlowSchemas and priority levels, `exempt` and `catch-all`. Every cluster is seeded
//! with them, and validation keeps their `spec` fixed.

use skeg_object::{Value, value};

/// The kind, name and `spec` of each mandatory object.
pub fn mandatory_objects() -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    let both = |name| {
        [
            ("PriorityLevelConfiguration", name, level(name).into()),
            ("FlowSchema", name, schema(name).into()),
        ]
    };
    ["exempt", "catch-all"].into_iter().flat_map(both)
}

pub(super) fn level(name: &str) -> Option<Value> {
    match name {
        "exempt" => Some(value!({
            "type": "Exempt",
            "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0},
        })),
        "catch-all" => Some(value!({
            "type": "Limited",
            "limited": {
                "nominalConcurrencyShares": 5,
                "lendablePercent": 0,
                "limitResponse": {"type": "Reject"},
            },
        })),
        _ => None,
    }
}

pub(super) fn schema(name: &str) -> Option<Value> {
    let (precedence, groups, method): (_, &[&str], _) = match name {
        "exempt" => (1, &["system:masters"], None),
        "catch-all" => (
            10_000,
            &["system:unauthenticated", "system:authenticated"],
            Some(value!({"type": "ByUser"})),
        ),
        _ => return None,
    };
    let subjects: Value = groups
        .iter()
        .map(|&group| value!({"kind": "Group", "group": {"name": group}}))
        .collect();
    Some(value!({
        "priorityLevelConfiguration": {"name": name},
        "matchingPrecedence": precedence,
        "distinguisherMethod": method,
        "rules": [{
            "subjects": subjects,
            "resourceRules": [{
                "verbs": ["*"],
                "apiGroups": ["*"],
                "resources": ["*"],
                "clusterScope": true,
                "namespaces": ["*"],
            }],
            "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
        }],
    }))
}
