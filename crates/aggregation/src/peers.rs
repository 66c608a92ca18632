//! The other API servers on this cluster's etcd, and the resources that they serve and this one
//! does not. That happens during an upgrade, when their versions differ.
//!
//! This is the state behind upstream's mixed version proxy. `skeg-server` lists these resources in
//! discovery, and passes requests for them on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use skeg_client::resources::LEASES;
use skeg_client::{Change, Connection, Informer, Key};
use skeg_egress::{Route, Security};
use skeg_object::{Status, Str, Value};
use skeg_pki::Reloading;
use skeg_registry::{Object, PEER_LEASES};
use skeg_runtime::{Action, Controller};
use skeg_schema::api::apidiscovery::v2::APIResourceDiscovery;
use skeg_schema::api::coordination::v1::Lease;
use skeg_schema::api::core::v1::Endpoints;

use crate::discovery::{AGGREGATED, well_formed};
use crate::{Aggregator, Result};

/// The label, with its value, that marks the identity Lease of an API server in `kube-system`.
pub const IDENTITY_LABEL: (&str, &str) = ("apiserver.kubernetes.io/identity", "kube-apiserver");
/// The name that a peer's certificate must be valid for, whatever its address is.
const PEER_NAME: &str = "kubernetes.default.svc";
/// How soon a peer that has no address is looked up again. It may be starting, or be gone for good.
const RETRY: Duration = Duration::from_secs(2);
/// The longest time until a peer is asked again. Its built-in kinds do not change, but an answer
/// may have listed a CRD that this server had already seen deleted, and took for one of them.
const PERIOD: Duration = Duration::from_secs(30);

/// The settings and the state of the proxy to peers.
pub struct Peers {
    /// The name of this server's own identity Lease.
    own_name: String,
    /// The authorities of the peers' serving certificates, in PEM.
    roots: Reloading<Arc<[u8]>>,
    /// What each peer serves beyond this server, by the name of its identity Lease. A peer that
    /// was killed keeps its entry, so that nobody takes its resources for deleted.
    resources: RwLock<BTreeMap<Str, Vec<PeerResource>>>,
}

/// A resource that a peer serves and this server does not, at least in this version.
#[derive(Clone)]
pub struct PeerResource {
    /// The API group.
    pub group: Str,
    /// The API version.
    pub version: Str,
    /// The resource, in the form of aggregated discovery.
    pub discovery: Value,
}

impl Peers {
    /// Starts without any peer. [`Aggregator::run`] finds them.
    pub fn new(own_name: String, roots: Reloading<Arc<[u8]>>) -> Self {
        Self {
            own_name,
            roots,
            resources: RwLock::default(),
        }
    }
}

impl PeerResource {
    /// The resource's name in paths.
    pub fn plural(&self) -> &str {
        APIResourceDiscovery::of(&self.discovery).resource().get()
    }

    fn is(&self, group: &str, version: &str, plural: &str) -> bool {
        self.group == group && self.version == version && self.plural() == plural
    }
}

/// Follows the identity Leases, and asks each peer what it serves, until this future is dropped.
pub(crate) async fn run(aggregator: &Aggregator, connection: &Connection) {
    let Some(peers) = &aggregator.config.peers else {
        return;
    };
    let leases = connection.informer(LEASES);
    // A server takes its Lease with a new holder at each start, and only then can it have changed.
    let on_new_holder = |change: &Change| {
        let lease = change.entry();
        let is_peer = lease.key.namespace == "kube-system"
            && lease.key.name != peers.own_name
            && lease.labels()[IDENTITY_LABEL.0] == IDENTITY_LABEL.1;
        let holder = |lease: &Value| Lease::of(lease).spec().holder_identity().get().to_owned();
        if is_peer && holder(change.old_tree()) != holder(change.new_tree()) {
            return vec![lease.key.clone()];
        }
        Vec::new()
    };
    Controller::new("peer-discovery")
        .with_max_backoff(PERIOD)
        .watch_with(&leases, on_new_holder)
        .run(|key| aggregator.refresh_peer(peers, &leases, key))
        .await;
}

impl Aggregator {
    /// The resources that only peers serve, each version of them once.
    pub fn peer_resources(&self) -> Vec<PeerResource> {
        let mut all = Vec::<PeerResource>::new();
        let Some(peers) = &self.config.peers else {
            return all;
        };
        for found in peers.resources.read().values().flatten() {
            let is_same =
                |known: &PeerResource| known.is(&found.group, &found.version, found.plural());
            if !all.iter().any(is_same) && self.lacks(&found.group, &found.version, found.plural())
            {
                all.push(found.clone());
            }
        }
        all
    }

    /// Those of [`Self::peer_resources`] of which this server serves no version. Its controllers
    /// can reach their objects only through a peer.
    pub fn resources_only_of_peers(&self) -> Vec<PeerResource> {
        let catalog = self.registry.catalog();
        let mut resources = self.peer_resources();
        resources.retain(|found| catalog.versions(&found.group, found.plural()).is_empty());
        resources
    }

