//! CertificateSigningRequests: kubelets' are approved, the built-in signers' are signed, and old
//! ones are removed.

use skeg_authn::bootstrap_token;
use skeg_client::resources::{CERTIFICATE_SIGNING_REQUESTS, SUBJECT_ACCESS_REVIEWS};
use skeg_client::{Entry, Key, Operation, Result};
use skeg_kinds::conditions::{Condition, find, holds};
use skeg_object::{Status, Time, Value, names, value};
use skeg_pki::CertificateRequest;
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use skeg_schema::{Bytes, View};

use crate::Context;

const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const KUBELET_SERVING: &str = "kubernetes.io/kubelet-serving";
const HOUR: i64 = 3600;

async fn for_each<'a, Work: Future<Output = Result<Action>>>(
    context: &'a Context,
    work: impl Fn(&'a Context, std::sync::Arc<Entry>) -> Work,
) {
    let requests = context.informer(CERTIFICATE_SIGNING_REQUESTS);
    let reconcile = |key| {
        let work = requests.get(&key).map(|entry| work(context, entry));
        async {
            if let Some(work) = work {
                work.await
            } else {
                Ok(Action::await_change())
            }
        }
    };
    Controller::new("certificate")
        .watch(&requests)
        .run(reconcile)
        .await;
}

pub(crate) async fn approve(context: Context) {
    for_each(&context, |context, entry| {
        approve_one(context, entry.tree())
    })
    .await;
}

pub(crate) async fn sign(context: Context) {
    for_each(&context, |context, entry| sign_one(context, entry.tree())).await;
}

pub(crate) async fn clean(context: Context) {
    for_each(&context, |context, entry| async move {
        let expiry = expiry(&entry.tree());
        if expiry > Clock::now() {
            return Ok(Action::requeue_at(expiry));
        }
        context
            .client
            .delete(CERTIFICATE_SIGNING_REQUESTS, &entry)
            .await
            .map(|()| Action::await_change())
    })
    .await;
}

/// A request stays for an hour after it was settled, and otherwise for a day.
fn expiry(object: &Value) -> Time {
    let request = CertificateSigningRequest::of(object);
    let is_issued = !request.status().certificate().is_empty();
    let settled = find(object, "Denied")
        .or(find(object, "Failed"))
        .or(find(object, "Approved").filter(|_| is_issued));
    match settled.and_then(|condition| condition["lastUpdateTime"].text().parse::<Time>().ok()) {
        Some(time) => time.plus_seconds(HOUR),
        None => request
            .metadata()
            .creation_timestamp()
            .opt()
            .unwrap_or_else(Clock::now)
            .plus_seconds(24 * HOUR),
    }
}

/// The request, if it keeps to the rules of its signer.
fn check(spec: CertificateSigningRequestSpec<'_>) -> Result<CertificateRequest, &'static str> {
    let request =
        CertificateRequest::from_pem(&spec.request().get()).ok_or("the request cannot be read")?;
    let signer = spec.signer_name().get();
    let usages = spec.usages();
    let purpose = if signer == KUBELET_SERVING {
        "server auth"
    } else {
        "client auth"
    };
    let (hosts, others) = request.count_alternative_names();
    let is_node = matches!(&request.names[..], [name] if name.starts_with("system:node:"))
        && request.groups == ["system:nodes"];
    if !usages.contains(purpose)
        || usages
            .strs()
            .any(|usage| ![purpose, "digital signature", "key encipherment"].contains(&usage))
    {
        return Err(
            "the usages must be this signer's purpose, with at most digital signature and key encipherment",
        );
    }
    match signer {
        CLIENT => Ok(request),
        _ if !is_node => Err("the subject must be CN=system:node:NAME with O=system:nodes"),
        _ if !usages.contains("digital signature") => {
            Err("the usages must include digital signature")
        }
        KUBELET_CLIENT if hosts + others > 0 => {
            Err("a kubelet's client certificate has no alternative names")
        }
        KUBELET_SERVING if hosts == 0 || others > 0 => {
            Err("the alternative names must be hosts or addresses, at least one")
        }
        _ => Ok(request),
    }
}

/// The subresources on which the right to `create` earns this request. A token that was made for
/// one node counts as that node, and never gets another's certificate.
fn earned_by(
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
    let own = (spec.username() == name || has_token).then_some("selfnodeclient");
    own.into_iter()
        .chain((!spec.groups().contains(bootstrap_token::JOINING_GROUP)).then_some("nodeclient"))
        .collect()
}

/// A kubelet gets a client certificate if it may `create` one for itself, or for any node.
async fn approve_one(context: &Context, mut object: Value) -> Result<Action> {
    let spec = CertificateSigningRequest::of(&object).spec();
    let is_open = spec.signer_name() == KUBELET_CLIENT
        && !holds(&object, "Approved")
        && !holds(&object, "Denied");
    let Some(request) = is_open.then(|| check(spec).ok()).flatten() else {
        return Ok(Action::await_change());
    };
    for subresource in earned_by(&request, spec) {
        let review = value!({"spec": {
            "user": (spec.username().value()), "uid": (spec.uid().value()),
            "groups": (spec.groups().value()), "extra": (spec.extra().value()),
            "resourceAttributes": {
                "verb": "create", "group": "certificates.k8s.io", "resource": "certificatesigningrequests", "subresource": subresource,
            },
        }});
        if context
            .client
            .create(SUBJECT_ACCESS_REVIEWS, review)
            .await?["status"]["allowed"]
            .as_bool()
            == Some(true)
        {
            let message =
                &format!("The requester may create certificatesigningrequests/{subresource}.");
            Condition {
                kind: "Approved",
                holds: true,
                reason: "AutoApproved",
                message,
            }
            .set(&mut object, Clock::now());
            context
                .client
                .send(
                    CERTIFICATE_SIGNING_REQUESTS,
                    &Key::of(&object),
                    "approval",
                    Operation::Update(object),
                )
                .await?;
            return Ok(Action::await_change());
        }
    }
    Err(Status::new(
        403,
        "Forbidden",
        "the requester may not create certificatesigningrequests/nodeclient",
    ))
}

async fn sign_one(context: &Context, mut object: Value) -> Result<Action> {
    let view = CertificateSigningRequest::of(&object);
    let now = Clock::now();
    let spec = view.spec();
    let is_due = holds(&object, "Approved")
        && !holds(&object, "Failed")
        && view.status().certificate().is_empty();
    if !is_due || ![CLIENT, KUBELET_CLIENT, KUBELET_SERVING].contains(&spec.signer_name().get()) {
        return Ok(Action::await_change());
    }
    match check(spec) {
        Ok(request) => {
            let longest = context
                .settings
                .signing_duration
                .as_secs()
                .min(u32::MAX.into())
                .cast_signed();
            let seconds = spec
                .expiration_seconds()
                .opt()
                .map_or(longest, |seconds| seconds.min(longest));
            let usages: Vec<_> = spec.usages().strs().collect();
            let pem = context
                .settings
                .pki
                .current()
                .authority
                .sign(&request, &usages, now, seconds)
                .map_err(Status::internal)?;
            object
                .entry("status")
                .set("certificate", Bytes::encode(pem.as_bytes()));
        }
        Err(message) => Condition {
            kind: "Failed",
            holds: true,
            reason: "SignerValidationFailure",
            message,
        }
        .set(&mut object, now),
    }
    context
        .client
        .update_status(CERTIFICATE_SIGNING_REQUESTS, object)
        .await
        .map(|_| Action::await_change())
}
