//! Benchmarks with pods that differ. The other parts' pods are all alike, and so compress better
//! than those of a real cluster. These are made of the pod templates in the corpus, each in its turn.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use skeg_object::Value;
use skeg_schema::yaml;
use skeg_testbed::client::Client;
use skeg_testbed::corpus::stacks;
use skeg_testbed::server::{Program, Server};

use super::clients::{Clients, ensure_stored_object};
use super::table::Rows;
use super::{PODS, Setting};

/// A StatefulSet's template is left out, as it lacks the volumes of its claims.
const WORKLOADS: [&str; 3] = ["DaemonSet", "Deployment", "Job"];
/// The fields that name objects which the benchmark does not create.
const REFERENCES: [&str; 3] = ["priorityClassName", "serviceAccount", "serviceAccountName"];

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let Some(corpus) = setting.corpus_for(program.name(), "the pods that differ") else {
        return Ok(());
    };
    let pods = pods_of(corpus)?;
    let server = Server::start(program).await?;
    let clients = Clients::connect(&server).await?;
    clients.one().create_namespace("bench").await?;
    let create = async |client: &Client, number: usize| {
        let name = format!("pod-{number}");
        let mut pod = pods[number % pods.len()].clone();
        pod.entry("metadata").set("name", &name);
        let answer = client.create(PODS, pod.to_string()).await?;
        ensure_stored_object(&answer, &name)
    };
    let created = clients.measure(setting.options.pods.get(), create).await?;
    rows.add(
        format!("create a pod of {} templates", pods.len()),
        created,
        &[],
    );
    rows.add(
        "peak memory with those pods",
        clients.processes.peak_memory()?,
        &[],
    );
    Ok(())
}

/// A pod without a name for each workload of the corpus.
fn pods_of(corpus: &Path) -> Result<Vec<Value>> {
    let mut pods = Vec::new();
    for stack in stacks(corpus)? {
        let file = corpus.join(stack).join("objects.yaml");
        if !file.exists() {
            continue;
        }
        for document in fs::read_to_string(file)?.split("\n---") {
            let object = yaml::parse(document.as_bytes())?;
            if WORKLOADS.contains(&object.kind()) {
                pods.push(pod_of(&object));
            }
        }
    }
    ensure!(!pods.is_empty(), "the corpus has no workload");
    Ok(pods)
}

fn pod_of(workload: &Value) -> Value {
    let mut pod = workload["spec"]["template"].clone();
    pod.set("apiVersion", "v1");
    pod.set("kind", "Pod");
    pod.entry("metadata").remove("namespace");
    for field in REFERENCES {
        pod.entry("spec").remove(field);
    }
    pod
}
