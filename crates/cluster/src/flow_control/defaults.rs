//! The FlowSchemas and priority levels that a cluster has unless its users have taken them over.

use skeg_kinds::flowcontrol::mandatory_objects;
use skeg_object::formats::parse_bool;
use skeg_object::{Value, value};
use skeg_registry::{DeleteOptions, Registry, Result};

use super::{API_VERSION, KINDS, stored};

const AUTO_UPDATE: &str = "apf.kubernetes.io/autoupdate-spec";

/// Each has its shares, the percentage that it lends, its queues and its hand size.
const SUGGESTED_LEVELS: [(&str, [i64; 4]); 6] = [
    ("global-default", [20, 50, 128, 6]),
    ("leader-election", [10, 0, 16, 4]),
    ("node-high", [40, 25, 64, 6]),
    ("system", [30, 33, 64, 6]),
    ("workload-high", [40, 50, 128, 6]),
    ("workload-low", [100, 90, 128, 6]),
];

fn suggested_levels() -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    SUGGESTED_LEVELS.into_iter().map(|(name, [shares, lendable, queues, hand])| {
        let response =
            value!({"type": "Queue", "queuing": {"queues": queues, "handSize": hand, "queueLengthLimit": 50}});
        let limited =
            value!({"nominalConcurrencyShares": shares, "lendablePercent": lendable, "limitResponse": response});
        ("PriorityLevelConfiguration", name, value!({"type": "Limited", "limited": limited}))
    })
}

fn suggested_schemas() -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    let user = |name: &str| value!({"kind": "User", "user": {"name": name}});
    let group = |name: &str| value!({"kind": "Group", "group": {"name": name}});
    let manager = || user("system:kube-controller-manager");
    let scheduler = || user("system:kube-scheduler");
    let system = || value!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}});
    let everyone = || {
        vec![
            group("system:unauthenticated"),
            group("system:authenticated"),
        ]
    };
    let nodes = || vec![group("system:nodes")];

    let anywhere = |group: &str, resources: Value| value!({"verbs": ["*"], "apiGroups": [group], "resources": resources, "clusterScope": true, "namespaces": ["*"]});
    let leases = |verbs: Value| value!({"verbs": verbs, "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]});
    let paths = |verb: &str, paths: Value| value!([{"verbs": [verb], "nonResourceURLs": paths}]);
    let all = || value!({"resourceRules": [(anywhere("*", value!(["*"])))], "nonResourceRules": (paths("*", value!(["*"])))});
    let probes =
        value!({"nonResourceRules": (paths("get", value!(["/healthz", "/readyz", "/livez"])))});
    let elections = value!({"resourceRules": [(leases(value!(["get", "create", "update"])))]});
    let heartbeats = value!({"resourceRules": [(anywhere("", value!(["nodes", "nodes/status"]))), (leases(value!(["*"])))]});

    let by_user = Some("ByUser");
    let by_namespace = Some("ByNamespace");
    [
        ("probes", "exempt", 2, None, everyone(), probes),
        ("system-leader-election", "leader-election", 100, by_user, vec![manager(), scheduler(), system()], elections),
        ("system-node-high", "node-high", 400, by_user, nodes(), heartbeats),
        ("system-nodes", "system", 500, by_user, nodes(), all()),
        ("kube-controller-manager", "workload-high", 800, by_namespace, vec![manager()], all()),
        ("kube-scheduler", "workload-high", 800, by_namespace, vec![scheduler()], all()),
        ("kube-system-service-accounts", "workload-high", 900, by_namespace, vec![system()], all()),
        ("service-accounts", "workload-low", 9000, by_user, vec![group("system:serviceaccounts")], all()),
        ("global-default", "global-default", 9900, by_user, everyone(), all()),
    ]
    .into_iter()
    .map(|(name, level, precedence, method, subjects, mut rule)| {
        rule.set("subjects", subjects);
        let mut spec =
            value!({"priorityLevelConfiguration": {"name": level}, "matchingPrecedence": precedence, "rules": [rule]});
        if let Some(method) = method {
            spec.entry("distinguisherMethod").set("type", method);
        }
        ("FlowSchema", name, spec)
    })
}

/// The defaults that are missing, and those that differ from what their annotation asks for.
pub(crate) fn repairs(registry: &Registry) -> Result<Vec<Value>> {
    let stored = stored(registry, &KINDS)?;
    let mut repairs = Vec::new();
    let suggested = suggested_levels()
        .chain(suggested_schemas())
        .map(|default| (false, default));
    for (is_mandatory, (kind, name, spec)) in mandatory_objects()
        .map(|default| (true, default))
        .chain(suggested)
    {
        let current = stored
            .iter()
            .find(|object| object.kind() == kind && object.name() == name);
        let fresh =
            || value!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}});
        let mut object = current.map_or_else(fresh, Value::clone);
        let is_untouched =
            current.is_none_or(|current| current["metadata"]["generation"].as_int() == Some(1));
        let follows = is_mandatory || auto_update(&object).unwrap_or(is_untouched);
        if auto_update(&object) != Some(follows) {
            object
                .entry("metadata")
                .entry("annotations")
                .set(AUTO_UPDATE, follows.to_string());
        }
        // Validation fixes the spec of a mandatory object, but for what users may tune.
        if current.is_none() || (follows && !is_mandatory) {
            object.set("spec", spec);
        }
        repairs.extend((current != Some(&object)).then_some(object));
    }
    Ok(repairs)
}

/// Makes the repairs, and deletes what claims to be a default and is not one, such as those of
/// another version.
pub(super) async fn restore(registry: &Registry) -> Result<()> {
    registry.seed(repairs(registry)?).await?;
    let defaults: Vec<_> = mandatory_objects()
        .chain(suggested_levels())
        .chain(suggested_schemas())
        .collect();
    for (kind, plural) in KINDS {
        for object in stored(registry, &[(kind, plural)])? {
            let is_default = defaults
                .iter()
                .any(|default| (default.0, default.1) == (kind, object.name()));
            if !is_default && auto_update(&object) == Some(true) {
                let options = DeleteOptions {
                    resource_version: Some(object.resource_version().into()),
                    ..Default::default()
                };
                registry
                    .system(API_VERSION, plural, "", object.name())?
                    .delete(&options)
                    .await?;
            }
        }
    }
    Ok(())
}

fn auto_update(object: &Value) -> Option<bool> {
    parse_bool(object["metadata"]["annotations"][AUTO_UPDATE].text())
}
