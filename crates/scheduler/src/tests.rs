//! Tests of decisions, which are written as text in `cases.txt`:
//!
//! ```text
//! = SENTENCE          starts a cluster with the nodes a, b (both in zone x) and c (in zone y)
//! @ VERSION           makes the cluster that release in place of the oldest
//! KIND NAME FIELDS    adds or replaces an object
//! ? NAME FIELDS       a pod to place, followed by
//! > OUTCOME           its node with its devices and volumes, `preempts VICTIMS on NODE`,
//!                     or a part of the message that says why it waits
//! ! assumed           that pod is assumed: its volumes and devices are chosen, and not yet written
//! ! deleted           the same, but the pod was deleted while they were being written
//! ```

use std::sync::Arc;

use skeg_client::Key;
use skeg_kinds::devices::ConsumerKind;
use skeg_object::{Value, value};
use skeg_release::{Choices, Minor, Release};
use skeg_schema::yaml;

use crate::snapshot::pod::Pod;
use crate::{Attempt, Candidate, Configuration, Placement, Profile, Snapshot, decide};

fn object(kind: &str, name: &str, fields: &str) -> Value {
    let mut object = yaml::parse(format!("{{{fields}}}").as_bytes())
        .unwrap_or_else(|error| panic!("{fields}: {error}"));
    object.set("kind", kind);
    let metadata = object.entry("metadata");
    metadata.set("name", name);
    if metadata["uid"].is_null() {
        metadata.set("uid", name);
    }
    if [
        "Pod",
        "PersistentVolumeClaim",
        "PodDisruptionBudget",
        "PodGroup",
        "ResourceClaim",
        "Service",
    ]
    .contains(&kind)
    {
        metadata.set(
            "namespace",
            metadata["namespace"].as_str().unwrap_or("ns").to_owned(),
        );
    }
    if kind == "Node" {
        metadata.entry("labels").make_map().extend([
            ("kubernetes.io/hostname", name),
            ("zone", if name == "c" { "y" } else { "x" }),
        ]);
        object.entry("status").set(
            "allocatable",
            value!({"cpu": "4", "memory": "4Gi", "pods": "3"}),
        );
    }
    object
}

fn three_nodes() -> Snapshot {
    let mut snapshot = Snapshot::new(Release::of(Minor::OLDEST), Configuration::default());
    for name in ["a", "b", "c"] {
        snapshot.insert(&object("Node", name, ""));
    }
    snapshot
}

/// The placement of a pod that fits.
fn placement(pod: &Value, snapshot: &Snapshot) -> Arc<Placement> {
    let random = &mut fastrand::Rng::with_seed(0);
    let decision = decide(&Candidate::new(pod), snapshot, Profile::Skeg, random);
    Arc::new(decision.unwrap_or_else(|failure| panic!("{}", failure.message)))
}

fn outcome(pod: &Value, snapshot: &Snapshot, seed: u64) -> String {
    match decide(
        &Candidate::new(pod),
        snapshot,
        Profile::Skeg,
        &mut fastrand::Rng::with_seed(seed),
    ) {
        Ok(placement) => {
            let allocations = placement
                .devices
                .iter()
                .flat_map(|reservation| &reservation.allocation);
            let devices = allocations
                .flat_map(|it| it["devices"]["results"].items())
                .map(|it| it["device"].text());
            let volumes = placement
                .volumes
                .iter()
                .map(|it| it.volume.as_ref().map_or("new", |volume| &volume.name));
            let warning = placement.warning.as_ref().map(|_| "warned");
            Vec::from_iter(
                [placement.node.as_str()]
                    .into_iter()
                    .chain(devices)
                    .chain(volumes)
                    .chain(warning),
            )
            .join(" ")
        }
        Err(failure) if failure.victims.is_empty() => failure.message,
        Err(failure) => {
            let victims: Vec<_> = failure
                .victims
                .iter()
                .map(|(key, _)| key.name.as_str())
                .collect();
            format!(
                "preempts {} on {}",
                victims.join(" "),
                failure.nominated.unwrap()
            )
        }
    }
}

