//! The way into the pipeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use skeg_audit::{Audit, Level};
use skeg_kinds::Settings;
use skeg_object::{Access, Decision, Status, User, Value, split_api_version};

use crate::call::refusal;
use crate::trace::{self, Phase};
use crate::{Call, Catalog, Metrics, Plugins, Resource, Result, Store, Verdict, WriteOptions};

/// The settings of the pipeline.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub settings: Settings,
    /// How long an event is kept after its last write, if not for ever.
    pub event_time_to_live: Option<Duration>,
    /// Without a timeout a watch lasts between this and twice this, so that clients do not all
    /// reconnect at once. With 0, it lasts as long as its client.
    pub watch_seconds: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            event_time_to_live: Some(Duration::from_secs(3600)),
            watch_seconds: 1800,
        }
    }
}

/// Serves every resource of one cluster.
pub struct Registry {
    pub(crate) config: Config,
    pub(crate) plugins: Plugins,
    store: Store,
    catalog: Catalog,
    system: User,
    metrics: Metrics,
}

impl Registry {
    pub fn new(store: Store, config: Config, plugins: Plugins) -> Self {
        let catalog = Catalog::new(&store, plugins.converter.clone());
        let system = User::new("system:apiserver", &["system:authenticated", User::MASTERS]);
        Self {
            metrics: Metrics::new(plugins.metrics.clone()),
            config,
            plugins,
            store,
            catalog,
            system,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Waits for every write that another server on the same store has acknowledged.
    pub async fn catch_up(&self) -> Result<()> {
        self.store
            .catch_up()
            .await
            .map_err(|error| refusal(error.into()))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn audit(&self) -> Option<&Arc<Audit>> {
        self.plugins.audit.as_ref()
    }

    /// Whether `user` may do what `access` says. With `explain`, permission comes with its reason
    /// too.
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

    /// As [`Self::authorize`], for what the current request as a whole asks. Its audit event gets
    /// the decision.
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

    /// A call by the API server itself. `resource` is a plural or `plural/subresource`.
    pub fn system<'a>(
        &'a self,
        api_version: &'a str,
        resource: &'a str,
        namespace: &'a str,
        name: &'a str,
    ) -> Result<Call<'a>> {
        let (group, version) = split_api_version(api_version);
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Call::new(
            self,
            &self.system,
            Access {
                group,
                version,
                resource,
                subresource,
                namespace,
                name,
                ..Access::default()
            },
        )
    }

    /// As [`Self::system`], for a version of a resource that need not be served.
    pub fn system_to<'a>(
        &'a self,
        resource: &'a Arc<Resource>,
        namespace: &'a str,
        name: &'a str,
    ) -> Result<Call<'a>> {
        let group = resource.group.as_str();
        let version = resource.version.as_str();
        let access = Access {
            group,
            version,
            resource: &resource.plural,
            namespace,
            name,
            ..Access::default()
        };
        Call::to(resource.clone(), self, &self.system, access)
    }

    /// Creates or replaces built-in objects in one commit, without admission, as they may depend on
    /// each other. In a shared store each has a commit of its own, and a 409 means that another
    /// server came first with some.
    pub async fn seed(&self, objects: Vec<Value>) -> Result<()> {
        let mut commits = Vec::new();
        for object in objects {
            let resource = self
                .catalog
                .of_kind(object.api_version(), object.kind())
                .ok_or_else(Status::no_such_resource)?;
            let namespace = object.namespace().to_owned();
            let name = object.name().to_owned();
            let call = self
                .system_to(&resource, &namespace, &name)?
                .without_admission();
            commits.push(call.stage(object, &WriteOptions::system()).await?);
        }
        if !self.store.is_shared() {
            commits = vec![commits.into_iter().flatten().collect()];
        }
        commits.retain(|writes| !writes.is_empty());
        let outcomes = join_all(commits.into_iter().map(|writes| self.store.commit(writes))).await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
            .map_err(refusal)
    }
}
