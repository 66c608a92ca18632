//! A client `Transport` for the aggregated APIs, so that controllers that work on every resource
//! can reach aggregated ones too, and those that only peers serve.

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use skeg_client::resources::Served;
use skeg_client::{Connection, Identity, Informer, Request, Resource, Transport};
use skeg_egress::{Remote, add_served};
use skeg_object::{Status, User, Value, split_api_version};

use crate::{Aggregator, Result, identity_headers};

/// The user as whom informers list and watch, as those of upstream's controllers do.
const WATCHER: &str = "system:kube-controller-manager";

struct Aggregated(Arc<Aggregator>);

impl Aggregator {
    /// Returns a connection that serves the resources of all aggregated APIs.
    ///
    /// Its informers may lag behind their servers. The set of resources may change whenever
    /// [`Self::discoveries`] fires.
    pub fn connection(self: &Arc<Self>) -> Connection {
        Connection::new(Arc::new(Aggregated(self.clone())))
    }

    /// Returns a client that calls the server of `resource` as `user`.
    fn remote(&self, resource: &Resource, user: &User) -> Result<Remote> {
        let (group, version) = split_api_version(&resource.api_version);
        // The error is 503, because a controller would take 404 to mean that the object is gone.
        let absent = || {
            Status::unavailable(format_args!(
                "the API {} is not served",
                resource.api_version
            ))
        };
        let route = self.route_for(group, version, &resource.plural);
        Ok(Remote::direct(
            route.ok_or_else(absent)??,
            identity_headers(user, self.registry.release())?,
        ))
    }
}

#[async_trait]
impl Transport for Aggregated {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        self.0
            .registry
            .authorize(&identity.user, &request.access())
            .await?;
        self.0
            .remote(request.resource, &identity.user)?
            .send(identity, request)
            .await
    }

    fn informer(&self, resource: &Resource) -> Informer {
        let aggregator = self.0.clone();
        let watched = resource.clone();
        let user = skeg_object::users::authenticated(User::new(WATCHER, &[]));
        Remote::informer_through(move || aggregator.remote(&watched, &user), resource)
    }

    async fn served(&self) -> Result<Vec<Served>> {
        let mut apis = self.0.all();
        apis.sort_by_key(|api| Reverse(api.priorities.1));
        let mut served = Vec::new();
        for api in &apis {
            let resources = api.findings().resources.unwrap_or_default();
            add_served(&mut served, &api.group, &api.version, resources.items());
        }
        for found in self.0.resources_only_of_peers() {
            add_served(
                &mut served,
                &found.group,
                &found.version,
                &[found.discovery],
            );
        }
        Ok(served)
    }
}
