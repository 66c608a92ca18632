//! Upstream's suggested PriorityLevelConfigurations and FlowSchemas. Unlike the mandatory ones,
//! users may take them over.

use skeg_object::{Value, value};

/// The name and spec of each suggested PriorityLevelConfiguration.
pub(super) fn priority_levels() -> [(&'static str, Value); 6] {
    // The columns: nominalConcurrencyShares, lendablePercent, queues, handSize.
    [
        ("global-default", limited(20, 50, 128, 6)),
        ("leader-election", limited(10, 0, 16, 4)),
        ("node-high", limited(40, 25, 64, 6)),
        ("system", limited(30, 33, 64, 6)),
        ("workload-high", limited(40, 50, 128, 6)),
        ("workload-low", limited(100, 90, 128, 6)),
    ]
}

fn limited(shares: i64, lendable_percent: i64, queues: i64, hand_size: i64) -> Value {
    value!({
        "type": "Limited",
        "limited": {
            "nominalConcurrencyShares": shares,
            "lendablePercent": lendable_percent,
            "limitResponse": {
                "type": "Queue",
                "queuing": {"queues": queues, "handSize": hand_size, "queueLengthLimit": 50},
            },
        },
    })
}

/// A FlowSchema that has one rule.
struct FlowSchema {
    name: &'static str,
    level: &'static str,
    precedence: i64,
    /// How its requests are divided into flows.
    distinguisher: Option<&'static str>,
    subjects: Vec<Value>,
    /// The rule's `resourceRules` and `nonResourceRules`.
    requests: Value,
}

impl FlowSchema {
    fn into_spec(self) -> Value {
        let mut rule = self.requests;
        rule.set("subjects", self.subjects);
        let mut spec = value!({
            "priorityLevelConfiguration": {"name": (self.level)},
            "matchingPrecedence": (self.precedence),
            "rules": [rule],
        });
        if let Some(method) = self.distinguisher {
            spec.entry("distinguisherMethod").set("type", method);
        }
        spec
    }
}

/// The name and spec of each suggested FlowSchema.
pub(super) fn flow_schemas() -> [(&'static str, Value); 9] {
    let controller_manager = user("system:kube-controller-manager");
    let scheduler = user("system:kube-scheduler");
    let system_accounts = value!({
        "kind": "ServiceAccount",
        "serviceAccount": {"namespace": "kube-system", "name": "*"},
    });
    let everyone = vec![
        group("system:unauthenticated"),
        group("system:authenticated"),
    ];
    let schemas = [
        FlowSchema {
            name: "probes",
            level: "exempt",
            precedence: 2,
            distinguisher: None,
            subjects: everyone.clone(),
            requests: probes(),
        },
        FlowSchema {
            name: "system-leader-election",
            level: "leader-election",
            precedence: 100,
            distinguisher: Some("ByUser"),
            subjects: vec![
                controller_manager.clone(),
                scheduler.clone(),
                system_accounts.clone(),
            ],
            requests: leader_elections(),
        },
        FlowSchema {
            name: "system-node-high",
            level: "node-high",
            precedence: 400,
            distinguisher: Some("ByUser"),
            subjects: vec![group("system:nodes")],
            requests: node_heartbeats(),
        },
        FlowSchema {
            name: "system-nodes",
            level: "system",
            precedence: 500,
            distinguisher: Some("ByUser"),
            subjects: vec![group("system:nodes")],
            requests: all_requests(),
        },
        FlowSchema {
            name: "kube-controller-manager",
            level: "workload-high",
            precedence: 800,
            distinguisher: Some("ByNamespace"),
            subjects: vec![controller_manager],
            requests: all_requests(),
        },
        FlowSchema {
            name: "kube-scheduler",
            level: "workload-high",
            precedence: 800,
            distinguisher: Some("ByNamespace"),
            subjects: vec![scheduler],
            requests: all_requests(),
        },
        FlowSchema {
            name: "kube-system-service-accounts",
            level: "workload-high",
            precedence: 900,
            distinguisher: Some("ByNamespace"),
            subjects: vec![system_accounts],
            requests: all_requests(),
        },
        FlowSchema {
            name: "service-accounts",
            level: "workload-low",
            precedence: 9000,
            distinguisher: Some("ByUser"),
            subjects: vec![group("system:serviceaccounts")],
            requests: all_requests(),
        },
        FlowSchema {
            name: "global-default",
            level: "global-default",
            precedence: 9900,
            distinguisher: Some("ByUser"),
            subjects: everyone,
            requests: all_requests(),
        },
    ];
    schemas.map(|schema| (schema.name, schema.into_spec()))
}

fn user(name: &str) -> Value {
    value!({"kind": "User", "user": {"name": name}})
}

fn group(name: &str) -> Value {
    value!({"kind": "Group", "group": {"name": name}})
}

fn all_requests() -> Value {
    value!({
        "resourceRules": [(resource_rule("*", value!(["*"])))],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    })
}

fn probes() -> Value {
    let paths = value!(["/healthz", "/readyz", "/livez"]);
    value!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": paths}]})
}

fn leader_elections() -> Value {
    value!({"resourceRules": [(lease_rule(value!(["get", "create", "update"])))]})
}

fn node_heartbeats() -> Value {
    let nodes = resource_rule("", value!(["nodes", "nodes/status"]));
    value!({"resourceRules": [nodes, (lease_rule(value!(["*"])))]})
}

/// A rule for every verb on these resources, in every scope.
fn resource_rule(group: &str, resources: Value) -> Value {
    value!({
        "verbs": ["*"],
        "apiGroups": [group],
        "resources": resources,
        "clusterScope": true,
        "namespaces": ["*"],
    })
}

fn lease_rule(verbs: Value) -> Value {
    value!({
        "verbs": verbs,
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "namespaces": ["*"],
    })
}
