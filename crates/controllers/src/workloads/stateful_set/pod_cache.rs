//! Remembers the state of a StatefulSet's pods between reconciles.
//!
//! A set that starts its pods in order is reconciled several times for each pod. Only the pods that
//! have changed are looked at again, or the cost of a set would grow with the square of its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::Str;

use super::order::State;
use crate::workloads::pod_summary::ControlledPod;

/// One pod of a set, and what has been worked out about it.
pub(super) struct Replica {
    pub pod: ControlledPod,
    pub state: State,
    /// Whether the pod has the `currentRevision`, which the last finished rollout left.
    pub is_current: bool,
}

/// Everything that a [`Replica`] depends on, besides its pod and its PVCs.
#[derive(Default, PartialEq)]
pub(super) struct Basis {
    pub uid: Str,
    pub generation: i64,
    pub current_version: Str,
    pub latest_versions: Vec<Str>,
}

#[derive(Default)]
pub(super) struct PodCache {
    basis: Basis,
    /// The pods at the last look, in the order of their names, as an informer lists them.
    seen: Vec<Arc<Entry>>,
    /// The set's pods by ordinal.
    pub replicas: BTreeMap<i64, Replica>,
}

impl PodCache {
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

    /// Takes the set's pods as they are now. Returns the versions of pods that are outdated, and
    /// then the pods that are new or changed.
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