#[test]
fn each_case_ends_as_written_whatever_the_seed() {
    let mut snapshot = Snapshot::default();
    let mut title = "";
    let mut pod = Value::Null;
    let mut failures = Vec::new();
    let cases = include_str!("cases.txt").replace("\n    ", " ");
    for (word, rest) in cases.lines().filter_map(|line| line.split_once(' ')) {
        let (name, fields) = rest.split_once(' ').unwrap_or((rest, ""));
        match word {
            "=" => (snapshot, title) = (three_nodes(), rest),
            "@" => {
                snapshot.release = Release::of(rest.parse().unwrap());
                snapshot.score_cache = Default::default();
            }
            "?" => pod = object("Pod", name, fields),
            "!" => {
                let placement = placement(&pod, &snapshot);
                match rest {
                    "assumed" => _ = snapshot.assumed.insert(Key::of(&pod), placement),
                    _ => snapshot.winding_down.push(placement),
                }
            }
            ">" => {
                let is_right = |got: &String| {
                    got == rest || (got.starts_with("0/") && rest.len() > 9 && got.contains(rest))
                };
                let wrong = (0..8)
                    .map(|seed| outcome(&pod, &snapshot, seed))
                    .find(|got| !is_right(got));
                failures.extend(
                    wrong.map(|got| format!("{title}: {}: wanted {rest}, got {got}", pod.name())),
                );
            }
            kind => snapshot.insert(&object(kind, name, fields)),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

const USES_CLAIM: &str = "resourceClaims: [{name: x, resourceClaimName: gpu}]";

#[test]
fn assumed_pods_count_among_the_256_consumers_of_a_claim() {
    let mut snapshot = three_nodes();
    let consumers =
        Value::from_iter((0..255).map(|number: i64| value!({"uid": (number.to_string())})));
    let fields = format!("status: {{allocation: {{devices: {{}}}}, reservedFor: {consumers}}}");
    snapshot.insert(&object("ResourceClaim", "gpu", &fields));
    let pod = |name| object("Pod", name, &format!("spec: {{{USES_CLAIM}}}"));
    let last = placement(&pod("last"), &snapshot);
    snapshot.assumed.insert(Key::new("ns", "last"), last);
    let refusal = outcome(&pod("one-too-many"), &snapshot, 0);
    assert!(refusal.contains("resourceclaim in use"), "{refusal}");
}

#[test]
fn a_claim_is_reserved_for_a_pod_group_only_with_the_gate() {
    for (is_enabled, wanted) in [(true, ConsumerKind::PodGroup), (false, ConsumerKind::Pod)] {
        let choices = Choices {
            feature_gates: vec![
                ("GenericWorkload".to_owned(), true),
                ("DRAWorkloadResourceClaims".to_owned(), is_enabled),
            ],
            ..Choices::default()
        };
        let mut snapshot = three_nodes();
        snapshot.release = Release::new(Minor::V1_37, &choices).unwrap();
        let allocated = "status: {allocation: {devices: {}}}";
        snapshot.insert(&object("ResourceClaim", "gpu", allocated));
        snapshot.insert(&object("PodGroup", "g", &format!("spec: {{{USES_CLAIM}}}")));
        let fields = format!("spec: {{schedulingGroup: {{podGroupName: g}}, {USES_CLAIM}}}");
        let placement = placement(&object("Pod", "member", &fields), &snapshot);
        assert!(placement.devices[0].consumer.kind == wanted, "{is_enabled}");
    }
}

const THREE_CPUS: &str = "containers: [{resources: {requests: {cpu: '3'}}}]";

#[test]
fn room_that_is_kept_for_a_pod_is_open_only_to_pods_above_it() {
    let mut snapshot = three_nodes();
    let pod = |name, priority| {
        object(
            "Pod",
            name,
            &format!("spec: {{priority: {priority}, {THREE_CPUS}}}"),
        )
    };
    snapshot.nominate(
        &Key::new("ns", "kept"),
        Some((Pod::new(&pod("kept", 5)), "a")),
    );
    for (name, priority, fits) in [("kept", 5, true), ("equal", 5, false), ("above", 6, true)] {
        let tree = pod(name, priority);
        let verdict = Attempt::new(&Candidate::new(&tree), &snapshot)
            .unwrap()
            .filter(snapshot.host("a").unwrap());
        assert_eq!(verdict.is_ok(), fits, "{name}");
    }
}

#[test]
fn a_snapshot_that_has_followed_changes_judges_like_a_new_one() {
    let selector = "labelSelector: {matchLabels: {app: '1'}}";
    let avoids = format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
            [{{topologyKey: zone, {selector}}}]}}}}"
    );
    let spreads = format!(
        "topologySpreadConstraints: \
         [{{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, {selector}}}]"
    );
    let probe = object(
        "Pod",
        "probe",
        &format!("metadata: {{labels: {{app: '1'}}}}, spec: {{{THREE_CPUS}, {spreads}}}"),
    );
    let judge = |snapshot: &Snapshot| {
        let candidate = Candidate::new(&probe);
        let hosts = Vec::from_iter(
            ["a", "b", "c"]
                .iter()
                .filter_map(|name| snapshot.host(name)),
        );
        let attempt = Attempt::new(&candidate, snapshot).unwrap();
        (
            snapshot.node_count(),
            attempt.scores(&hosts),
            Vec::from_iter(hosts.iter().map(|host| attempt.filter(host))),
        )
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut followed = Snapshot::default();
    let mut objects = std::collections::BTreeMap::new();
    for _ in 0..500 {
        let node = random.choice(["a", "b", "c"]).unwrap();
        let extra = random.choice(["", THREE_CPUS, &avoids]).unwrap();
        let fields = format!(
            "metadata: {{labels: {{app: '{}'}}}}, spec: {{nodeName: {node}, {extra}}}",
            random.u8(..2)
        );
        let tree = if random.u8(..4) == 0 {
            object("Node", node, "")
        } else {
            object("Pod", &random.u8(..6).to_string(), &fields)
        };
        let now = if random.u8(..3) == 0 {
            Value::Null
        } else {
            tree.clone()
        };
        followed.apply(tree.kind(), &Key::of(&tree), &now);
        objects.insert(Key::of(&tree), now);
        let mut fresh = Snapshot::default();
        for object in objects.values() {
            fresh.insert(object);
        }
        assert_eq!(judge(&followed), judge(&fresh));
    }
}

