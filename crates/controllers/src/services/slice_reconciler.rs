//! Spreads a Service's endpoints over EndpointSlices, and writes those. An endpoint stays in its
//! slice, so that one change is one small write.
//!
//! The EndpointSlice controller and the mirroring controller each have a [`SliceReconciler`].

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_client::resources::ENDPOINT_SLICES;
use skeg_client::{Change, Client, Entry, Indexer, Informer, Key, Owner, Result};
use skeg_object::{Map, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::Service;
use skeg_schema::api::discovery::v1::{Endpoint, EndpointSlice};

use crate::util::{is_deleted, write_all};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";

/// Finds slices by `namespace/service`.
static BY_SERVICE: Indexer = Indexer {
    name: "service",
    terms: |slice| {
        let service = Key::new(&slice.key.namespace, slice.labels()[SERVICE_LABEL].text());
        vec![service.to_string().into()]
    },
};

/// The metadata that every slice of a Service has.
pub(super) struct Metadata<'a> {
    /// The Service, or the Endpoints that are mirrored.
    pub owner: &'a Value,
    pub labels: Map,
    /// With `None`, a slice keeps the annotations that it has.
    pub annotations: Option<Map>,
}

/// Endpoints that can share a slice, as they have the same address type and ports.
pub(super) struct Group {
    address_type: String,
    ports: Vec<Value>,
    /// The endpoints by their [`identity`].
    endpoints: BTreeMap<String, Value>,
}

#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

impl Groups {
    /// Adds an endpoint to the group with its ports. With `None` it adds only the group, which then
    /// gets an empty slice.
    pub(super) fn add(&mut self, address_type: &str, ports: &[Value], endpoint: Option<Value>) {
        let existing = self
            .0
            .iter()
            .position(|group| group.fits(address_type, ports));
        let index = existing.unwrap_or_else(|| {
            self.0.push(Group {
                address_type: address_type.to_owned(),
                ports: ports.to_vec(),
                endpoints: BTreeMap::new(),
            });
            self.0.len() - 1
        });
        if let Some(endpoint) = endpoint {
            self.0[index]
                .endpoints
                .insert(identity(&endpoint), endpoint);
        }
    }
}

impl Group {
    fn fits(&self, address_type: &str, ports: &[Value]) -> bool {
        self.address_type == address_type
            && self.ports.len() == ports.len()
            && ports.iter().all(|port| self.ports.contains(port))
    }
}

/// What makes an endpoint the same one in two reconciles: its addresses and its pod's name.
fn identity(endpoint: &Value) -> String {
    let endpoint = Endpoint::of(endpoint);
    let addresses = endpoint.addresses().value().unwrap_or(&Value::Null);
    let pod = endpoint.target_ref().name().value().unwrap_or(&Value::Null);
    format!("{addresses} {pod}")
}

/// A slice as it is stored.
struct Stored {
    entry: Arc<Entry>,
    tree: Value,
}

/// What one slice should hold.
struct Draft {
    /// The stored slice to update, or `None` for a new one.
    stored: Option<Stored>,
    endpoints: Vec<Value>,
}

/// Writes the slices of one controller.
pub(super) struct SliceReconciler {
    pub client: Client,
    pub slices: Informer,
    /// The `managed-by` label of this controller's slices.
    pub manager: &'static str,
    pub max_endpoints: usize,
}

