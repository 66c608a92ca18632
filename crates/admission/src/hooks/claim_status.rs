//! Who may write which part of a ResourceClaim's status. The scheduler and the DRA drivers all
//! update it, and none of them is to be able to do the others' part.

use std::collections::BTreeSet;

use async_trait::async_trait;
use skeg_object::users::node_of_pod;
use skeg_object::{Access, Errors, Status, User, Value};
use skeg_registry::{Attempt, Hook, Result};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::resource::v1::{ResourceClaim, ResourceClaimStatus};

use super::AdminAccess;

/// The hook for ResourceClaims, which includes [`AdminAccess`]. It asks for permissions on the
/// subresources `binding` and `driver`, which exist only in authorization.
pub struct ClaimAccess;

#[async_trait]
impl Hook for ClaimAccess {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        AdminAccess.prepare(attempt, object).await?;
        let call = attempt.call;
        let gate = Feature::DRAResourceClaimGranularStatusAuthorization;
        if call.subresource() != "status" || !call.release().is_enabled(gate) {
            return Ok(());
        }
        let new = ResourceClaim::of(object).status();
        let old = ResourceClaim::of(attempt.old.unwrap_or(&Value::Null)).status();
        let mut errors = Errors::new();
        if !new.allocation().same(old.allocation()) || !new.reserved_for().same(old.reserved_for())
        {
            check_binding(attempt, new, &mut errors).await;
        }
        // The status of every device goes with the allocation.
        if new.allocation().is_set() {
            for driver in changed_drivers(new, old) {
                check_driver(attempt, new, driver, &mut errors).await;
            }
        }
        if errors.is_empty() {
            return Ok(());
        }
        let kind = call.resource().group_kind();
        Err(Status::invalid(kind, attempt.name, errors))
    }
}

/// Devices belong to no namespace, so neither does the permission to allocate them.
async fn check_binding(
    attempt: &Attempt<'_>,
    status: ResourceClaimStatus<'_>,
    errors: &mut Errors,
) {
    let call = attempt.call;
    let access = Access {
        subresource: "binding",
        namespace: "",
        name: "",
        ..*call.access()
    };
    if let Err(refusal) = call.registry().authorize(call.user(), &access).await {
        errors.push(status.allocation().forbidden(format!(
            "changing status.allocation or status.reservedFor requires \
             resource=\"resourceclaims/binding\", verb={:?} permission: {}",
            access.verb, refusal.message
        )));
    }
}

async fn check_driver(
    attempt: &Attempt<'_>,
    status: ResourceClaimStatus<'_>,
    driver: &str,
    errors: &mut Errors,
) {
    let call = attempt.call;
    let verb = call.access().verb;
    let mut verbs = vec![format!("arbitrary-node:{verb}")];
    if runs_on_allocated_node(call.user(), status) {
        verbs.insert(0, format!("associated-node:{verb}"));
    }
    let mut refusals = Vec::new();
    for verb in &verbs {
        let access = Access {
            verb,
            subresource: "driver",
            name: driver,
            ..*call.access()
        };
        match call.registry().authorize(call.user(), &access).await {
            Ok(()) => return,
            Err(refusal) => refusals.push(refusal.message),
        }
    }
    errors.push(status.devices().forbidden(format!(
        "changing status.devices requires resource=\"resourceclaims/driver\", verb=\"[{}]\" \
         permission: {}",
        verbs.join(" "),
        refusals[0]
    )));
}

/// The drivers that have an entry of `devices` added, changed or removed.
fn changed_drivers<'a>(
    new: ResourceClaimStatus<'a>,
    old: ResourceClaimStatus<'a>,
) -> BTreeSet<&'a str> {
    let mut drivers = BTreeSet::new();
    for (these, those) in [(new, old), (old, new)] {
        for device in these.devices() {
            if !those.devices().iter().any(|other| other.same(device)) {
                drivers.insert(device.driver().get());
            }
        }
    }
    drivers
}

/// Whether the user is the service account of a pod on the one node that a claim is allocated to.
fn runs_on_allocated_node(user: &User, status: ResourceClaimStatus<'_>) -> bool {
    let Some(node) = node_of_pod(user) else {
        return false;
    };
    let terms = status.allocation().node_selector().node_selector_terms();
    let fields = terms.at(0).match_fields();
    let has_one_requirement =
        terms.len() == 1 && terms.at(0).match_expressions().is_empty() && fields.len() == 1;
    let field = fields.at(0);
    let names_node = field.key() == "metadata.name"
        && field.operator() == "In"
        && field.values().strs().eq([node]);
    has_one_requirement && names_node
}
