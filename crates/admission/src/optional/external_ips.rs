//! The plugin DenyServiceExternalIPs. With `spec.externalIPs`, a Service can intercept the traffic
//! to any address. It may keep or drop those that it has, and gets no new one.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};

use crate::{Result, writes};

pub(crate) struct DenyServiceExternalIPs;

fn external_ips(service: Option<&Value>) -> &[Value] {
    service.map_or(&[], |service| service["spec"]["externalIPs"].items())
}

#[async_trait]
impl Admission for DenyServiceExternalIPs {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "services")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let before = external_ips(attempt.old);
        if external_ips(object).iter().all(|ip| before.contains(ip)) {
            return Ok(());
        }
        Err(attempt.forbidden("Use of external IPs is denied by admission control"))
    }
}
