//! Measures what one write uses of a quota.

use skeg_kinds::core::pod::resources::Totals;
use skeg_kinds::usage::{ExtendedResources, QuotaEvaluator, has_paid_for, requesting_pod};
use skeg_object::{Quantity, Value};
use skeg_registry::{Attempt, Cache, ListOptions};
use skeg_release::Feature;

use crate::Result;

/// The quota evaluator of a write's resource, with what it needs to know of other objects.
pub(super) struct Meter<'a> {
    pub evaluator: QuotaEvaluator<'a>,
    /// Set if DeviceClasses stand for extended resources.
    extended: Option<ExtendedResources>,
    /// What the object, if it is a ResourceClaim, uses of those.
    claimed: Totals,
}

impl<'a> Meter<'a> {
    pub(super) async fn new(
        attempt: &Attempt<'a>,
        object: &Value,
        device_classes: &Cache<Value>,
    ) -> Result<Self> {
        let call = attempt.call;
        let mut meter = Self {
            evaluator: QuotaEvaluator(call.resource().group_resource()),
            extended: None,
            claimed: Totals::new(),
        };
        if !call.release().is_enabled(Feature::DRAExtendedResource) {
            return Ok(meter);
        }
        let classes = device_classes.list("");
        let extended = ExtendedResources::new(classes.iter().map(|class| &**class));
        if call.resource().is("resource.k8s.io", "resourceclaims") {
            let pod = paying_pod(attempt, object).await?;
            meter.claimed = extended.claim_usage(object, pod.as_ref());
        }
        meter.extended = Some(extended);
        Ok(meter)
    }

    /// Whether the write's resource counts towards the quota limit called `name`.
    pub(super) fn measures(&self, name: &str) -> bool {
        let extended = self.extended.as_ref();
        self.evaluator.measures(name)
            || extended.is_some_and(|extended| extended.measures(self.evaluator, name))
    }

    /// What `object` uses more than `old` did.
    pub(super) fn added(&self, object: &Value, old: Option<&Value>) -> Totals {
        let mut added = self.evaluator.usage(object);
        added.extend(self.claimed.clone());
        for (name, before) in old.into_iter().flat_map(|old| self.evaluator.usage(old)) {
            added
                .entry(name)
                .and_modify(|amount| *amount = *amount - before);
        }
        added.retain(|_, amount| *amount > Quantity::default());
        added
    }
}

/// The pod that has been charged for the devices of a claim already, if there is one.
async fn paying_pod(attempt: &Attempt<'_>, claim: &Value) -> Result<Option<Value>> {
    let Some((name, _)) = requesting_pod(claim) else {
        return Ok(None);
    };
    let registry = attempt.call.registry();
    let namespace = attempt.call.namespace();
    let Some(pod) = registry
        .system("v1", "pods", namespace, name)?
        .find()
        .await?
    else {
        return Ok(None);
    };
    let list = registry.system_to(attempt.call.resource(), namespace, "")?;
    let page = list.list(&ListOptions::default()).await?;
    let claims = page.items.iter().map(|item| item.tree());
    let claims: Vec<_> = claims.collect::<Result<_>>()?;
    Ok(has_paid_for(&pod, claim, &claims).then_some(pod))
}