    /// The names of the peers that are running, and have not yet told what they serve.
    pub fn undiscovered_peers(&self) -> Vec<String> {
        let Some(peers) = &self.config.peers else {
            return Vec::new();
        };
        let discovered = peers.resources.read();
        let leases = self.registry.store().collection(PEER_LEASES).snapshot();
        let names = leases
            .iter()
            .filter_map(|lease| lease.key.rsplit('/').next());
        names
            .filter(|&name| name != peers.own_name && !discovered.contains_key(name))
            .map(str::to_owned)
            .collect()
    }

    /// The route to a peer that serves a resource which this server lacks, if there is such a peer.
    /// It is a 503 error if all of those are down.
    pub fn route_to_peer(&self, group: &str, version: &str, plural: &str) -> Option<Result<Route>> {
        let peers = self.config.peers.as_ref()?;
        if !self.lacks(group, version, plural) {
            return None;
        }
        let mut names = Vec::new();
        for (name, resources) in peers.resources.read().iter() {
            if resources
                .iter()
                .any(|found| found.is(group, version, plural))
            {
                names.push(name.clone());
            }
        }
        if names.is_empty() {
            return None;
        }
        fastrand::shuffle(&mut names);
        let route = names
            .iter()
            .find_map(|name| self.route_by_name(peers, name));
        Some(route.ok_or_else(|| {
            Status::unavailable(
                "Error getting ip and port info of the remote server while proxying",
            )
        }))
    }

    fn lacks(&self, group: &str, version: &str, plural: &str) -> bool {
        self.registry
            .catalog()
            .find(group, version, plural)
            .is_none()
            && self.find(group, version).is_none()
    }

    /// The route to the address in a peer's lease. No API can write that lease, so no user chooses
    /// where the front proxy's certificate is shown.
    fn route_by_name(&self, peers: &Peers, name: &str) -> Option<Route> {
        let leases = self.registry.store().collection(PEER_LEASES);
        let record = leases.get(&format!("{PEER_LEASES}/{name}"))?;
        let lease = Object::from(&*record).tree().ok()?;
        let subset = Endpoints::of(&lease).subsets().at(0);
        let port = subset.ports().at(0).port().get().try_into().ok()?;
        let security = Security::Verified(Arc::clone(&*peers.roots.current()));
        Some(Route {
            name: PEER_NAME.into(),
            identity: self.front_proxy_credential(),
            ..Route::new(subset.addresses().at(0).ip().get(), port, security)
        })
    }

    /// Learns what one peer serves, or forgets the peer if its identity Lease is gone.
    async fn refresh_peer(&self, peers: &Peers, leases: &Informer, key: Key) -> Result<Action> {
        if leases.get(&key).is_none() {
            peers.resources.write().remove(&key.name);
            self.discoveries.send_replace(());
            return Ok(Action::await_change());
        }
        let Some(route) = self.route_by_name(peers, &key.name) else {
            return Ok(Action::requeue(RETRY));
        };
        let mut resources = self.discover_peer(&route, "/api").await?;
        resources.extend(self.discover_peer(&route, "/apis").await?);
        peers.resources.write().insert(key.name, resources);
        self.discoveries.send_replace(());
        Ok(Action::requeue(PERIOD))
    }

    /// The resources in one of a peer's discovery documents that this server lacks.
    async fn discover_peer(&self, route: &Route, path: &str) -> Result<Vec<PeerResource>> {
        let failed = |why: &dyn std::fmt::Display| {
            let peer = format!("{}:{}", route.host, route.port);
            Status::internal(format_args!(
                "cannot read {path} of the peer at {peer}: {why}"
            ))
        };
        // Without the profile, the peer would list what its own peers serve too.
        let accept = format!("{AGGREGATED};profile=nopeer");
        let answer = self.get_as_aggregator(route, path, &accept, None).await;
        let answer = answer.map_err(|error| failed(&error))?;
        if !answer.status().is_success() {
            return Err(failed(&answer.status()));
        }
        let list = skeg_object::json::parse(answer.body()).map_err(|error| failed(&error))?;

        let mut lacking = Vec::new();
        for group in list["items"].items() {
            for version in group["versions"].items() {
                let resources = well_formed(version["resources"].clone()).unwrap_or_default();
                lacking.extend(resources.items().iter().map(|discovery| PeerResource {
                    group: group.name().into(),
                    version: version["version"].text().into(),
                    discovery: discovery.clone(),
                }));
            }
        }
        // CRDs and APIServices are the same on every server, so this leaves only built-in kinds.
        lacking.retain(|found| self.lacks(&found.group, &found.version, found.plural()));
        Ok(lacking)
    }
}
