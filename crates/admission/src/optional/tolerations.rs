//! The plugins ExtendedResourceToleration and PodTolerationRestriction, which give pods tolerations
//! and limit those that they may have.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_kinds::amounts::is_extended;
use skeg_kinds::core::pod::resources::qos_class;
use skeg_object::{GroupName, Status, Value, json, value};
use skeg_pki::config_file::{ConfigError, at};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut, Toleration};

use crate::builtin::{includes, without_redundant};
use crate::{Context, Result, configuration, writes};

const DEFAULTS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
const ALLOWED_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

/// The toleration of a `NoSchedule` taint with this key and any value.
fn tolerating(key: &str) -> Value {
    value!({"key": key, "operator": "Exists", "effect": "NoSchedule"})
}

/// Lets a pod that asks for an extended resource, such as a GPU, onto the nodes that are tainted
/// with that resource's name.
pub(crate) struct ExtendedResourceToleration;

#[async_trait]
impl Admission for ExtendedResourceToleration {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "pods")
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let spec = Pod::of(pod).spec();
        let containers = spec.containers().iter().chain(spec.init_containers());
        let requested = containers.flat_map(|container| container.resources().requests().keys());
        let names: BTreeSet<_> = requested.filter(|name| is_extended(name)).collect();
        let mut missing: Vec<_> = names.into_iter().map(tolerating).collect();
        missing.retain(|toleration| !spec.tolerations().as_slice().contains(toleration));
        for toleration in missing {
            PodMut::of(pod).spec().tolerations().push(toleration);
        }
        Ok(())
    }
}

/// The default and the allowed tolerations in a namespace that has no annotation for them.
#[derive(Clone, Default)]
pub(crate) struct TolerationSettings {
    defaults: Vec<Value>,
    allowed: Vec<Value>,
}

#[derive(Debug, thiserror::Error)]
enum InvalidTolerations {
    #[error(transparent)]
    Syntax(#[from] json::SyntaxError),
    #[error("must be a list of tolerations")]
    NotTolerations,
}

/// Checks the fields of a list of tolerations.
fn read_tolerations(list: &Value) -> Result<Vec<Value>, InvalidTolerations> {
    if !matches!(list, Value::List(_) | Value::Null) {
        return Err(InvalidTolerations::NotTolerations);
    }
    let mut tolerations = list.items().to_vec();
    for toleration in &mut tolerations {
        match Toleration::schema().conform(toleration) {
            Ok(unknown) if unknown.is_empty() => {}
            _ => return Err(InvalidTolerations::NotTolerations),
        }
    }
    Ok(tolerations)
}

impl TolerationSettings {
    pub(crate) fn read(settings: &Value) -> Result<Self, ConfigError> {
        /// This only refuses unknown keys. The schema of a toleration checks the values.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(rename = "default")]
            _defaults: Option<IgnoredAny>,
            #[serde(rename = "whitelist")]
            _allowed: Option<IgnoredAny>,
        }
        const VERSION: &str = "podtolerationrestriction.admission.k8s.io/v1alpha1";
        configuration::parse::<File>(settings, &[(VERSION, "Configuration")])?;
        Ok(Self {
            defaults: read_tolerations(&settings["default"]).map_err(at("default"))?,
            allowed: read_tolerations(&settings["whitelist"]).map_err(at("whitelist"))?,
        })
    }
}

pub(crate) struct PodTolerationRestriction {
    namespaces: Arc<Cache<Value>>,
    settings: TolerationSettings,
}

impl PodTolerationRestriction {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            namespaces: context.namespaces.clone(),
            settings: context.configuration.tolerations.clone(),
        }
    }

    /// The tolerations in an annotation of the pod's namespace, if it has that.
    fn annotated(&self, attempt: &Attempt<'_>, key: &str) -> Result<Option<Vec<Value>>> {
        let name = attempt.call.namespace();
        let missing = || Status::not_found(GroupName::new("", "namespaces"), name);
        let namespace = self.namespaces.get("", name).ok_or_else(missing)?;
        let read = |text: &str| match text {
            "" => Ok(Vec::new()),
            _ => read_tolerations(&json::parse(text.as_bytes())?),
        };
        let tolerations = namespace.annotation(key).map(read).transpose();
        tolerations.map_err(|why| Status::unclassified(format_args!("{key}: {why}")))
    }
}

#[async_trait]
impl Admission for PodTolerationRestriction {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "pods")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let mut added = Vec::new();
        if attempt.operation == Operation::Create {
            let annotated = self.annotated(attempt, DEFAULTS_ANNOTATION)?;
            added = annotated.unwrap_or_else(|| self.settings.defaults.clone());
        }
        let spec = Pod::of(pod).spec();
        if qos_class(spec) != "BestEffort" {
            added.push(tolerating("node.kubernetes.io/memory-pressure"));
        }
        if !added.is_empty() {
            let own = spec.tolerations().iter();
            let both: Vec<_> = own.chain(added.iter().map(Toleration::of)).collect();
            let merged = without_redundant(&both);
            PodMut::of(pod).spec().tolerations().set(merged);
        }
        self.validate(attempt, Some(pod)).await
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let annotated = self.annotated(attempt, ALLOWED_ANNOTATION)?;
        let (scope, allowed) = match &annotated {
            Some(allowed) => ("namespace", allowed),
            None => ("cluster", &self.settings.allowed),
        };
        let is_allowed = |own: Toleration<'_>| {
            let mut allowed = allowed.iter().map(Toleration::of);
            allowed.any(|wide| wide.same(own) || includes(wide, own))
        };
        if allowed.is_empty() || Pod::of(pod).spec().tolerations().iter().all(is_allowed) {
            return Ok(());
        }
        // Upstream gives this refusal no status of its own, so it is a 500.
        Err(Status::unclassified(format_args!(
            "pod tolerations (possibly merged with namespace default tolerations) conflict with \
             its {scope} whitelist"
        )))
    }
}
