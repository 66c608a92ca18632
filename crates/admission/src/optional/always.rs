//! The plugins AlwaysAdmit and AlwaysDeny, which upstream has deprecated.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};

use crate::Result;

/// Has no objection to anything. The other plugins still have their say.
pub(crate) struct AlwaysAdmit;

impl Admission for AlwaysAdmit {
    fn handles(&self, _: &Attempt<'_>) -> bool {
        false
    }
}

pub(crate) struct AlwaysDeny;

#[async_trait]
impl Admission for AlwaysDeny {
    fn handles(&self, _: &Attempt<'_>) -> bool {
        true
    }

    async fn mutate(&self, attempt: &Attempt<'_>, _: Option<&mut Value>) -> Result<()> {
        Err(attempt.forbidden("admission control is denying all modifications"))
    }
}
