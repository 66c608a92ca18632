//! Checkpoints, resets and forks.

use std::fs;
use std::path::Path;

use skeg_object::{Value, value};
use tempfile::NamedTempFile;

use super::{Run, config_maps, named, tester};
use crate::client::{CONFIG_MAPS, Client, holds};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .text()
        .parse()
        .unwrap()
}

/// Defines a resource, and returns its path.
fn define(client: &Client, plural: &str, kind: &str) -> String {
    let schema = value!({"openAPIV3Schema": {"type": "object"}});
    let spec = value!({
        "group": "example.com", "scope": "Cluster", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let mut crd = named(&format!("{plural}.example.com"));
    crd.set("spec", spec);
    client.create(CRDS, crd);
    let path = format!("/apis/example.com/v1/{plural}");
    holds(|| client.get(&path).code == 200).unwrap();
    path
}

fn fork(client: &Client, path: &str) -> Client {
    let fork = client.send("POST", path, "").expect(200);
    tester(Path::new(fork["testKubeconfig"].text()))
}

#[test]
fn a_watch_sees_a_reset_as_writes_with_rising_revisions() {
    let run = Run::start(&["--api-only"]);
    let client = run.tester();
    let originals = ["changed", "deleted", "kept", "replaced"];
    let originals = originals.map(|name| client.create(CONFIG_MAPS, named(name)));
    run.succeeds(&["checkpoint", "start"]);

    let path = |name| format!("{CONFIG_MAPS}/{name}");
    client.merge(&path("changed"), value!({"data": {"a": "b"}}));
    for name in ["deleted", "replaced"] {
        client.send("DELETE", &path(name), "").expect(200);
    }
    client.create(CONFIG_MAPS, named("replaced"));
    let mut last = revision(&client.create(CONFIG_MAPS, named("added")));
    let watch = client.watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={last}"));
    run.succeeds(&["reset", "start"]);

    let mut seen = Vec::new();
    for event in watch.take(5) {
        assert!(revision(&event["object"]) > last);
        last = revision(&event["object"]);
        seen.push(format!(
            "{} {}",
            event["type"].text(),
            event["object"].name()
        ));
    }
    let expected = [
        "DELETED added",
        "MODIFIED changed",
        "DELETED replaced",
        "ADDED replaced",
        "ADDED deleted",
    ];
    assert_eq!(seen, expected);
    for mut original in originals {
        let mut now = client
            .get(&format!("{CONFIG_MAPS}/{}", original.name()))
            .expect(200);
        for object in [&mut original, &mut now] {
            object.entry("metadata").remove("resourceVersion");
        }
        assert_eq!(now, original);
    }
    let again = client.send("POST", "/skeg/v1/checkpoints/start/reset", "");
    assert_eq!(again.expect(200)["writes"].as_int(), Some(0));
    let errors = String::from_utf8(run.command(&["reset", "other"]).stderr).unwrap();
    assert!(
        errors.contains(r#"there is no checkpoint "other""#),
        "{errors}"
    );
}

#[test]
fn a_reset_brings_back_definitions_roles_and_free_addresses() {
    let run = Run::start(&[]);
    let client = run.tester();
    let dials = define(&client, "dials", "Dial");
    let dial = value!({"apiVersion": "example.com/v1", "kind": "Dial", "metadata": {"name": "a"}});
    client.create(&dials, dial);
    run.succeeds(&["checkpoint", "start"]);

    let knobs = define(&client, "knobs", "Knob");
    client
        .send("DELETE", &format!("{CRDS}/dials.example.com"), "")
        .expect(200);
    holds(|| client.get(&dials).code == 404).unwrap();
    let services = "/api/v1/namespaces/default/services";
    let mut service = value!({
        "metadata": {"name": "a"}, "spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30001}]},
    });
    let address = client.create(services, service.clone())["spec"]["clusterIP"].clone();
    let binding = value!({
        "metadata": {"name": "jane"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "jane"}],
    });
    client.create(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        binding,
    );
    let jane = client.with("Impersonate-User", "jane");
    holds(|| jane.get(CONFIG_MAPS).code == 200).unwrap();

    run.succeeds(&["reset", "start"]);
    assert_eq!(client.get(&format!("{dials}/a")).code, 200);
    assert_eq!(client.get(&knobs).code, 404);
    assert_eq!(jane.get(CONFIG_MAPS).code, 403);
    service.entry("spec").set("clusterIP", address);
    client.create(services, service);
}

#[test]
fn a_hundred_forks_never_see_each_others_writes() {
    let run = Run::start(&["--api-only"]);
    let client = run.tester();
    client.create(CONFIG_MAPS, named("common"));
    run.succeeds(&["checkpoint", "start"]);
    client.create(CONFIG_MAPS, named("later"));
    let mut forks = Vec::new();
    for number in 0..100 {
        let fork = fork(&client, "/skeg/v1/checkpoints/start/fork");
        fork.create(CONFIG_MAPS, named(&format!("own-{number}")));
        forks.push(fork);
    }
    for (number, fork) in forks.iter().enumerate() {
        assert_eq!(config_maps(fork), ["common", &format!("own-{number}")]);
    }
    assert_eq!(config_maps(&client), ["common", "later"]);

    forks[0]
        .send("POST", "/skeg/v1/checkpoints/start/reset", "")
        .expect(200);
    assert_eq!(config_maps(&forks[0]), ["common"]);
    let folder = run.kubeconfig().with_file_name("");
    assert_eq!(run.finish(0), "");
    assert!(!folder.exists());
}

#[test]
fn a_fork_has_its_own_controllers_and_nodes_until_it_is_stopped() {
    let run = Run::start(&["--nodes=1"]);
    let dials = define(&run.tester(), "dials", "Dial");
    let kubeconfig = NamedTempFile::new().unwrap();
    fs::write(&kubeconfig, run.succeeds(&["fork"])).unwrap();
    let fork = Client::new(kubeconfig.path(), Some(kubeconfig.path()));
    assert_eq!(fork.get(&dials).code, 200);

    let jobs = "/apis/batch/v1/namespaces/default/jobs";
    let pod = value!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    fork.create(
        jobs,
        value!({"metadata": {"name": "a"}, "spec": {"template": {"spec": pod}}}),
    );
    let job = format!("{jobs}/a");
    holds(|| fork.get(&job).expect(200)["status"]["succeeded"].as_int() == Some(1)).unwrap();
    assert_eq!(run.tester().get(&job).code, 404);

    let path = kubeconfig.path().to_str().unwrap();
    run.succeeds(&["fork", "--stop", "--kubeconfig", path]);
    holds(|| fork.try_send("GET", "/version", "").is_err()).unwrap();
    assert!(!run.command(&["fork", "--stop"]).status.success());
    assert_eq!(run.tester().get(&dials).code, 200);
}

fn within(resource: &str) -> String {
    format!("/api/v1/namespaces/default/{resource}")
}

/// A ReplicationController.
fn web(replicas: i32) -> Value {
    let template = value!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "web"}]},
    });
    let mut controller = named("web");
    controller.set("spec", value!({"replicas": replicas, "template": template}));
    controller
}

