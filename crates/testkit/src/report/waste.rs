//! Finds hot loops, and writes that change nothing. Both load a real cluster for no gain.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::Answer;
use crate::faults::resource_name;

/// So many writes of one kind to one object within [`WINDOW`] are a hot loop.
const HOT_WRITES: usize = 50;
const WINDOW: Duration = Duration::from_secs(5);
/// Above this many objects, those that have been left alone for a while are forgotten.
const MAX_FOLLOWED: usize = 10_000;
const MAX_NAMED_LOOPS: usize = 20;

/// One user's writes.
#[derive(Default)]
pub(super) struct Writes {
    /// For each verb and object, the start of its present window and the writes in that.
    windows: HashMap<String, (Instant, usize)>,
    /// The most writes in one window, for those that are hot.
    hot: BTreeMap<String, usize>,
    /// For each verb and resource.
    tallies: BTreeMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    all: usize,
    unchanged: usize,
}

impl Writes {
    pub(super) fn add(&mut self, answer: &Answer<'_>) {
        let access = answer.access;
        if !matches!(access.verb, "update" | "patch" | "delete") || answer.is_dry_run {
            return;
        }
        let kind = format!("{} {}", access.verb, resource_name(access));
        let slash = if access.namespace.is_empty() { "" } else { "/" };
        self.count_in_window(format!("{kind} {}{slash}{}", access.namespace, access.name));
        let tally = self.tallies.entry(kind).or_default();
        tally.all += 1;
        tally.unchanged += usize::from(answer.has_changed_nothing);
    }

    fn count_in_window(&mut self, write: String) {
        let now = Instant::now();
        if self.windows.len() > MAX_FOLLOWED {
            self.windows.retain(|_, (start, _)| now - *start < WINDOW);
        }
        let (start, count) = self.windows.entry(write.clone()).or_insert((now, 0));
        if now - *start >= WINDOW {
            *start = now;
            *count = 0;
        }
        *count += 1;
        if *count >= HOT_WRITES {
            let most = self.hot.entry(write).or_default();
            *most = (*count).max(*most);
        }
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for (write, count) in self.hot.iter().take(MAX_NAMED_LOOPS) {
            remarks.push(format!(
                "is in a hot loop: {write}, {count} times within {WINDOW:?}."
            ));
        }
        for (kind, Tally { all, unchanged }) in &self.tallies {
            if *unchanged > 0 {
                remarks.push(format!(
                    "changed nothing in {unchanged} of {all} writes: {kind}."
                ));
            }
        }
        remarks
    }
}
