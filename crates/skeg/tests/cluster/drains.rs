//! Draining a node. A pod that tolerates every taint also tolerates the cordon of the node that it
//! is drained from.

use skeg_object::{Value, value};

use crate::client::{Client, eventually};
use crate::server::Server;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// The first item of a list that `is_wanted`, once there is one.
fn wait_for(admin: &Client, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let find = || {
        admin.get(path).expect(200)["items"]
            .items()
            .iter()
            .find(|item| is_wanted(item))
            .cloned()
    };
    eventually(|| find().map(drop).ok_or_else(|| admin.get(path).text())).unwrap();
    find().unwrap()
}

/// Cordons a pod's node and evicts it. Returns its replacement, once that has a node.
fn drain(admin: &Client, pod: &Value) -> Value {
    admin.merge(
        &format!("/api/v1/nodes/{}", node(pod)),
        value!({"spec": {"unschedulable": true}}),
    );
    let eviction =
        value!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": (pod.name())}});
    admin.create(&format!("{PODS}/{}/eviction", pod.name()), eviction);
    let is_new = |other: &Value| {
        other.uid() != pod.uid() && other["metadata"]["deletionTimestamp"].is_null()
    };
    wait_for(admin, PODS, |other| {
        is_new(other) && !node(other).is_empty()
    })
}

fn node(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

/// Starts the pod on the one node of two that has its image.
fn start(profile: &str) -> (Server, Value) {
    let server = Server::whole(&["--nodes", "2", "--scheduler-profile", profile]);
    let admin = server.admin();
    let labels = value!({"app": "operator"});
    let images = value!([{"names": ["operator:1"], "sizeBytes": 500_000_000}]);
    admin.merge(
        "/api/v1/nodes/node-1/status",
        value!({"status": {"images": images}}),
    );
    let spec = value!({
        "containers": [{"name": "c", "image": "operator:1"}],
        "tolerations": [{"operator": "Exists"}],
    });
    let spec = value!({
        "selector": {"matchLabels": (&labels)},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    });
    admin.create(
        "/apis/apps/v1/namespaces/default/deployments",
        value!({"metadata": {"name": "operator"}, "spec": spec}),
    );
    let pod = wait_for(&admin, PODS, |pod| !node(pod).is_empty());
    assert_eq!(node(&pod), "node-1");
    (server, pod)
}

#[test]
fn a_drained_pod_moves_away_and_takes_a_cordoned_node_only_as_a_last_resort() {
    let (server, pod) = start("skeg");
    let admin = server.admin();
    let moved = drain(&admin, &pod);
    assert_eq!(node(&moved), "node-2");

    let cornered = drain(&admin, &moved);
    let warning = wait_for(&admin, "/api/v1/namespaces/default/events", |it| {
        it["reason"] == "ScheduledOnCordonedNode"
    });
    assert_eq!(
        (
            warning["type"].text(),
            warning["involvedObject"]["uid"].text()
        ),
        ("Warning", cornered.uid())
    );
    assert!(
        warning["message"]
            .text()
            .contains(r#"{"operator":"Exists"}"#),
        "{warning}"
    );
}

#[test]
fn with_the_upstream_profile_a_drained_pod_comes_back() {
    let (server, pod) = start("upstream");
    assert_eq!(node(&drain(&server.admin(), &pod)), "node-1");
}
