//! The TokenRequest API (`serviceaccounts/token`), which issues bound service account tokens.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{GroupName, Path, Status, Str, Time, Value, split_api_version, value};
use skeg_registry::{Action, Attempt, Call, Result};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestMut};
use skeg_schema::api::core::v1::Pod;

use crate::service_account::{BoundObjects, Issuer, PrivateClaims, Reference};

/// The lifetime that the ServiceAccount admission plugin requests for a pod's projected token. Such
/// a token may be extended, because not every program rereads its token.
const PROJECTED_SECONDS: i64 = 3607;
/// The real lifetime of an extended token.
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

/// The action behind `serviceaccounts/token`.
pub struct TokenRequests {
    /// Signs the tokens.
    pub issuer: Arc<Issuer>,
    /// The API server's own audiences, which a token gets if its request names none.
    pub audiences: Vec<Str>,
    /// The longest lifetime, in seconds. A request for more is shortened, with a warning.
    pub max_seconds: Option<i64>,
    /// Whether the projected tokens of pods stay valid for a year, past the expiry that the
    /// response states.
    pub extends: bool,
}

#[async_trait]
impl Action for TokenRequests {
    async fn perform(&self, attempt: &Attempt<'_>, mut object: Value) -> Result<Value> {
        let call = attempt.call;
        let kind = || GroupName::new("authentication.k8s.io", "TokenRequest");
        if !object.name().is_empty() && object.name() != call.name() {
            let error = Path::from("metadata.name")
                .invalid(object.name(), "must match the service account name");
            return Err(Status::invalid(kind(), call.name(), [error]));
        }
        let account = fetch(call, "serviceaccounts", call.namespace(), call.name()).await?;
        let release = attempt.call.release();
        if release.is_enabled(Feature::TokenRequestServiceAccountUIDValidation) {
            check_uid(kind(), object.uid(), &account)?;
        }

        let spec = TokenRequest::of(&object).spec();
        let bound = bind(call, spec.bound_object_ref()).await?;
        let mut audiences: Vec<_> = spec.audiences().strs().map(Str::from).collect();
        if audiences.is_empty() {
            audiences.clone_from(&self.audiences);
        }
        let now = Time::now();
        let wanted = spec.expiration_seconds().get();
        let seconds = wanted.min(self.max_seconds.unwrap_or(wanted));
        if seconds < wanted {
            call.warn(format!(
                "requested expiration of {wanted} seconds shortened to {seconds} seconds"
            ));
        }
        let is_extended = self.extends
            && seconds == PROJECTED_SECONDS
            && bound.pod.is_some()
            && audiences
                .iter()
                .all(|audience| self.audiences.contains(audience));
        let warn_after = is_extended.then(|| now.unix() + seconds);
        let subject = PrivateClaims {
            namespace: call.namespace().to_owned(),
            bound,
            account: reference(&account),
            warn_after,
        };
        let id = uuid::Uuid::new_v4().to_string();
        let lifetime = if is_extended {
            EXTENDED_SECONDS
        } else {
            seconds
        };
        let token = self
            .issuer
            .sign(subject, &audiences, &id, now, lifetime)
            .map_err(Status::internal)?;

        let mut request = TokenRequestMut::of(&mut object);
        request.metadata().name().set(account.name());
        request.metadata().uid().set(account.uid());
        request.metadata().creation_timestamp().set(now);
        request.spec().audiences().set(audiences);
        request.spec().expiration_seconds().set(seconds);
        object.set(
            "status",
            value!({"token": token, "expirationTimestamp": (now.plus_seconds(seconds))}),
        );
        Ok(object)
    }
}

/// Looks up and checks the object that a request's `boundObjectRef` names.
async fn bind(call: &Call<'_>, wanted: BoundObjectReference<'_>) -> Result<BoundObjects> {
    if !wanted.is_set() {
        return Ok(BoundObjects::default());
    }
    let api_version = wanted.api_version().get();
    let kind = wanted.kind().get();
    let name = wanted.name().get();
    let object = match (split_api_version(api_version).0, kind) {
        ("", "Pod") => fetch(call, "pods", call.namespace(), name).await?,
        ("", "Secret") => fetch(call, "secrets", call.namespace(), name).await?,
        ("", "Node") => fetch(call, "nodes", "", name).await?,
        _ => {
            let why = format!(
                "a token can be bound to a Pod, Secret or Node, not to {kind:?} in {api_version:?}"
            );
            return Err(Status::bad_request(why));
        }
    };
    let pod = Pod::of(&object).spec();
    if kind == "Pod" && pod.service_account_name().get() != call.name() {
        return Err(Status::bad_request(format_args!(
            "the pod {name:?} runs as another service account"
        )));
    }
    check_uid(GroupName::new("", kind), wanted.uid().get(), &object)?;
    let mut bound = BoundObjects::default();
    match kind {
        "Secret" => bound.secret = Some(reference(&object)),
        "Node" => bound.node = Some(reference(&object)),
        _ => {
            bound.pod = Some(reference(&object));
            if let Some(node) = pod.node_name().opt() {
                bound.node = Some(node_reference(call, node).await?);
            }
        }
    }
    Ok(bound)
}

/// Refers to a pod's node. The UID is empty if there is no such Node.
async fn node_reference(call: &Call<'_>, name: &str) -> Result<Reference> {
    let node = call
        .registry()
        .system("v1", "nodes", "", name)?
        .find()
        .await?;
    Ok(Reference {
        name: name.to_owned(),
        uid: node.as_ref().map_or("", Value::uid).to_owned(),
    })
}

async fn fetch(call: &Call<'_>, resource: &str, namespace: &str, name: &str) -> Result<Value> {
    if name.is_empty() {
        return Err(Status::bad_request("Name parameter required."));
    }
    let call = call.registry().system("v1", resource, namespace, name)?;
    call.get("").await?.object.tree()
}

/// Fails with a conflict if a UID was given and is not the object's.
fn check_uid(kind: GroupName<'_>, wanted: &str, object: &Value) -> Result<()> {
    if wanted.is_empty() || wanted == object.uid() {
        return Ok(());
    }
    let why = format!(
        "its UID is {}, not {wanted}; it may have been deleted and made again",
        object.uid()
    );
    Err(Status::conflict(kind, object.name(), why))
}

fn reference(object: &Value) -> Reference {
    Reference {
        name: object.name().to_owned(),
        uid: object.uid().to_owned(),
    }
}
