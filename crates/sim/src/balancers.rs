//! A LoadBalancer Service gets an address, while the cluster has simulated nodes and has had no
//! real one.

use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::resources::SERVICES;
use skeg_client::{Entry, Informer, Key};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_kinds::simulation::BALANCER_RANGES;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Service, ServiceMut};

use crate::fleet::changes_census;
use crate::pool::Pool;
use crate::{FIELD_MANAGER, Simulator};

const IPV4: Cidr = BALANCER_RANGES[0];
const IPV6: Cidr = BALANCER_RANGES[1];

pub(crate) async fn run(simulator: Simulator) {
    let services = simulator.informer(SERVICES);
    let recorder = simulator.recorder("service-controller");
    let fleet = &simulator.fleet;
    let pool = Mutex::new(Pool::default());
    let keys = |wanted: bool| {
        if wanted {
            balancers(&services)
        } else {
            Vec::new()
        }
        .into_iter()
        .map(|it| it.key.clone())
    };
    let controller = Controller::new("simulated-load-balancers")
        .watch_with(&fleet.nodes, |change| {
            keys(changes_census(change)).collect()
        })
        .watch_with(&services, |change| {
            match change.new.as_deref().filter(|new| is_balancer(new)) {
                Some(new) => vec![new.key.clone()],
                // Another may be waiting for its address.
                None => keys(change.old.as_deref().is_some_and(is_balancer)).collect(),
            }
        });
    let reconcile = async |key: Key| {
        let Some(entry) = services.get(&key).filter(|entry| is_balancer(entry)) else {
            return Ok(Action::await_change());
        };
        let mut tree = entry.tree_with_managers();
        let service = Service::of(&tree);
        let is_simulated = fleet.has_simulated() && !fleet.has_real() && !fleet.has_reserved();
        let has_address = !service.status().load_balancer().ingress().is_empty();
        let is_ours = service
            .metadata()
            .managed_fields()
            .iter()
            .any(|fields| fields.manager() == FIELD_MANAGER);
        let ingress =
            if is_simulated && !has_address && !service.spec().load_balancer_class().is_set() {
                let all = balancers(&services);
                let holders = all
                    .iter()
                    .map(|other| (other.uid.as_str(), place_of(&other.tree())));
                let Some(place) = pool.lock().take(&entry.uid, 1..IPV4.host_mask(), holders) else {
                    recorder.warning(
                        &tree,
                        "SyncLoadBalancerFailed",
                        format_args!("every address of {IPV4} is taken"),
                    );
                    return Ok(Action::await_change());
                };
                recorder.normal(
                    &tree,
                    "EnsuredLoadBalancer",
                    "Ensured a simulated load balancer",
                );
                let ranges = service
                    .spec()
                    .ip_families()
                    .strs()
                    .map(|family| if family == "IPv6" { IPV6 } else { IPV4 });
                Some(
                    ranges
                        .map(|range| value!({"ip": (range.nth(place).to_string())}))
                        .collect(),
                )
            } else if !is_simulated && is_ours && place_of(&tree).is_some() {
                None
            } else {
                return Ok(Action::await_change());
            };
        ServiceMut::of(&mut tree)
            .status()
            .load_balancer()
            .ingress()
            .set_raw(ingress);
        simulator
            .client
            .update_status(SERVICES, tree)
            .await
            .map(|_| Action::await_change())
    };
    controller.run(reconcile).await;
}

fn is_balancer(service: &Entry) -> bool {
    service.field("spec.type") == "LoadBalancer"
}

fn balancers(services: &Informer) -> Vec<Arc<Entry>> {
    services
        .all()
        .into_iter()
        .filter(|service| is_balancer(service))
        .collect()
}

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
