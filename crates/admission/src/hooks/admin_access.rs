//! `adminAccess` to devices in Dynamic Resource Allocation. Only a namespace that is labelled for
//! it may request it or be granted it.

use async_trait::async_trait;
use skeg_object::{Path, Status, Value};
use skeg_registry::{Attempt, Hook, Operation, Result};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};

const LABEL: &str = "resource.kubernetes.io/admin-access";

/// The hook for ResourceClaims and ResourceClaimTemplates.
pub struct AdminAccess;

#[async_trait]
impl Hook for AdminAccess {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let field = match (attempt.operation, attempt.call.subresource()) {
            (Operation::Create, _) => requested(object),
            (_, "status") if attempt.old.and_then(granted).is_none() => granted(object),
            _ => None,
        };
        // With the gate off, `adminAccess` is dropped and needs no check, unless the stored claim
        // already has it.
        let is_kept = attempt.call.release().is_enabled(Feature::DRAAdminAccess)
            || attempt.old.and_then(requested).is_some();
        let Some(field) = field.filter(|_| is_kept) else {
            return Ok(());
        };
        let registry = attempt.call.registry();
        let read = registry.system("v1", "namespaces", "", attempt.call.namespace())?;
        let namespace = read.find().await?;
        if namespace.is_some_and(|namespace| namespace.label(LABEL) == Some("true")) {
            return Ok(());
        }
        let error = field.forbidden(format!(
            "admin access to devices requires the `{LABEL}: true` label on the namespace"
        ));
        Err(Status::invalid(
            attempt.call.resource().group_kind(),
            attempt.name,
            [error],
        ))
    }
}

/// The path of the first request for admin access in a claim or a template.
fn requested(object: &Value) -> Option<Path> {
    // v1beta1 has the field in another place.
    let object = &skeg_kinds::convert(object.clone(), "resource.k8s.io/v1");
    let spec = match object.kind() {
        "ResourceClaim" => ResourceClaim::of(object).spec(),
        _ => ResourceClaimTemplate::of(object).spec().spec(),
    };
    let index = spec
        .devices()
        .requests()
        .iter()
        .position(|request| request.exactly().admin_access().get())?;
    Some(
        Path::from("spec.devices.requests")
            .index(index)
            .child("adminAccess"),
    )
}

/// The path of the first allocation result that grants admin access.
fn granted(claim: &Value) -> Option<Path> {
    let results = ResourceClaim::of(claim)
        .status()
        .allocation()
        .devices()
        .results();
    results
        .iter()
        .map(|result| result.admin_access())
        .find(|flag| flag.get())
        .map(View::path)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use skeg_authz::rbac::Rbac;
    use skeg_object::value;
    use skeg_registry::{PatchType, Plugins, Registry, Store, WriteOptions};

    use super::*;

    #[tokio::test]
    async fn only_a_labelled_namespace_can_ask_for_admin_access_or_be_granted_it() {
        let store = Store::in_memory(Default::default());
        let mut plugins = Plugins::new(Arc::new(Rbac::new(&store)));
        plugins
            .hooks
            .push(("resource.k8s.io", "resourceclaims", Arc::new(AdminAccess)));
        let registry = Registry::new(store, Default::default(), Default::default(), plugins);
        let options = WriteOptions::system();
        for (namespace, refusal) in [("true", None), ("false", Some(422))] {
            let metadata = value!({"name": namespace, "labels": {LABEL: namespace}});
            registry
                .bypass_bootstrap(vec![
                    value!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
                ])
                .await
                .unwrap();
            let call = |path, name| {
                registry
                    .system("resource.k8s.io/v1", path, namespace, name)
                    .unwrap()
            };
            for (name, admin, expected) in [("plain", false, None), ("admin", true, refusal)] {
                let exactly = value!({"deviceClassName": "b", "adminAccess": admin});
                let devices = value!({"requests": [{"name": "a", "exactly": exactly}]});
                let claim = value!({"metadata": {"name": name}, "spec": {"devices": devices}});
                let outcome = call("resourceclaims", "")
                    .create(claim.into(), &options)
                    .await;
                assert_eq!(outcome.err().map(|error| error.code), expected);
            }
            let result = value!({
                "request": "a", "driver": "d", "pool": "p", "device": "e", "adminAccess": true,
            });
            let grant = value!({"status": {"allocation": {"devices": {"results": [result]}}}});
            let outcome = call("resourceclaims/status", "plain")
                .patch(PatchType::Merge, grant.into(), &options)
                .await;
            assert_eq!(outcome.err().map(|error| error.code), refusal);
        }
    }
}
