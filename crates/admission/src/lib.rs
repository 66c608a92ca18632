//! Admission control: the plugins that change or refuse a write before it is stored.
//!
//! The registry calls each plugin through its `Admission` trait, first to mutate and then to
//! validate. `chain` lists the plugins under upstream's names and in upstream's order. They are the
//! `builtin` and the `optional` ones, admission webhooks (`webhook`) and admission policies
//! (`policy`). `configuration` reads their settings. The rules in [`hooks`] are similar, but cannot
//! be turned off.

#![warn(missing_docs)]

mod builtin;
mod chain;
mod configuration;
mod expression;
pub mod hooks;
mod matching;
mod optional;
mod pod_limit;
mod pod_refusals;
mod policy;
mod static_manifests;
mod webhook;

use std::sync::Arc;

use skeg_egress::Egress;
use skeg_object::{Access, Status, Value};
use skeg_pki::FileError;
use skeg_registry::{Attempt, Cache, Converter, Operation, Store};
use skeg_release::Release;

pub use self::builtin::TolerationSeconds;
pub use self::chain::{Selection, SelectionError};
pub use self::configuration::{Configuration, ConfigurationError};
pub use self::pod_limit::PodLimit;
pub use self::pod_refusals::PodRefusals;
use self::policy::StaticPolicies;
use self::webhook::StaticWebhooks;

type Result<T, E = Status> = std::result::Result<T, E>;

/// What plugins are built from.
pub struct Context {
    store: Store,
    /// The release of Kubernetes that the cluster is.
    pub release: Release,
    egress: Egress,
    namespaces: Arc<Cache<Value>>,
    /// Whether to call a webhook that only simulated pods could serve. Nothing listens there, so
    /// the call fails. By default, such a webhook is skipped with a warning.
    pub strict_webhooks: bool,
    /// The `tolerationSeconds` that the plugin DefaultTolerationSeconds gives pods.
    pub toleration_seconds: TolerationSeconds,
    configuration: Configuration,
    static_policies: StaticPolicies,
    static_mutating_webhooks: StaticWebhooks,
    static_validating_webhooks: StaticWebhooks,
}

impl Context {
    /// A context with upstream's defaults. Webhooks are called through `egress`.
    pub fn new(store: &Store, release: Release, egress: Egress) -> Self {
        Self {
            store: store.clone(),
            release,
            egress,
            namespaces: Arc::new(Cache::new(store, "", "namespaces", without_managed_fields)),
            strict_webhooks: false,
            toleration_seconds: TolerationSeconds::default(),
            configuration: Configuration::default(),
            static_policies: StaticPolicies::default(),
            static_mutating_webhooks: StaticWebhooks::default(),
            static_validating_webhooks: StaticWebhooks::default(),
        }
    }

    /// Takes the settings from `--admission-control-config-file`, and reads the folders of
    /// manifests that they name.
    pub fn configure(&mut self, configuration: Configuration) -> Result<(), FileError> {
        self.static_policies = StaticPolicies::load(&configuration, self.release)?;
        self.static_mutating_webhooks = StaticWebhooks::load(
            &configuration.mutating_webhooks,
            self.release,
            &["MutatingWebhookConfiguration"],
        )?;
        self.static_validating_webhooks = StaticWebhooks::load(
            &configuration.validating_webhooks,
            self.release,
            &["ValidatingWebhookConfiguration"],
        )?;
        self.configuration = configuration;
        Ok(())
    }

    /// What the registry needs to call the conversion webhooks of CRDs.
    pub fn converter(&self) -> Arc<dyn Converter> {
        Arc::new(webhook::ConversionWebhooks {
            egress: self.egress.clone(),
        })
    }

    /// A cache of every object of a resource. It suits the resources that have few.
    fn cache(&self, group: &str, plural: &str) -> Cache<Value> {
        Cache::new(&self.store, group, plural, without_managed_fields)
    }
}

/// Drops `managedFields`, which no plugin reads, from an object that is kept in a cache.
fn without_managed_fields(mut object: Value) -> Value {
    object.entry("metadata").remove("managedFields");
    object
}

/// Whether the attempt is on `path`, which is a plural or `plural/subresource`.
fn targets(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    let (plural, subresource) = path.split_once('/').unwrap_or((path, ""));
    attempt.call.resource().is(group, plural) && attempt.call.subresource() == subresource
}

/// Whether the attempt is a create on `path`. See [`targets`].
fn creates(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    attempt.operation == Operation::Create && targets(attempt, group, path)
}

/// Whether the attempt is an update on `path`. See [`targets`].
fn updates(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    attempt.operation == Operation::Update && targets(attempt, group, path)
}

/// Whether the attempt is a create or an update on `path`. See [`targets`].
fn writes(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    creates(attempt, group, path) || updates(attempt, group, path)
}

/// Whether the attempt's user has a further permission. An authorizer that fails gives none.
async fn is_allowed(attempt: &Attempt<'_>, access: &Access<'_>) -> bool {
    let call = attempt.call;
    call.registry().authorize(call.user(), access).await.is_ok()
}

/// Reads an object from the store with the server's own rights. Fails with 404 if there is none.
async fn fetch(
    attempt: &Attempt<'_>,
    api_version: &str,
    plural: &str,
    namespace: &str,
    name: &str,
) -> Result<Value> {
    let registry = attempt.call.registry();
    let call = registry.system(api_version, plural, namespace, name)?;
    call.get("").await?.object.tree()
}
