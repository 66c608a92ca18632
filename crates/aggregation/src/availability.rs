//! The controller that maintains the Available condition of aggregated APIServices, like upstream's
//! `AvailableConditionController`.
//!
//! Each check probes the extension API server, and refreshes its cached discovery and OpenAPI
//! documents.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use skeg_client::resources::{API_SERVICES, ENDPOINT_SLICES, SERVICES};
use skeg_client::{Change, Connection, Key, unless_gone};
use skeg_egress::{EgressError, Route, Security};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::Time;
use skeg_registry::WriteOptions;
use skeg_runtime::{Action, Backoff, Controller};
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;

use crate::requests::JSON;
use crate::{Aggregator, Api, Result};

/// The base delay of the exponential backoff after a failed check.
pub(crate) const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The interval between checks of a healthy server. No event reports that a server has stopped.
const PERIOD: Duration = Duration::from_secs(30);
/// The number of parallel probes. One success is enough, as some of a Service's pods may be down.
const PROBES: usize = 3;

/// The reason and the message of an Available condition that is false.
struct Unavailable {
    reason: &'static str,
    message: String,
}

/// Runs the controller until this future is dropped.
pub(crate) async fn run(aggregator: &Aggregator, connection: &Connection) {
    // Wait for the first aggregated API, so that a cluster without one starts no further informers.
    let registered = connection.informer(API_SERVICES);
    let mut changes = registered.changes();
    while aggregator.all().is_empty() && changes.next().await.is_some() {}
    drop(changes);

    let served_by = |namespace: &str, name: &str| -> Vec<Key> {
        let apis = aggregator
            .all()
            .into_iter()
            .filter(|api| api.service.namespace == namespace && api.service.name == name);
        apis.map(|api| Key::new("", &api.name)).collect()
    };
    // Only a change of the spec needs a new check. The controller's own status updates do not.
    let on_spec_change = |change: &Change| {
        if change.old_tree()["spec"] == change.new_tree()["spec"] {
            return Vec::new();
        }
        vec![change.entry().key.clone()]
    };
    Controller::with_queue("apiservice-availability", aggregator.checks.clone())
        .watch_with(&registered, on_spec_change)
        .watch_with(&connection.informer(SERVICES), |change| {
            served_by(&change.entry().key.namespace, &change.entry().key.name)
        })
        .watch_with(&connection.informer(ENDPOINT_SLICES), |change| {
            served_by(
                &change.entry().key.namespace,
                change.entry().labels()["kubernetes.io/service-name"].text(),
            )
        })
        .run(|key| aggregator.check(key))
        .await;
}

impl Aggregator {
    /// Checks one APIService, updates its condition, and requeues it.
    async fn check(&self, key: Key) -> Result<Action> {
        let Some(api) = self.apis.read().0.get(&key.name).cloned() else {
            self.discoveries.send_replace(());
            return Ok(Action::await_change());
        };
        // A sealed copy would find the API down. So it keeps what its source had found.
        if !self.is_called(&api) {
            return Ok(Action::await_change());
        }
        let outcome = self.probe(&api).await;
        // Fetch discovery before setting the condition, so that a client that sees Available finds
        // the API in discovery.
        let route = self.route_unchecked(&api).ok().filter(|_| outcome.is_ok());
        let resources = match &route {
            Some(route) => self.discover(&api, route).await,
            None => None,
        };
        let failures = {
            let mut discovered = api.discovered.lock();
            discovered.is_fresh = resources.is_some();
            discovered.resources = resources.map(Arc::new).or(discovered.resources.take());
            discovered.failures = if discovered.is_fresh {
                0
            } else {
                discovered.failures.saturating_add(1)
            };
            discovered.failures
        };
        self.discoveries.send_replace(());
        if let Some(route) = route.filter(|_| failures == 0) {
            self.fetch_openapi(&api, &route).await;
        }
        self.update_condition(&api, &outcome).await?;
        Ok(Action::requeue(if failures == 0 {
            PERIOD
        } else {
            Backoff::new(FIRST_RETRY, PERIOD).delay(failures)
        }))
    }

    /// Checks that the Service has endpoints and that its server responds.
    async fn probe(&self, api: &Api) -> Result<(), Unavailable> {
        self.config
            .egress
            .check_endpoints(&api.destination)
            .map_err(|error| Unavailable {
                reason: error.reason(),
                message: error.to_string(),
            })?;
        let path = api.root();
        let once = || async {
            // The probe does not verify the certificate. As in upstream, a wrong `caBundle` fails
            // the proxied requests but not the condition.
            let route = Route {
                security: Security::Unverified,
                ..self.route_unchecked(api)?
            };
            match self.get_as_aggregator(&route, &path, JSON, None).await? {
                answer if answer.status().is_success() => Ok(()),
                answer => Err(EgressError::BadStatus(answer.status())),
            }
        };
        match select_ok([(); PROBES].map(|()| Box::pin(once()))).await {
            Ok(_) => Ok(()),
            Err(error) => Err(Unavailable {
                reason: "FailedDiscoveryCheck",
                message: format!(
                    "failing or missing response from {}{path}: {error}",
                    api.destination
                ),
            }),
        }
    }

    /// Writes the outcome of a probe to the APIService's Available condition.
    async fn update_condition(&self, api: &Api, outcome: &Result<(), Unavailable>) -> Result<()> {
        let call = self.registry.system(
            &API_SERVICES.api_version,
            "apiservices/status",
            "",
            &api.name,
        )?;
        let Some(found) = call
            .find()
            .await?
            .filter(|found| APIService::of(found).spec().service().present().is_some())
        else {
            return Ok(());
        };
        let (reason, message) = match outcome {
            Ok(()) => ("Passed", "all checks passed"),
            Err(failure) => (failure.reason, failure.message.as_str()),
        };
        // Replicas that share a store may word the same failure differently. Compare only the
        // reason, so that they do not keep overwriting each other.
        let has_same_reason =
            conditions::find(&found, "Available").is_some_and(|stored| stored["reason"] == reason);
        if has_same_reason && self.registry.store().is_shared() {
            return Ok(());
        }
        let mut wanted = found.clone();
        Condition {
            kind: "Available",
            holds: outcome.is_ok(),
            reason,
            message,
        }
        .set(&mut wanted, Time::now());
        if wanted != found {
            unless_gone(call.update(wanted.into(), &WriteOptions::system()).await)?;
        }
        Ok(())
    }
}
