//! What is known of a StatefulSet's pods, kept between reconciles.
//!
//! A set that starts its pods in order is reconciled several times for each. Only the pods that
//! have changed are looked at again, or the cost of a set would grow with the square of its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::Str;

use super::order::State;
use crate::workloads::member::Member;

pub(super) struct Replica {
    pub pod: Member,
    pub state: State,
    /// Whether it has the version that the last finished rollout left.
    pub is_current: bool,
}

/// What a [`Replica`] depends on, besides its pod and claims.
#[derive(Default, PartialEq)]
pub(super) struct Basis {
    pub uid: Str,
    pub generation: i64,
    pub current_version: Str,
    pub latest_versions: Vec<Str>,
}

#[derive(Default)]
pub(super) struct Roster {
    basis: Basis,
    /// In the order of their names, as an informer lists them.
    seen: Vec<Arc<Entry>>,
    /// By ordinal.
    pub replicas: BTreeMap<i64, Replica>,
}

impl Roster {
    /// Forgets everything if the basis has changed.
    pub(super) fn based_on(self, basis: Basis) -> Self {
        if self.basis == basis {
            self
        } else {
            Self {
                basis,
                ..Self::default()
            }
        }
    }

    /// Takes note of the set's pods. Gives those that are no longer as they were, and those that
    /// are new or changed.
    pub(super) fn replace(&mut self, pods: Vec<Arc<Entry>>) -> (Vec<Arc<Entry>>, Vec<Arc<Entry>>) {
        let mut outdated = Vec::new();
        let mut fresh = Vec::new();
        let mut before = std::mem::take(&mut self.seen).into_iter().peekable();
        for pod in &pods {
            while let Some(old) = before.next_if(|old| !Arc::ptr_eq(old, pod) && old.key <= pod.key)
            {
                outdated.push(old);
            }
            if before.next_if(|old| Arc::ptr_eq(old, pod)).is_none() {
                fresh.push(pod.clone());
            }
        }
        outdated.extend(before);
        self.seen = pods;
        (outdated, fresh)
    }
}