#[test]
fn controllers_remember_nothing_of_what_a_reset_has_undone() {
    let run = Run::start(&["--nodes=1"]);
    let client = run.tester();
    let items = |resource| client.get(&within(resource)).expect(200)["items"].clone();
    let web_path = within("replicationcontrollers/web");
    client.create(&within("replicationcontrollers"), web(1));
    holds(|| items("pods")[0]["status"]["phase"] == "Running").unwrap();
    run.succeeds(&["advance-clock", "1s"]);
    run.succeeds(&["checkpoint", "start"]);
    let pod = items("pods")[0].clone();

    // The spam filter lets 25 Events about one object pass.
    for _ in 0..30 {
        let creations = || items("events?fieldSelector=reason=SuccessfulCreate");
        let before = creations().items().len();
        client.merge(&web_path, value!({"spec": {"replicas": 2}}));
        holds(|| creations().items().len() > before).unwrap();
        client
            .send(
                "DELETE",
                &web_path,
                r#"{"propagationPolicy": "Background"}"#,
            )
            .expect(200);
        holds(|| items("pods").items().is_empty()).unwrap();
        run.succeeds(&["reset", "start"]);
    }
    run.succeeds(&["advance-clock", "1s"]);
    let pods = items("pods");
    assert_eq!(
        Vec::from_iter(pods.items().iter().map(Value::uid)),
        [pod.uid()]
    );
}

#[test]
fn no_write_of_a_controller_lands_after_a_reset() {
    let run = Run::start(&["--nodes=5"]);
    let client = run.tester();
    holds(|| client.get(&within("serviceaccounts/default")).code == 200).unwrap();
    run.succeeds(&["checkpoint", "start"]);
    for replicas in [3, 500] {
        client.create(&within("replicationcontrollers"), web(replicas));
        holds(|| !client.get(&within("pods?limit=1")).expect(200)["items"][0].is_null()).unwrap();

        let reset = client.send("POST", "/skeg/v1/checkpoints/start/reset", "");
        reset.expect(200);
        // This returns once the controllers are idle.
        let tick = client.send("POST", "/skeg/v1/clock", r#"{"seconds": 1}"#);
        tick.expect(200);
        for left in ["pods", "events?fieldSelector=involvedObject.kind!=Node"] {
            assert_eq!(client.get(&within(left)).expect(200)["items"], value!([]));
        }
    }
}
