//! The record of the faults that a cluster and its forks have injected.

use std::collections::VecDeque;
use std::time::Instant;

use parking_lot::Mutex;
use skeg_object::{Access, printable};

use super::{Fault, resource_name};

/// Older faults are only counted.
const MAX_LINES: usize = 100;

/// A line for each of the latest faults.
pub struct FaultLog {
    start: Instant,
    /// The number of all faults, and the lines.
    entries: Mutex<(usize, VecDeque<String>)>,
}

impl Default for FaultLog {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            entries: Mutex::default(),
        }
    }
}

impl FaultLog {
    pub(super) fn add(&self, fault: Fault, access: &Access<'_>) {
        let seconds = self.start.elapsed().as_secs_f64();
        let slash = if access.namespace.is_empty() { "" } else { "/" };
        let line = format!(
            "{seconds:7.2}s  {:17}  {} {} {}{slash}{}",
            fault.to_string(),
            access.verb,
            resource_name(access),
            access.namespace,
            access.name
        );
        let (count, lines) = &mut *self.entries.lock();
        *count += 1;
        lines.push_back(printable(line.trim_end_matches([' ', '/'])).into_owned());
        if lines.len() > MAX_LINES {
            lines.pop_front();
        }
    }

    /// The number of all faults so far.
    pub fn count(&self) -> usize {
        self.entries.lock().0
    }

    /// The latest faults, oldest first, each with its time since the start.
    pub fn lines(&self) -> Vec<String> {
        self.entries.lock().1.iter().cloned().collect()
    }
}
