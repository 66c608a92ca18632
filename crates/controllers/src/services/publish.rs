//! Spreading endpoints over EndpointSlices. An endpoint stays in its slice, so that one change is
//! one small write.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use skeg_client::resources::ENDPOINT_SLICES;
use skeg_client::{Change, Client, Entry, Indexer, Informer, Key, Owner, Result};
use skeg_object::{Map, Value, value};
use skeg_schema::api::discovery::v1::EndpointSlice;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";

/// By `namespace/service`.
static BY_SERVICE: Indexer = Indexer {
    name: "service",
    terms: |slice| {
        vec![
            Key::new(&slice.key.namespace, slice.labels()[SERVICE_LABEL].text())
                .to_string()
                .into(),
        ]
    },
};

/// What every slice of a Service has.
pub(super) struct Metadata<'a> {
    /// The Service, or the Endpoints that are mirrored.
    pub owner: &'a Value,
    pub labels: Map,
    /// With `None`, a slice keeps those that it has.
    pub annotations: Option<Map>,
}

/// Endpoints that can share a slice.
pub(super) struct Group {
    address_type: String,
    ports: Vec<Value>,
    /// By [`identity`].
    endpoints: BTreeMap<String, Value>,
}

#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

impl Groups {
    /// A group without an endpoint still gets its slice.
    pub(super) fn add(&mut self, address_type: &str, ports: &[Value], endpoint: Option<Value>) {
        let known = self
            .0
            .iter()
            .position(|group| group.fits(address_type, ports));
        let index = known.unwrap_or_else(|| {
            self.0.push(Group {
                address_type: address_type.to_owned(),
                ports: ports.to_vec(),
                endpoints: BTreeMap::new(),
            });
            self.0.len() - 1
        });
        self.0[index]
            .endpoints
            .extend(endpoint.map(|endpoint| (identity(&endpoint), endpoint)));
    }
}

impl Group {
    fn fits(&self, address_type: &str, ports: &[Value]) -> bool {
        self.address_type == address_type
            && self.ports.len() == ports.len()
            && ports.iter().all(|port| self.ports.contains(port))
    }
}

fn identity(endpoint: &Value) -> String {
    format!(
        "{} {}",
        endpoint["addresses"], endpoint["targetRef"]["name"]
    )
}

/// The slices of one controller.
pub(super) struct Publisher {
    pub client: Client,
    pub slices: Informer,
    pub manager: &'static str,
    pub max_endpoints: usize,
}

