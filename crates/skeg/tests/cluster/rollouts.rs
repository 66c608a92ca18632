//! Killing the server while its controllers are at work.

use std::collections::BTreeSet;

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{Client, eventually};
use crate::server::Server;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const REPLICAS: i64 = 24;

fn template(version: &str, restart: &str) -> Value {
    value!({
        "metadata": {"labels": {"restart": restart, "version": version}},
        "spec": {"restartPolicy": restart, "containers": [{"name": "main", "image": version}]},
    })
}

/// Waits until the only object in a collection has at least these counts in its status.
fn await_counts(admin: &Client, collection: &str, counts: &[(&str, i64)]) {
    let has_them = |status: &Value| {
        counts
            .iter()
            .all(|(field, least)| status[*field].as_int() >= Some(*least))
    };
    assert!(
        admin
            .watch(&format!("{collection}?watch=1"))
            .any(|event| has_them(&event["object"]["status"])),
        "{counts:?}"
    );
}

fn pods(admin: &Client, selector: &str) -> BTreeSet<String> {
    let list = admin
        .get(&format!(
            "/api/v1/namespaces/default/pods?labelSelector={selector}"
        ))
        .expect(200);
    list["items"]
        .items()
        .iter()
        .map(|pod| pod.name().to_owned())
        .collect()
}

#[test]
fn a_rollout_and_a_job_that_are_killed_midway_finish_with_no_pod_too_many() {
    let mut server = Server::whole(&["--nodes", "3"]);
    let spec = value!({
        "replicas": REPLICAS, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "selector": {"matchLabels": {"restart": "Always"}}, "template": (template("old", "Always")),
    });
    server.admin().create(
        DEPLOYMENTS,
        value!({"metadata": {"name": "web"}, "spec": spec}),
    );
    await_counts(
        &server.admin(),
        DEPLOYMENTS,
        &[("availableReplicas", REPLICAS)],
    );
    let spec = value!({"completions": REPLICAS, "template": (template("job", "Never"))});
    server
        .admin()
        .create(JOBS, value!({"metadata": {"name": "work"}, "spec": spec}));
    server.admin().merge(
        &format!("{DEPLOYMENTS}/web"),
        value!({"spec": {"template": (template("new", "Always"))}}),
    );

    let mut seen = BTreeSet::new();
    for updated in [1, 5, 9, 13] {
        await_counts(
            &server.admin(),
            DEPLOYMENTS,
            &[("observedGeneration", 2), ("updatedReplicas", updated)],
        );
        server.stop(Signal::KILL);
        server.resume();
        seen.extend(pods(&server.admin(), "version=new"));
    }

    let admin = server.admin();
    await_counts(&admin, DEPLOYMENTS, &[("updatedReplicas", REPLICAS)]);
    await_counts(&admin, JOBS, &[("succeeded", REPLICAS)]);
    eventually(|| match pods(&admin, "version=old").len() {
        0 => Ok(()),
        left => Err(format!("{left} old pods are left")),
    })
    .unwrap();
    seen.extend(pods(&admin, "version=new"));
    assert_eq!(
        [seen.len(), pods(&admin, "version=job").len()],
        [REPLICAS as usize; 2]
    );
    assert_eq!(
        admin
            .get("/apis/apps/v1/namespaces/default/replicasets")
            .expect(200)["items"]
            .items()
            .len(),
        2
    );
}
