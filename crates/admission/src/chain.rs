//! The admission chain: which plugins run, and in which order.
//!
//! `--enable-admission-plugins` and `--disable-admission-plugins` become a [`Selection`], from
//! which the cluster builds the plugins that it gives the registry.

use std::sync::Arc;

use skeg_registry::Admission;
use skeg_release::{Feature, Minor, Release};

use crate::{Configuration, Context, builtin, optional, policy, webhook};

type Build = fn(&Context) -> Arc<dyn Admission>;

/// One row of the chain.
struct Plugin {
    name: &'static str,
    is_on_by_default: bool,
    /// The first release that has it.
    since: Minor,
    /// The feature gate without which it does nothing.
    gate: Option<Feature>,
    build: Build,
}

/// A plugin that runs unless it is disabled.
const fn on(name: &'static str, build: Build) -> Plugin {
    Plugin {
        name,
        is_on_by_default: true,
        since: Minor::OLDEST,
        gate: None,
        build,
    }
}

/// A plugin that runs only if it is enabled.
const fn off(name: &'static str, build: Build) -> Plugin {
    Plugin {
        is_on_by_default: false,
        ..on(name, build)
    }
}

impl Plugin {
    const fn since(self, since: Minor) -> Self {
        Self { since, ..self }
    }

    const fn behind(self, gate: Feature) -> Self {
        Self {
            gate: Some(gate),
            ..self
        }
    }
}

/// The plugins, in upstream's order. Every plugin mutates before the first one validates.
const PLUGINS: &[Plugin] = &[
    off("AlwaysAdmit", |_| Arc::new(optional::AlwaysAdmit)),
    off("NamespaceAutoProvision", |context| {
        Arc::new(optional::NamespaceAutoProvision::new(context))
    }),
    on("NamespaceLifecycle", |context| {
        Arc::new(builtin::NamespaceLifecycle::new(context))
    }),
    off("NamespaceExists", |context| {
        Arc::new(optional::NamespaceExists::new(context))
    }),
    off("LimitPodHardAntiAffinityTopology", |_| {
        Arc::new(optional::LimitPodHardAntiAffinityTopology)
    }),
    on("LimitRanger", |context| {
        Arc::new(builtin::LimitRanger::new(context))
    }),
    on("ServiceAccount", |_| Arc::new(builtin::ServiceAccounts)),
    on("NodeRestriction", |_| Arc::new(builtin::NodeRestriction)),
    on("TaintNodesByCondition", |_| {
        Arc::new(builtin::TaintNodesByCondition)
    }),
    off("AlwaysPullImages", |_| Arc::new(optional::AlwaysPullImages)),
    off("ImagePolicyWebhook", |context| {
        Arc::new(optional::ImagePolicyWebhook::new(context))
    }),
    on("PodSecurity", |context| {
        Arc::new(builtin::PodSecurity::new(context))
    }),
    off("PodNodeSelector", |context| {
        Arc::new(optional::PodNodeSelector::new(context))
    }),
    on("Priority", |context| {
        Arc::new(builtin::Priority::new(context))
    }),
    on("DefaultTolerationSeconds", |context| {
        Arc::new(builtin::DefaultTolerationSeconds(
            context.toleration_seconds,
        ))
    }),
    off("PodTolerationRestriction", |context| {
        Arc::new(optional::PodTolerationRestriction::new(context))
    }),
    off("EventRateLimit", |context| {
        Arc::new(optional::EventRateLimit::new(context))
    }),
    off("ExtendedResourceToleration", |_| {
        Arc::new(optional::ExtendedResourceToleration)
    }),
    on("DefaultStorageClass", |context| {
        Arc::new(builtin::DefaultClass::of_claims(context))
    }),
    on("StorageObjectInUseProtection", |_| {
        Arc::new(builtin::StorageObjectInUseProtection)
    }),
    on("PodGroupProtection", |_| {
        Arc::new(builtin::PodGroupProtection)
    })
    .since(Minor::V1_36)
    .behind(Feature::GenericWorkload),
    off("OwnerReferencesPermissionEnforcement", |_| {
        Arc::new(optional::OwnerReferencesPermissionEnforcement)
    }),
    on("PersistentVolumeClaimResize", |_| {
        Arc::new(builtin::PersistentVolumeClaimResize)
    }),
    on("RuntimeClass", |_| Arc::new(builtin::RuntimeClasses)),
    on("CertificateApproval", |_| {
        Arc::new(builtin::SignerPermission::Approve)
    }),
    on("CertificateSigning", |_| {
        Arc::new(builtin::SignerPermission::Sign)
    }),
    on("ClusterTrustBundleAttest", |_| {
        Arc::new(builtin::ClusterTrustBundleAttest)
    })
    .behind(Feature::ClusterTrustBundle),
    on("CertificateSubjectRestriction", |_| {
        Arc::new(builtin::CertificateSubjectRestriction)
    }),
    on("DefaultIngressClass", |context| {
        Arc::new(builtin::DefaultClass::of_ingresses(context))
    }),
    off("DenyServiceExternalIPs", |_| {
        Arc::new(optional::DenyServiceExternalIPs)
    }),
    on("PodTopologyLabels", |context| {
        Arc::new(builtin::PodTopologyLabels::new(context))
    })
    .behind(Feature::PodTopologyLabelsAdmission),
    on("NodeDeclaredFeatureValidator", |_| {
        Arc::new(builtin::NodeDeclaredFeatureValidator)
    })
    .since(Minor::V1_35)
    .behind(Feature::NodeDeclaredFeatures),
    on("PodResizeValidator", |_| {
        Arc::new(builtin::PodResizeValidator)
    })
    .since(Minor::V1_36),
    on("MutatingAdmissionPolicy", |context| {
        Arc::new(policy::MutatingPolicies::new(context))
    })
    .behind(Feature::MutatingAdmissionPolicy),
    on("MutatingAdmissionWebhook", |context| {
        Arc::new(webhook::MutatingWebhooks::new(context))
    }),
    on("ValidatingAdmissionPolicy", |context| {
        Arc::new(policy::Policies::new(context))
    }),
    on("ValidatingAdmissionWebhook", |context| {
        Arc::new(webhook::ValidatingWebhooks::new(context))
    }),
    on("ResourceQuota", |context| {
        Arc::new(builtin::Quotas::new(context))
    }),
    off("AlwaysDeny", |_| Arc::new(optional::AlwaysDeny)),
];