#[test]
fn reused_scores_are_those_of_a_new_snapshot() {
    // Each differs from the first in one thing that a node's own scores depend on.
    let specs = [
        "containers: [{}]",
        "containers: [{}, {}]",
        "containers: [{resources: {requests: {cpu: 100m, memory: 200Mi}}}]",
        "containers: [{}], tolerations: [{operator: Exists}]",
        "containers: [{}], affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
            [{weight: 1, preference: {matchExpressions: [{key: disk, operator: Exists}]}}]}}",
    ];
    let nodes = [
        "",
        "metadata: {labels: {disk: ssd}}",
        "spec: {taints: [{key: slow, effect: PreferNoSchedule}]}",
    ];
    let scores = |pod: &Value, snapshot: &Snapshot| {
        let hosts = ["a", "b", "c"].map(|name| snapshot.host(name));
        let hosts = Vec::from_iter(hosts.into_iter().flatten());
        let candidate = Candidate::new(pod);
        Attempt::new(&candidate, snapshot).unwrap().scores(&hosts)
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut followed = Snapshot::default();
    let mut objects = std::collections::BTreeMap::new();
    let mut spec = specs[0];
    for step in 0..1000 {
        let node = random.choice(["a", "b", "c"]).unwrap();
        let changed = if random.bool() {
            object("Node", node, random.choice(nodes).unwrap())
        } else {
            let fields = format!("spec: {{nodeName: {node}, {THREE_CPUS}}}");
            object("Pod", &random.u8(..3).to_string(), &fields)
        };
        let key = Key::of(&changed);
        let is_deleted = random.u8(..4) == 0;
        let now = if is_deleted { &Value::Null } else { &changed };
        followed.apply(changed.kind(), &key, now);
        objects.insert(key, now.clone());
        let mut fresh = Snapshot::default();
        for object in objects.values() {
            fresh.insert(object);
        }

        if random.u8(..3) == 0 {
            spec = random.choice(specs).unwrap();
        }
        let pod = object("Pod", "pending", &format!("spec: {{{spec}}}"));
        assert_eq!(scores(&pod, &followed), scores(&pod, &fresh), "step {step}");
    }
}

#[test]
fn most_allocated_packs_pods_where_the_default_spreads_them() {
    let one_cpu = "containers: [{resources: {requests: {cpu: '1', memory: 1Gi}}}]";
    let with_a_pod_on_b = |configuration| {
        let mut snapshot = three_nodes();
        snapshot.configuration = configuration;
        let fields = format!("spec: {{nodeName: b, {one_cpu}}}");
        snapshot.insert(&object("Pod", "first", &fields));
        snapshot
    };
    let pod = object("Pod", "second", &format!("spec: {{{one_cpu}}}"));
    let snapshot = with_a_pod_on_b(Configuration::default());
    assert!((0..8).all(|seed| outcome(&pod, &snapshot, seed) != "b"));

    let file = "apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]";
    let snapshot = with_a_pod_on_b(Configuration::parse(file.as_bytes()).unwrap());
    assert!((0..8).all(|seed| outcome(&pod, &snapshot, seed) == "b"));
}
