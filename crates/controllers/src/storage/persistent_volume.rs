//! The PersistentVolume controller, or binder. It binds PVCs to PVs, asks a provisioner for a PV
//! where none fits, and releases the PVs whose PVCs are gone.
//!
//! A binding is four writes: the PV's `claimRef`, its phase, the PVC's `volumeName`, and its
//! status. The first one decides, and the others follow from it, also after a crash.

mod claims;
mod volumes;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, STORAGE_CLASSES};
use skeg_client::{Change, Client, Informer, Key};
use skeg_kinds::storage::matching::{Claim, Volume};
use skeg_kinds::storage::migration::{self, MIGRATED_TO};
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Controller, EventRecorder};

use crate::Context;

/// Upstream looks at every claim and volume this often.
const MAX_BACKOFF: Duration = Duration::from_secs(15);

struct PersistentVolumeController {
    client: Client,
    recorder: EventRecorder,
    claims: Informer,
    volumes: Informer,
    classes: Informer,
    pods: Informer,
    index: Mutex<Index>,
    /// In a copy of a cluster, the simulator also stands in for upstream's in-tree provisioners.
    is_copy: bool,
}

#[derive(Default)]
struct Index {
    /// The PVs without a `claimRef`, by name.
    free: BTreeMap<Str, Volume>,
    /// The other PVs, each as the PVC that it names and its own name.
    reserved: BTreeSet<(Key, Str)>,
    /// The free PVs that a running reconcile has chosen, so that the next one chooses another.
    chosen: HashSet<Str>,
    /// The PVCs that are pending or lost.
    unbound: BTreeSet<Key>,
}

pub(crate) async fn run(context: Context) {
    let binder = PersistentVolumeController {
        client: context.client.clone(),
        recorder: context.recorder("persistentvolume-controller"),
        claims: context.informer(PERSISTENT_VOLUME_CLAIMS),
        volumes: context.informer(PERSISTENT_VOLUMES),
        classes: context.informer(STORAGE_CLASSES),
        pods: context.informer(PODS),
        index: Mutex::default(),
        is_copy: context.is_copy(),
    };
    // One queue has both kinds. The keys without a namespace are PVs.
    let reconcile = async |key: Key| {
        if key.namespace.is_empty() {
            binder.reconcile_volume(&key).await?;
        } else {
            binder.reconcile_claim(&key).await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("claims")
        .with_max_backoff(MAX_BACKOFF)
        .watch_with(&binder.volumes, |change| {
            binder.index.lock().on_volume_change(change)
        })
        .watch_with(&binder.claims, |change| {
            binder.index.lock().on_claim_change(change)
        })
        .watch_with(&binder.classes, |_| {
            binder.index.lock().unbound.iter().cloned().collect()
        })
        .run(reconcile)
        .await;
}

impl PersistentVolumeController {
    /// Annotates a PVC or PV of an in-tree provisioner with the CSI driver that has replaced that.
    /// Returns whether the object changed.
    fn mark_migrated(&self, object: &mut Value, provisioner: Option<Str>) -> bool {
        let driver = provisioner
            .and_then(|name| migration::driver_for(&name))
            .filter(|_| !self.is_copy);
        let Some(driver) = driver.filter(|&driver| object.annotation(MIGRATED_TO) != Some(driver))
        else {
            return false;
        };
        object
            .entry("metadata")
            .entry("annotations")
            .set(MIGRATED_TO, driver);
        true
    }
}

fn claim_of(volume: &Volume) -> Option<Key> {
    volume
        .claim
        .as_ref()
        .map(|claim| Key::new(&claim.namespace, &claim.name))
}

impl Index {
    /// The names of the PVs whose `claimRef` names this PVC.
    fn reserved_for<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Str> {
        self.reserved
            .range((claim.clone(), Str::default())..)
            .take_while(move |(key, _)| key == claim)
            .map(|(_, name)| name)
    }

    /// Files a PV. Returns it, and the PVCs that it named, names or could now be bound to.
    fn on_volume_change(&mut self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let project = |tree: &Value| (!tree.is_null()).then(|| Volume::new(tree));
        let old = project(change.old_tree());
        let new = project(change.new_tree());
        let mut keys = vec![key.clone()];
        self.free.remove(&key.name);
        if let Some(claim) = old.as_ref().and_then(claim_of) {
            self.reserved.remove(&(claim.clone(), key.name.clone()));
            keys.push(claim);
        }
        match new.map(|new| (claim_of(&new), new)) {
            Some((Some(claim), _)) => {
                self.reserved.insert((claim.clone(), key.name.clone()));
                keys.push(claim);
            }
            Some((None, new)) => {
                self.free.insert(key.name.clone(), new);
                keys.extend(self.unbound.iter().cloned());
            }
            None => {}
        }
        keys
    }

    /// Files a PVC. Returns it, and the PVs that name it.
    fn on_claim_change(&mut self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let claim = change.new.as_ref().map(|_| Claim::new(change.new_tree()));
        if claim.is_some_and(|claim| !claim.is_bound || claim.is_lost) {
            self.unbound.insert(key.clone());
        } else {
            self.unbound.remove(key);
        }
        self.reserved_for(key)
            .map(|volume| Key::new("", volume))
            .chain([key.clone()])
            .collect()
    }
}
