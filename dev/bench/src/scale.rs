//! Measures Skeg at upstream's largest supported cluster size, and how its costs grow from a
//! cluster of a tenth of that size.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::server::{Nodes, Server};

use super::Setting;
use super::clients::p99;
use super::floor::{time_to_read, time_to_write_like};
use super::shop::{POLL_INTERVAL, REPLICAS, Workload, deployments_in, list_running_pods};
use super::table::{Measurement, Rows, Target};
use super::usage::{Processes, timed};

const NAMESPACES: usize = 10;
const SINGLE_REQUESTS: usize = 1000;
const P99: Target = Target::within(Duration::from_millis(50));
const GROWTH: Target = Target::AtMost(Measurement::Growth(12.0));

pub(super) async fn measure(setting: &Setting<'_>, rows: &mut Rows) -> Result<()> {
    let small = measure_at(setting, setting.options.nodes / 10, rows).await?;
    let large = measure_at(setting, setting.options.nodes, rows).await?;
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        rows.add(
            format!("ten times the cluster: {name}"),
            large.growth_from(small),
            &[GROWTH],
        );
    }
    Ok(())
}

/// Measures a cluster with this many nodes. Returns the figures that should grow no faster than the
/// cluster does.
async fn measure_at(
    setting: &Setting<'_>,
    nodes: u16,
    rows: &mut Rows,
) -> Result<Vec<(&'static str, Measurement)>> {
    let mut add = |name, figure, target| {
        rows.add(format!("{nodes} nodes: {name}"), figure, &[target]);
        (name, figure)
    };
    let mut server = Server::start_cluster(
        &setting.skeg(),
        &setting.skeg,
        Nodes::with_default_grace(nodes),
    )
    .await?;
    let client = server.connect().await?;
    let processes = Processes(server.pids()?);
    let deployments = usize::from(nodes) / NAMESPACES;
    let shop = |number| Workload {
        client: &client,
        namespace: format!("shop-{number}"),
        deployments,
    };
    let shops = Vec::from_iter((0..NAMESPACES).map(shop));

    let fill = async {
        for shop in &shops {
            shop.open().await?;
        }
        for shop in &shops {
            shop.settled().await?;
        }
        Ok(())
    };
    let mut growing = vec![add(
        "all pods are ready",
        timed(fill).await?,
        Target::within(Duration::from_secs(300)),
    )];
    add(
        "peak memory until then",
        processes.peak_memory()?,
        Target::AtMost(Measurement::Mebibytes(2048.0)),
    );

    for (name, count) in work_for_each_pod(&client, NAMESPACES * deployments * REPLICAS).await? {
        add(name, count, Target::None);
    }

    let (reads, writes) = single_requests(&client, &shops[0].namespace).await?;
    add("get a pod, p99", reads, P99);
    add("patch a pod, p99", writes, P99);
    let list = timed(list_running_pods(
        &client,
        NAMESPACES * deployments * REPLICAS,
    ))
    .await?;
    add(
        "list all pods",
        list,
        Target::within(Duration::from_secs(2)),
    );

    let rollout = async {
        shops[0].roll_out("web:2").await?;
        shops[0].settled().await
    };
    growing.push(add(
        "roll out a tenth of the pods",
        timed(rollout).await?,
        Target::None,
    ));
    growing.push(add(
        "peak memory with the rollout",
        processes.peak_memory()?,
        Target::None,
    ));

    // Restart now, while the cluster still has its full size.
    for (name, floor) in floors(&mut server).await? {
        add(name, floor, Target::None);
    }
    server.restart().await?;
    add(
        "restart to ready",
        Measurement::Time(server.time_to_ready),
        Target::within(Duration::from_secs(5)),
    );
    let client = server.connect().await?;
    let processes = Processes(server.pids()?);
    add(
        "restart to rest",
        timed(processes.at_rest()).await?,
        Target::None,
    );

    let collected = timed(collect_garbage(&client, &shops[1].namespace)).await?;
    growing.push(add("collect a tenth as garbage", collected, Target::None));
    let deleted = timed(delete_namespace(&client, &shops[2].namespace)).await?;
    growing.push(add(
        "delete a tenth with its namespace",
        deleted,
        Target::None,
    ));
    growing.push(add(
        "peak memory with the deletions",
        processes.peak_memory()?,
        Target::None,
    ));
    Ok(growing)
}

/// Divides the server's counts so far by the number of pods. They include the work on the pods'
/// Events and owners, and on the nodes. A build without those metrics gives no figures.
async fn work_for_each_pod(
    client: &Client,
    pods: usize,
) -> Result<Vec<(&'static str, Measurement)>> {
    let metrics = client.get("/metrics", "text/plain").await?;
    let metrics = str::from_utf8(&metrics)?;
    let mut figures = Vec::new();
    for (name, metric) in [
        ("parses for each pod", "skeg_object_parses_total "),
        ("encodes for each pod", "skeg_object_encodes_total "),
        ("maps copied for each pod", "skeg_object_map_copies_total "),
    ] {
        if let Some(total) = metrics.lines().find_map(|line| line.strip_prefix(metric)) {
            let total: f64 = total.parse()?;
            figures.push((name, Measurement::Count(total / pods as f64)));
        }
    }
    Ok(figures)
}

/// Measures what no change to the controllers or the scheduler could save. Filling the cluster
/// must at least write its data file, and a restart must at least read it.
async fn floors(server: &mut Server) -> Result<[(&'static str, Measurement); 3]> {
    server.restart_without_controllers().await?;
    let memory = Processes(server.pids()?).resident_memory()?;

    let file = server.data_file();
    Ok([
        ("floor: memory of the API server alone", memory),
        (
            "floor: write the data file's size",
            time_to_write_like(&file)?,
        ),
        ("floor: read the data file", time_to_read(&file)?),
    ])
}

async fn single_requests(client: &Client, namespace: &str) -> Result<(Measurement, Measurement)> {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    let page = client
        .get_json(&format!("{pods}?limit={SINGLE_REQUESTS}"))
        .await?;
    let mut reads = Vec::new();
    let mut writes = Vec::new();
    for pod in page["items"].as_array().context("a list has no items")? {
        let name = pod["metadata"]["name"].as_str();
        let path = format!("{pods}/{}", name.context("a pod has no name")?);
        let since = Instant::now();
        client.get(&path, JSON).await?;
        reads.push(since.elapsed());
        let since = Instant::now();
        let patch = json!({"metadata": {"labels": {"updated": "yes"}}});
        client.patch(&path, patch.to_string()).await?;
        writes.push(since.elapsed());
    }
    Ok((p99(reads), p99(writes)))
}

async fn collect_garbage(client: &Client, namespace: &str) -> Result<()> {
    delete(client, &deployments_in(namespace)).await?;
    let pods = format!("/api/v1/namespaces/{namespace}/pods?limit=1");
    while client.get_json(&pods).await?["items"] != Value::Array(Vec::new()) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn delete_namespace(client: &Client, namespace: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{namespace}");
    delete(client, &path).await?;
    while client.exchange(Method::GET, &path, JSON, None).await?.0 != 404 {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn delete(client: &Client, path: &str) -> Result<()> {
    let (code, answer) = client.exchange(Method::DELETE, path, JSON, None).await?;
    ensure!(
        code == 200,
        "DELETE {path}: {code}: {}",
        String::from_utf8_lossy(&answer)
    );
    Ok(())
}
