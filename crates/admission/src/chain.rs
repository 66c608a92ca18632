//! Which plugins run, and in which order.

use std::sync::Arc;

use skeg_registry::Admission;

use crate::{Context, builtin, policy, webhook};

type Build = fn(&Context) -> Arc<dyn Admission>;

/// In upstream's order. All that mutate run before any that validates.
const PLUGINS: &[(&str, Build)] = &[
    ("NamespaceLifecycle", |context| {
        Arc::new(builtin::NamespaceLifecycle(context.namespaces.clone()))
    }),
    ("LimitRanger", |context| {
        Arc::new(builtin::LimitRanger(context.cache("", "limitranges")))
    }),
    ("ServiceAccount", |_| Arc::new(builtin::ServiceAccounts)),
    ("NodeRestriction", |_| Arc::new(builtin::NodeRestriction)),
    ("TaintNodesByCondition", |_| {
        Arc::new(builtin::NotReadyTaint)
    }),
    ("PodSecurity", |context| {
        Arc::new(builtin::PodSecurity(context.namespaces.clone()))
    }),
    ("Priority", |context| {
        Arc::new(builtin::Priority(
            context.cache("scheduling.k8s.io", "priorityclasses"),
        ))
    }),
    ("DefaultTolerationSeconds", |context| {
        Arc::new(builtin::DefaultTolerations(context.toleration_seconds))
    }),
    ("DefaultStorageClass", |context| {
        Arc::new(builtin::DefaultClass::of_claims(context))
    }),
    ("StorageObjectInUseProtection", |_| {
        Arc::new(builtin::InUseProtection)
    }),
    ("PersistentVolumeClaimResize", |_| {
        Arc::new(builtin::ClaimResize)
    }),
    ("RuntimeClass", |_| Arc::new(builtin::RuntimeClasses)),
    ("CertificateApproval", |_| {
        Arc::new(builtin::SignerPermission::Approve)
    }),
    ("CertificateSigning", |_| {
        Arc::new(builtin::SignerPermission::Sign)
    }),
    ("CertificateSubjectRestriction", |_| {
        Arc::new(builtin::SubjectRestriction)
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

/// Upstream enables these too, but they have nothing to act on while their feature gates are off.
const IDLE: [&str; 3] = [
    "ClusterTrustBundleAttest",
    "MutatingAdmissionPolicy",
    "PodTopologyLabels",
];

/// Upstream has these, and leaves them off.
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

/// The plugins to run: all of them, but for those that were turned off.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    disabled: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no admission plugin {0:?}")]
    Unknown(String),
    #[error("the admission plugin {0} is not built into Skeg")]
    NotBuilt(String),
    #[error("the admission plugin {0} is both enabled and disabled")]
    Contradiction(String),
}

impl Selection {
    pub fn new(enabled: &[String], disabled: &[String]) -> Result<Self, SelectionError> {
        for name in enabled
            .iter()
            .chain(disabled)
            .filter(|name| !name.is_empty())
        {
            let is_built =
                PLUGINS.iter().any(|(known, _)| known == name) || IDLE.contains(&name.as_str());
            let refusal = match (is_built, enabled.contains(name)) {
                (false, _) if !NOT_BUILT.contains(&name.as_str()) => SelectionError::Unknown,
                (_, true) if disabled.contains(name) => SelectionError::Contradiction,
                (false, true) => SelectionError::NotBuilt,
                _ => continue,
            };
            return Err(refusal(name.clone()));
        }
        Ok(Self {
            disabled: disabled.to_vec(),
        })
    }

    /// Also turns off `name`.
    pub fn without(mut self, name: &str) -> Self {
        self.disabled.push(name.to_owned());
        self
    }

    pub fn build(&self, context: &Context) -> Vec<(&'static str, Arc<dyn Admission>)> {
        let wanted = PLUGINS
            .iter()
            .filter(|(name, _)| !self.disabled.iter().any(|disabled| disabled == name));
        wanted
            .map(|(name, build)| (*name, build(context)))
            .collect()
    }
}
