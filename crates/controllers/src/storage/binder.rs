//! Binds claims to volumes, asks for volumes where there are none, and releases those whose claims
//! have gone.
//!
//! A binding is four writes: the volume's `claimRef`, its phase, the claim's `volumeName`, and its
//! status. The first decides, and the others follow from it, also after a crash.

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

struct Binder {
    client: Client,
    recorder: EventRecorder,
    claims: Informer,
    volumes: Informer,
    classes: Informer,
    pods: Informer,
    index: Mutex<Index>,
    /// There the simulator also stands in for upstream's in-tree provisioners.
    is_copy: bool,
}

#[derive(Default)]
struct Index {
    /// The volumes that name no claim.
    free: BTreeMap<Str, Volume>,
    /// The others, each after the claim that it names.
    kept: BTreeSet<(Key, Str)>,
    /// Free volumes that a running reconcile has chosen, so that the next one chooses another.
    chosen: HashSet<Str>,
    unbound: BTreeSet<Key>,
}

pub(crate) async fn run(context: Context) {
    let [claims, volumes, classes, pods] = [
        PERSISTENT_VOLUME_CLAIMS,
        PERSISTENT_VOLUMES,
        STORAGE_CLASSES,
        PODS,
    ]
    .map(|it| context.informer(it));
    let client = context.client.clone();
    let recorder = context.recorder("persistentvolume-controller");
    let binder = Binder {
        client,
        recorder,
        claims,
        volumes,
        classes,
        pods,
        index: Mutex::default(),
        is_copy: context.settings.unseen.is_some(),
    };
    // Volumes are the keys without a namespace.
    let reconcile = async |key: Key| match key.namespace.is_empty() {
        true => binder
            .reconcile_volume(&key)
            .await
            .map(|()| Action::await_change()),
        false => binder
            .reconcile_claim(&key)
            .await
            .map(|()| Action::await_change()),
    };
    Controller::new("claims")
        .with_max_backoff(MAX_BACKOFF)
        .watch_with(&binder.volumes, |change| {
            binder.index.lock().hear_volume(change)
        })
        .watch_with(&binder.claims, |change| {
            binder.index.lock().hear_claim(change)
        })
        .watch_with(&binder.classes, |_| {
            binder.index.lock().unbound.iter().cloned().collect()
        })
        .run(reconcile)
        .await;
}

impl Binder {
    /// Hands a claim or volume that an in-tree plugin provisioned to its CSI driver. Returns
    /// whether that is a change.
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
    fn kept_for<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Str> {
        self.kept
            .range((claim.clone(), Str::default())..)
            .take_while(move |(key, _)| key == claim)
            .map(|(_, name)| name)
    }

    fn hear_volume(&mut self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let project = |tree: &Value| (!tree.is_null()).then(|| Volume::new(tree));
        let old = project(change.old_tree());
        let new = project(change.new_tree());
        let mut keys = vec![key.clone()];
        self.free.remove(&key.name);
        if let Some(claim) = old.as_ref().and_then(claim_of) {
            self.kept.remove(&(claim.clone(), key.name.clone()));
            keys.push(claim);
        }
        match new.map(|new| (claim_of(&new), new)) {
            Some((Some(claim), _)) => {
                self.kept.insert((claim.clone(), key.name.clone()));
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

    fn hear_claim(&mut self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let claim = change.new.as_ref().map(|_| Claim::new(change.new_tree()));
        match claim.is_some_and(|claim| !claim.is_bound || claim.is_lost) {
            true => self.unbound.insert(key.clone()),
            false => self.unbound.remove(key),
        };
        self.kept_for(key)
            .map(|volume| Key::new("", volume))
            .chain([key.clone()])
            .collect()
    }
}
