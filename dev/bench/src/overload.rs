//! Checks that Skeg's memory stays under a cgroup limit, with many concurrent lists and with
//! watchers that never read.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use skeg_testbed::client::{Client, JSON, PROTOBUF};
use skeg_testbed::server::Server;

use super::clients::{Clients, length_of};
use super::pods::Pods;
use super::table::{Measurement, Rows, Target};
use super::{PODS, Setting};

const CAP_MEBIBYTES: u32 = 512;
const WATCHERS: usize = 1000;
const LISTS: usize = 100;
/// The cgroup with the limit. It is inside the sandbox, which removes it at the end.
const CGROUP: &str = "/sys/fs/cgroup/memory/capped";

pub(super) async fn measure(setting: &Setting<'_>, rows: &mut Rows) -> Result<()> {
    let within_cap = [Target::AtMost(Measurement::Mebibytes(CAP_MEBIBYTES.into()))];
    let server = Server::start(&setting.skeg()).await?;
    cap(&server).context("cannot cap the server's memory")?;
    let clients = Clients::connect(&server).await?;
    let pods = Pods::prepare(&clients, setting.options.pods.get()).await?;
    pods.create().await?;
    rows.add(
        "overload: peak memory before",
        clients.processes.peak_memory()?,
        &[],
    );

    let lists = readers(&clients)
        .take(LISTS)
        .map(|(client, media_type)| length_of(client, PODS, media_type));
    let lengths = try_join_all(lists).await?;
    // Lists that are two apart have the same media type.
    let mut pairs = lengths.iter().zip(&lengths[2..]);
    let are_alike = pairs.all(|(one, other)| one.abs_diff(*other) <= 1);
    ensure!(are_alike, "the lists differ: {lengths:?}");
    rows.add(
        format!("overload: with {LISTS} lists at once"),
        clients.processes.peak_memory()?,
        &within_cap,
    );

    // Each watcher starts with all pods, and then has an update of each pending.
    let watchers = Clients::connect(&server).await?;
    let watch = format!("{PODS}?watch=true");
    let watches = readers(&watchers)
        .take(WATCHERS)
        .map(|(client, media_type)| client.stream(&watch, media_type));
    let stalled = try_join_all(watches).await?;
    clients.processes.at_rest().await?;
    pods.label(pods.count, "again").await?;
    rows.add(
        format!("overload: with {WATCHERS} stalled watchers"),
        clients.processes.peak_memory()?,
        &within_cap,
    );
    drop(stalled);
    Ok(())
}

/// Goes round the clients without end, with JSON and protobuf in turn.
fn readers(clients: &Clients) -> impl Iterator<Item = (&Client, &'static str)> {
    let media_types = [JSON, PROTOBUF].into_iter().cycle();
    clients.all.iter().cycle().zip(media_types)
}

/// Moves the server into a cgroup with the memory limit.
fn cap(server: &Server) -> Result<()> {
    let cgroup = Path::new(CGROUP);
    fs::create_dir(cgroup)?;
    fs::write(
        cgroup.join("memory.limit_in_bytes"),
        format!("{CAP_MEBIBYTES}M"),
    )?;
    fs::write(cgroup.join("memory.swappiness"), "0")?;
    for pid in server.pids()? {
        fs::write(cgroup.join("cgroup.procs"), pid.to_string())?;
    }
    Ok(())
}
