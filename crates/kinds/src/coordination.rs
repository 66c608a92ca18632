//! The strategies of Leases and LeaseCandidates, in the `coordination.k8s.io` group.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::Feature;
use skeg_schema::api::coordination::v1::Lease;
use skeg_schema::api::coordination::v1beta1::{LeaseCandidate, LeaseCandidateSpec};
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::gates::Gate;
use crate::semver::Version;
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

const OLDEST_EMULATION_VERSION: &str = "OldestEmulationVersion";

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
        if spec.strategy().is_set() {
            validate_strategy(spec.strategy(), errors);
        }
        errors.forbidden_if(
            !spec.preferred_holder().is_empty() && spec.strategy().is_empty(),
            spec.preferred_holder(),
            "may only be specified if `strategy` is defined",
        );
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

/// Validates how a leader is chosen: in the built-in way, or in one that is named with a domain.
fn validate_strategy(strategy: Text<'_>, errors: &mut Errors) {
    // Upstream repeats the field's name in the path.
    let path = || strategy.path().child("strategy");
    errors.relocated(strategy, path, |errors| {
        if strategy.get().contains('/') {
            errors.format(strategy, names::qualified_name);
        } else {
            errors.one_of(strategy, &[OLDEST_EMULATION_VERSION]);
        }
    });
}

pub(crate) struct LeaseCandidates;

impl Strategy for LeaseCandidates {
    fn traits(&self) -> Traits {
        Traits {
            name: names::config_key,
            ..Leases.traits()
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = LeaseCandidate::of(object).spec();
        errors.required(spec.lease_name());
        validate_versions(spec, errors);
        if errors.required(spec.strategy()) {
            validate_strategy(spec.strategy(), errors);
        }
        if let Some(old) = write.old.map(LeaseCandidate::of) {
            errors.immutable(spec.lease_name(), old.spec().lease_name());
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("LeaseName", "The lease that the candidate wants."),
            Column::text("BinaryVersion", "The candidate's version."),
            Column::text("EmulationVersion", "The version that it acts as."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = LeaseCandidate::of(object).spec();
        table::row![
            object.name(),
            spec.lease_name().get(),
            spec.binary_version().get(),
            spec.emulation_version().get(),
            table::age(object, now),
        ]
    }
}

fn validate_versions(spec: LeaseCandidateSpec<'_>, errors: &mut Errors) {
    errors.required(spec.binary_version());
    // A version that is missing or malformed counts as 0.0.0 from here on.
    let [binary, emulated] = [spec.binary_version(), spec.emulation_version()].map(|field| {
        let version = Version::parse(field.get());
        let is_malformed = version.is_none() && !field.is_empty();
        errors.invalid_if(is_malformed, field, "must be a valid semantic version");
        version.unwrap_or_default()
    });
    errors.invalid_if(
        !spec.binary_version().is_empty() && binary < emulated,
        spec.binary_version(),
        "must be greater than or equal to `emulationVersion`",
    );
    errors.required_if(
        spec.strategy() == OLDEST_EMULATION_VERSION && emulated == Version::default(),
        spec.emulation_version(),
        "must be specified when `strategy` is 'OldestEmulationVersion'",
    );
}
