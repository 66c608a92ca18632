//! What the scheduler and the controllers must agree on in dynamic resource allocation: some names,
//! and for whom a ResourceClaim is reserved.

use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodResourceClaim};
use skeg_schema::api::resource::v1::{ResourceClaim, ResourceClaimConsumerReference};

/// Keeps an allocated ResourceClaim from being removed.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// The annotation of the claim that the scheduler makes for a pod's extended resources.
pub const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// Every DeviceClass is also an extended resource, whose name is this and the class's.
pub const IMPLICIT_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

const SCHEDULING_GROUP: &str = "scheduling.k8s.io";

/// An item of a ResourceClaim's `reservedFor`.
#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    /// Whether it is a pod or a PodGroup.
    pub kind: ConsumerKind,
    /// Its name.
    pub name: Str,
    /// Its UID.
    pub uid: Str,
}

/// The kinds for which Kubernetes itself reserves claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerKind {
    /// One pod.
    Pod,
    /// All pods of a PodGroup, however many they are.
    PodGroup,
}

impl ConsumerKind {
    /// The kind of an item of `reservedFor`, or `None` if some other controller has written it.
    pub fn of(reference: ResourceClaimConsumerReference<'_>) -> Option<Self> {
        match (reference.api_group().get(), reference.resource().get()) {
            ("", "pods") => Some(Self::Pod),
            (SCHEDULING_GROUP, "podgroups") => Some(Self::PodGroup),
            _ => None,
        }
    }
}

impl Consumer {
    /// The consumer that stands for `object`, which is of that kind.
    pub fn new(kind: ConsumerKind, object: &Value) -> Self {
        Self {
            kind,
            name: object.name().into(),
            uid: object.uid().into(),
        }
    }

    /// Renders the consumer as an item of `reservedFor`.
    pub fn to_value(&self) -> Value {
        let mut reference = match self.kind {
            ConsumerKind::Pod => value!({"resource": "pods"}),
            ConsumerKind::PodGroup => {
                value!({"apiGroup": SCHEDULING_GROUP, "resource": "podgroups"})
            }
        };
        reference.set("name", &self.name);
        reference.set("uid", &self.uid);
        reference
    }
}

/// Whether one of a pod's `resourceClaims` is its PodGroup's. It is if the group's
/// `resourceClaims` have the very same item.
pub fn is_group_claim(entry: PodResourceClaim<'_>, group_entries: &[Value]) -> bool {
    entry
        .value()
        .is_some_and(|entry| group_entries.contains(entry))
}

/// Whether a claim is reserved for a pod. A reservation for a PodGroup holds for those of its pods
/// that name the claim.
pub fn is_reserved_for(claim: &Value, pod: &Value) -> bool {
    let group_name = Pod::of(pod).spec().scheduling_group().pod_group_name();
    let mut consumers = ResourceClaim::of(claim).status().reserved_for().iter();
    consumers.any(|consumer| match ConsumerKind::of(consumer) {
        Some(ConsumerKind::Pod) => consumer.uid() == pod.uid(),
        Some(ConsumerKind::PodGroup) => {
            consumer.name().same(group_name) && claim_names(pod).any(|name| name == claim.name())
        }
        None => false,
    })
}

/// The names of the ResourceClaims for a pod's `resourceClaims`, as far as they are known yet.
fn claim_names(pod: &Value) -> impl Iterator<Item = &str> {
    let given = Pod::of(pod).spec().resource_claims().iter();
    let generated = Pod::of(pod).status().resource_claim_statuses().iter();
    given
        .filter_map(|entry| entry.resource_claim_name().opt())
        .chain(generated.filter_map(|status| status.resource_claim_name().opt()))
}
