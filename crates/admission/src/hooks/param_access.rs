//! Whoever sets a policy's `paramKind` or a binding's `paramRef` must be allowed to read those
//! objects, since the policy can show them in its messages.

use async_trait::async_trait;
use skeg_object::{Access, Path, Status, Value, split_api_version};
use skeg_registry::{Attempt, Hook, Result};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    ParamKind, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

/// The hook for admission policies and their bindings. The mutating kinds have the fields that it
/// reads too.
pub struct ParamAccess;

#[async_trait]
impl Hook for ParamAccess {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let old = attempt.old.unwrap_or(&Value::Null);
        match attempt.call.resource().kind.as_str() {
            _ if !attempt.call.subresource().is_empty() => Ok(()),
            "MutatingAdmissionPolicy" | "ValidatingAdmissionPolicy" => {
                check_policy(attempt, object, old).await
            }
            _ => check_binding(attempt, object, old).await,
        }
    }
}

async fn check_policy(attempt: &Attempt<'_>, new: &Value, old: &Value) -> Result<()> {
    let kind = ValidatingAdmissionPolicy::of(new).spec().param_kind();
    let old_kind = ValidatingAdmissionPolicy::of(old).spec().param_kind();
    if !kind.is_set() || kind.same(old_kind) {
        return Ok(());
    }
    let access = Access {
        verb: "get",
        namespace: "*",
        name: "*",
        ..Access::default()
    };
    authorize(attempt, kind, access, kind.path()).await
}

async fn check_binding(attempt: &Attempt<'_>, new: &Value, old: &Value) -> Result<()> {
    let spec = ValidatingAdmissionPolicyBinding::of(new).spec();
    let old = ValidatingAdmissionPolicyBinding::of(old).spec();
    let params = spec.param_ref();
    let name = spec.policy_name();
    if !params.is_set() || (params.same(old.param_ref()) && name.same(old.policy_name())) {
        return Ok(());
    }
    let bindings = attempt.call.resource();
    let policies = match bindings.kind.as_str() {
        "MutatingAdmissionPolicyBinding" => "mutatingadmissionpolicies",
        _ => "validatingadmissionpolicies",
    };
    let registry = attempt.call.registry();
    // A policy that is missing or cannot be read has no known `paramKind`, which is the strict
    // case.
    let policy = match registry.system(&bindings.api_version, policies, "", name.get()) {
        Ok(read) => read.find().await.ok().flatten().unwrap_or_default(),
        Err(_) => Value::Null,
    };
    let verb = if params.name().is_set() {
        "get"
    } else {
        "list"
    };
    let access = Access {
        verb,
        namespace: params.namespace().get(),
        name: params.name().get(),
        ..Access::default()
    };
    let kind = ValidatingAdmissionPolicy::of(&policy).spec().param_kind();
    authorize(attempt, kind, access, params.path()).await
}

/// Checks `access` to the resource of a `paramKind`. What is not known of the kind may turn out to
/// be anything, so the user then needs access to `*`.
async fn authorize(
    attempt: &Attempt<'_>,
    kind: ParamKind<'_>,
    access: Access<'_>,
    field: Path,
) -> Result<()> {
    let registry = attempt.call.registry();
    let api_version = kind.api_version().opt().unwrap_or("*/*");
    let (group, version) = split_api_version(api_version);
    let resource = registry.catalog().of_kind(api_version, kind.kind().get());
    let access = Access {
        group,
        version,
        resource: resource.as_ref().map_or("*", |resource| &resource.plural),
        ..access
    };
    registry
        .authorize(attempt.call.user(), &access)
        .await
        .map_err(|refusal| {
            let error = field.forbidden(format!(
                "choosing parameters needs the permission to read them: {}",
                refusal.message
            ));
            Status::invalid(attempt.call.resource().group_kind(), attempt.name, [error])
        })
}
