//! The StatefulSet controller. A StatefulSet has one pod for each of its ordinals, with a stable
//! name and its own PVCs.
//!
//! This file turns changes into reconciles. `sync` is one reconcile, `order` decides what may be
//! done now, `claims` manages the PVCs, and `pod_cache` remembers the pods between reconciles.

mod claims;
mod identity;
mod order;
mod pod_cache;
mod sync;

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use skeg_client::resources::{CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS};
use skeg_client::{Change, Informer, Key, Result};
use skeg_runtime::Action;
use skeg_schema::api::apps::v1::StatefulSet;

use self::pod_cache::PodCache;
use self::sync::SetSync;
use super::control::{WorkloadControl, WorkloadKind};
use super::history::History;
use crate::Context;

struct StatefulSetController {
    control: WorkloadControl,
    revisions: Informer,
    claims: Informer,
    pod_caches: Mutex<HashMap<Key, PodCache>>,
    /// For each set, the ordinals whose PVCs have changed since its last reconcile.
    changed_claims: Mutex<HashMap<Key, BTreeSet<i64>>>,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: STATEFUL_SETS,
        schema: StatefulSet::schema(),
        queue_name: "statefulset",
        component: "statefulset-controller",
    };
    let this = StatefulSetController {
        control: WorkloadControl::new(&context, kind),
        revisions: context.informer(CONTROLLER_REVISIONS),
        claims: context.informer(PERSISTENT_VOLUME_CLAIMS),
        pod_caches: Mutex::default(),
        changed_claims: Mutex::default(),
    };
    let pods = &this.control.pods;
    this.control
        .controller(&[pods, &this.revisions])
        .watch_with(pods, |change| Vec::from_iter(this.on_pod_change(change)))
        .watch_with(&this.claims, |change| this.on_claim_change(change))
        .run(|key| this.reconcile(key))
        .await;
}

impl StatefulSetController {
    /// When a pod named `SET-ORDINAL` goes, returns that set, which may be waiting for the name.
    /// The pod need not have been the set's own.
    fn on_pod_change(&self, change: &Change) -> Option<Key> {
        if !change.is_removal() {
            return None;
        }
        let Key { namespace, name } = &change.entry().key;
        let (set_name, _ordinal) = name.rsplit_once('-')?;
        let set = self.control.owners.find(namespace, set_name)?;
        Some(set.key.clone())
    }

    /// Notes which ordinal's PVC has changed. Only a removal needs a reconcile: a pod may be
    /// waiting for the PVC to go, or may need it to be created again.
    fn on_claim_change(&self, change: &Change) -> Vec<Key> {
        // A PVC is named `TEMPLATE-SET-ORDINAL`, and both of those names may have dashes.
        let Key { namespace, name } = &change.entry().key;
        let Some((stem, digits)) = name.rsplit_once('-') else {
            return Vec::new();
        };
        let Ok(ordinal) = digits.parse() else {
            return Vec::new();
        };
        let mut sets: Vec<_> = stem
            .match_indices('-')
            .map(|(dash, _)| Key::new(namespace, &stem[dash + 1..]))
            .collect();
        sets.retain(|key| self.control.owners.get(key).is_some());
        for set in &sets {
            let mut changed_claims = self.changed_claims.lock();
            changed_claims
                .entry(set.clone())
                .or_default()
                .insert(ordinal);
        }
        if change.is_removal() {
            sets
        } else {
            Vec::new()
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        // The cache is put back only after a success, so a retry looks at every pod again.
        let cache = self.pod_caches.lock().remove(&key).unwrap_or_default();
        let changed_claims = self.changed_claims.lock().remove(&key).unwrap_or_default();
        let Some(set) = &self.control.get(&key) else {
            return Ok(Action::await_change());
        };
        let history = History::record(&self.control, &self.revisions, set).await?;
        let sync = SetSync::new(&self.control, &self.claims, set, history);
        let cache = sync.run(cache, changed_claims).await?;
        self.pod_caches.lock().insert(key, cache);
        Ok(Action::await_change())
    }
}
