//! Benchmarks of a whole cluster, idle and while it schedules pods. Skeg and upstream get the same
//! simulated nodes.

use std::time::Duration;

use anyhow::Result;
use skeg_testbed::server::{Nodes, Program, Server};

use super::clients::Clients;
use super::pods::Pods;
use super::table::{Rows, Target};
use super::usage::Processes;
use super::{SETTLING_TIME, Setting};

const IDLE_TIME: Duration = Duration::from_secs(20);
const IDLE_NODES: u16 = 3;
const BUSY_NODES: u16 = 500;
const SCHEDULED_PODS: usize = 3000;

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let nodes = Nodes::with_default_grace(IDLE_NODES);
    let server = Server::start_cluster(program, &setting.skeg, nodes).await?;
    let processes = Processes(server.pids()?);
    tokio::time::sleep(5 * SETTLING_TIME).await;
    rows.add(
        "idle cluster, CPU time in 20 s",
        processes.idle_time(IDLE_TIME).await?,
        &[],
    );
    rows.add(
        "idle cluster, memory",
        processes.resident_memory()?,
        &[Target::TimesBetter(15.0)],
    );
    drop(server);

    let nodes = Nodes::with_default_grace(BUSY_NODES);
    let server = Server::start_cluster(program, &setting.skeg, nodes).await?;
    let clients = Clients::connect(&server).await?;
    let pods = Pods::prepare(&clients, SCHEDULED_PODS).await?;
    let placed = pods.schedule().await?;
    rows.add(
        "create and schedule a pod",
        placed,
        &[Target::None, Target::TimesBetter(20.0)],
    );
    Ok(())
}
