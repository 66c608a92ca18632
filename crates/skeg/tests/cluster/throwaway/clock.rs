//! The movable clock, and what a simulated pod can be scripted to do.

use skeg_object::{Time, Value, value};

use super::{Run, named};
use crate::client::{CONFIG_MAPS, holds};

const PODS: &str = "/api/v1/namespaces/default/pods";

fn template(annotations: &Value) -> Value {
    let container = value!({"name": "a", "image": "a", "resources": {"requests": {"cpu": "100m"}}});
    value!({
        "metadata": {"labels": {"app": "a"}, "annotations": annotations},
        "spec": {"containers": [container]},
    })
}

#[test]
fn a_cron_job_runs_for_each_hour_that_is_skipped_and_nodes_stay_ready() {
    let run = Run::start(&["--nodes=1"]);
    let client = run.tester();
    let mut template = template(&Value::map());
    template.entry("spec").set("restartPolicy", "Never");
    let minute = (Time::now().unix() / 60 + 30) % 60;
    let spec = value!({
        "schedule": (format!("{minute} * * * *")), "timeZone": "UTC",
        "jobTemplate": {"spec": {"template": template}},
    });
    let batch = "/apis/batch/v1/namespaces/default";
    client.create(
        &format!("{batch}/cronjobs"),
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );

    let later: Time = run
        .succeeds(&["advance-clock", "2h"])
        .trim()
        .parse()
        .unwrap();
    assert!(later.unix() - Time::now().unix() > 7100);
    let jobs = || client.get(&format!("{batch}/jobs")).expect(200);
    holds(|| jobs()["items"].items().len() == 2).unwrap();
    let created = client.create(CONFIG_MAPS, named("a"));
    let created: Time = created["metadata"]["creationTimestamp"]
        .text()
        .parse()
        .unwrap();
    assert!(created >= later);
    let tables = client.with("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let table = tables.get("/api/v1/namespaces/default").expect(200);
    assert_eq!(table["rows"][0]["cells"][2], "120m");
    let events = client.get("/api/v1/events?fieldSelector=reason=NodeNotReady");
    assert_eq!(events.expect(200)["items"].items().first(), None);
    assert!(!run.command(&["advance-clock", "25h"]).status.success());
}

#[test]
fn an_autoscaler_follows_the_scripted_usage() {
    let run = Run::start(&["--nodes=1"]);
    let client = run.tester();
    let template = template(&value!({"sim.skeg.dev/usage": "cpu=200m"}));
    let spec = value!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    client.create(
        deployments,
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );
    let ready =
        || client.get(&format!("{deployments}/a")).expect(200)["status"]["readyReplicas"].as_int();
    holds(|| ready() == Some(1)).unwrap();

    let spec = value!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"},
        "maxReplicas": 3, "targetCPUUtilizationPercentage": 50,
    });
    let autoscalers = "/apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers";
    client.create(
        autoscalers,
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );
    run.succeeds(&["advance-clock", "30s"]);
    holds(|| ready() == Some(3)).unwrap();
    let status = &client.get(&format!("{autoscalers}/a")).expect(200)["status"];
    assert_eq!(
        status["currentCPUUtilizationPercentage"].as_int(),
        Some(200)
    );
}

#[test]
fn a_pod_has_its_scripted_log_and_runs_out_of_memory() {
    let run = Run::start(&["--nodes=1"]);
    let client = run.tester();
    let mut pod = template(&value!({
        "sim.skeg.dev/log": "any", "sim.skeg.dev/log.a": "one\ntwo\nthree",
        "sim.skeg.dev/oom-kill": "true", "sim.skeg.dev/run-time": "10m",
    }));
    pod.entry("metadata").set("name", "a");
    holds(|| client.send("POST", PODS, pod.to_string()).code == 201).unwrap();
    let status = || client.get(&format!("{PODS}/a")).expect(200)["status"].clone();
    holds(|| status()["phase"] == "Running").unwrap();
    let log = |query| client.get(&format!("{PODS}/a/log?{query}")).text();
    assert_eq!(log(""), "one\ntwo\nthree\n");
    assert_eq!(log("tailLines=2&limitBytes=6"), "two\nth");
    let start = status()["startTime"].text().to_owned();
    assert_eq!(
        log("tailLines=1&timestamps=true"),
        format!("{start} three\n")
    );

    run.succeeds(&["advance-clock", "11m"]);
    let ended = || status()["containerStatuses"][0]["lastState"]["terminated"].clone();
    holds(|| ended()["reason"] == "OOMKilled").unwrap();
    assert_eq!(ended()["exitCode"].as_int(), Some(137));
}
