//! Benchmarks of the API server without controllers: startup, memory, and requests for pods and
//! Deployments, on the embedded store and on etcd.

use std::time::Duration;

use anyhow::Result;
use skeg_testbed::client::{Client, JSON, PROTOBUF};
use skeg_testbed::etcd::Etcd;
use skeg_testbed::server::{Program, Server};

use super::clients::{Clients, ensure_stored_object};
use super::pods::Pods;
use super::table::Target::TimesBetter;
use super::table::{Measurement, Rows};
use super::usage::Processes;
use super::{SETTLING_TIME, Setting, shop};

const STARTS: usize = 3;
const DEPLOYMENTS: usize = 500;
/// The applies for each Deployment. The first creates it, and each later one changes its image.
const APPLIES_EACH: usize = 6;

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let start = Measurement::Time(median_start(program).await?);
    rows.add("empty folder to ready", start, &[TimesBetter(120.0)]);
    let server = Server::start(program).await?;
    tokio::time::sleep(SETTLING_TIME).await;
    let idle = Processes(server.pids()?).resident_memory()?;
    rows.add("idle memory", idle, &[TimesBetter(22.0)]);

    let clients = Clients::connect(&server).await?;
    let pods = Pods::prepare(&clients, setting.options.pods.get()).await?;
    rows.add(
        "create a pod",
        pods.create().await?,
        &[TimesBetter(20.0), TimesBetter(5.0)],
    );
    rows.add(
        "apply a Deployment",
        apply(&clients).await?,
        &[TimesBetter(30.0), TimesBetter(5.0)],
    );
    rows.add(
        "get a pod",
        pods.get().await?,
        &[TimesBetter(25.0), TimesBetter(5.0)],
    );
    rows.add(
        "list all pods, JSON",
        pods.list(JSON).await?,
        &[TimesBetter(18.0)],
    );
    rows.add(
        "list all pods, protobuf",
        pods.list(PROTOBUF).await?,
        &[TimesBetter(15.0)],
    );
    rows.add(
        "deliver an update to a watcher, JSON",
        pods.watch(JSON).await?,
        &[TimesBetter(15.0)],
    );
    rows.add(
        "deliver an update to a watcher, protobuf",
        pods.watch(PROTOBUF).await?,
        &[TimesBetter(12.0)],
    );
    rows.add(
        "peak memory",
        clients.processes.peak_memory()?,
        &[TimesBetter(15.0)],
    );
    Ok(())
}

/// Measures writes on etcd, counting etcd's CPU time too. Upstream always starts its own etcd.
pub(super) async fn measure_on_etcd(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let etcd = match program {
        Program::Upstream => None,
        Program::Skeg(_) => Some(Etcd::start(1).await?),
    };
    let server = Server::start_with(program, None, etcd.iter().map(Etcd::flag).collect()).await?;
    let mut clients = Clients::connect(&server).await?;
    clients.processes.0.extend(etcd.iter().flat_map(Etcd::pids));
    let pods = Pods::prepare(&clients, setting.options.pods.get()).await?;
    rows.add(
        "on etcd: create a pod",
        pods.create().await?,
        &[TimesBetter(2.0)],
    );
    rows.add(
        "on etcd: apply a Deployment",
        apply(&clients).await?,
        &[TimesBetter(2.0)],
    );
    Ok(())
}

async fn median_start(program: &Program) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..STARTS {
        times.push(Server::start(program).await?.time_to_ready);
    }
    times.sort();
    Ok(times[STARTS / 2])
}

/// Measures server-side applies of Deployments.
async fn apply(clients: &Clients) -> Result<Measurement> {
    let template = shop::deployment()?;
    let apply = async |client: &Client, number| {
        let name = format!("web-{}", number % DEPLOYMENTS);
        let version = format!("web:2.{}", number / DEPLOYMENTS);
        let deployment = template
            .replace("$NAME", &name)
            .replace(shop::VERSION, &version);
        let path = format!("{}/{name}", shop::deployments_in("bench"));
        let answer = client.apply(&path, deployment).await?;
        ensure_stored_object(&answer, &version)
    };
    clients.measure(DEPLOYMENTS * APPLIES_EACH, apply).await
}
