//! Simulated nodes across a restart, and in another cluster.

use std::collections::BTreeSet;
use std::process::Stdio;

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{Client, eventually};
use crate::server::{Server, signal, skeg};

const PODS: &str = "/api/v1/namespaces/default/pods";

fn create_pods(client: &Client, count: usize) {
    // A controller may come first.
    client.send(
        "POST",
        "/api/v1/namespaces/default/serviceaccounts",
        r#"{"metadata": {"name": "default"}}"#,
    );
    let spec = value!({
        "nodeName": "node-1", "automountServiceAccountToken": false,
        "initContainers": [{"name": "init", "image": "init"}], "containers": [{"name": "app", "image": "app"}],
    });
    for _ in 0..count {
        drop(client.create(
            PODS,
            value!({"metadata": {"generateName": "pod-"}, "spec": (&spec)}),
        ));
    }
}

fn await_addresses(client: &Client, count: usize) {
    let outcome = eventually(|| {
        let pods = client
            .get(&format!("{PODS}?fieldSelector=status.phase%3DRunning"))
            .expect(200);
        let addresses: BTreeSet<_> = pods["items"]
            .items()
            .iter()
            .map(|pod| pod["status"]["podIP"].text())
            .collect();
        (addresses.len() == count)
            .then_some(())
            .ok_or_else(|| format!("{addresses:?}"))
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn no_two_pods_share_an_address_after_a_kill() {
    let mut server = Server::whole(&["--nodes", "1"]);
    create_pods(&server.admin(), 20);
    server.stop(Signal::KILL);
    server.resume();
    create_pods(&server.admin(), 20);
    await_addresses(&server.admin(), 40);
}

#[test]
fn a_pod_in_another_cluster_goes_through_each_stage() {
    let server = Server::start();
    let client = server.admin();
    let mut node = value!({"metadata": {"name": "node-1"}, "spec": {"podCIDR": "fd00::/64"}});
    node.entry("metadata")
        .entry("annotations")
        .set("sim.skeg.dev/node", "true");
    client.create("/api/v1/nodes", node);
    let changes = client.watch(&format!("{PODS}?watch=1&timeoutSeconds=60"));
    create_pods(&client, 1);
    let mut simulator = skeg()
        .arg("simulate")
        .arg("--kubeconfig")
        .arg(server.kubeconfig())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let state = |list: &Value| {
        list[0]["state"]
            .entries()
            .map(|(state, _)| state)
            .collect::<String>()
    };
    let mut stages = Vec::new();
    for change in changes.take_while(|change| change["type"] != "DELETED") {
        let pod = &change["object"];
        let status = &change["object"]["status"];
        let init = state(&status["initContainerStatuses"]);
        let main = state(&status["containerStatuses"]);
        stages.push(
            format!(
                "{} {init} {main} {}",
                status["phase"].text(),
                status["podIP"].text()
            )
            .trim()
            .to_owned(),
        );
        if status["phase"] == "Running" {
            client.send("DELETE", &format!("{PODS}/{}", pod.name()), "");
        }
    }
    assert!(signal(&mut simulator, Signal::TERM).success());
    stages.dedup();
    let expected = [
        "Pending",
        "Pending waiting waiting",
        "Pending running waiting fd00::2",
        "Running terminated running fd00::2",
        "Succeeded terminated terminated fd00::2",
    ];
    assert_eq!(stages, expected);
}

#[test]
fn a_kubeconfig_that_cannot_be_honoured_is_refused_in_one_line() {
    let server = Server::start();
    let good = std::fs::read(server.kubeconfig()).unwrap();
    let file = server.data_dir().join("edited");
    for (section, settings, why) in [
        (
            "cluster",
            value!({"insecure-skip-tls-verify": true}),
            "beside a certificate authority",
        ),
        (
            "cluster",
            value!({"proxy-url": "ftp://127.0.0.1"}),
            "proxy-url is not",
        ),
        (
            "cluster",
            value!({"tls-server-name": "elsewhere"}),
            "not valid for name",
        ),
        (
            "user",
            value!({"exec": {"command": "true"}, "client-certificate-data": null}),
            "prints no ExecCredential",
        ),
        ("user", value!({"client-key-data": "!"}), "not base64"),
        ("user", value!({"client-key-data": null}), "not a pair"),
    ] {
        let mut config = skeg_schema::yaml::parse(&good).unwrap();
        let entry = config.entry(&format!("{section}s")).as_list_mut().unwrap()[0].entry(section);
        for (key, setting) in settings.as_map().unwrap().iter() {
            entry.set(key, setting.clone());
        }
        std::fs::write(&file, config.to_string()).unwrap();
        let output = skeg()
            .arg("simulate")
            .arg("--kubeconfig")
            .arg(&file)
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && error.contains(why) && error.lines().count() == 1,
            "{settings}: {error}"
        );
    }
}

#[test]
fn a_real_kubelet_takes_over_the_simulated_node_of_its_name() {
    let server = Server::whole(&["--nodes", "2"]);
    let client = server.admin();
    let status = value!({"status": {"nodeInfo": {"bootID": "1"}}});
    client.merge("/api/v1/nodes/node-2/status", status.clone());
    client
        .with("User-Agent", "kubelet/v1.34.3")
        .merge("/api/v1/nodes/node-1/status", status);
    let outcome = eventually(|| {
        let nodes = client.get("/api/v1/nodes").expect(200);
        let marks = nodes["items"]
            .items()
            .iter()
            .map(|node| node.annotation("sim.skeg.dev/node"));
        marks
            .eq([None, Some("true")])
            .then_some(())
            .ok_or_else(|| nodes.to_string())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_pod_that_a_kubelet_has_run_is_left_alone_by_a_simulated_node_of_the_same_name() {
    let server = Server::whole(&[]);
    let client = server.admin();
    let node = client.create("/api/v1/nodes", value!({"metadata": {"name": "node-1"}}));
    create_pods(&client, 1);
    let pod = format!("{PODS}/{}", client.get(PODS).expect(200)["items"][0].name());
    client.with("User-Agent", "kubelet/v1.34.3").merge(
        &format!("{pod}/status"),
        value!({"status": {"phase": "Running"}}),
    );

    client
        .send("DELETE", "/api/v1/nodes/node-1", "")
        .expect(200);
    let metadata = value!({"name": (node.name()), "annotations": {"sim.skeg.dev/node": "true"}});
    client.create("/api/v1/nodes", value!({"metadata": metadata}));
    let mut events = client.watch("/api/v1/namespaces/default/events?watch=1&timeoutSeconds=60");
    assert!(events.any(|event| event["object"]["reason"] == "NotSimulated"));
    assert!(client.get(&pod).expect(200)["status"]["containerStatuses"].is_null());
}

#[test]
fn work_queues_and_the_scheduler_have_upstreams_metrics() {
    let server = Server::whole(&["--nodes", "1"]);
    let admin = server.admin();
    create_pods(&admin, 0);
    let containers = value!([{"name": "app", "image": "app"}]);
    for mut spec in [
        value!({}),
        value!({"nodeSelector": {"no": "such-node"}}),
        value!({"schedulingGates": [{"name": "later"}]}),
    ] {
        spec.set("containers", &containers);
        admin.create(
            PODS,
            value!({"metadata": {"generateName": "pod-"}, "spec": spec}),
        );
    }
    let expected = [
        r#"scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"} 1"#,
        r#"scheduler_pending_pods{queue="unschedulable"} 1"#,
        r#"scheduler_pending_pods{queue="gated"} 1"#,
        "scheduler_pod_scheduling_attempts_count 1",
        "scheduler_preemption_victims_count 0",
        r#"workqueue_depth{name="deployment"} 0"#,
        r#"workqueue_adds_total{name="replicaset"} 0"#,
        r#"workqueue_work_duration_seconds_bucket{name="serviceaccount",le="10"}"#,
    ];
    let outcome = eventually(|| {
        let page = admin.get("/metrics").text();
        match expected.iter().find(|series| !page.contains(*series)) {
            Some(missing) => Err(format!("{missing} is not in\n{page}")),
            None => Ok(()),
        }
    });
    outcome.unwrap_or_else(|why| panic!("{why}"));
}