/// Only Kubernetes 1.36 has these plugins, for its alpha gate GenericWorkload. Flags may disable
/// them, but not enable them.
const NOT_BUILT: [&str; 2] = ["JobValidation", "PodGroupWorkloadExists"];

/// The plugins to run: the default ones and those that were enabled, except those that were
/// disabled.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    enabled: Vec<String>,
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
    /// A plugin was enabled that came with a later release.
    #[error("the admission plugin {0} needs Kubernetes {1}")]
    TooNew(&'static str, Minor),
    /// A plugin was enabled that cannot run without settings.
    #[error("the admission plugin {0} needs its settings in --admission-control-config-file")]
    Unconfigured(&'static str),
}

impl Selection {
    /// Checks the names in `--enable-admission-plugins` and `--disable-admission-plugins`.
    pub fn new(enabled: &[String], disabled: &[String]) -> Result<Self, SelectionError> {
        let names = enabled.iter().chain(disabled);
        for name in names.filter(|name| !name.is_empty()) {
            let is_built = PLUGINS.iter().any(|plugin| plugin.name == name);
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
            enabled: enabled.to_vec(),
            disabled: disabled.to_vec(),
        })
    }

    /// The same selection, with one more plugin disabled.
    pub fn without(mut self, name: &str) -> Self {
        self.disabled.push(name.to_owned());
        self
    }

    /// Checks that each enabled plugin has the settings that it needs.
    pub fn check_settings(&self, configuration: &Configuration) -> Result<(), SelectionError> {
        for (name, is_configured) in [
            ("EventRateLimit", !configuration.event_limits.is_empty()),
            ("ImagePolicyWebhook", configuration.image_policy.is_some()),
        ] {
            if self.enables(name) && !is_configured {
                return Err(SelectionError::Unconfigured(name));
            }
        }
        Ok(())
    }

    /// Checks that the cluster's release has each enabled plugin.
    pub fn check_release(&self, release: Release) -> Result<(), SelectionError> {
        let mut enabled = PLUGINS.iter().filter(|plugin| self.enables(plugin.name));
        match enabled.find(|plugin| !release.is_at_least(plugin.since)) {
            Some(plugin) => Err(SelectionError::TooNew(plugin.name, plugin.since)),
            None => Ok(()),
        }
    }

    /// Builds the selected plugins, each with its name, in the order in which they run.
    pub fn build(&self, context: &Context) -> Vec<(&'static str, Arc<dyn Admission>)> {
        PLUGINS
            .iter()
            .filter(|plugin| self.runs(plugin, context.release))
            .map(|plugin| (plugin.name, (plugin.build)(context)))
            .collect()
    }

    fn enables(&self, name: &str) -> bool {
        self.enabled.iter().any(|enabled| enabled == name)
    }

    fn runs(&self, plugin: &Plugin, release: Release) -> bool {
        (plugin.is_on_by_default || self.enables(plugin.name))
            && !self.disabled.iter().any(|disabled| disabled == plugin.name)
            && release.is_at_least(plugin.since)
            && plugin.gate.is_none_or(|gate| release.is_enabled(gate))
    }
}