impl Publisher {
    fn service_of<'a>(&self, slice: &'a Entry) -> Option<&'a str> {
        slice.labels()[SERVICE_LABEL]
            .as_str()
            .filter(|_| slice.labels()[MANAGER_LABEL] == self.manager)
    }

    pub(super) fn hear(&self, change: &Change) -> Vec<Key> {
        change
            .entries()
            .filter_map(|slice| Some(Key::new(&slice.key.namespace, self.service_of(slice)?)))
            .collect()
    }

    /// Makes the slices of the Service `key` hold `groups`. All others are deleted.
    pub(super) async fn publish(
        &self,
        key: &Key,
        metadata: Metadata<'_>,
        groups: Groups,
    ) -> Result<()> {
        let Metadata {
            owner,
            mut labels,
            annotations,
        } = metadata;
        labels.extend([
            (SERVICE_LABEL, key.name.as_str()),
            (MANAGER_LABEL, self.manager),
        ]);
        let all = self
            .slices
            .by_index(&BY_SERVICE, &key.to_string())
            .into_iter();
        let ours =
            all.filter(|slice| !slice.is_deleted && self.service_of(slice) == Some(&key.name));
        let (owned, mut unwanted): (Vec<_>, Vec<_>) =
            ours.partition(|slice| slice.owners.iter().any(|known| known.uid == owner.uid()));
        // The slices that a deleted owner no longer has were orphaned on purpose.
        let is_owner_deleted = owner["metadata"].get("deletionTimestamp").is_some();
        if is_owner_deleted {
            unwanted.clear();
        }
        let mut spare: Vec<_> = owned
            .into_iter()
            .map(|slice| (slice.tree(), slice))
            .collect();

        let mut drafts = Vec::new();
        for group in groups.0 {
            let fitting = spare.extract_if(.., |(tree, _)| {
                group.fits(tree["addressType"].text(), tree["ports"].items())
            });
            let filled = self.fill(fitting.collect(), group, &mut unwanted);
            drafts.extend(filled);
        }
        let mut writes = Vec::new();
        for (mut found, mut content) in drafts {
            // A slice whose ports have changed is used again, so that the Service is never without
            // one.
            let reusable = spare.iter().position(|(tree, _)| {
                found.is_null() && tree["addressType"] == content["addressType"]
            });
            found = reusable.map_or(found, |index| spare.swap_remove(index).0);
            // An owner that is being deleted in the foreground would wait for each new slice.
            if found.is_null() && is_owner_deleted {
                continue;
            }
            let mut metadata = found.get("metadata").cloned().unwrap_or_else(|| {
                let prefix = format!("{}-", key.name);
                value!({"namespace": (&key.namespace), "generateName": prefix, "ownerReferences": [(Owner::reference(owner))]})
            });
            metadata.set("labels", labels.clone());
            if let Some(annotations) = &annotations {
                metadata.set("annotations", annotations.clone());
            }
            content.make_map().extend([
                ("apiVersion", value!("discovery.k8s.io/v1")),
                ("kind", value!("EndpointSlice")),
            ]);
            content.set("metadata", metadata);
            writes.extend(
                (!EndpointSlice::schema().same(&content, &found)).then(|| self.write(content)),
            );
        }
        join_all(writes).await.into_iter().collect::<Result<()>>()?;
        unwanted.extend(spare.into_iter().map(|(_, slice)| slice));
        join_all(
            unwanted
                .iter()
                .map(|slice| self.client.delete(ENDPOINT_SLICES, slice)),
        )
        .await
        .into_iter()
        .collect()
    }

    /// Each slice of a group as it is stored, or null, and what it should hold.
    fn fill(
        &self,
        existing: Vec<(Value, Arc<Entry>)>,
        mut group: Group,
        unwanted: &mut Vec<Arc<Entry>>,
    ) -> Vec<(Value, Value)> {
        let mut keep = |tree: &Value| -> Vec<Value> {
            tree["endpoints"]
                .items()
                .iter()
                .filter_map(|endpoint| group.endpoints.remove(&identity(endpoint)))
                .collect()
        };
        let mut slices: Vec<_> = existing
            .into_iter()
            .map(|(tree, entry)| (keep(&tree), tree, Some(entry)))
            .collect();
        let mut homeless = group.endpoints.into_values().peekable();
        for (endpoints, ..) in &mut slices {
            endpoints.extend(
                homeless
                    .by_ref()
                    .take(self.max_endpoints.saturating_sub(endpoints.len())),
            );
        }
        while slices.is_empty() || homeless.peek().is_some() {
            slices.push((
                homeless.by_ref().take(self.max_endpoints).collect(),
                Value::Null,
                None,
            ));
        }
        slices.sort_by_key(|(endpoints, ..)| endpoints.is_empty());
        unwanted.extend(
            slices
                .extract_if(1.., |(endpoints, ..)| endpoints.is_empty())
                .filter_map(|(.., entry)| entry),
        );

        let draft = |(endpoints, found, _): (Vec<Value>, Value, _)| {
            let ports = Some(group.ports.clone()).filter(|ports| !ports.is_empty());
            let endpoints = Some(endpoints).filter(|endpoints| !endpoints.is_empty());
            (
                found,
                value!({"addressType": (&group.address_type), "ports": ports, "endpoints": endpoints}),
            )
        };
        slices.into_iter().map(draft).collect()
    }

    async fn write(&self, slice: Value) -> Result<()> {
        match slice.name() {
            "" => self.client.create(ENDPOINT_SLICES, slice).await.map(drop),
            _ => self.client.update(ENDPOINT_SLICES, slice).await.map(drop),
        }
    }
}
