//! The admission chain: which plugins run, and in which order.
//!
//! `--enable-admission-plugins` and `--disable-admission-plugins` become a [`Selection`], from
//! which the cluster builds the plugins that it gives the registry.

use std::sync::Arc;

use skeg_registry::Admission;

use crate::{Context, builtin, policy, webhook};

type Build = fn(&Context) -> Arc<dyn Admission>;

/// The plugins, in upstream's order. Every plugin mutates before the first one validates.
const PLUGINS: &[(&str, Build)] = &[
    ("NamespaceLifecycle", |context| {
        Arc::new(builtin::NamespaceLifecycle::new(context))
    }),
    ("LimitRanger", |context| {
        Arc::new(builtin::LimitRanger::new(context))
    }),
    ("ServiceAccount", |_| Arc::new(builtin::ServiceAccounts)),
    ("NodeRestriction", |_| Arc::new(builtin::NodeRestriction)),
    ("TaintNodesByCondition", |_| {
        Arc::new(builtin::TaintNodesByCondition)
    }),
    ("PodSecurity", |context| {
        Arc::new(builtin::PodSecurity::new(context))
    }),
    ("Priority", |context| {
        Arc::new(builtin::Priority::new(context))
    }),
    ("DefaultTolerationSeconds", |context| {
        Arc::new(builtin::DefaultTolerationSeconds(
            context.toleration_seconds,
        ))
    }),
    ("DefaultStorageClass", |context| {
        Arc::new(builtin::DefaultClass::of_claims(context))
    }),
    ("StorageObjectInUseProtection", |_| {
        Arc::new(builtin::StorageObjectInUseProtection)
    }),
    ("PersistentVolumeClaimResize", |_| {
        Arc::new(builtin::PersistentVolumeClaimResize)
    }),
    ("RuntimeClass", |_| Arc::new(builtin::RuntimeClasses)),
    ("CertificateApproval", |_| {
        Arc::new(builtin::SignerPermission::Approve)
    }),
    ("CertificateSigning", |_| {
        Arc::new(builtin::SignerPermission::Sign)
    }),
    ("CertificateSubjectRestriction", |_| {
        Arc::new(builtin::CertificateSubjectRestriction)
    }),
    ("DefaultIngressClass", |context| {
        Arc::new(builtin::DefaultClass::of_ingresses(context))
    }),
    ("MutatingAdmissionWebhook", |context| {
        Arc::new(webhook::MutatingWebhooks::new(context))
    }),
    ("ValidatingAdmissionPolicy", |context| {
        Arc::new(policy::Policies::new(context))
    }),
    ("ValidatingAdmissionWebhook", |context| {
        Arc::new(webhook::ValidatingWebhooks::new(context))
    }),
    ("ResourceQuota", |context| {
        Arc::new(builtin::Quotas::new(context))
    }),
];

/// Upstream enables these plugins too, but they do nothing while their feature gates are off. Flags
/// may name them.
const IDLE: [&str; 3] = [
    "ClusterTrustBundleAttest",
    "MutatingAdmissionPolicy",
    "PodTopologyLabels",
];

/// Upstream has these plugins and leaves them off. Flags may disable them, but not enable them.
const NOT_BUILT: [&str; 13] = [
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "LimitPodHardAntiAffinityTopology",
    "NamespaceAutoProvision",
    "NamespaceExists",
    "OwnerReferencesPermissionEnforcement",
    "PodNodeSelector",
    "PodTolerationRestriction",
];

/// The plugins to run: all of them, except those that were disabled.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    disabled: Vec<String>,
}

/// Why the flags that choose admission plugins are refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    /// Upstream has no plugin of this name either.
    #[error("there is no admission plugin {0:?}")]
    Unknown(String),
    /// A plugin that only upstream has was enabled.
    #[error("the admission plugin {0} is not built into Skeg")]
    NotBuilt(String),
    /// Both flags name this plugin.
    #[error("the admission plugin {0} is both enabled and disabled")]
    Contradiction(String),
}

impl Selection {
    /// Checks the names in `--enable-admission-plugins` and `--disable-admission-plugins`.
    pub fn new(enabled: &[String], disabled: &[String]) -> Result<Self, SelectionError> {
        for name in enabled
            .iter()
            .chain(disabled)
            .filter(|name| !name.is_empty())
        {
            let is_built =
                PLUGINS.iter().any(|(plugin, _)| plugin == name) || IDLE.contains(&name.as_str());
            if !is_built && !NOT_BUILT.contains(&name.as_str()) {
                return Err(SelectionError::Unknown(name.clone()));
            }
            if enabled.contains(name) && disabled.contains(name) {
                return Err(SelectionError::Contradiction(name.clone()));
            }
            if enabled.contains(name) && !is_built {
                return Err(SelectionError::NotBuilt(name.clone()));
            }
        }
        Ok(Self {
            disabled: disabled.to_vec(),
        })
    }

    /// The same selection, with one more plugin disabled.
    pub fn without(mut self, name: &str) -> Self {
        self.disabled.push(name.to_owned());
        self
    }

    /// Builds the selected plugins, each with its name, in the order in which they run.
    pub fn build(&self, context: &Context) -> Vec<(&'static str, Arc<dyn Admission>)> {
        PLUGINS
            .iter()
            .filter(|(name, _)| !self.disabled.iter().any(|disabled| disabled == name))
            .map(|(name, build)| (*name, build(context)))
            .collect()
    }
}
