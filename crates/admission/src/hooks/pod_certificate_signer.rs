//! Only its signer may answer a PodCertificateRequest.

use async_trait::async_trait;
use skeg_object::{Status, Value};
use skeg_registry::{Attempt, Hook, Result};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::PodCertificateRequest;

use crate::builtin::may_act_for_signer;

/// The hook for PodCertificateRequests. A change to the status needs the verb `sign` on the signer.
pub struct PodCertificateSigner;

#[async_trait]
impl Hook for PodCertificateSigner {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let call = attempt.call;
        let Some(old) = attempt.old.filter(|_| call.subresource() == "status") else {
            return Ok(());
        };
        let old = PodCertificateRequest::of(old);
        let signer = old.spec().signer_name();
        if PodCertificateRequest::of(object)
            .status()
            .same(old.status())
            || may_act_for_signer(attempt, "sign", signer.get()).await
        {
            return Ok(());
        }
        let error = signer.forbidden(format!(
            "User {:?} is not permitted to \"sign\" for signer {:?}",
            call.user().name,
            signer.get()
        ));
        let kind = call.resource().group_kind();
        Err(Status::invalid(kind, attempt.name, [error]))
    }
}
