//! One pod, made ready to be tried on many nodes.

use skeg_object::{Str, Value};
use skeg_schema::api::core::v1 as core;

use crate::reasons::{Reason, Verdict};
use crate::rules::affinity::Neighbours;
use crate::rules::devices::Devices;
use crate::rules::node::Wishes;
use crate::rules::room;
use crate::rules::spread::Spread;
use crate::rules::volumes::Storage;
use crate::snapshot::Site;
use crate::snapshot::pod::Pod;
use crate::{Host, Snapshot};

/// A pod that has no node yet.
pub struct Candidate<'a> {
    pub(crate) tree: &'a Value,
    pub(crate) pod: Pod,
}

impl<'a> Candidate<'a> {
    pub fn new(tree: &'a Value) -> Self {
        Self {
            tree,
            pod: Pod::new(tree),
        }
    }

    /// In the units of [`Host::free`].
    pub fn request(&self, resource: &str) -> i128 {
        self.pod.requests.get(resource)
    }
}

pub struct Attempt<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) view: core::Pod<'a>,
    pub(crate) pod: &'a Pod,
    /// The only nodes to try, sorted, if the pod names them.
    pub(crate) named: Option<Vec<Str>>,
    pub(crate) wishes: Wishes<'a>,
    pub(crate) storage: Storage<'a>,
    pub(crate) spread: Spread<'a>,
    pub(crate) neighbours: Neighbours<'a>,
    pub(crate) devices: Devices<'a>,
}

impl<'a> Attempt<'a> {
    /// Fails with a reason that holds for every node.
    pub fn new(
        Candidate { tree, pod }: &'a Candidate<'a>,
        snapshot: &'a Snapshot,
    ) -> Result<Self, Reason> {
        let view = core::Pod::of(tree);
        let wishes = Wishes::new(view.spec());
        let named: Option<Vec<Str>> = wishes
            .choice
            .names()
            .map(|names| names.into_iter().cloned().collect());
        if named.as_ref().is_some_and(Vec::is_empty) {
            return Err(Reason::ConflictingNodeNames);
        }
        let storage = Storage::new(tree, pod, snapshot)?;
        let devices = Devices::new(tree, snapshot)?;
        let spread = Spread::new(view, &pod.family, &wishes, snapshot);
        let neighbours = Neighbours::new(&pod.family, snapshot);
        Ok(Self {
            snapshot,
            view,
            pod,
            named,
            wishes,
            storage,
            spread,
            neighbours,
            devices,
        })
    }

    /// Fails with the reasons of the first filter that has any.
    pub fn filter(&self, host: &Host) -> Result<(), Vec<Reason>> {
        self.filter_without(host, &[])
    }

    /// Pods for which room is being made count as present, yet the pod must not depend on their
    /// coming.
    pub(crate) fn filter_without(&self, host: &Host, removed: &[&Pod]) -> Verdict {
        let is_ahead =
            |other: &&Pod| other.priority >= self.pod.priority && other.key != self.pod.key;
        let added: Vec<_> = host.nominees.iter().filter(is_ahead).collect();
        if !added.is_empty() {
            self.filter_site(Site {
                host,
                added: &added,
                removed,
            })?;
        }
        self.filter_site(Site {
            host,
            added: &[],
            removed,
        })
    }

    fn filter_site(&self, site: Site<'_>) -> Verdict {
        let is_named = |names: &Vec<Str>| {
            names
                .binary_search_by(|name| name.as_str().cmp(site.host.name()))
                .is_ok()
        };
        Reason::NotANamedNode.unless(self.named.as_ref().is_none_or(is_named))?;
        self.wishes
            .filter_simulated(site.host, self.snapshot.real_nodes > 0)?;
        self.wishes.filter(site.host)?;
        room::filter(self.pod, site)?;
        self.storage.filter(site)?;
        self.spread.filter(site)?;
        self.neighbours.filter(site)?;
        if self.devices.is_needed() {
            self.devices.filter(site.host)
        } else {
            Ok(())
        }
    }
}
