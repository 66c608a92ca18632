//! The three controllers for CertificateSigningRequests (CSRs). The approver approves kubelets'
//! client certificates, the signer signs for the built-in signers, and the cleaner deletes old
//! requests.

use std::sync::Arc;

use skeg_authn::bootstrap_token;
use skeg_client::resources::{CERTIFICATE_SIGNING_REQUESTS, SUBJECT_ACCESS_REVIEWS};
use skeg_client::{Entry, Key, Operation, Result};
use skeg_kinds::conditions::{Condition, find, holds};
use skeg_object::{Status, Time, Value, names, value};
use skeg_pki::CertificateRequest;
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::authorization::v1::SubjectAccessReview;
use skeg_schema::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
};
use skeg_schema::{Bytes, View};

use crate::Context;

const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const KUBELET_SERVING: &str = "kubernetes.io/kubelet-serving";
const HOUR: i64 = 3600;

/// Why a request breaks the rules of its signer.
#[derive(Debug, thiserror::Error)]
enum InvalidRequest {
    #[error("the request cannot be read")]
    Unreadable,
    #[error(
        "the usages must be this signer's purpose, \
         with at most digital signature and key encipherment"
    )]
    WrongUsages,
    #[error("the subject must be CN=system:node:NAME with O=system:nodes")]
    NotANode,
    #[error("the usages must include digital signature")]
    NoDigitalSignature,
    #[error("a kubelet's client certificate has no alternative names")]
    ClientWithNames,
    #[error("the alternative names must be hosts or addresses, at least one")]
    ServerWithoutHosts,
}

/// Calls `reconcile` with each CSR that exists, whenever it changes.
async fn run_for_each_request<'a, Work: Future<Output = Result<Action>>>(
    context: &'a Context,
    reconcile: impl Fn(&'a Context, Arc<Entry>) -> Work,
) {
    let requests = context.informer(CERTIFICATE_SIGNING_REQUESTS);
    let reconcile = |key| {
        let work = requests.get(&key).map(|entry| reconcile(context, entry));
        async {
            match work {
                Some(work) => work.await,
                None => Ok(Action::await_change()),
            }
        }
    };
    Controller::new("certificate")
        .watch(&requests)
        .run(reconcile)
        .await;
}

pub(crate) async fn run_approver(context: Context) {
    run_for_each_request(&context, |context, entry| approve(context, entry.tree())).await;
}

pub(crate) async fn run_signer(context: Context) {
    run_for_each_request(&context, |context, entry| sign(context, entry.tree())).await;
}

pub(crate) async fn run_cleaner(context: Context) {
    run_for_each_request(&context, delete_if_expired).await;
}

async fn delete_if_expired(context: &Context, entry: Arc<Entry>) -> Result<Action> {
    let expiry = expiry(&entry.tree());
    if expiry > Clock::now() {
        return Ok(Action::requeue_at(expiry));
    }
    context
        .client
        .delete(CERTIFICATE_SIGNING_REQUESTS, &entry)
        .await?;
    Ok(Action::await_change())
}

/// A CSR is kept for an hour after it was denied, failed or issued, and otherwise for a day.
fn expiry(object: &Value) -> Time {
    let request = CertificateSigningRequest::of(object);
    let is_issued = !request.status().certificate().is_empty();
    let settled = find(object, "Denied")
        .or(find(object, "Failed"))
        .or(find(object, "Approved").filter(|_| is_issued))
        .map(CertificateSigningRequestCondition::of);
    if let Some(time) = settled.and_then(|condition| condition.last_update_time().opt()) {
        return time.plus_seconds(HOUR);
    }
    let created = request.metadata().creation_timestamp().opt();
    created.unwrap_or_else(Clock::now).plus_seconds(24 * HOUR)
}

/// Parses a CSR's request, and checks it against the rules of its signer.
fn validate(spec: CertificateSigningRequestSpec<'_>) -> Result<CertificateRequest, InvalidRequest> {
    let request =
        CertificateRequest::from_pem(&spec.request().get()).ok_or(InvalidRequest::Unreadable)?;
    let signer = spec.signer_name().get();
    let usages = spec.usages();
    let purpose = if signer == KUBELET_SERVING {
        "server auth"
    } else {
        "client auth"
    };
    let allowed_usages = [purpose, "digital signature", "key encipherment"];
    if !usages.contains(purpose) || usages.strs().any(|usage| !allowed_usages.contains(&usage)) {
        return Err(InvalidRequest::WrongUsages);
    }
    let (hosts, others) = request.count_alternative_names();
    let is_node = matches!(&request.names[..], [name] if name.starts_with("system:node:"))
        && request.groups == ["system:nodes"];
    match signer {
        CLIENT => Ok(request),
        _ if !is_node => Err(InvalidRequest::NotANode),
        _ if !usages.contains("digital signature") => Err(InvalidRequest::NoDigitalSignature),
        KUBELET_CLIENT if hosts + others > 0 => Err(InvalidRequest::ClientWithNames),
        KUBELET_SERVING if hosts == 0 || others > 0 => Err(InvalidRequest::ServerWithoutHosts),
        _ => Ok(request),
    }
}

