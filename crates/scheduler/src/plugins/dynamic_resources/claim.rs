//! The scheduler's projection of a ResourceClaim.

use skeg_client::Key;
use skeg_kinds::devices::EXTENDED_RESOURCE_CLAIM;
use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_object::{Str, Time, Value};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{
    AllocationResult, DeviceRequestAllocationResult, ResourceClaim, ResourceClaimStatus,
};

/// How long an allocation may wait for its devices' binding conditions.
const BINDING_TIMEOUT_SECONDS: i64 = 600;

/// What the scheduler needs of a ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceClaim {
    pub key: Key,
    pub uid: Str,
    /// Its resourceVersion. It is empty for a claim that the scheduler is yet to create.
    pub version: Str,
    /// Its `spec.devices`, until it is allocated.
    pub(super) wanted: Value,
    /// The nodes on which it can be used, once it is allocated.
    pub(super) nodes: Option<RequiredNodeAffinity>,
    /// The items of its allocation's `results`.
    pub(super) results: Vec<Value>,
    /// Whether its devices are ready for a pod to be bound.
    pub readiness: Readiness,
    /// The UIDs in its `reservedFor`.
    pub users: Vec<Str>,
    /// The UID of its controller, which is its pod or PodGroup if it was generated.
    pub(super) controller: Str,
    /// Whether the scheduler made it for a pod's extended resources.
    pub is_for_extended_resources: bool,
    pub(super) is_deleted: bool,
}

/// What the drivers say of the `bindingConditions` of a claim's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// The claim has no devices yet.
    Unallocated,
    /// All conditions are true, or there are none.
    Ready,
    /// Some are not true yet. The time is that of the allocation.
    Waiting(Option<Time>),
    /// One of the `bindingFailureConditions` is true.
    Failed,
}

impl DeviceClaim {
    pub(crate) fn new(tree: &Value) -> Self {
        let claim = ResourceClaim::of(tree);
        let status = claim.status();
        let allocation = status.allocation();
        let mut owners = claim.metadata().owner_references().iter();
        let controller = owners.find(|owner| owner.controller().get());
        let users = status.reserved_for().iter();
        Self {
            key: Key::of(tree),
            uid: tree.uid().into(),
            version: tree.resource_version().into(),
            wanted: if allocation.is_set() {
                Value::Null
            } else {
                claim.spec().devices().to_value()
            },
            nodes: allocation
                .is_set()
                .then(|| RequiredNodeAffinity::new(allocation.node_selector())),
            results: allocation.devices().results().as_slice().to_vec(),
            readiness: readiness(status),
            users: users.map(|user| user.uid().get().into()).collect(),
            controller: controller.map_or("", |owner| owner.uid().get()).into(),
            is_for_extended_resources: tree.annotation(EXTENDED_RESOURCE_CLAIM) == Some("true"),
            is_deleted: claim.metadata().deletion_timestamp().is_set(),
        }
    }

    /// Whether this is a later state of `earlier`, and not another claim of that name. A claim that
    /// was yet to be created had no UID.
    pub(super) fn is(&self, earlier: &Self) -> bool {
        self.key == earlier.key && (self.uid == earlier.uid || earlier.uid.is_empty())
    }

    /// Whether its devices have failed to get ready, or have taken too long.
    pub(super) fn will_not_get_ready(&self) -> bool {
        match self.readiness {
            Readiness::Failed => true,
            Readiness::Waiting(Some(since)) => {
                since.plus_seconds(BINDING_TIMEOUT_SECONDS) <= skeg_runtime::Clock::now()
            }
            _ => false,
        }
    }
}

/// Whether any device of an allocation has binding conditions.
pub(super) fn has_binding_conditions(allocation: &Value) -> bool {
    let mut results = AllocationResult::of(allocation).devices().results().iter();
    results.any(|result| !result.binding_conditions().is_empty())
}

fn readiness(status: ResourceClaimStatus<'_>) -> Readiness {
    let allocation = status.allocation();
    if !allocation.is_set() {
        return Readiness::Unallocated;
    }
    let mut readiness = Readiness::Ready;
    for result in allocation.devices().results() {
        let holds = |condition: &str| is_reported_true(status, result, condition);
        if result.binding_failure_conditions().strs().any(holds) {
            return Readiness::Failed;
        }
        if !result.binding_conditions().strs().all(holds) {
            readiness = Readiness::Waiting(allocation.allocation_timestamp().opt());
        }
    }
    readiness
}

/// Whether a device's driver has reported a condition of it as true.
fn is_reported_true(
    status: ResourceClaimStatus<'_>,
    result: DeviceRequestAllocationResult<'_>,
    kind: &str,
) -> bool {
    let reports = status.devices().iter().filter(|report| {
        report.driver().same(result.driver())
            && report.pool().same(result.pool())
            && report.device().same(result.device())
    });
    reports
        .flat_map(|report| report.conditions())
        .any(|condition| condition.r#type() == kind && condition.status() == "True")
}
