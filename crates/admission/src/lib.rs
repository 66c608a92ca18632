//! Admission: the plugins that change or refuse a write before it is stored.

mod builtin;
mod chain;
mod expression;
pub mod hooks;
mod matching;
mod pod_limit;
mod pod_refusals;
mod policy;
mod webhook;

use std::sync::Arc;

use skeg_egress::Egress;
use skeg_object::{Status, Value};
use skeg_registry::{Attempt, Cache, Converter, Operation, Store};

pub use self::chain::{Selection, SelectionError};
pub use self::pod_limit::PodLimit;
pub use self::pod_refusals::PodRefusals;

type Result<T, E = Status> = std::result::Result<T, E>;

/// What plugins are built from.
pub struct Context {
    store: Store,
    egress: Egress,
    namespaces: Arc<Cache<Value>>,
    /// Whether a webhook that only simulated pods could serve fails, rather than being skipped.
    pub strict_webhooks: bool,
    /// How long a pod bears a node that is not ready, and one that is unreachable, unless it says
    /// otherwise.
    pub toleration_seconds: [i64; 2],
}

impl Context {
    pub fn new(store: &Store, egress: Egress) -> Self {
        Self {
            store: store.clone(),
            egress,
            namespaces: Arc::new(Cache::new(store, "", "namespaces", trimmed)),
            strict_webhooks: false,
            toleration_seconds: [300; 2],
        }
    }

    /// Calls the conversion webhooks of custom resources.
    pub fn converter(&self) -> Arc<dyn Converter> {
        Arc::new(webhook::ConversionWebhooks(self.egress.clone()))
    }

    /// Every object of a resource that has few.
    fn cache(&self, group: &str, plural: &str) -> Cache<Value> {
        Cache::new(&self.store, group, plural, trimmed)
    }
}

fn trimmed(mut object: Value) -> Value {
    object.entry("metadata").remove("managedFields");
    object
}

/// Whether the attempt is on `path`, which is a plural or `plural/subresource`.
fn targets(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    let (plural, subresource) = path.split_once('/').unwrap_or((path, ""));
    attempt.call.resource().is(group, plural) && attempt.call.subresource() == subresource
}

fn creates(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    attempt.operation == Operation::Create && targets(attempt, group, path)
}

fn updates(attempt: &Attempt<'_>, group: &str, path: &str) -> bool {
    attempt.operation == Operation::Update && targets(attempt, group, path)
}

/// A stored object, or a 404.
async fn fetch(
    attempt: &Attempt<'_>,
    api_version: &str,
    plural: &str,
    namespace: &str,
    name: &str,
) -> Result<Value> {
    attempt
        .call
        .registry()
        .system(api_version, plural, namespace, name)?
        .get("")
        .await?
        .object
        .tree()
}
