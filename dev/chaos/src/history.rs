//! What the clients asked, and what they saw. Each key is a ConfigMap, and no two writes have the
//! same value.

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
pub(super) const ANY_VALUE: &str = "*";
const KEYS_IN_USE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Done,
    Conflict,
    Missing,
    /// The server says that it did nothing.
    Refused,
    Unknown,
}

/// Replaces `expected` with `value`. A read finds what it leaves. Times are in nanoseconds.
#[derive(Debug, Serialize)]
pub(super) struct Operation {
    pub client: usize,
    pub key: usize,
    pub call: u64,
    pub r#return: u64,
    pub expected: String,
    pub value: String,
    pub outcome: Outcome,
    /// That of the object in the answer.
    pub revision: Option<u64>,
}

impl Operation {
    pub(super) fn is_write(&self) -> bool {
        self.expected != self.value
    }
}

/// A key's value from a revision on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    pub key: usize,
    pub revision: u64,
    pub value: String,
}

impl Version {
    pub(super) fn of(object: &Value) -> Option<Self> {
        let key = object["metadata"]["name"]
            .as_str()?
            .strip_prefix('k')?
            .parse()
            .ok()?;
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

#[derive(Clone, Debug)]
pub(super) struct List {
    pub call: u64,
    pub revision: u64,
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

/// A list and all that followed it, over any number of connections, up to a 410.
#[derive(Debug)]
pub(super) struct Watch {
    pub start: List,
    /// Each with its type. A bookmark has only a revision.
    pub events: Vec<(String, Version)>,
}

impl Watch {
    pub(super) fn position(&self) -> u64 {
        self.events
            .last()
            .map_or(self.start.revision, |(_, version)| version.revision)
    }
}

#[derive(Default)]
pub(super) struct History {
    pub operations: Vec<Operation>,
    pub lists: Vec<List>,
    /// By watcher.
    pub watches: BTreeMap<usize, Vec<Watch>>,
    pub resumptions: usize,
    /// Answers that no fault excuses.
    pub oddities: Vec<String>,
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let writes = |outcome| {
            self.operations
                .iter()
                .filter(|it| it.is_write() && it.outcome == outcome)
                .count()
        };
        let [done, refused, unknown] =
            [Outcome::Done, Outcome::Refused, Outcome::Unknown].map(writes);
        let watches = || self.watches.values().flatten();
        let events = watches().map(|it| it.events.len()).sum::<usize>();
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

/// What the clients share.
pub(super) struct Recorder {
    pub history: RefCell<History>,
    pub bug: Option<Bug>,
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

    /// Retires one key, as each write of unknown outcome can double the checker's work on its key.
    pub(super) fn move_to_next_keys(&self) {
        self.first_key.update(|key| key + 1);
    }

    /// How far a watcher has come.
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
            .filter_map(|it| it.revision)
            .max()
            .unwrap_or(1)
    }
}
