//! Gives each LoadBalancer Service an address, as a cloud's service controller would. It does so
//! only while the cluster has simulated nodes and has never had a real one.

use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::resources::SERVICES;
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_kinds::simulation::BALANCER_RANGES;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Service, ServiceMut};

use crate::fleet::changes_census;
use crate::pool::Pool;
use crate::{FIELD_MANAGER, Simulator};

const IPV4: Cidr = BALANCER_RANGES[0];
const IPV6: Cidr = BALANCER_RANGES[1];

struct LoadBalancers {
    simulator: Simulator,
    services: Informer,
    recorder: EventRecorder,
    pool: Mutex<Pool>,
}

pub(crate) async fn run(simulator: Simulator) {
    let this = LoadBalancers {
        services: simulator.informer(SERVICES),
        recorder: simulator.recorder("service-controller"),
        pool: Mutex::default(),
        simulator,
    };
    Controller::new("simulated-load-balancers")
        .watch_with(&this.simulator.fleet.nodes, |change| {
            if changes_census(change) {
                this.all_keys()
            } else {
                Vec::new()
            }
        })
        .watch_with(&this.services, |change| this.on_service_change(change))
        .run(|key| this.reconcile(key))
        .await;
}

impl LoadBalancers {
    fn all(&self) -> Vec<Arc<Entry>> {
        let mut services = self.services.all();
        services.retain(|service| is_balancer(service));
        services
    }

    fn all_keys(&self) -> Vec<Key> {
        self.all()
            .iter()
            .map(|service| service.key.clone())
            .collect()
    }

    fn on_service_change(&self, change: &Change) -> Vec<Key> {
        if change.new.as_deref().is_some_and(is_balancer) {
            vec![change.entry().key.clone()]
        } else if change.old.as_deref().is_some_and(is_balancer) {
            // Another Service may be waiting for the address that has become free.
            self.all_keys()
        } else {
            Vec::new()
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(entry) = self.services.get(&key).filter(|entry| is_balancer(entry)) else {
            return Ok(Action::await_change());
        };
        let mut tree = entry.tree_with_managers();
        let service = Service::of(&tree);
        let fleet = &self.simulator.fleet;
        let is_simulated = fleet.has_simulated() && !fleet.has_real() && !fleet.has_reserved();
        let has_address = !service.status().load_balancer().ingress().is_empty();
        let is_ours = service
            .metadata()
            .managed_fields()
            .iter()
            .any(|fields| fields.manager() == FIELD_MANAGER);
        let ingress =
            if is_simulated && !has_address && !service.spec().load_balancer_class().is_set() {
                let Some(ingress) = self.allocate(&tree) else {
                    return Ok(Action::await_change());
                };
                Some(ingress)
            } else if !is_simulated && is_ours && place_of(&tree).is_some() {
                // A simulated address would mislead the clients of a real cluster.
                None
            } else {
                return Ok(Action::await_change());
            };
        ServiceMut::of(&mut tree)
            .status()
            .load_balancer()
            .ingress()
            .set_raw(ingress);
        self.simulator.client.update_status(SERVICES, tree).await?;
        Ok(Action::await_change())
    }

    /// The `ingress` for a Service, with an address in each of its IP families. It is `None` if all
    /// addresses are taken.
    fn allocate(&self, service: &Value) -> Option<Value> {
        let balancers = self.all();
        let holders = balancers
            .iter()
            .map(|other| (other.uid.as_str(), place_of(&other.tree())));
        let Some(place) = self
            .pool
            .lock()
            .take(service.uid(), 1..IPV4.host_mask(), holders)
        else {
            let message = format!("every address of {IPV4} is taken");
            self.recorder
                .warning(service, "SyncLoadBalancerFailed", message);
            return None;
        };
        self.recorder.normal(
            service,
            "EnsuredLoadBalancer",
            "Ensured a simulated load balancer",
        );
        let families = Service::of(service).spec().ip_families().strs();
        let ranges = families.map(|family| if family == "IPv6" { IPV6 } else { IPV4 });
        Some(
            ranges
                .map(|range| value!({"ip": (range.nth(place).to_string())}))
                .collect(),
        )
    }
}

fn is_balancer(service: &Entry) -> bool {
    service.field("spec.type") == "LoadBalancer"
}

/// The offset of a Service's first address in the simulator's ranges, if it is from those.
fn place_of(service: &Value) -> Option<u128> {
    let address = parse_ip(
        Service::of(service)
            .status()
            .load_balancer()
            .ingress()
            .at(0)
            .ip()
            .get(),
    )?;
    IPV4.offset(address).or(IPV6.offset(address))
}
