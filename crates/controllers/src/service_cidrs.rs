//! The ServiceCIDR controller. It marks each ServiceCIDR as ready, and keeps a deleted one with a
//! finalizer for as long as a Service has an address that only this one covers.

use skeg_client::resources::{IP_ADDRESSES, SERVICE_CIDRS};
use skeg_client::{Client, Entry, Informer, Key, Result};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::networking::v1::ServiceCIDR;

use crate::Context;

const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
/// This long after a deletion, a Service that got its address just before that has been stored.
const GRACE_SECONDS: i64 = 10;

pub(crate) async fn run(context: Context) {
    let ranges = context.informer(SERVICE_CIDRS);
    let addresses = context.informer(IP_ADDRESSES);
    // Another range, or one address less, may free any of the ranges that are being deleted.
    let deleted = || {
        ranges
            .all()
            .iter()
            .filter(|range| range.is_deleted)
            .map(|range| range.key.clone())
            .collect()
    };
    let controller = Controller::new("ipaddresses")
        .watch(&ranges)
        .watch_with(&ranges, |_| deleted())
        .watch_with(&addresses, |_| deleted());
    controller
        .run(|key| reconcile(&context.client, &ranges, &addresses, key))
        .await;
}

fn cidrs(range: &Entry) -> Vec<Cidr> {
    ServiceCIDR::of(&range.tree())
        .spec()
        .cidrs()
        .strs()
        .filter_map(Cidr::parse)
        .collect()
}

async fn reconcile(
    client: &Client,
    ranges: &Informer,
    addresses: &Informer,
    key: Key,
) -> Result<Action> {
    let Some(range) = ranges.get(&key) else {
        return Ok(Action::await_change());
    };
    let mut object = range.tree();
    let now = Clock::now();
    let deleted_at = ServiceCIDR::of(&object)
        .metadata()
        .deletion_timestamp()
        .opt();
    let ready = match deleted_at {
        None if !range.has_finalizer(FINALIZER) => {
            client
                .set_finalizer(SERVICE_CIDRS, &range, FINALIZER, true)
                .await?;
            return Ok(Action::await_change());
        }
        None => Condition {
            kind: "Ready",
            holds: true,
            reason: "",
            message: "Kubernetes Service CIDR is ready",
        },
        Some(_) if is_needed(&range, ranges, addresses) => Condition {
            kind: "Ready",
            holds: false,
            reason: "Terminating",
            message: "Services still have addresses that no other ServiceCIDR covers",
        },
        Some(time) if now < time.plus_seconds(GRACE_SECONDS) => {
            return Ok(Action::requeue_at(time.plus_seconds(GRACE_SECONDS)));
        }
        Some(_) => {
            client
                .set_finalizer(SERVICE_CIDRS, &range, FINALIZER, false)
                .await?;
            return Ok(Action::await_change());
        }
    };
    if conditions::find(&object, "Ready").is_none()
        || conditions::holds(&object, "Ready") != ready.holds
    {
        ready.set(&mut object, now);
        client.update_status(SERVICE_CIDRS, object).await?;
    }
    Ok(Action::await_change())
}

/// Whether a Service has an address in `range` that no remaining ServiceCIDR covers.
fn is_needed(range: &Entry, ranges: &Informer, addresses: &Informer) -> bool {
    let others: Vec<_> = ranges
        .all()
        .iter()
        .filter(|other| !other.is_deleted)
        .flat_map(|other| cidrs(other))
        .collect();
    let own = cidrs(range);
    let covers = |cidrs: &[Cidr], address| cidrs.iter().any(|cidr| cidr.offset(address).is_some());
    let of_services = |address: &&std::sync::Arc<Entry>| {
        address.labels()["ipaddress.kubernetes.io/managed-by"] == "ipallocator.k8s.io"
    };
    let all = addresses.all();
    let mut used = all
        .iter()
        .filter(of_services)
        .filter_map(|address| parse_ip(&address.key.name));
    used.any(|address| covers(&own, address) && !covers(&others, address))
}
