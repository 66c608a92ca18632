//! The plugins CertificateApproval, CertificateSigning and CertificateSubjectRestriction: who may
//! approve and sign a CertificateSigningRequest (CSR), and what one may ask for.

use async_trait::async_trait;
use skeg_object::{Access, User, Value};
use skeg_pki::CertificateRequest;
use skeg_registry::{Admission, Attempt};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::CertificateSigningRequest;

use crate::{Result, creates, updates};

const GROUP: &str = "certificates.k8s.io";

/// To approve or sign a CSR, a user needs that verb on the resource `signers`, named as the CSR's
/// signer or as `DOMAIN/*`.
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
        let domain = signer.split_once('/').map_or(signer, |(domain, _)| domain);
        let call = attempt.call;
        for name in [signer, &format!("{domain}/*")] {
            let access = Access {
                verb,
                group: GROUP,
                version: "*",
                resource: "signers",
                name,
                ..Access::default()
            };
            if call
                .registry()
                .authorize(call.user(), &access)
                .await
                .is_ok()
            {
                return Ok(());
            }
        }
        Err(attempt.forbidden(format_args!(
            "user not permitted to {verb} requests with signerName {signer:?}"
        )))
    }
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
