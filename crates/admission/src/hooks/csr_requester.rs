//! A CertificateSigningRequest records who created it, as approvers rely on that.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Attempt, Hook, Operation, Result};

/// Replaces the identity in a new CSR's spec with that of the user who creates it.
pub struct Requester;

#[async_trait]
impl Hook for Requester {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        if attempt.operation == Operation::Create {
            let author = attempt.call.user().to_value();
            for key in ["username", "uid", "groups", "extra"] {
                object.entry("spec").set(key, &author[key]);
            }
        }
        Ok(())
    }
}
