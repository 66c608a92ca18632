//! Generates a ResourceClaim from a ResourceClaimTemplate. Its owner is a pod or a PodGroup, which
//! name their claims in the same way.

use std::sync::Arc;

use skeg_client::resources::RESOURCE_CLAIMS;
use skeg_client::{Entry, Owner, Result};
use skeg_object::{Status, Value, value};
use skeg_release::Minor;
use skeg_schema::api::core::v1::{PodResourceClaim, PodResourceClaimStatus};
use skeg_schema::api::resource::v1::ResourceClaimTemplate;
use skeg_schema::{List, View};

use super::ResourceClaimController;

/// The annotation that says which item of its owner's `resourceClaims` a generated claim is for.
const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";
/// The longest `generateName` that leaves room for the random ending within the length of a label.
const MAX_PREFIX: usize = 57;

/// What there is for one item of `resourceClaims`.
pub(super) enum Lookup {
    Found(Arc<Entry>),
    /// The item names a template, and the status names no claim that exists.
    ToGenerate,
    /// The user has yet to create the claim, or the status says that none is needed.
    NotToGenerate,
}

/// The item of `resourceClaimStatuses` that names a generated claim.
pub(super) fn claim_status(entry: PodResourceClaim<'_>, claim: &Value) -> Value {
    value!({"name": (entry.name().get()), "resourceClaimName": (claim.name())})
}

/// The `generateName` of a claim. If that is too long, both parts are cut in proportion.
fn name_prefix(owner: &str, entry: &str) -> String {
    let whole = format!("{owner}-{entry}-");
    let shorten = |name: &str| {
        name[..name.floor_char_boundary(name.len() * MAX_PREFIX / whole.len())]
            .trim_end_matches('.')
            .to_owned()
    };
    if whole.len() <= MAX_PREFIX {
        whole
    } else {
        format!("{}-{}", shorten(owner), shorten(entry))
            .trim_start_matches('-')
            .to_owned()
    }
}

impl ResourceClaimController {
    /// Finds the claim for `entry`. A generated one counts only if `owner` controls it.
    pub(super) fn look_up(
        &self,
        entry: PodResourceClaim<'_>,
        recorded: List<'_, PodResourceClaimStatus<'_>>,
        owner: &Value,
    ) -> Lookup {
        let find = |name| self.claims.find(owner.namespace(), name);
        if let Some(name) = entry.resource_claim_name().opt() {
            return find(name).map_or(Lookup::NotToGenerate, Lookup::Found);
        }
        let mut statuses = recorded.iter();
        let Some(status) = statuses.find(|status| status.name().same(entry.name())) else {
            return Lookup::ToGenerate;
        };
        let Some(name) = status.resource_claim_name().opt() else {
            return Lookup::NotToGenerate;
        };
        find(name)
            .filter(|claim| claim.controller().is_some_and(|it| it.uid == owner.uid()))
            .map_or(Lookup::ToGenerate, Lookup::Found)
    }

    /// The claim that has been generated for `entry`, whether or not a status names it.
    pub(super) fn generated(&self, owner: &Value, entry: PodResourceClaim<'_>) -> Option<Value> {
        let owned = self.claims.owned_by(owner.uid()).into_iter();
        owned
            .filter(|claim| claim.key.namespace == owner.namespace())
            .map(|claim| claim.tree())
            .find(|claim| claim.annotation(ENTRY_ANNOTATION) == entry.name().opt())
    }

    /// Creates a claim from its template, unless an earlier reconcile did and then failed to record
    /// it.
    pub(super) async fn generate(
        &self,
        owner: &Value,
        entry: PodResourceClaim<'_>,
    ) -> Result<Value> {
        if let Some(claim) = self.generated(owner, entry) {
            return Ok(claim);
        }
        self.create(owner, entry).await.inspect_err(|error| {
            let kind = owner.kind();
            let name = entry.name().get();
            let message = format!("{kind}ResourceClaim {name}: {}", error.message);
            self.recorder
                .warning(owner, "FailedResourceClaimCreation", message);
        })
    }

    async fn create(&self, owner: &Value, entry: PodResourceClaim<'_>) -> Result<Value> {
        let template_name = entry.resource_claim_template_name().get();
        let Some(template) = self.templates.find(owner.namespace(), template_name) else {
            return Err(Status::bad_request(format_args!(
                "there is no ResourceClaimTemplate {template_name}"
            )));
        };
        let template = template.tree();
        let template = ResourceClaimTemplate::of(&template).spec();
        let mut annotations = template.metadata().annotations().to_value();
        annotations.set(ENTRY_ANNOTATION, entry.name().get());
        let mut reference = Owner::reference(owner);
        if self.context.connection.release().is_at_least(Minor::V1_35) {
            reference.remove("blockOwnerDeletion");
        }
        let metadata = value!({
            "namespace": (owner.namespace()),
            "generateName": (name_prefix(owner.name(), entry.name().get())),
            "annotations": annotations,
            "labels": (template.metadata().labels().value()),
            "ownerReferences": [reference],
        });
        let claim = value!({"metadata": metadata, "spec": (template.spec().value())});
        self.client.create(RESOURCE_CLAIMS, claim).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_in_proportion() {
        assert_eq!(name_prefix("web", "gpu"), "web-gpu-");
        assert_eq!(
            name_prefix(&"p".repeat(75), &"c".repeat(37)),
            format!("{}-{}", "p".repeat(37), "c".repeat(18))
        );
    }
}
