//! Prepares and validates the status of a CertificateSigningRequest. Only the `approval`
//! subresource can approve or deny it, and only `status` can set its certificate.

use skeg_object::{Errors, Time, Value};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::{
    CertificateSigningRequestCondition as Condition, CertificateSigningRequestMut,
    CertificateSigningRequestStatus as Status,
};

use crate::check::Check;
use crate::conditions::STATUSES;

/// The conditions that only a write to `approval` can add.
const DECISIONS: [&str; 2] = ["Approved", "Denied"];
/// The conditions that must be `True` and can never be removed.
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];

fn of_type<'a>(status: Status<'a>, kind: &'a str) -> impl Iterator<Item = Condition<'a>> {
    status
        .conditions()
        .iter()
        .filter(move |condition| condition.r#type() == kind)
}

pub(super) fn prepare(object: &mut Value, old: Status<'_>, subresource: &str) {
    let mut request = CertificateSigningRequestMut::of(object);
    let mut status = request.status();
    if subresource != "status" {
        status.certificate().copy_from(old.certificate());
    }
    let now = Time::now();
    for mut condition in status.conditions().iter() {
        let kind = condition.view().r#type();
        let before = old.conditions().iter().find(|old| old.r#type().same(kind));
        match before {
            Some(before) if subresource != "approval" && DECISIONS.contains(&kind.get()) => {
                *condition.raw() = before.to_value();
            }
            _ => {
                let unchanged =
                    before.filter(|before| before.status().same(condition.view().status()));
                let since = unchanged.and_then(|before| before.last_transition_time().opt());
                condition.last_update_time().set_if_unset(now);
                condition
                    .last_transition_time()
                    .set_if_unset(since.unwrap_or(now));
            }
        }
    }
}

pub(super) fn validate(
    status: Status<'_>,
    old: Status<'_>,
    subresource: &str,
    errors: &mut Errors,
) {
    let conditions = status.conditions();
    errors.ratcheted("repeated condition", |errors| {
        errors.unique(conditions.iter().map(Condition::r#type))
    });
    for condition in conditions {
        errors.ratcheted("condition without a type", |errors| {
            errors.required(condition.r#type());
        });
        let is_final = FINAL.contains(&condition.r#type().get());
        errors.required_one_of(
            condition.status(),
            if is_final { &["True"] } else { STATUSES },
        );
    }
    let has_both_decisions = DECISIONS
        .iter()
        .all(|kind| of_type(status, kind).next().is_some());
    errors.ratcheted("both decisions", |errors| {
        errors.invalid_if(
            has_both_decisions,
            conditions,
            "Approved and Denied conditions are mutually exclusive",
        );
    });
    for kind in FINAL {
        let count = of_type(status, kind).count();
        let before = of_type(old, kind).count();
        if count < before {
            errors.push(conditions.forbidden(format!(
                "updates may not remove a condition of type {kind:?}"
            )));
        } else if count > before && DECISIONS.contains(&kind) && subresource != "approval" {
            errors.push(
                conditions.forbidden(format!("updates may not add a condition of type {kind:?}")),
            );
        }
    }

    let certificate = status.certificate();
    let issued = status.certificate().get();
    if issued != old.certificate().get() {
        errors.forbidden_if(
            !old.certificate().is_empty(),
            certificate,
            "updates may not modify existing certificate content",
        );
        if !issued.is_empty()
            && let Err(error) = super::pem::check_chain(&issued)
        {
            errors.push(
                certificate
                    .path()
                    .invalid("<certificate data>", error.to_string()),
            );
        }
    }
}
