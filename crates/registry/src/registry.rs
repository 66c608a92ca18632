//! The entry to the pipeline. The HTTP server and the in-process client both begin a request here.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use skeg_audit::{Audit, Level};
use skeg_kinds::Settings;
use skeg_object::{Access, Decision, Time, User, split_api_version};
use skeg_release::Release;

use crate::call::status_of_failed_commit;
use crate::trace::{self, Phase};
use crate::{Call, Catalog, Metrics, Plugins, Resource, Result, Store, Verdict};

/// The settings of the pipeline.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The flags that strategies consult, such as `--allow-privileged`.
    pub settings: Settings,
    /// How long an Event is kept after its last write (`--event-ttl`). `None` keeps it for ever.
    pub event_time_to_live: Option<Duration>,
    /// A watch that names no timeout lasts between this many seconds and twice as many, so that
    /// clients do not all reconnect at once. With 0, it lasts as long as its client stays.
    pub watch_seconds: u64,
    /// Whether the trees of recent writes are kept. That pays only if controllers or a scheduler run
    /// in this process, and read them.
    pub keeps_trees: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            event_time_to_live: Some(Duration::from_secs(3600)),
            watch_seconds: 1800,
            keeps_trees: false,
        }
    }
}

/// Serves every resource of one cluster.
pub struct Registry {
    pub(crate) config: Config,
    pub(crate) plugins: Plugins,
    store: Store,
    release: Release,
    catalog: Catalog,
    /// The user as whom the API server makes its own requests.
    system: User,
    metrics: Metrics,
    /// How far a test has moved the cluster's clock forward.
    seconds_ahead: AtomicI64,
}

impl Registry {
    /// Makes a registry that serves the objects in `store`.
    pub fn new(store: Store, release: Release, config: Config, plugins: Plugins) -> Self {
        let catalog = Catalog::new(&store, release, plugins.converter.clone());
        let system = User::new("system:apiserver", &["system:authenticated", User::MASTERS]);
        Self {
            metrics: Metrics::new(plugins.metrics.clone()),
            config,
            plugins,
            store,
            release,
            catalog,
            system,
            seconds_ahead: AtomicI64::new(0),
        }
    }

    /// The time for the timestamps of objects.
    pub fn now(&self) -> Time {
        Time::now().plus_seconds(self.seconds_ahead())
    }

    /// How far [`Self::now`] is ahead of the system's time.
    pub fn seconds_ahead(&self) -> i64 {
        self.seconds_ahead.load(Ordering::Relaxed)
    }

    /// Moves [`Self::now`] forward.
    pub fn advance_clock(&self, seconds: i64) {
        self.seconds_ahead.fetch_add(seconds, Ordering::Relaxed);
    }

    /// The release of Kubernetes that the cluster is.
    pub fn release(&self) -> Release {
        self.release
    }

    /// The store that holds the cluster's objects.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Waits until this server has seen every write that another server on the same etcd has
    /// acknowledged.
    pub async fn catch_up(&self) -> Result<()> {
        self.store
            .catch_up()
            .await
            .map_err(|error| status_of_failed_commit(error.into()))
    }

    /// The resources that are served, built-in and custom.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The API server's metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The audit log, if the cluster keeps one.
    pub fn audit(&self) -> Option<&Arc<Audit>> {
        self.plugins.audit.as_ref()
    }

    /// Asks the authorizer whether `user` may do what `access` says. A denial always has its
    /// reason; a permission has one only if `explain` is set.
    pub async fn verdict(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict {
        if user.in_group(User::MASTERS) {
            return Verdict::ALLOW;
        }
        self.plugins
            .authorizer
            .authorize(user, access, explain)
            .await
    }

    /// Fails with a 403 unless `user` may do what `access` says, or with a 500 if an authorizer
    /// could not tell.
    pub async fn authorize(&self, user: &User, access: &Access<'_>) -> Result<()> {
        self.verdict(user, access, false)
            .await
            .enforce(user, access)
    }

    /// Like [`Self::authorize`], for the request as a whole: the decision is also timed, and noted
    /// in the request's audit event.
    pub async fn authorize_request(&self, user: &User, access: &Access<'_>) -> Result<()> {
        let since = Instant::now();
        let is_audited = trace::audit(Level::Metadata, |_| ()).is_some();
        let verdict = self.verdict(user, access, is_audited).await;
        trace::spent(Phase::Authorization, since);
        trace::audit(Level::Metadata, |event| {
            let is_allowed = verdict.decision == Decision::Allow;
            if !is_allowed && verdict.error.is_some() {
                return event.annotate("authorization.k8s.io/reason", "internal error");
            }
            event.annotate(
                "authorization.k8s.io/decision",
                if is_allowed { "allow" } else { "forbid" },
            );
            event.annotate("authorization.k8s.io/reason", &verdict.reason);
        });
        verdict.enforce(user, access)
    }

    /// Authorizes a request and finds its resource. The caller goes on with the verb that `access`
    /// names.
    pub async fn call<'a>(&'a self, user: &'a User, access: Access<'a>) -> Result<Call<'a>> {
        self.authorize_request(user, &access).await?;
        let call = Call::new(self, user, access)?.requested();
        call.check_verb(access.verb)?;
        Ok(call)
    }

    /// Starts a request by the API server itself, which needs no authorization. `resource` is a
    /// plural, or `plural/subresource`.
    pub fn system<'a>(
        &'a self,
        api_version: &'a str,
        resource: &'a str,
        namespace: &'a str,
        name: &'a str,
    ) -> Result<Call<'a>> {
        let (group, version) = split_api_version(api_version);
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let access = Access {
            group,
            version,
            resource,
            subresource,
            namespace,
            name,
            ..Access::default()
        };
        Call::new(self, &self.system, access)
    }

    /// Like [`Self::system`], for a given version of a resource, which need not be served.
    pub fn system_to<'a>(
        &'a self,
        resource: &'a Arc<Resource>,
        namespace: &'a str,
        name: &'a str,
    ) -> Result<Call<'a>> {
        let access = Access {
            group: &resource.group,
            version: &resource.version,
            resource: &resource.plural,
            namespace,
            name,
            ..Access::default()
        };
        Call::to(resource.clone(), self, &self.system, access)
    }
}
