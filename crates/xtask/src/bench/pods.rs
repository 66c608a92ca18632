//! Loads made of pods. Each checks its answers, cheaply while the clock runs and in full outside it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use serde::Deserialize;
use serde_json::{Value, json};

use super::table::Figure;
use super::usage::Processes;
use super::watcher::Watcher;
use crate::client::{Client, JSON, PROTOBUF, next_chunk};
use crate::server::Server;

const CLIENTS: usize = 64;
const WATCHERS: usize = 200;
const UPDATES: usize = 1000;
/// Reads repeat for this long, so that a fast server's CPU time is many clock ticks.
const READING_TIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
pub(super) const PODS: &str = "/api/v1/namespaces/bench/pods";
const NAME_PREFIX: &str = "bench-pod-";

pub(super) struct Pods<'a> {
    clients: Vec<Client>,
    processes: &'a Processes,
    count: usize,
}

impl<'a> Pods<'a> {
    /// Connects the clients, and makes the namespace.
    pub(super) async fn prepare(server: &Server, processes: &'a Processes, count: usize) -> Result<Pods<'a>> {
        let clients = try_join_all((0..CLIENTS).map(|_| server.connect())).await?;
        clients[0].create_namespace("bench").await?;
        Ok(Pods { clients, processes, count })
    }

    pub(super) async fn create(&self) -> Result<Figure> {
        self.processes.measure(self.create_all()).await
    }

    /// Counts from the first create until no pod is without a node.
    pub(super) async fn schedule(&self) -> Result<Figure> {
        let waiting = format!("{PODS}?fieldSelector=spec.nodeName%3D&limit=1");
        let placed = async {
            self.create_all().await?;
            while self.clients[0].get_json(&waiting).await?["items"] != json!([]) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(self.count)
        };
        let figure = self.processes.measure(placed).await?;
        let bound = numbers_in(&self.clients[0].get(&format!("{PODS}?fieldSelector=spec.nodeName!%3D"), JSON).await?);
        ensure!(bound.len() == self.count, "{} of {} pods have a node", bound.len(), self.count);
        Ok(figure)
    }

    async fn create_all(&self) -> Result<usize> {
        let template = serde_json::from_str::<Value>(include_str!("pod.json"))?.to_string();
        let create = async |client: &Client, number| {
            let name = name(number);
            mentions(&client.create(PODS, template.replace("$NAME", &name)).await?, &name)
        };
        self.share_out(|number| number < self.count, create).await
    }

    pub(super) async fn get(&self) -> Result<Figure> {
        let get = async |client: &Client, number| {
            let name = name(number % self.count);
            mentions(&client.get(&format!("{PODS}/{name}"), JSON).await?, &name)
        };
        let started = Instant::now();
        self.processes.measure(self.share_out(|_| started.elapsed() < READING_TIME, get)).await
    }

    /// Full lists, one after another. The first is not timed, and the others must be as long as it.
    pub(super) async fn list(&self, media_type: &'static str) -> Result<Figure> {
        let client = &self.clients[0];
        let first = client.get(PODS, media_type).await?;
        ensure!(first.starts_with(b"k8s\0") == (media_type == PROTOBUF), "the list is not in {media_type}");
        let listed = numbers_in(&first);
        ensure!(listed.iter().copied().eq(0..self.count), "a list holds {} of {} pods", listed.len(), self.count);

        let lists = async {
            let (started, mut lists) = (Instant::now(), 0);
            while started.elapsed() < READING_TIME {
                let (mut body, mut length) = (client.stream(PODS, media_type).await?, 0);
                while let Some(chunk) = next_chunk(&mut body).await? {
                    length += chunk.len();
                }
                // The list's own resourceVersion may gain a digit.
                ensure!(length.abs_diff(first.len()) <= 1, "a list has {length} bytes, the first had {}", first.len());
                lists += 1;
            }
            Ok(lists)
        };
        self.processes.measure(lists).await
    }

    /// Counts deliveries, from the first update until every watcher has them all.
    pub(super) async fn watch(&self) -> Result<Figure> {
        let updates = UPDATES.min(self.count);
        let list = self.clients[0].get_json(&format!("{PODS}?limit=1")).await?;
        let version = list["metadata"]["resourceVersion"].as_str().context("a list has no resourceVersion")?;
        let clients = self.clients.iter().cycle().take(WATCHERS);
        let mut watchers = try_join_all(clients.map(|client| Watcher::open(client, PODS, version))).await?;

        let update = async |client: &Client, number| {
            let patch = json!({"metadata": {"labels": {"updated": "yes"}}}).to_string();
            client.patch(&format!("{PODS}/{}", name(number)), patch).await.map(drop)
        };
        let mut kept = Vec::new();
        let deliveries = async {
            let mut keep = Some(&mut kept);
            let receiving = try_join_all(watchers.iter_mut().map(|watcher| watcher.receive(updates, keep.take())));
            let (_, lengths) = tokio::try_join!(self.share_out(|number| number < updates, update), receiving)?;
            ensure!(lengths.iter().all(|length| *length == lengths[0]), "the watchers received different events");
            Ok(updates * WATCHERS)
        };
        let figure = self.processes.measure(deliveries).await?;
        check_events(&kept, updates)?;
        Ok(figure)
    }

    /// Has every client take numbered operations until `wanted` says no. Returns how many were made.
    async fn share_out(
        &self,
        wanted: impl Fn(usize) -> bool,
        operation: impl AsyncFn(&Client, usize) -> Result<()>,
    ) -> Result<usize> {
        let next = Cell::new(0);
        try_join_all(self.clients.iter().map(async |client| {
            while wanted(next.get()) {
                operation(client, next.replace(next.get() + 1)).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        Ok(next.get())
    }
}

/// The closing letter ends the number, whatever byte follows the name.
fn name(number: usize) -> String {
    format!("{NAME_PREFIX}{number}x")
}

/// The numbers of the pods named in a body of any format.
fn numbers_in(body: &[u8]) -> BTreeSet<usize> {
    let number_at = |start: usize| {
        let digits = body[start + NAME_PREFIX.len()..].split(|&byte| byte == b'x').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    memmem::find_iter(body, NAME_PREFIX).filter_map(number_at).collect()
}

fn mentions(answer: &[u8], name: &str) -> Result<()> {
    let is_stored_pod =
        [name, "\"resourceVersion\""].iter().all(|text| memmem::find(answer, text.as_bytes()).is_some());
    ensure!(is_stored_pod, "the answer is not the pod {name}: {}", String::from_utf8_lossy(answer));
    Ok(())
}

fn check_events(stream: &[u8], updates: usize) -> Result<()> {
    #[derive(Deserialize)]
    struct Event {
        r#type: String,
        object: Value,
    }
    let mut latest = 0;
    for event in serde_json::Deserializer::from_slice(stream).into_iter() {
        let Event { r#type, object } = event?;
        let metadata = &object["metadata"];
        ensure!(r#type == "MODIFIED" && metadata["labels"]["updated"] == "yes", "unexpected {type} event: {object}");
        let version: u64 = metadata["resourceVersion"].as_str().unwrap_or_default().parse()?;
        ensure!(version > latest, "resourceVersion {version} was delivered after {latest}");
        latest = version;
    }
    ensure!(numbers_in(stream).into_iter().eq(0..updates), "a watcher missed an update");
    Ok(())
}
