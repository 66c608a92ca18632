//! Makes the faults happen that `skeg-testkit` chooses for the clients of a throwaway cluster.

use std::sync::Arc;
use std::time::Duration;

use skeg_object::{Access, Status, Str, User};
use skeg_registry::{Call, Store};
use skeg_testkit::{Fault, Faults, Injection, Occasion};

use crate::input::RequestBody;
use crate::output::Output;
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server};

/// For how long a late watch holds its events back.
const LATENESS: Duration = Duration::from_millis(500);

impl Server {
    pub(crate) fn faults_for(&self, user: &User) -> Option<&Arc<Faults>> {
        let faults = self.config.faults.as_ref();
        faults.filter(|_| Faults::apply_to(user))
    }

    /// Performs an authorized call, unless a fault is in the way.
    pub(crate) async fn perform_with_faults(
        &self,
        faults: &Faults,
        call: &Call<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let occasion = Occasion::Request(resumed_from(call, request));
        let revision = self.registry().store().revision();
        match faults.choose(occasion, &call.user().name, call.access(), revision) {
            None => {}
            // An Event that is stored anew would never expire.
            Some(Injection::Touch) if call.resource().plural == "events" => {}
            Some(Injection::Touch) => call.bypass_touch().await?,
            Some(Injection::Unavailable) => {
                return Err(Status::unavailable(
                    "the server is restarting (an injected fault)",
                ));
            }
            Some(Injection::Fault(Fault::TooManyRequests)) => {
                return Ok(response::too_many_requests(request, 1));
            }
            Some(Injection::Fault(Fault::LostAnswer)) => {
                // The client is not to learn how it went.
                drop(self.perform(call, request, payload).await);
                return Err(Status::timeout("the answer was lost (an injected fault)"));
            }
            Some(Injection::Fault(Fault::Conflict)) => {
                let why = "the object has been modified (an injected fault)";
                let resource = call.resource().group_resource();
                return Err(Status::conflict(resource, call.name(), why));
            }
            Some(Injection::Fault(Fault::ExpiredWatch)) => {
                return Output::negotiate(request, call)?.failed_watch(self, request, expiry());
            }
            Some(Injection::Fault(_)) => return Err(Status::internal("an injected fault")),
        }
        self.perform(call, request, payload).await
    }

    pub(crate) fn watch_faults(&self, call: &Call<'_>) -> Option<WatchFaults> {
        let access = call.access();
        Some(WatchFaults {
            faults: self.faults_for(call.user())?.clone(),
            store: self.registry().store().clone(),
            user: call.user().name.clone(),
            group: access.group.into(),
            resource: access.resource.into(),
            namespace: access.namespace.into(),
        })
    }
}

/// The resourceVersion from which a watch resumes. It is 0 for one that starts anew, and for any
/// other request.
fn resumed_from(call: &Call<'_>, request: &Request<'_>) -> u64 {
    let query = &request.query;
    if call.access().verb != "watch" || query.get("sendInitialEvents") == Some("true") {
        return 0;
    }
    let revision = query.get("resourceVersion").unwrap_or_default();
    revision.parse().unwrap_or(0)
}

fn expiry() -> Status {
    Status::expired("too old resource version (an injected fault)")
}

/// The faults of one open watch.
pub(crate) struct WatchFaults {
    faults: Arc<Faults>,
    store: Store,
    user: Str,
    group: Str,
    resource: Str,
    namespace: Str,
}

impl WatchFaults {
    pub(crate) fn next_restart(&self) -> impl Future<Output = ()> + use<> {
        self.faults.next_restart()
    }

    /// Call it before events are sent. It returns `None` if the watch has to end without them, and
    /// an error if that has to be sent in their place.
    pub(crate) async fn before_events(&self) -> Option<Result<()>> {
        let access = Access {
            verb: "watch",
            group: &self.group,
            resource: &self.resource,
            namespace: &self.namespace,
            ..Access::default()
        };
        let revision = self.store.revision();
        match self
            .faults
            .choose(Occasion::Events, &self.user, &access, revision)
        {
            Some(Injection::Fault(Fault::DroppedWatch)) => return None,
            Some(Injection::Fault(Fault::ExpiredWatch)) => return Some(Err(expiry())),
            Some(Injection::Fault(Fault::LateWatch)) => tokio::time::sleep(LATENESS).await,
            _ => {}
        }
        Some(Ok(()))
    }
}
