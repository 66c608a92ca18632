//! A policy can show its parameters in its messages, so whoever chooses them must be able to read
//! them.

use async_trait::async_trait;
use skeg_object::{Access, Path, Status, Value, split_api_version};
use skeg_registry::{Attempt, Hook, Result};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    ParamKind, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

/// For ValidatingAdmissionPolicies and their bindings.
pub struct ParamAccess;

#[async_trait]
impl Hook for ParamAccess {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let old = attempt.old.unwrap_or(&Value::Null);
        match attempt.call.resource().kind.as_str() {
            _ if !attempt.call.subresource().is_empty() => Ok(()),
            "ValidatingAdmissionPolicy" => check_policy(attempt, object, old).await,
            _ => check_binding(attempt, object, old).await,
        }
    }
}

async fn check_policy(attempt: &Attempt<'_>, new: &Value, old: &Value) -> Result<()> {
    let [kind, old_kind] =
        [new, old].map(|policy| ValidatingAdmissionPolicy::of(policy).spec().param_kind());
    if !kind.is_set() || kind.same(old_kind) {
        return Ok(());
    }
    check(
        attempt,
        kind,
        Access {
            verb: "get",
            namespace: "*",
            name: "*",
            ..Access::default()
        },
        kind.path(),
    )
    .await
}

async fn check_binding(attempt: &Attempt<'_>, new: &Value, old: &Value) -> Result<()> {
    let [spec, old] =
        [new, old].map(|binding| ValidatingAdmissionPolicyBinding::of(binding).spec());
    let params = spec.param_ref();
    let name = spec.policy_name();
    if !params.is_set() || params.same(old.param_ref()) && name.same(old.policy_name()) {
        return Ok(());
    }
    let read = attempt.call.registry().system(
        "admissionregistration.k8s.io/v1",
        "validatingadmissionpolicies",
        "",
        name.get(),
    )?;
    let policy = read.find().await.ok().flatten().unwrap_or_default();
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
    check(
        attempt,
        ValidatingAdmissionPolicy::of(&policy).spec().param_kind(),
        access,
        params.path(),
    )
    .await
}

/// Whatever is not known of the kind may turn out to be anything, so it needs the permission for
/// all.
async fn check(
    attempt: &Attempt<'_>,
    kind: ParamKind<'_>,
    access: Access<'_>,
    field: Path,
) -> Result<()> {
    let registry = attempt.call.registry();
    let api_version = kind.api_version().opt().unwrap_or("*/*");
    let (group, version) = split_api_version(api_version);
    let known = registry.catalog().of_kind(api_version, kind.kind().get());
    let access = Access {
        group,
        version,
        resource: known.as_ref().map_or("*", |known| &known.plural),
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