/// The subresources of CSRs on which the right to `create` gets this request approved. A bootstrap
/// token that was made for one node counts as that node, and never gets another's certificate.
fn approving_subresources(
    request: &CertificateRequest,
    spec: CertificateSigningRequestSpec<'_>,
) -> Vec<&'static str> {
    let name = request.names.first().map_or("", String::as_str);
    let node = name
        .strip_prefix("system:node:")
        .filter(|node| names::dns_subdomain(node).is_ok());
    let has_token = node.is_some_and(|node| {
        spec.groups()
            .contains(&bootstrap_token::group_of_node(node))
    });
    let mut subresources = Vec::new();
    if spec.username() == name || has_token {
        subresources.push("selfnodeclient");
    }
    if !spec.groups().contains(bootstrap_token::JOINING_GROUP) {
        subresources.push("nodeclient");
    }
    subresources
}

/// Asks with a SubjectAccessReview whether the requester may `create` a subresource of CSRs.
async fn may_create(
    context: &Context,
    spec: CertificateSigningRequestSpec<'_>,
    subresource: &str,
) -> Result<bool> {
    let review = value!({"spec": {
        "user": (spec.username().value()),
        "uid": (spec.uid().value()),
        "groups": (spec.groups().value()),
        "extra": (spec.extra().value()),
        "resourceAttributes": {
            "verb": "create",
            "group": "certificates.k8s.io",
            "resource": "certificatesigningrequests",
            "subresource": subresource,
        },
    }});
    let answer = context
        .client
        .create(SUBJECT_ACCESS_REVIEWS, review)
        .await?;
    Ok(SubjectAccessReview::of(&answer).status().allowed().get())
}

/// Approves a kubelet's client certificate if the requester may have one for itself, or for any
/// node.
async fn approve(context: &Context, mut object: Value) -> Result<Action> {
    let spec = CertificateSigningRequest::of(&object).spec();
    if spec.signer_name() != KUBELET_CLIENT
        || holds(&object, "Approved")
        || holds(&object, "Denied")
    {
        return Ok(Action::await_change());
    }
    // An invalid request is left for an administrator to judge.
    let Ok(request) = validate(spec) else {
        return Ok(Action::await_change());
    };
    for subresource in approving_subresources(&request, spec) {
        if !may_create(context, spec, subresource).await? {
            continue;
        }
        let approved = Condition {
            kind: "Approved",
            holds: true,
            reason: "AutoApproved",
            message: &format!("The requester may create certificatesigningrequests/{subresource}."),
        };
        approved.set(&mut object, Clock::now());
        let key = Key::of(&object);
        let update = Operation::Update(object);
        context
            .client
            .send(CERTIFICATE_SIGNING_REQUESTS, &key, "approval", update)
            .await?;
        return Ok(Action::await_change());
    }
    // The error has it tried again, as the requester may yet get the right.
    Err(Status::new(
        403,
        "Forbidden",
        "the requester may not create certificatesigningrequests/nodeclient",
    ))
}

/// Issues the certificate of an approved CSR, or marks the CSR as failed.
async fn sign(context: &Context, mut object: Value) -> Result<Action> {
    let view = CertificateSigningRequest::of(&object);
    let now = Clock::now();
    let spec = view.spec();
    let is_due = holds(&object, "Approved")
        && !holds(&object, "Failed")
        && view.status().certificate().is_empty();
    if !is_due || ![CLIENT, KUBELET_CLIENT, KUBELET_SERVING].contains(&spec.signer_name().get()) {
        return Ok(Action::await_change());
    }
    match validate(spec) {
        Ok(request) => {
            let settings = &context.settings;
            let longest = settings
                .signing_duration
                .as_secs()
                .min(u32::MAX.into())
                .cast_signed();
            let seconds = spec
                .expiration_seconds()
                .opt()
                .map_or(longest, |seconds| seconds.min(longest));
            let usages: Vec<_> = spec.usages().strs().collect();
            let pem = settings
                .pki
                .current()
                .authority
                .sign(&request, &usages, now, seconds)
                .map_err(Status::internal)?;
            object
                .entry("status")
                .set("certificate", Bytes::encode(pem.as_bytes()));
        }
        Err(error) => {
            let failed = Condition {
                kind: "Failed",
                holds: true,
                reason: "SignerValidationFailure",
                message: &error.to_string(),
            };
            failed.set(&mut object, now);
        }
    }
    context
        .client
        .update_status(CERTIFICATE_SIGNING_REQUESTS, object)
        .await?;
    Ok(Action::await_change())
}
