//! The plugin PodNodeSelector. A namespace's annotation, or the plugin's settings, add to the node
//! selector of each new pod, and the settings can limit what that may hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{GroupName, Status, Value, names};
use skeg_pki::config_file::{ConfigError, at};
use skeg_registry::{Admission, Attempt, Cache};
use skeg_schema::api::core::v1::{Pod, PodMut};

use crate::{Context, Result, configuration, creates};

const ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";
const CLUSTER_DEFAULT: &str = "clusterDefaultNodeSelector";

type Labels = BTreeMap<String, String>;

/// The selector for a namespace without the annotation, and the only labels that pods may select
/// in each namespace that is listed.
#[derive(Clone, Default)]
pub(crate) struct NodeSelectors {
    default: Labels,
    allowed: BTreeMap<String, Labels>,
}

#[derive(Debug, thiserror::Error)]
#[error("invalid selector: {0:?}")]
struct InvalidSelector(String);

/// Parses `key=value,key=value`.
fn parse_labels(text: &str) -> Result<Labels, InvalidSelector> {
    let mut labels = Labels::new();
    for term in text.split(',').filter(|_| !text.is_empty()) {
        let invalid = || InvalidSelector(term.to_owned());
        let (key, value) = term.split_once('=').ok_or_else(invalid)?;
        names::qualified_name(key.trim()).map_err(|_| invalid())?;
        names::label_value(value.trim()).map_err(|_| invalid())?;
        labels.insert(key.trim().to_owned(), value.trim().to_owned());
    }
    Ok(labels)
}

impl NodeSelectors {
    pub(crate) fn read(settings: &Value) -> Result<Self, ConfigError> {
        let texts: Labels = configuration::parse_untyped(settings, "podNodeSelectorPluginConfig")?;
        let mut allowed = BTreeMap::new();
        for (namespace, text) in texts {
            let labels = parse_labels(&text).map_err(at(&namespace))?;
            allowed.insert(namespace, labels);
        }
        let default = allowed.remove(CLUSTER_DEFAULT).unwrap_or_default();
        Ok(Self { default, allowed })
    }
}

pub(crate) struct PodNodeSelector {
    namespaces: Arc<Cache<Value>>,
    settings: NodeSelectors,
}

impl PodNodeSelector {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            namespaces: context.namespaces.clone(),
            settings: context.configuration.node_selectors.clone(),
        }
    }

    /// The selector of the pod's namespace. Fails if the pod's own contradicts it.
    fn selector_for(&self, attempt: &Attempt<'_>, pod: &Value) -> Result<Labels> {
        let name = attempt.call.namespace();
        let missing = || Status::not_found(GroupName::new("", "namespaces"), name);
        let namespace = self.namespaces.get("", name).ok_or_else(missing)?;
        let selector = match namespace.annotation(ANNOTATION) {
            Some(text) => parse_labels(text).map_err(Status::unclassified)?,
            None => self.settings.default.clone(),
        };
        let mut own = Pod::of(pod).spec().node_selector().strs();
        if own.any(|(key, value)| selector.get(key).is_some_and(|wanted| wanted != value)) {
            return Err(attempt.forbidden(
                "pod node label selector conflicts with its namespace node label selector",
            ));
        }
        Ok(selector)
    }
}

#[async_trait]
impl Admission for PodNodeSelector {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        for (key, value) in self.selector_for(attempt, pod)? {
            PodMut::of(pod)
                .spec()
                .node_selector()
                .insert(&key, value.as_str());
        }
        self.validate(attempt, Some(pod)).await
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        self.selector_for(attempt, pod)?;
        let allowed = self.settings.allowed.get(attempt.call.namespace());
        let Some(allowed) = allowed.filter(|labels| !labels.is_empty()) else {
            return Ok(());
        };
        let mut own = Pod::of(pod).spec().node_selector().strs();
        if own.all(|(key, value)| allowed.get(key).is_some_and(|wanted| wanted == value)) {
            return Ok(());
        }
        Err(attempt
            .forbidden("pod node label selector labels conflict with its namespace whitelist"))
    }
}
