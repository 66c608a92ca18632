//! Why a pod does not fit, and which changes could help. Tools match on these texts, so they are
//! upstream's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::{BitOr, BitOrAssign};

/// Sorts of change in a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Topics(u8);

impl Topics {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const NODES: Self = Self(1);
    /// A pod has left its node, or needs less of it.
    pub(crate) const ROOM: Self = Self(2);
    /// Pods have come, gone or been labelled anew.
    pub(crate) const NEIGHBOURS: Self = Self(4);
    pub(crate) const STORAGE: Self = Self(8);
    pub(crate) const DEVICES: Self = Self(16);
    pub(crate) const ALL: Self = Self(u8::MAX);

    pub(crate) fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Topics {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Topics {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    text: Cow<'static, str>,
    /// Whether it would hold even if pods were removed from the node.
    pub is_firm: bool,
    pub(crate) awaits: Topics,
}

/// What one filter has against a node.
pub(crate) type Verdict<T = ()> = Result<T, Vec<Reason>>;

impl Reason {
    pub(crate) fn firm(text: impl Into<Cow<'static, str>>, awaits: Topics) -> Self {
        Self {
            text: text.into(),
            is_firm: true,
            awaits,
        }
    }

    /// One that preemption may overcome.
    pub(crate) fn crowded(text: impl Into<Cow<'static, str>>, awaits: Topics) -> Self {
        Self {
            text: text.into(),
            is_firm: false,
            awaits: awaits | Topics::ROOM,
        }
    }

    pub(crate) fn unless(self, fits: bool) -> Verdict {
        if fits { Ok(()) } else { Err(vec![self]) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Such as `0/3 nodes are available: 1 Too many pods, 2 Insufficient cpu.`
pub(crate) fn summary<'a>(nodes: usize, reasons: impl IntoIterator<Item = &'a Reason>) -> String {
    let mut counts = HashMap::<&str, usize>::new();
    for reason in reasons {
        *counts.entry(&reason.text).or_default() += 1;
    }
    let mut parts: Vec<_> = counts
        .iter()
        .map(|(text, count)| format!("{count} {text}"))
        .collect();
    parts.sort();
    format!("0/{nodes} nodes are available: {}.", parts.join(", "))
}
