//! The plugin ResourceQuota. It charges each write to the `status.used` of its namespace's quotas,
//! and refuses a write that would exceed one.
//!
//! Usage is only ever added here. The quota controller recounts it, and so takes back what was
//! charged for a write that failed later, or for an object that is gone.

mod limited;
mod meter;

use std::hash::{BuildHasher, RandomState};

use async_trait::async_trait;
use skeg_kinds::usage::QuotaEvaluator;
use skeg_object::{Quantity, Refusal, Value};
use skeg_registry::{Admission, Attempt, Cache, Operation, WriteOptions};
use skeg_schema::api::core::v1::{ResourceQuota, ResourceQuotaMut};
use tokio::sync::Mutex;

pub(crate) use self::limited::LimitedResource;
use self::meter::Meter;
use crate::{Context, Result};

pub(crate) struct Quotas {
    quotas: Cache<Value>,
    device_classes: Cache<Value>,
    limited_resources: Vec<LimitedResource>,
    /// Writers to one namespace take turns, rather than race for its quotas and retry. A
    /// namespace's lock is chosen by its hash.
    locks: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Quotas {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            quotas: context.cache("", "resourcequotas"),
            device_classes: context.cache("resource.k8s.io", "deviceclasses"),
            limited_resources: context.configuration.limited_resources.clone(),
            locks: std::array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
        }
    }

    /// The quotas that a write adds to, each with its new usage. Those named in `done` are left
    /// out.
    fn to_charge(
        &self,
        attempt: &Attempt<'_>,
        object: &Value,
        meter: &Meter<'_>,
        done: &[String],
    ) -> Result<Vec<Value>> {
        let quotas = self.quotas.list(attempt.call.namespace()).into_iter();
        quotas
            .filter(|quota| !done.iter().any(|name| name == quota.name()))
            .filter_map(|quota| charged(attempt, object, meter, &quota).transpose())
            .collect()
    }

    fn has_changed(&self, namespace: &str, name: &str, resource_version: &str) -> bool {
        let current = self.quotas.get(namespace, name);
        current.is_none_or(|quota| quota.resource_version() != resource_version)
    }
}

#[async_trait]
impl Admission for Quotas {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        let call = attempt.call;
        let is_charged = match attempt.operation {
            Operation::Create => {
                call.subresource().is_empty() && !call.resource().storage_api_version.is_empty()
            }
            Operation::Update => QuotaEvaluator(call.resource().group_resource())
                .usage_changes_through(call.subresource()),
            Operation::Delete | Operation::Connect => false,
        };
        is_charged && !call.namespace().is_empty()
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let namespace = attempt.call.namespace();
        let Some(object) = object else { return Ok(()) };
        let quotas = self.quotas.list(namespace);
        if quotas.is_empty() && self.limited_resources.is_empty() {
            return Ok(());
        }
        let meter = &Meter::new(attempt, object, &self.device_classes).await?;
        for limited in &self.limited_resources {
            if limited.is_about(attempt) {
                let quotas: Vec<_> = quotas
                    .iter()
                    .map(|quota| ResourceQuota::of(quota))
                    .collect();
                limited.check(attempt, object, meter, &quotas)?;
            }
        }
        let mut done = Vec::new();
        if self.to_charge(attempt, object, meter, &done)?.is_empty() || attempt.dry_run {
            return Ok(());
        }
        let lock = &self.locks[self.hasher.hash_one(namespace) as usize % self.locks.len()];
        let _turn = lock.lock().await;
        let registry = attempt.call.registry();
        while let Some(quota) = self.to_charge(attempt, object, meter, &done)?.pop() {
            let name = quota.name().to_owned();
            let version = quota.resource_version().to_owned();
            let call = registry.system("v1", "resourcequotas/status", namespace, &name)?;
            match call.update(quota.into(), &WriteOptions::system()).await {
                Ok(_) => done.push(name),
                // After a timeout the quota may have been charged, and it must not be twice.
                Err(error) if error.code == 504 => return Err(error),
                // The quota has changed or gone, so the sum is made again.
                Err(_) if self.has_changed(namespace, &name, &version) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The quota with the write added to its usage, or `None` if the write adds nothing. Fails if the
/// quota does not allow the write.
fn charged(
    attempt: &Attempt<'_>,
    object: &Value,
    meter: &Meter<'_>,
    stored: &Value,
) -> Result<Option<Value>> {
    let quota = ResourceQuota::of(stored);
    let name = stored.name();
    let hard = quota.status().hard();
    let used = quota.status().used();
    let limited: Vec<_> = hard
        .keys()
        .filter(|resource| meter.measures(resource))
        .collect();
    let is_in_scope = |object: &Value| meter.evaluator.is_in_scope(object, quota.spec());
    if limited.is_empty() || !is_in_scope(object) {
        return Ok(None);
    }
    let mut added = meter.added(object, attempt.old.filter(|old| is_in_scope(old)));
    added.retain(|resource, _| hard.contains_key(resource));
    if added.is_empty() && attempt.old.is_some() {
        return Ok(None);
    }
    if let Some(missing) = meter.evaluator.unspecified(object, &limited) {
        let why = format!("failed quota: {name}: must specify {missing}");
        return Err(attempt.forbidden(why).refused_by(Refusal::QuotaUnspecified));
    }
    if limited.iter().any(|resource| !used.contains_key(resource)) {
        return Err(attempt.forbidden(format_args!(
            "status unknown for quota: {name}, resources: {}",
            limited.join(",")
        )));
    }

    let total = |resource: &str| used.get(resource).get() + added[resource];
    let exceeded: Vec<&str> = added
        .keys()
        .map(|resource| resource.as_str())
        .filter(|resource| total(resource) > hard.get(resource).get())
        .collect();
    // An update of a status only reports what has happened already, so it is never refused.
    if !exceeded.is_empty() && attempt.call.subresource() != "status" {
        let show = |amount: &dyn Fn(&str) -> Quantity| {
            exceeded
                .iter()
                .map(|resource| format!("{resource}={}", amount(resource)))
                .collect::<Vec<_>>()
                .join(",")
        };
        let requested = show(&|key| added[key]);
        let used = show(&|key| used.get(key).get());
        let limited = show(&|key| hard.get(key).get());
        let why = format!(
            "exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}"
        );
        return Err(attempt.forbidden(why).refused_by(Refusal::Quota));
    }
    let mut charged = stored.clone();
    for resource in added.keys() {
        ResourceQuotaMut::of(&mut charged)
            .status()
            .used()
            .insert(resource, total(resource));
    }
    Ok((!added.is_empty()).then_some(charged))
}
