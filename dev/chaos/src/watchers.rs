//! The clients that list and then watch, as an informer does. Each reconnection goes to the next
//! replica.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use skeg_testbed::client::{JSON, next_chunk};
use tokio::time::{sleep, timeout};

use super::Bug;
use super::cluster::ReplicaAddress;
use super::history::{CONFIG_MAPS, List, Recorder, Version, Watch, revision_of};

/// How long a watcher waits on a silent connection. Half of the watchers reconnect during a fault,
/// and the other half stay through it.
const REQUEST_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];
const GONE: u16 = 410;

struct Watcher<'a> {
    id: usize,
    recorder: &'a Recorder,
    must_list: bool,
}

pub(super) async fn follow(id: usize, addresses: &[ReplicaAddress], recorder: &Recorder) {
    let mut watcher = Watcher {
        id,
        recorder,
        must_list: true,
    };
    for address in addresses.iter().cycle().skip(id) {
        watcher.visit(address).await;
        sleep(Duration::from_millis(100)).await;
    }
}

impl Watcher<'_> {
    /// Lists if necessary, then watches through one replica until anything goes wrong.
    async fn visit(&mut self, address: &ReplicaAddress) -> Option<()> {
        let client = address.open().await.ok()?;
        let history = &self.recorder.history;
        let time_limit = REQUEST_TIMEOUTS[self.id % 2];
        let is_resuming = !self.must_list;
        if self.must_list {
            let call = self.recorder.now();
            let listing = timeout(time_limit, client.get_json(CONFIG_MAPS));
            let list = listing.await.ok()?.ok()?;
            let watch = Watch {
                start: List::of(call, &list)?,
                events: Vec::new(),
            };
            let watches = &mut history.borrow_mut().watches;
            watches.entry(self.id).or_default().push(watch);
            self.must_list = false;
        }
        let after = self.recorder.position(self.id)
            + u64::from(self.recorder.bug == Some(Bug::SkippedEvents));
        let path = format!("{CONFIG_MAPS}?watch=1&allowWatchBookmarks=1&resourceVersion={after}");
        let response = timeout(time_limit, client.request(&Method::GET, &path, JSON, None))
            .await
            .ok()?
            .ok()?;
        self.must_list = response.status() == GONE;
        if !response.status().is_success() {
            return None;
        }
        let mut body = response.into_body();
        let mut line = Vec::new();
        history.borrow_mut().resumptions += usize::from(is_resuming);
        loop {
            let chunk = timeout(time_limit, next_chunk(&mut body))
                .await
                .ok()?
                .ok()??;
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    // A line that is no JSON is noted as an unexpected response.
                    let event = serde_json::from_slice(&line).unwrap_or_default();
                    line.clear();
                    self.record(&event)?;
                }
            }
        }
    }

    /// Records one watch event. Returns `None` if it ends the watch.
    fn record(&mut self, event: &Value) -> Option<()> {
        let kind = event["type"].as_str().unwrap_or_default();
        let object = &event["object"];
        let version = match kind {
            "ERROR" => {
                self.must_list = object["code"] == GONE;
                return None;
            }
            "BOOKMARK" => revision_of(object).map(|revision| Version {
                key: 0,
                revision,
                value: String::new(),
            }),
            _ => Version::of(object),
        };
        let mut history = self.recorder.history.borrow_mut();
        if let Some(version) = version {
            let watch = history.watches.get_mut(&self.id)?.last_mut()?;
            watch.events.push((kind.to_owned(), version));
        } else {
            let problem = format!("a watch sends {event}");
            history.unexpected_responses.push(problem);
        }
        Some(())
    }
}
