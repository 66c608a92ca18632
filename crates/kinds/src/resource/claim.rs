//! The strategies of ResourceClaims and ResourceClaimTemplates.

use skeg_object::{Errors, Time, Value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{
    ResourceClaim, ResourceClaimMut, ResourceClaimTemplate, ResourceClaimTemplateMut,
};

use super::{allocation, requests};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, metadata};

/// The gated fields of a claim. A template's `spec` has its own `spec`, so the paths also apply
/// from there.
const GATES: [Gate; 7] = [
    Gate(
        Feature::DRAAdminAccess,
        &[
            "spec.devices.requests.*.exactly.adminAccess",
            "status.allocation.devices.results.*.adminAccess",
        ],
    ),
    Gate(
        Feature::DRAPrioritizedList,
        &["spec.devices.requests.*.firstAvailable"],
    ),
    Gate(Feature::DRAResourceClaimDeviceStatus, &["status.devices"]),
    Gate(
        Feature::DRAConsumableCapacity,
        &[
            "spec.devices.requests.*.exactly.capacity",
            "spec.devices.requests.*.firstAvailable.*.capacity",
            "status.allocation.devices.results.*.shareID",
            "status.allocation.devices.results.*.consumedCapacity",
            "status.devices.*.shareID",
        ],
    ),
    Gate(
        Feature::DRADeviceBindingConditions,
        &[
            "status.allocation.devices.results.*.bindingConditions",
            "status.allocation.devices.results.*.bindingFailureConditions",
        ],
    ),
    Gate(
        Feature::DRADerivedAttributes,
        &[
            "spec.devices.requests.*.exactly.derivedAttributes",
            "spec.devices.requests.*.firstAvailable.*.derivedAttributes",
        ],
    ),
    Gate(
        Feature::DRAOptionalNodeOperations,
        &["status.allocation.devices.results.*.skipNodeOperations"],
    ),
];
/// 1.34 keeps these fields even if their gates are off.
const GATES_SINCE_1_35: [Gate; 2] = [
    Gate(
        Feature::DRADeviceTaints,
        &[
            "spec.devices.requests.*.exactly.tolerations",
            "spec.devices.requests.*.firstAvailable.*.tolerations",
        ],
    ),
    Gate(
        Feature::DRAConsumableCapacity,
        &["spec.devices.constraints.*.distinctAttribute"],
    ),
];

/// Later versions keep this field even if its gate is off.
const GATE_OF_1_34: Gate = Gate(
    Feature::DRADeviceBindingConditions,
    &["status.allocation.allocationTimestamp"],
);

fn drop_disabled_fields(claim: &mut Value, old: Option<&Value>, release: Release) {
    for gate in GATES {
        gate.drop_disabled_fields(claim, old, release);
    }
    if release.is_at_least(Minor::V1_35) {
        for gate in GATES_SINCE_1_35 {
            gate.drop_disabled_fields(claim, old, release);
        }
    } else {
        GATE_OF_1_34.drop_disabled_fields(claim, old, release);
    }
}

pub(crate) struct ResourceClaims;

impl Strategy for ResourceClaims {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut claim = ResourceClaimMut::of(object);
        requests::default(claim.spec().devices());
        allocation::default(claim.status());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        drop_disabled_fields(object, write.old, write.release);
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
            allocation::prepare(
                ResourceClaimMut::of(object).status(),
                ResourceClaim::of(old).status(),
            );
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let claim = ResourceClaim::of(object);
        let release = write.release;
        let Some(old) = write.old.map(ResourceClaim::of) else {
            return requests::validate(claim.spec().devices(), release, errors);
        };
        if write.is_status() {
            return allocation::validate(claim, old.status(), release, errors);
        }
        errors.immutable(claim.spec(), old.spec());
        // 1.34 also says what is wrong with the spec that it refuses.
        if !release.is_at_least(Minor::V1_35) && !claim.spec().same(old.spec()) {
            requests::validate(claim.spec().devices(), release, errors);
        }
    }

    fn ownable_in(&self, subresource: &str, release: Release) -> Option<Ownable> {
        let leaves_metadata = subresource == "status" && release.is_at_least(Minor::V1_35);
        leaves_metadata.then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("State", "Whether it has devices, and users."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let claim = ResourceClaim::of(object);
        let deleted = claim.metadata().deletion_timestamp().is_set();
        let allocated = claim.status().allocation().is_set();
        let states = [
            deleted.then_some("deleted"),
            (!deleted && !allocated).then_some("pending"),
            allocated.then_some("allocated"),
            (!claim.status().reserved_for().is_empty()).then_some("reserved"),
        ];
        table::row![
            object.name(),
            table::join(states.into_iter().flatten(), ","),
            table::age(object, now)
        ]
    }
}

pub(crate) struct ResourceClaimTemplates;

impl Strategy for ResourceClaimTemplates {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        requests::default(ResourceClaimTemplateMut::of(object).spec().spec().devices());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let old = write.old.map(|old| &old["spec"]);
        drop_disabled_fields(object.entry("spec"), old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = ResourceClaimTemplate::of(object).spec();
        if let Some(old) = write.old {
            errors.immutable(spec, ResourceClaimTemplate::of(old).spec());
        }
        metadata::validate_template(spec.metadata(), errors);
        requests::validate(spec.spec().devices(), write.release, errors);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), table::age(object, now)]
    }
}
