//! The `coordination.k8s.io` group: Leases.

use skeg_object::{Errors, Time, Value};
use skeg_schema::api::coordination::v1::{Lease, LeaseMut};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

pub(crate) struct Leases;

impl Strategy for Leases {
    fn traits(&self) -> Traits {
        Traits { create_on_update: true, unconditional_update: false, qualified_finalizers: false, ..Traits::USUAL }
    }

    fn prepare(&self, object: &mut Value, _write: &Write<'_>) {
        // The feature gate for coordinated leader election is off.
        let mut lease = LeaseMut::of(object);
        lease.spec().strategy().clear();
        lease.spec().preferred_holder().clear();
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let spec = Lease::of(object).spec();
        errors.positive(spec.lease_duration_seconds());
        errors.non_negative(spec.lease_transitions());
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::text("Holder", "Who holds the lease."), Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), Lease::of(object).spec().holder_identity().get(), table::age(object, now)]
    }
}
