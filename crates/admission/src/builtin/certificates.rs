//! Who may approve and sign certificate requests, and what may be requested.

use async_trait::async_trait;
use skeg_object::{Access, Value};
use skeg_pki::CertificateRequest;
use skeg_registry::{Admission, Attempt};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::CertificateSigningRequest;

use crate::{Result, creates, updates};

const GROUP: &str = "certificates.k8s.io";

/// Each needs its verb on the request's signer, or on all the signers of its domain.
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
        for name in [
            signer,
            &format!("{}/*", signer.split('/').next().unwrap_or_default()),
        ] {
            let access = Access {
                verb,
                group: GROUP,
                version: "*",
                resource: "signers",
                name,
                ..Access::default()
            };
            if attempt
                .call
                .registry()
                .authorize(attempt.call.user(), &access)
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

/// No client certificate is issued for the group that passes every check, as it could never be
/// taken back.
pub(crate) struct SubjectRestriction;

#[async_trait]
impl Admission for SubjectRestriction {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, GROUP, "certificatesigningrequests")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
        match object
            .map(CertificateSigningRequest::of)
            .filter(|request| request.spec().signer_name() == SIGNER)
        {
            Some(request)
                if subject(attempt, request)?
                    .groups
                    .iter()
                    .any(|group| group == skeg_object::User::MASTERS) =>
            {
                Err(attempt.forbidden(format_args!(
                    "use of {SIGNER} signer with system:masters group is not allowed"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Whom a certificate is requested for.
pub(super) fn subject(
    attempt: &Attempt<'_>,
    request: CertificateSigningRequest<'_>,
) -> Result<CertificateRequest> {
    let parsed = CertificateRequest::from_pem(&request.spec().request().get());
    parsed.ok_or_else(|| attempt.forbidden("the subject of spec.request cannot be read"))
}
