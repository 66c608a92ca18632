//! The record of what the clients requested and observed, which the checks then examine.
//!
//! Each key is a ConfigMap. No two writes store the same value, so a value identifies its write.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Instant;

use serde::Serialize;
use serde_json::Value;

use super::Bug;

pub(super) const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// The value of a key that does not exist.
pub(super) const ABSENT: &str = "";
/// The expected value of an unconditional write.
pub(super) const ANY_VALUE: &str = "*";
const KEYS_IN_USE: usize = 4;

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Done,
    Conflict,
    Missing,
    /// The server responded that it did not perform the request.
    Refused,
    /// The request timed out or broke off, and may or may not have taken effect.
    Unknown,
}

/// One request, modelled as a compare-and-swap from `expected` to `value`. For a read, both are the
/// value that was found.
#[derive(Debug, Serialize)]
pub(super) struct Operation {
    /// The ID of the client.
    pub client: usize,
    /// The number of the key.
    pub key: usize,
    /// When the request was sent, in nanoseconds since the run started.
    pub call: u64,
    /// When the request ended, on the same clock.
    pub r#return: u64,
    /// The value that the key must have had.
    pub expected: String,
    /// The value that the key has afterwards.
    pub value: String,
    /// How the request ended.
    pub outcome: Outcome,
    /// The resourceVersion of the object in the response, if there was one.
    pub revision: Option<u64>,
}

impl Operation {
    pub(super) fn is_write(&self) -> bool {
        self.expected != self.value
    }
}

/// One version of a key.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    /// The number of the key.
    pub key: usize,
    /// The revision at which it got this value.
    pub revision: u64,
    /// The value.
    pub value: String,
}

impl Version {
    pub(super) fn of(object: &Value) -> Option<Self> {
        let name = object["metadata"]["name"].as_str()?;
        let key = name.strip_prefix('k')?.parse().ok()?;
        Some(Self {
            key,
            revision: revision_of(object)?,
            value: object["data"]["value"].as_str()?.to_owned(),
        })
    }
}

pub(super) fn revision_of(object: &Value) -> Option<u64> {
    object["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// The response to a list request.
#[derive(Clone, Debug)]
pub(super) struct List {
    /// When the request was sent.
    pub call: u64,
    /// The list's resourceVersion.
    pub revision: u64,
    /// The keys that existed.
    pub items: Vec<Version>,
}

impl List {
    pub(super) fn of(call: u64, list: &Value) -> Option<Self> {
        let items = list["items"]
            .as_array()?
            .iter()
            .map(Version::of)
            .collect::<Option<_>>()?;
        Some(Self {
            call,
            revision: revision_of(list)?,
            items,
        })
    }
}

/// A list and the watch events that followed it, over any number of connections, until a 410.
#[derive(Debug)]
pub(super) struct Watch {
    /// The list from which the watch started.
    pub start: List,
    /// Each event with its type. For a bookmark, only the revision has meaning.
    pub events: Vec<(String, Version)>,
}

impl Watch {
    /// Returns the revision up to which the watch has delivered events.
    pub(super) fn position(&self) -> u64 {
        self.events
            .last()
            .map_or(self.start.revision, |(_, version)| version.revision)
    }
}

#[derive(Default)]
pub(super) struct History {
    /// The operations of all writers, in the order in which they ended.
    pub operations: Vec<Operation>,
    /// The lists that writers made.
    pub lists: Vec<List>,
    /// The successive watches of each watcher.
    pub watches: BTreeMap<usize, Vec<Watch>>,
    /// How often a watch was resumed without a new list.
    pub resumptions: usize,
    /// Unexpected responses, which no fault can explain.
    pub unexpected_responses: Vec<String>,
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let writes = |outcome| {
            self.operations
                .iter()
                .filter(|operation| operation.is_write() && operation.outcome == outcome)
                .count()
        };
        let done = writes(Outcome::Done);
        let refused = writes(Outcome::Refused);
        let unknown = writes(Outcome::Unknown);
        let watches = || self.watches.values().flatten();
        let events: usize = watches().map(|watch| watch.events.len()).sum();
        let gone = watches().count() - self.watches.len();
        let all = self.operations.len();
        let resumed = self.resumptions;
        write!(
            out,
            "{all} operations; writes: {done} acknowledged, {refused} refused, {unknown} unknown; "
        )?;
        write!(
            out,
            "{events} events; watches: {resumed} resumed, {gone} expired"
        )
    }
}

/// The state that all clients share during a run.
pub(super) struct Recorder {
    /// What has been recorded so far.
    pub history: RefCell<History>,
    /// The bug that was planted, if any.
    pub bug: Option<Bug>,
    /// Tells the writers to stop.
    pub is_over: Cell<bool>,
    first_key: Cell<usize>,
    started: Instant,
}

impl Recorder {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self {
            history: RefCell::default(),
            bug,
            is_over: false.into(),
            first_key: 0.into(),
            started: Instant::now(),
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    pub(super) fn keys(&self) -> Range<usize> {
        self.first_key.get()..self.first_key.get() + KEYS_IN_USE
    }

    /// Retires the oldest key and starts a new one. Each write with an unknown outcome can double
    /// the linearizability checker's work on its key, so no key stays in use for long.
    pub(super) fn move_to_next_keys(&self) {
        self.first_key.update(|key| key + 1);
    }

    /// Returns the revision that a watcher has reached.
    pub(super) fn position(&self, watcher: usize) -> u64 {
        self.history
            .borrow()
            .watches
            .get(&watcher)
            .and_then(|watches| watches.last())
            .map_or(0, Watch::position)
    }

    pub(super) fn last_revision(&self) -> u64 {
        self.history
            .borrow()
            .operations
            .iter()
            .rev()
            .take(100)
            .filter_map(|operation| operation.revision)
            .max()
            .unwrap_or(1)
    }
}
