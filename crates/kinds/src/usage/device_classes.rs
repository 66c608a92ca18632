//! Quota on the extended resources that DeviceClasses stand for (`DRAExtendedResource`). A device
//! counts against such a quota whether a pod asks for it by that name or a ResourceClaim by class.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use skeg_object::{Quantity, Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::{DeviceClass, ResourceClaim};

use super::{DEVICES, QuotaEvaluator, Totals, add_devices, add_pod, has_finished};
use crate::devices::{EXTENDED_RESOURCE_CLAIM, IMPLICIT_RESOURCE_PREFIX};

/// The quota name of each DeviceClass's `extendedResourceName`, by the name of the class.
pub struct ExtendedResources(BTreeMap<Str, String>);

impl ExtendedResources {
    /// Reads a cluster's DeviceClasses.
    pub fn new<'a>(classes: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut names = BTreeMap::new();
        for class in classes {
            if let Some(name) = DeviceClass::of(class).spec().extended_resource_name().opt() {
                names.insert(class.name().into(), format!("requests.{name}"));
            }
        }
        Self(names)
    }

    /// Whether the evaluator's objects count towards the limit `name` as an extended resource,
    /// beyond what [`QuotaEvaluator::measures`] says.
    pub fn measures(&self, evaluator: QuotaEvaluator<'_>, name: &str) -> bool {
        let resource = name.strip_prefix("requests.").unwrap_or_default();
        match resource.strip_prefix(IMPLICIT_RESOURCE_PREFIX) {
            Some(_) if evaluator.core() == "pods" => true,
            _ if !evaluator.is_resource_claims() => false,
            Some(class) => self.0.contains_key(class),
            None => self.0.values().any(|quota_name| quota_name == name),
        }
    }

    /// What a claim uses of extended resources. `pod` is one that [`has_paid_for`] it, and what
    /// that is charged is not charged again.
    pub fn claim_usage(&self, claim: &Value, pod: Option<&Value>) -> Totals {
        let mut by_class = Totals::new();
        add_devices(claim, &mut by_class);
        let mut usage = Totals::new();
        for (name, devices) in by_class {
            let class = name.strip_suffix(DEVICES).unwrap_or(&name);
            usage.insert(
                format!("requests.{IMPLICIT_RESOURCE_PREFIX}{class}").into(),
                devices,
            );
            if let Some(explicit) = self.0.get(class) {
                let total = usage.entry(explicit.as_str().into()).or_default();
                *total = *total + devices;
            }
        }
        let mut paid = Totals::new();
        if let Some(pod) = pod.map(Pod::of).filter(|pod| !has_finished(*pod)) {
            add_pod(pod.spec(), &mut paid);
        }
        usage.retain(|name, amount| {
            *amount = *amount - paid.get(name).copied().unwrap_or_default();
            *amount > Quantity::default()
        });
        usage
    }
}

/// The name and the uid of the pod for whose extended resources a claim says that it is.
pub fn requesting_pod(claim: &Value) -> Option<(&str, &str)> {
    if claim.annotation(EXTENDED_RESOURCE_CLAIM) != Some("true") {
        return None;
    }
    let mut owners = ResourceClaim::of(claim)
        .metadata()
        .owner_references()
        .iter();
    let owner = owners.find(|owner| owner.controller().get())?;
    let is_pod = owner.api_version() == "v1" && owner.kind() == "Pod";
    is_pod.then(|| (owner.name().get(), owner.uid().get()))
}

/// Whether a pod's own usage covers a claim. That holds for one claim only, or anyone could make
/// free ones: the claim that its status names, or else the first of its namespace's `claims`.
pub fn has_paid_for(pod: &Value, claim: &Value, claims: &[Value]) -> bool {
    let is_of_pod = |claim: &Value| requesting_pod(claim).is_some_and(|(_, uid)| uid == pod.uid());
    if !is_of_pod(claim) {
        return false;
    }
    let status = Pod::of(pod).status().extended_resource_claim_status();
    if status.is_set() {
        return status.resource_claim_name() == claim.name();
    }
    let seniority = |claim: &Value| {
        let created = ResourceClaim::of(claim).metadata().creation_timestamp();
        Reverse((created.opt(), claim.name().to_owned()))
    };
    let mut others = claims.iter().filter(|other| is_of_pod(other));
    others.all(|other| seniority(other) <= seniority(claim))
}
