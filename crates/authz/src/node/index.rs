//! Tracks which objects are related to which node, like the graph of upstream's Node authorizer.
//!
//! Nothing is indexed until a kubelet makes a request. After that, a change to a pod costs one map
//! entry. A pod is decoded only when a request from its own node needs its references.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use skeg_kinds::core::pod::{MIRROR_ANNOTATION, references};
use skeg_kinds::storage::matching::claim_names;
use skeg_object::{Str, Value};
use skeg_registry::{Collection, Index, Mirror, Object, Store, collection_of, look_up};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, Pod, SecretReference};
use skeg_schema::api::storage::v1::VolumeAttachment;

const NODE_FIELD: &str = "spec.nodeName";

/// The kinds of object that can be related to a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VertexType {
    Pod,
    Secret,
    ConfigMap,
    ServiceAccount,
    PersistentVolumeClaim,
    /// A PersistentVolume.
    Volume,
    /// A VolumeAttachment.
    Attachment,
    ResourceClaim,
    ResourceSlice,
    PodCertificateRequest,
}

/// A namespace and a name.
type Key = (Str, Str);

fn key(namespace: &str, name: &str) -> Key {
    (namespace.into(), name.into())
}

/// Parses a stored object. One that cannot be parsed is logged, and relates nothing to any node.
fn parse(object: &Object) -> Option<Value> {
    match object.tree() {
        Ok(tree) => Some(tree),
        Err(error) => {
            tracing::warn!(error = ?error.message, "the Node authorizer cannot read an object");
            None
        }
    }
}

/// The relations between nodes and other objects.
pub(super) struct Graph {
    pods_by_node: Mirror<PodsByNode>,
    volume_secrets: Mirror<VolumeSecrets>,
    pods: Collection,
    volumes: Collection,
    attachments: Collection,
    slices: Collection,
    certificate_requests: Collection,
}

impl Graph {
    pub(super) fn new(store: &Store) -> Self {
        let pods = collection_of(store, "", "pods");
        let volumes = collection_of(store, "", "persistentvolumes");
        Self {
            pods_by_node: Mirror::new(vec![pods.clone()], PodsByNode::default()),
            volume_secrets: Mirror::new(vec![volumes.clone()], VolumeSecrets::default()),
            pods,
            volumes,
            attachments: collection_of(store, "storage.k8s.io", "volumeattachments"),
            slices: collection_of(store, "resource.k8s.io", "resourceslices"),
            certificate_requests: collection_of(
                store,
                "certificates.k8s.io",
                "podcertificaterequests",
            ),
        }
    }

    /// Whether an object is related to a node: assigned to it, or referenced by one of its pods,
    /// directly or through a PersistentVolumeClaim and its volume.
    pub(super) fn has_path(
        &self,
        node: &str,
        vertex_type: VertexType,
        namespace: &str,
        name: &str,
    ) -> bool {
        let is_placed = |collection| {
            look_up(collection, namespace, name)
                .is_some_and(|object| object.field(NODE_FIELD) == node)
        };
        let read = |collection| parse(&look_up(collection, namespace, name)?);
        let is_needed =
            |vertex_type, object: &Key| self.pods_by_node.read().need(node, vertex_type, object);
        match vertex_type {
            VertexType::Pod => is_placed(&self.pods),
            VertexType::ResourceSlice => is_placed(&self.slices),
            VertexType::Attachment => read(&self.attachments).is_some_and(|attachment| {
                VolumeAttachment::of(&attachment).spec().node_name() == node
            }),
            VertexType::PodCertificateRequest => read(&self.certificate_requests)
                .is_some_and(|request| request["spec"]["nodeName"] == node),
            VertexType::Volume => read(&self.volumes)
                .and_then(|volume| claim_of(&volume))
                .is_some_and(|claim| is_needed(VertexType::PersistentVolumeClaim, &claim)),
            _ if is_needed(vertex_type, &key(namespace, name)) => true,
            VertexType::Secret => {
                let claims = self.pods_by_node.read().claims(node);
                let volumes = self.volume_secrets.read();
                claims
                    .into_iter()
                    .any(|claim| volumes.has_secret(claim, key(namespace, name)))
            }
            _ => false,
        }
    }
}

/// The scheduled pods, by the name of their node.
#[derive(Default)]
struct PodsByNode(HashMap<Str, BTreeMap<Key, ScheduledPod>>);

/// A pod that is bound to a node.
struct ScheduledPod {
    pod: Object,
    /// The objects in its namespace that the pod references, sorted. They are computed on first
    /// use.
    needs: OnceLock<Box<[(VertexType, Str)]>>,
}

impl ScheduledPod {
    fn needs(&self) -> &[(VertexType, Str)] {
        self.needs.get_or_init(|| match parse(&self.pod) {
            Some(pod) => needs_of(&pod).into_iter().collect(),
            None => Box::default(),
        })
    }
}

/// Collects the objects that a pod references.
fn needs_of(pod: &Value) -> BTreeSet<(VertexType, Str)> {
    let mut needs = BTreeSet::new();
    let spec = Pod::of(pod).spec();
    // A kubelet creates its own mirror pods, so their references must not grant it any access.
    if pod.annotation(MIRROR_ANNOTATION).is_none() {
        needs.extend(
            spec.service_account_name()
                .opt()
                .map(|name| (VertexType::ServiceAccount, name.into())),
        );
        needs.extend(references::secrets(spec).map(|name| (VertexType::Secret, name.into())));
        needs
            .extend(references::config_maps(spec).map(|name| (VertexType::ConfigMap, name.into())));
        needs.extend(
            references::resource_claims(Pod::of(pod))
                .map(|name| (VertexType::ResourceClaim, name.into())),
        );
        needs.extend(claim_names(pod).map(|name| (VertexType::PersistentVolumeClaim, name)));
    }
    needs
}

