//! Loads that create, read, list and watch pods. Each checks its responses: cheaply while it is
//! timed, and fully outside that time.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON, PROTOBUF};

use super::PODS;
use super::clients::{Clients, READING_TIME, ensure_stored_object};
use super::shop::POLL_INTERVAL;
use super::table::Measurement;
use super::watcher::{Watcher, events};

pub(super) const WATCHERS: usize = 200;
pub(super) const UPDATES: usize = 1000;

const NAME_PREFIX: &str = "bench-pod-";

pub(super) struct Pods<'a> {
    clients: &'a Clients,
    pub(super) count: usize,
}

impl<'a> Pods<'a> {
    /// Creates the namespace for `count` pods.
    pub(super) async fn prepare(clients: &'a Clients, count: usize) -> Result<Pods<'a>> {
        clients.one().create_namespace("bench").await?;
        Ok(Pods { clients, count })
    }

    pub(super) async fn create(&self) -> Result<Measurement> {
        self.clients.processes.measure(self.create_all()).await
    }

    /// Measures from the first creation until every pod is bound to a node.
    pub(super) async fn schedule(&self) -> Result<Measurement> {
        let waiting = format!("{PODS}?fieldSelector=spec.nodeName%3D&limit=1");
        let placed = async {
            self.create_all().await?;
            while self.clients.one().get_json(&waiting).await?["items"] != json!([]) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(self.count)
        };
        let figure = self.clients.processes.measure(placed).await?;
        let with_a_node = format!("{PODS}?fieldSelector=spec.nodeName!%3D");
        let list = self.clients.one().get(&with_a_node, JSON).await?;
        let bound = numbers_in(&list);
        ensure!(
            bound.len() == self.count,
            "{} of {} pods have a node",
            bound.len(),
            self.count
        );
        Ok(figure)
    }

    async fn create_all(&self) -> Result<usize> {
        let template = serde_json::from_str::<Value>(include_str!("pod.json"))?.to_string();
        let create = async |client: &Client, number| {
            let name = name(number);
            let pod = template.replace("$NAME", &name);
            let answer = client.create(PODS, pod).await?;
            ensure_stored_object(&answer, &name)
        };
        self.clients
            .run_concurrently(|number| number < self.count, create)
            .await
    }

    pub(super) async fn get(&self) -> Result<Measurement> {
        let get = async |client: &Client, number| {
            let name = name(number % self.count);
            ensure_stored_object(&client.get(&format!("{PODS}/{name}"), JSON).await?, &name)
        };
        let started = Instant::now();
        let load = self
            .clients
            .run_concurrently(|_| started.elapsed() < READING_TIME, get);
        self.clients.processes.measure(load).await
    }

    /// Measures full lists, after an untimed one whose content is checked.
    pub(super) async fn list(&self, media_type: &'static str) -> Result<Measurement> {
        let client = self.clients.one();
        let first = client.get(PODS, media_type).await?;
        ensure!(
            first.starts_with(b"k8s\0") == (media_type == PROTOBUF),
            "the list is not in {media_type}"
        );
        let listed = numbers_in(&first);
        ensure!(
            listed.iter().copied().eq(0..self.count),
            "a list holds {} of {} pods",
            listed.len(),
            self.count
        );
        self.clients
            .measure_lists(PODS, media_type, first.len())
            .await
    }

    /// Measures the delivery of events, from the first update until every watcher has received all.
    pub(super) async fn watch(&self, media_type: &'static str) -> Result<Measurement> {
        let updates = UPDATES.min(self.count);
        let label = if media_type == JSON {
            "first"
        } else {
            "second"
        };
        let list = self
            .clients
            .one()
            .get_json(&format!("{PODS}?limit=1"))
            .await?;
        let version = list["metadata"]["resourceVersion"]
            .as_str()
            .context("a list has no resourceVersion")?;
        let clients = self.clients.all.iter().cycle().take(WATCHERS);
        let mut watchers =
            try_join_all(clients.map(|client| Watcher::open(client, media_type, version))).await?;

        let mut kept = Vec::new();
        let deliveries = async {
            // Only the first watcher keeps its events, for the check afterwards.
            let mut keep = Some(&mut kept);
            let receiving = try_join_all(
                watchers
                    .iter_mut()
                    .map(|watcher| watcher.receive(updates, keep.take())),
            );
            let (_, lengths) = tokio::try_join!(self.label(updates, label), receiving)?;
            ensure!(
                lengths.iter().all(|length| *length == lengths[0]),
                "the watchers received different events"
            );
            Ok(updates * WATCHERS)
        };
        let figure = self.clients.processes.measure(deliveries).await?;
        check_events(&kept, media_type, label)?;
        ensure!(
            numbers_in(&kept).into_iter().eq(0..updates),
            "a watcher missed an update"
        );
        Ok(figure)
    }

    /// Sets the label `updated` on the first `count` pods.
    pub(super) async fn label(&self, count: usize, label: &str) -> Result<usize> {
        let patch = json!({"metadata": {"labels": {"updated": label}}}).to_string();
        let update = async |client: &Client, number| {
            let path = format!("{PODS}/{}", name(number));
            client.patch(&path, patch.clone()).await?;
            Ok(())
        };
        self.clients
            .run_concurrently(|number| number < count, update)
            .await
    }
}

/// Returns a pod's name. The trailing `x` ends the number, whatever byte follows in a response.
fn name(number: usize) -> String {
    format!("{NAME_PREFIX}{number}x")
}

/// Finds the numbers of the pods that are named in a response of any format.
fn numbers_in(body: &[u8]) -> BTreeSet<usize> {
    let number_at = |start: usize| {
        let digits = body[start + NAME_PREFIX.len()..]
            .split(|&byte| byte == b'x')
            .next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    memmem::find_iter(body, NAME_PREFIX)
        .filter_map(number_at)
        .collect()
}

fn check_events(stream: &[u8], media_type: &str, label: &str) -> Result<()> {
    let mut latest = 0;
    for (name, pod) in events(stream, media_type)? {
        ensure!(
            name == "MODIFIED" && pod["metadata"]["labels"]["updated"] == label,
            "unexpected {name} event: {pod}"
        );
        let version: u64 = pod.resource_version().parse()?;
        ensure!(
            version > latest,
            "resourceVersion {version} was delivered after {latest}"
        );
        latest = version;
    }
    Ok(())
}