impl SliceReconciler {
    /// The name of a slice's Service, if this controller manages the slice.
    fn service_of<'a>(&self, slice: &'a Entry) -> Option<&'a str> {
        if slice.labels()[MANAGER_LABEL] != self.manager {
            return None;
        }
        slice.labels()[SERVICE_LABEL].as_str()
    }

    pub(super) fn on_slice_change(&self, change: &Change) -> Vec<Key> {
        change
            .entries()
            .filter_map(|slice| Some(Key::new(&slice.key.namespace, self.service_of(slice)?)))
            .collect()
    }

    /// Makes the slices of the Service `key` hold `groups`, and then deletes its other slices.
    pub(super) async fn reconcile(
        &self,
        key: &Key,
        mut metadata: Metadata<'_>,
        groups: Groups,
    ) -> Result<()> {
        metadata.labels.extend([
            (SERVICE_LABEL, key.name.as_str()),
            (MANAGER_LABEL, self.manager),
        ]);
        let is_owner_deleted = is_deleted(metadata.owner);
        // An owner that waits only for its slices to be orphaned is gone before upstream looks at them
        // again, so they stay. If another finalizer keeps the owner, upstream deletes them.
        let mut finalizers = Service::of(metadata.owner).metadata().finalizers().strs();
        let keeps_orphans = is_owner_deleted && finalizers.all(|finalizer| finalizer == "orphan");
        let mut spare = Vec::new();
        let mut unwanted = Vec::new();
        for entry in self.slices.by_index(&BY_SERVICE, &key.to_string()) {
            if entry.is_deleted || self.service_of(&entry) != Some(&key.name) {
                continue;
            }
            if entry
                .owners
                .iter()
                .any(|owner| owner.uid == metadata.owner.uid())
            {
                spare.push(Stored {
                    tree: entry.tree(),
                    entry,
                });
            } else if !keeps_orphans {
                unwanted.push(entry);
            }
        }

        let mut planned = Vec::new();
        for mut group in groups.0 {
            let fitting = spare.extract_if(.., |stored| {
                let slice = EndpointSlice::of(&stored.tree);
                group.fits(slice.address_type().get(), slice.ports().as_slice())
            });
            let fitting = fitting.collect();
            let drafts = self.fill(fitting, std::mem::take(&mut group.endpoints), &mut unwanted);
            planned.push((group, drafts));
        }
        let mut writes = Vec::new();
        for (group, drafts) in planned {
            for Draft { stored, endpoints } in drafts {
                // A slice whose ports have changed is used again, so that the Service is never
                // without one.
                let stored = stored.or_else(|| take_spare(&mut spare, &group.address_type));
                // An owner that is being deleted in the foreground would wait for each new slice.
                if stored.is_none() && is_owner_deleted {
                    continue;
                }
                let old = stored.map_or(Value::Null, |stored| stored.tree);
                let slice = build_slice(key, &metadata, &group, endpoints, &old);
                if !EndpointSlice::schema().same(&slice, &old) {
                    writes.push(self.write(slice));
                }
            }
        }
        write_all(writes).await?;
        unwanted.extend(spare.into_iter().map(|stored| stored.entry));
        let deletions = unwanted
            .iter()
            .map(|slice| self.client.delete(ENDPOINT_SLICES, slice));
        write_all(deletions.collect()).await
    }

    /// Spreads one group's endpoints over its existing slices, and over new ones if those are full.
    /// Slices that end up empty go to `unwanted`, but the group keeps at least one.
    fn fill(
        &self,
        existing: Vec<Stored>,
        mut endpoints: BTreeMap<String, Value>,
        unwanted: &mut Vec<Arc<Entry>>,
    ) -> Vec<Draft> {
        let mut drafts = Vec::new();
        for stored in existing {
            let held = EndpointSlice::of(&stored.tree).endpoints().as_slice();
            let kept = held
                .iter()
                .filter_map(|endpoint| endpoints.remove(&identity(endpoint)));
            drafts.push(Draft {
                endpoints: kept.collect(),
                stored: Some(stored),
            });
        }
        let mut unplaced = endpoints.into_values().peekable();
        for draft in &mut drafts {
            let room = self.max_endpoints.saturating_sub(draft.endpoints.len());
            draft.endpoints.extend(unplaced.by_ref().take(room));
        }
        while drafts.is_empty() || unplaced.peek().is_some() {
            drafts.push(Draft {
                stored: None,
                endpoints: unplaced.by_ref().take(self.max_endpoints).collect(),
            });
        }
        drafts.sort_by_key(|draft| draft.endpoints.is_empty());
        for empty in drafts.extract_if(1.., |draft| draft.endpoints.is_empty()) {
            if let Some(stored) = empty.stored {
                unwanted.push(stored.entry);
            }
        }
        drafts
    }

    async fn write(&self, slice: Value) -> Result<()> {
        if slice.name().is_empty() {
            self.client.create(ENDPOINT_SLICES, slice).await?;
        } else {
            self.client.update(ENDPOINT_SLICES, slice).await?;
        }
        Ok(())
    }
}

/// Takes a slice that no group has a use for. Its address type must fit, as that cannot be changed.
fn take_spare(spare: &mut Vec<Stored>, address_type: &str) -> Option<Stored> {
    let fits = |stored: &Stored| EndpointSlice::of(&stored.tree).address_type() == address_type;
    let index = spare.iter().position(fits)?;
    Some(spare.swap_remove(index))
}

/// The slice to write in place of `old`, which is null for a new one.
fn build_slice(
    service: &Key,
    shared: &Metadata<'_>,
    group: &Group,
    endpoints: Vec<Value>,
    old: &Value,
) -> Value {
    let mut metadata = match old.get("metadata") {
        Some(metadata) => metadata.clone(),
        None => value!({
            "namespace": (&service.namespace),
            "generateName": (format!("{}-", service.name)),
            "ownerReferences": [(Owner::reference(shared.owner))],
        }),
    };
    metadata.set("labels", shared.labels.clone());
    if let Some(annotations) = &shared.annotations {
        metadata.set("annotations", annotations.clone());
    }
    let unless_empty = |items: Vec<Value>| (!items.is_empty()).then_some(items);
    value!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata,
        "addressType": (&group.address_type),
        "ports": (unless_empty(group.ports.clone())),
        "endpoints": (unless_empty(endpoints)),
    })
}
