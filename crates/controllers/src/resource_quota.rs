//! The ResourceQuota controller, which recounts what a namespace uses and writes that into each
//! quota's status. The quota admission plugin only ever adds to that usage.

use std::collections::BTreeMap;
use std::time::Duration;

use skeg_client::resources::{DEVICE_CLASSES, PODS, RESOURCE_CLAIMS, RESOURCE_QUOTAS};
use skeg_client::{Change, Client, Entry, Informer, Key, Result};
use skeg_kinds::usage::{
    ExtendedResources, QuotaEvaluator, has_paid_for, quota_usage_ends_at, requesting_pod,
};
use skeg_object::{GroupName, Map, Quantity, Value, value};
use skeg_release::Feature;
use skeg_runtime::{Action, Clock, Controller, WorkQueue};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, ResourceQuota, ResourceQuotaStatus};

use crate::Context;
use crate::all_resources::{AllResources, ResourceEventHandler, WatchedResource};
use crate::util::{metadata, pause_after_reading};

/// Admission charges the quota before an object is stored, and that write may yet fail. A recount
/// this much later sees how it ended.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// Upstream counts every quota this often.
const MAX_BACKOFF: Duration = Duration::from_secs(300);

struct QuotaController {
    client: Client,
    quotas: Informer,
    pods: Informer,
    /// Set if DeviceClasses stand for extended resources.
    device_classes: Option<Informer>,
    all_resources: AllResources,
    queue: WorkQueue,
}

pub(crate) async fn run(context: Context) {
    let release = context.connection.release();
    let has_extended_resources = release.is_enabled(Feature::DRAExtendedResource);
    let this = QuotaController {
        client: context.client.clone(),
        quotas: context.informer(RESOURCE_QUOTAS),
        pods: context.informer(PODS),
        device_classes: has_extended_resources.then(|| context.informer(DEVICE_CLASSES)),
        all_resources: AllResources::default(),
        queue: WorkQueue::default(),
    };
    let controller = Controller::with_queue("resourcequota_primary", this.queue.clone())
        .with_max_backoff(MAX_BACKOFF);
    tokio::join!(
        this.all_resources.follow(&context, &this),
        controller.run(|key| this.recount(key))
    );
}

fn meter(source: &WatchedResource) -> QuotaEvaluator<'_> {
    QuotaEvaluator(GroupName::new(
        source.resource.group(),
        &source.resource.plural,
    ))
}

/// Whether an update changes what an object counts for in a quota, or when it will stop counting.
fn changes_usage(meter: QuotaEvaluator<'_>, change: &Change, quota: &Entry) -> bool {
    if !meter.usage_changes_through("") {
        return false;
    }
    let old = change.old_tree();
    let new = change.new_tree();
    let quota = quota.tree();
    let is_in_scope = |object: &Value| meter.is_in_scope(object, ResourceQuota::of(&quota).spec());
    meter.usage(old) != meter.usage(new)
        || is_in_scope(old) != is_in_scope(new)
        || metadata(old).deletion_timestamp().opt() != metadata(new).deletion_timestamp().opt()
}

impl ResourceEventHandler for QuotaController {
    fn on_change(&self, source: &WatchedResource, change: &Change) {
        let key = &change.entry().key;
        if source.resource == *RESOURCE_QUOTAS {
            let old = ResourceQuota::of(change.old_tree());
            let new = ResourceQuota::of(change.new_tree());
            let has_current_limits = new.spec().value() == old.spec().value()
                && new.spec().hard().value() == new.status().hard().value();
            if has_current_limits {
                self.queue.add_after(key.clone(), SETTLING_TIME);
            } else {
                self.queue.add(key.clone());
            }
        }
        if source.resource == *DEVICE_CLASSES && self.device_classes.is_some() {
            for quota in self.quotas.all() {
                self.queue.add(quota.key.clone());
            }
        }
        for quota in self.quotas.in_namespace(&key.namespace) {
            if change.old.is_none() {
                // Admission has charged for a new object already, unless it is turned off or the
                // server itself made the object.
                self.queue.add_after(quota.key.clone(), SETTLING_TIME);
            } else if change.new.is_none() || changes_usage(meter(source), change, &quota) {
                self.queue.add(quota.key.clone());
            }
        }
    }
}

impl QuotaController {
    fn extended_resources(&self) -> Option<ExtendedResources> {
        let classes = self.device_classes.as_ref()?.all();
        let classes: Vec<_> = classes.iter().map(|class| class.tree()).collect();
        Some(ExtendedResources::new(&classes))
    }

    /// The pod that has been charged for the devices of a claim already, if there is one.
    fn paying_pod(&self, claim: &Value, claims: &Informer) -> Option<Value> {
        let (name, uid) = requesting_pod(claim)?;
        let pod = self.pods.find(claim.namespace(), name)?.tree();
        let owned = claims.owned_by(uid);
        let owned: Vec<_> = owned.iter().map(|claim| claim.tree()).collect();
        has_paid_for(&pod, claim, &owned).then_some(pod)
    }

    async fn recount(&self, key: Key) -> Result<Action> {
        let Some(mut quota) = self.quotas.get(&key).map(|found| found.tree()) else {
            return Ok(Action::await_change());
        };
        let spec = ResourceQuota::of(&quota).spec();
        let started = Clock::now();
        let extended = self.extended_resources();
        let mut used = BTreeMap::<&str, Quantity>::new();
        let mut action = Action::await_change();
        let mut objects_read = 0;
        for source in self
            .all_resources
            .sources()
            .filter(|source| source.namespaced && source.objects.is_filled())
        {
            let meter = meter(&source);
            let is_extended = |name| {
                extended
                    .as_ref()
                    .is_some_and(|all| all.measures(meter, name))
            };
            let names = spec.hard().keys();
            let limited = names.filter(|name| meter.measures(name) || is_extended(*name));
            let mut totals: Vec<_> = limited.map(|name| (name, Quantity::default())).collect();
            if totals.is_empty() {
                continue;
            }
            let objects = source.objects.in_namespace(&key.namespace);
            objects_read += objects.len();
            for object in objects
                .iter()
                .map(|entry| entry.tree())
                .filter(|object| meter.is_in_scope(object, spec))
            {
                let mut usage = meter.usage(&object);
                if let Some(extended) = &extended
                    && source.resource == *RESOURCE_CLAIMS
                {
                    let pod = self.paying_pod(&object, &source.objects);
                    usage.extend(extended.claim_usage(&object, pod.as_ref()));
                }
                for (name, total) in &mut totals {
                    *total = *total + usage.get(*name).copied().unwrap_or_default();
                }
                // A terminating pod stops counting when its grace period is over, which no change
                // announces.
                if source.resource == *PODS
                    && let Some(end) =
                        quota_usage_ends_at(Pod::of(&object)).filter(|&end| end >= started)
                {
                    action = action.min(Action::requeue_at(end));
                }
            }
            // Both pods and ResourceClaims count towards an extended resource.
            for (name, total) in totals {
                let sum = used.entry(name).or_default();
                *sum = *sum + total;
            }
        }
        // A limit on a kind that is not served yet has no usage, which makes admission refuse that
        // kind.
        if used.len() < spec.hard().len() {
            action = action.min(Action::requeue(SETTLING_TIME));
        }
        let used: Map = used.into_iter().collect();
        let status = value!({"hard": (spec.hard().value()), "used": used});
        if !ResourceQuotaStatus::schema().same(&status, &quota["status"]) {
            quota.set("status", status);
            self.client.update_status(RESOURCE_QUOTAS, quota).await?;
        }
        pause_after_reading(objects_read).await;
        Ok(action)
    }
}
