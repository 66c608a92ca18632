//! Administrative access to devices, which only namespaces that are labelled for it may have.

use async_trait::async_trait;
use skeg_object::{Path, Status, Value};
use skeg_registry::{Attempt, Hook, Operation};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};

use crate::Result;

const LABEL: &str = "resource.kubernetes.io/admin-access";

/// For ResourceClaims and their templates.
pub struct AdminAccess;

#[async_trait]
impl Hook for AdminAccess {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let field = match (attempt.operation, attempt.call.subresource()) {
            (Operation::Create, _) => requested(object),
            (_, "status") if attempt.old.and_then(granted).is_none() => granted(object),
            _ => None,
        };
        let Some(field) = field else { return Ok(()) };
        let namespace =
            attempt.call.registry().system("v1", "namespaces", "", attempt.call.namespace())?.find().await?;
        if namespace.is_some_and(|namespace| namespace.label(LABEL) == Some("true")) {
            return Ok(());
        }
        let error =
            field.forbidden(format!("admin access to devices requires the `{LABEL}: true` label on the namespace"));
        Err(Status::invalid(attempt.call.resource().group_kind(), attempt.name, [error]))
    }
}

fn requested(object: &Value) -> Option<Path> {
    let spec = match object.kind() {
        "ResourceClaim" => ResourceClaim::of(object).spec(),
        _ => ResourceClaimTemplate::of(object).spec().spec(),
    };
    let index = spec.devices().requests().iter().position(|request| request.exactly().admin_access().get())?;
    Some(Path::from("spec.devices.requests").index(index).child("adminAccess"))
}

fn granted(claim: &Value) -> Option<Path> {
    let results = ResourceClaim::of(claim).status().allocation().devices().results();
    results.iter().map(|result| result.admin_access()).find(|flag| flag.get()).map(View::path)
}
