//! `skeg rehearse --lose`, `--roll` and `--spare-nodes`, on dumps of small clusters.

use skeg_object::{Value, json};
use tempfile::TempDir;

use super::{folder_with, run};

/// A dump with a node of 4 CPUs for each zone that is named, and `replicas` pods of 1 CPU, which
/// the copy creates.
fn cluster(zones: &[&str], replicas: usize, more: &str) -> TempDir {
    let mut dump = format!(
        "--- {{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}},
          spec: {{replicas: {replicas}, selector: {{matchLabels: {{app: web}}}}, template: {{metadata: {{labels: {{app: web}}}},
          spec: {{containers: [{{name: main, image: web, resources: {{requests: {{cpu: 1}}}}}}]}}}}}}}}\n{more}\n"
    );
    for (index, zone) in zones.iter().enumerate() {
        dump += &format!(
            "--- {{apiVersion: v1, kind: Node, metadata: {{name: n{index},
              labels: {{kubernetes.io/hostname: n{index}, topology.kubernetes.io/zone: {zone}}}}},
              status: {{allocatable: {{cpu: 4, memory: 8Gi, pods: 9}}, capacity: {{cpu: 4, memory: 8Gi, pods: 9}},
              conditions: [{{type: Ready, status: 'True'}}]}}}}\n"
        );
    }
    folder_with(&[("dump.yaml", &dump)])
}

/// The report, and the codes of its findings.
fn rehearse(folder: &TempDir, scenario: &str) -> (Value, Vec<String>) {
    let outcome = run(
        folder.path(),
        &format!("rehearse --from dump.yaml -o json {scenario}"),
    );
    let report = json::parse(outcome.output.as_bytes()).expect(&outcome.stderr);
    let findings = report["findings"].items().iter();
    let codes = findings
        .map(|finding| finding["code"].text().to_owned())
        .collect();
    (report, codes)
}

#[test]
fn a_lost_zone_leaves_pods_pending_if_the_other_has_no_room() {
    let (report, codes) = rehearse(
        &cluster(&["a", "b"], 6, ""),
        "--lose topology.kubernetes.io/zone=a",
    );
    assert_eq!(codes, ["pod-unschedulable"]);
    let counts =
        ["before", "lowest", "after"].map(|name| report["availability"].items()[0][name].as_int());
    assert_eq!(counts, [Some(6), Some(3), Some(4)]);
}

#[test]
fn no_pod_is_evicted_when_every_node_is_lost() {
    let (_, codes) = rehearse(
        &cluster(&["a", "b"], 2, ""),
        "--lose kubernetes.io/hostname",
    );
    assert_eq!(codes, ["pod-stranded", "downtime"]);
}

#[test]
fn a_roll_stops_at_a_budget_that_allows_no_eviction() {
    let budget = |min: usize| {
        format!(
            "--- {{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: web}},
              spec: {{minAvailable: {min}, selector: {{matchLabels: {{app: web}}}}}}}}"
        )
    };
    let roll = "--roll topology.kubernetes.io/zone=a";
    let (report, codes) = rehearse(&cluster(&["a", "a"], 8, &budget(7)), roll);
    assert!(codes.is_empty(), "{report}");
    assert_eq!(
        report["availability"].items()[0]["lowest"].as_int(),
        Some(7)
    );
    let (_, codes) = rehearse(&cluster(&["a", "a"], 8, &budget(8)), roll);
    assert_eq!(codes, ["roll-stuck", "budget-blocks-drain"]);
}

#[test]
fn spare_nodes_are_those_that_the_pods_do_not_need() {
    for (replicas, spare) in [(4, 2), (5, 1), (9, 0)] {
        let (report, codes) = rehearse(&cluster(&["a", "a", "a"], replicas, ""), "--spare-nodes");
        assert_eq!(report["spareNodes"].as_int(), Some(spare), "{report}");
        assert_eq!(codes.is_empty(), spare > 0, "{report}");
    }
}
