//! The plugins CertificateApproval, CertificateSigning, CertificateSubjectRestriction and
//! ClusterTrustBundleAttest: who may act for a signer, and what a CertificateSigningRequest (CSR)
//! may ask for.

use async_trait::async_trait;
use skeg_object::{Access, User, Value};
use skeg_pki::CertificateRequest;
use skeg_registry::{Admission, Attempt};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::CertificateSigningRequest;

use crate::{Result, creates, is_allowed, updates, writes};

const GROUP: &str = "certificates.k8s.io";

/// Whether the user has `verb` on the resource `signers`, named as the signer or as `DOMAIN/*`.
pub(crate) async fn may_act_for_signer(attempt: &Attempt<'_>, verb: &str, signer: &str) -> bool {
    let domain = signer.split_once('/').map_or(signer, |(domain, _)| domain);
    for name in [signer, &format!("{domain}/*")] {
        let access = Access {
            verb,
            group: GROUP,
            version: "*",
            resource: "signers",
            name,
            ..Access::default()
        };
        if is_allowed(attempt, &access).await {
            return true;
        }
    }
    false
}

/// To approve or sign a CSR, a user needs that verb on its signer.
pub(crate) enum SignerPermission {
    Approve,
    Sign,
}

#[async_trait]
impl Admission for SignerPermission {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        match self {
            Self::Approve => updates(attempt, GROUP, "certificatesigningrequests/approval"),
            Self::Sign => updates(attempt, GROUP, "certificatesigningrequests/status"),
        }
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some((new, old)) = object.zip(attempt.old) else {
            return Ok(());
        };
        let new = CertificateSigningRequest::of(new);
        let old = CertificateSigningRequest::of(old);
        let verb = match self {
            Self::Approve => "approve",
            Self::Sign if new.status().same(old.status()) => return Ok(()),
            Self::Sign => "sign",
        };
        let signer = old.spec().signer_name().get();
        if may_act_for_signer(attempt, verb, signer).await {
            return Ok(());
        }
        Err(attempt.forbidden(format_args!(
            "user not permitted to {verb} requests with signerName {signer:?}"
        )))
    }
}

/// To write a ClusterTrustBundle that names a signer, a user needs the verb `attest` on that.
pub(crate) struct ClusterTrustBundleAttest;

#[async_trait]
impl Admission for ClusterTrustBundleAttest {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, GROUP, "clustertrustbundles")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(bundle) = object else { return Ok(()) };
        let signer = bundle["spec"]["signerName"].text();
        // An update of bookkeeping alone, as by the garbage collector, needs no right to attest.
        let is_unchanged = |old| without_bookkeeping(old) == without_bookkeeping(bundle);
        if signer.is_empty()
            || attempt.old.is_some_and(is_unchanged)
            || may_act_for_signer(attempt, "attest", signer).await
        {
            return Ok(());
        }
        Err(attempt.forbidden(format_args!(
            "user not permitted to attest for signerName {signer:?}"
        )))
    }
}

/// An object without the metadata that the garbage collector edits, or that every write changes.
fn without_bookkeeping(object: &Value) -> Value {
    let mut rest = object.clone();
    for field in [
        "finalizers",
        "managedFields",
        "ownerReferences",
        "resourceVersion",
    ] {
        rest.entry("metadata").remove(field);
    }
    rest
}

/// Refuses a CSR for a client certificate in the group `system:masters`. That group passes every
/// check, and a certificate cannot be revoked.
pub(crate) struct CertificateSubjectRestriction;

#[async_trait]
impl Admission for CertificateSubjectRestriction {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, GROUP, "certificatesigningrequests")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
        let Some(request) = object.map(CertificateSigningRequest::of) else {
            return Ok(());
        };
        if request.spec().signer_name() != SIGNER {
            return Ok(());
        }
        let groups = parse_request(attempt, request)?.groups;
        if groups.iter().any(|group| group == User::MASTERS) {
            let why = format!("use of {SIGNER} signer with system:masters group is not allowed");
            return Err(attempt.forbidden(why));
        }
        Ok(())
    }
}

/// Parses a CSR's `spec.request`, which says whom the certificate is for.
pub(super) fn parse_request(
    attempt: &Attempt<'_>,
    request: CertificateSigningRequest<'_>,
) -> Result<CertificateRequest> {
    let parsed = CertificateRequest::from_pem(&request.spec().request().get());
    parsed.ok_or_else(|| attempt.forbidden("the subject of spec.request cannot be read"))
}
