//! The strategy of Leases, in the `coordination.k8s.io` group.

use skeg_object::{Errors, Time, Value};
use skeg_release::Feature;
use skeg_schema::api::coordination::v1::Lease;

use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

/// The fields of the `CoordinatedLeaderElection` feature gate. They are two entries because an
/// update keeps each field only if the stored Lease has that same field.
const COORDINATED_LEADER_ELECTION: [Gate; 2] = [
    Gate(Feature::CoordinatedLeaderElection, &["spec.strategy"]),
    Gate(
        Feature::CoordinatedLeaderElection,
        &["spec.preferredHolder"],
    ),
];

pub(crate) struct Leases;

impl Strategy for Leases {
    fn traits(&self) -> Traits {
        Traits {
            create_on_update: true,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        for gate in COORDINATED_LEADER_ELECTION {
            gate.drop_disabled_fields(object, write.old, write.release);
        }
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let spec = Lease::of(object).spec();
        errors.optional_at_least(spec.lease_duration_seconds(), 1, "must be greater than 0");
        errors.non_negative(spec.lease_transitions());
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Holder", "Who holds the lease."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            Lease::of(object).spec().holder_identity().get(),
            table::age(object, now)
        ]
    }
}