impl PodsByNode {
    /// Whether any pod on `node` references this object.
    fn need(&self, node: &str, vertex_type: VertexType, (namespace, name): &Key) -> bool {
        let onwards = self
            .0
            .get(node)
            .into_iter()
            .flat_map(|pods| pods.range(key(namespace, "")..));
        let wanted = (vertex_type, name.clone());
        onwards
            .take_while(|(pod, _)| pod.0 == namespace)
            .any(|(_, pod)| pod.needs().binary_search(&wanted).is_ok())
    }

    /// Lists the PersistentVolumeClaims that the pods on `node` use.
    fn claims(&self, node: &str) -> Vec<Key> {
        let pods = self.0.get(node).into_iter().flatten();
        let needs = pods.flat_map(|((namespace, _), pod)| {
            pod.needs().iter().map(move |need| (namespace, need))
        });
        needs
            .filter(|(_, need)| need.0 == VertexType::PersistentVolumeClaim)
            .map(|(namespace, need)| key(namespace, &need.1))
            .collect()
    }
}

impl Index for PodsByNode {
    fn replace(
        &mut self,
        _: usize,
        (namespace, name): (&str, &str),
        old: Option<Object>,
        new: Option<Object>,
    ) {
        if let Some(node) = old.as_ref().map(|pod| pod.field(NODE_FIELD))
            && let Some(pods) = self.0.get_mut(node)
        {
            pods.remove(&key(namespace, name));
            if pods.is_empty() {
                self.0.remove(node);
            }
        }
        if let Some(pod) = new.filter(|pod| !pod.field(NODE_FIELD).is_empty()) {
            let pods = self.0.entry(pod.field(NODE_FIELD).into()).or_default();
            pods.insert(
                key(namespace, name),
                ScheduledPod {
                    pod,
                    needs: OnceLock::new(),
                },
            );
        }
    }

    fn reset(&mut self) {
        self.0.clear();
    }
}

/// The Secrets that kubelets need to mount PersistentVolumes. Each entry is the bound claim, the
/// Secret and the volume's name.
#[derive(Default)]
struct VolumeSecrets(BTreeSet<(Key, Key, Str)>);

impl VolumeSecrets {
    /// Whether the volume that is bound to `claim` needs `secret`.
    fn has_secret(&self, claim: Key, secret: Key) -> bool {
        let first = (claim, secret, Str::default());
        self.0
            .range(&first..)
            .next()
            .is_some_and(|found| (&found.0, &found.1) == (&first.0, &first.1))
    }
}

impl Index for VolumeSecrets {
    fn replace(&mut self, _: usize, _: (&str, &str), old: Option<Object>, new: Option<Object>) {
        let entries = |volume: Option<Object>| match volume.as_ref().and_then(parse) {
            Some(volume) => secrets_of(&volume),
            None => Vec::new(),
        };
        for entry in entries(old) {
            self.0.remove(&entry);
        }
        self.0.extend(entries(new));
    }

    fn reset(&mut self) {
        self.0.clear();
    }
}

fn claim_of(volume: &Value) -> Option<Key> {
    let claim = PersistentVolume::of(volume).spec().claim_ref().present()?;
    Some(key(claim.namespace().get(), claim.name().get()))
}

/// Returns the index entries for the Secrets that a kubelet needs to mount a PersistentVolume. The
/// Secrets for a CSI driver's controller are left out.
fn secrets_of(volume: &Value) -> Vec<(Key, Key, Str)> {
    let Some(claim) = claim_of(volume) else {
        return Vec::new();
    };
    let spec = PersistentVolume::of(volume).spec();
    let csi = spec.csi();
    let azure = spec.azure_file();
    let near = |namespace: &str, name: &str| {
        key(
            if namespace.is_empty() {
                &claim.0
            } else {
                namespace
            },
            name,
        )
    };
    // For these volume types, a Secret without a namespace is in the namespace of the claim.
    let near_claim = [
        spec.cephfs().secret_ref(),
        spec.flex_volume().secret_ref(),
        spec.iscsi().secret_ref(),
        spec.rbd().secret_ref(),
        spec.scale_io().secret_ref(),
    ];
    let anywhere: [SecretReference<'_>; _] = [
        spec.cinder().secret_ref(),
        spec.storageos().secret_ref().cast(),
        csi.node_publish_secret_ref(),
        csi.node_stage_secret_ref(),
        csi.node_expand_secret_ref(),
    ];
    let secrets = (near_claim
        .iter()
        .map(|secret| near(secret.namespace().get(), secret.name().get())))
    .chain(
        anywhere
            .iter()
            .map(|secret| key(secret.namespace().get(), secret.name().get())),
    )
    .chain([near(
        azure.secret_namespace().get(),
        azure.secret_name().get(),
    )]);
    secrets
        .filter(|(_, name)| !name.is_empty())
        .map(|secret| (claim.clone(), secret, volume.name().into()))
        .collect()
}
