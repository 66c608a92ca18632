//! Whether each API's server answers, which its `Available` condition says.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use skeg_client::resources::{API_SERVICES, ENDPOINT_SLICES, SERVICES};
use skeg_client::{Change, Connection, Controller, Key, Next, unless_gone};
use skeg_egress::{EgressError, Route, Security};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::Time;
use skeg_registry::WriteOptions;

use crate::requests::JSON;
use crate::{Aggregator, Api, Result};

pub(crate) const FIRST_RETRY: Duration = Duration::from_millis(100);
/// No event says that a server has stopped.
const PERIOD: Duration = Duration::from_secs(30);
/// One good answer is enough, as some of a Service's pods may be down.
const PROBES: usize = 3;

pub(crate) async fn run(aggregator: &Aggregator, connection: &Connection) {
    // A cluster without such APIs pays for none of this.
    let registered = connection.informer(API_SERVICES);
    let mut changes = registered.changes();
    while aggregator.all().is_empty() && changes.next().await.is_some() {}
    drop(changes);

    let behind = |namespace: &str, name: &str| -> Vec<Key> {
        let apis = aggregator
            .all()
            .into_iter()
            .filter(|api| api.service.namespace == namespace && api.service.name == name);
        apis.map(|api| Key::new("", &api.name)).collect()
    };
    // What this controller writes is no reason to check again.
    let respecified = |change: &Change| {
        Vec::from_iter(
            (change.old_tree()["spec"] != change.new_tree()["spec"])
                .then(|| change.entry().key.clone()),
        )
    };
    Controller::with_queue("apiservice-availability", aggregator.checks.clone())
        .watch_with(&registered, respecified)
        .watch_with(&connection.informer(SERVICES), |change| {
            behind(&change.entry().key.namespace, &change.entry().key.name)
        })
        .watch_with(&connection.informer(ENDPOINT_SLICES), |change| {
            behind(
                &change.entry().key.namespace,
                change.entry().labels()["kubernetes.io/service-name"].text(),
            )
        })
        .run(|key| aggregator.check(key))
        .await;
}

impl Aggregator {
    async fn check(&self, key: Key) -> Result<Next> {
        let Some(api) = self.apis.read().0.get(&key.name).cloned() else {
            self.discoveries.send_replace(());
            return Ok(Next::Never);
        };
        let outcome = self.probe(&api).await;
        // A client that sees the condition must find the API in discovery.
        let route = self.route_anyway(&api).ok().filter(|_| outcome.is_ok());
        let resources = match &route {
            Some(route) => self.discover(&api, route).await,
            None => None,
        };
        let failures = {
            let mut findings = api.findings.lock();
            findings.is_fresh = resources.is_some();
            findings.resources = resources.map(Arc::new).or(findings.resources.take());
            findings.failures = if findings.is_fresh {
                0
            } else {
                findings.failures.saturating_add(1)
            };
            findings.failures
        };
        self.discoveries.send_replace(());
        if let Some(route) = route.filter(|_| failures == 0) {
            self.fetch_openapi(&api, &route).await;
        }
        self.report(&api, &outcome).await?;
        Ok(Next::After(if failures == 0 {
            PERIOD
        } else {
            PERIOD.min(FIRST_RETRY * (1 << failures.min(16)))
        }))
    }

    /// A failure is a reason and a message.
    async fn probe(&self, api: &Api) -> Result<(), (&'static str, String)> {
        self.config
            .egress
            .check_endpoints(&api.destination)
            .map_err(|absence| (absence.reason(), absence.to_string()))?;
        let path = api.root();
        let once = || async {
            // As for upstream, a wrong caBundle shows in the answers to requests, and not in the
            // condition.
            let route = Route {
                security: Security::Unverified,
                ..self.route_anyway(api)?
            };
            match self.inquire(&route, &path, JSON, None).await? {
                answer if answer.status().is_success() => Ok(()),
                answer => Err(EgressError::Destination(format!(
                    "bad status {}",
                    answer.status().as_u16()
                ))),
            }
        };
        let failure = |error| {
            (
                "FailedDiscoveryCheck",
                format!(
                    "failing or missing response from {}{path}: {error}",
                    api.destination
                ),
            )
        };
        select_ok([(); PROBES].map(|()| Box::pin(once())))
            .await
            .map(drop)
            .map_err(failure)
    }

    async fn report(&self, api: &Api, outcome: &Result<(), (&'static str, String)>) -> Result<()> {
        let call = self.registry.system(
            &API_SERVICES.api_version,
            "apiservices/status",
            "",
            &api.name,
        )?;
        let Some(found) = call
            .find()
            .await?
            .filter(|found| !found["spec"]["service"].is_null())
        else {
            return Ok(());
        };
        let (reason, message) = outcome
            .as_ref()
            .err()
            .map_or(("Passed", "all checks passed"), |(reason, why)| {
                (reason, why)
            });
        // Servers that share a store each have their own words for the same failure.
        let is_said =
            conditions::find(&found, "Available").is_some_and(|stored| stored["reason"] == reason);
        if is_said && self.registry.store().is_shared() {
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
