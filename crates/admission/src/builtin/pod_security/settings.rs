//! PodSecurity's settings: the standards for a namespace without labels, and who is exempt.

use serde::Deserialize;
use skeg_object::Value;
use skeg_pki::config_file::{ConfigError, at, ensure};

use super::policy::{self, Level, Modes, Standard};
use crate::configuration::{self, DocumentType};

const KIND: &str = "PodSecurityConfiguration";
const TYPES: [DocumentType; 3] = [
    ("pod-security.admission.config.k8s.io/v1", KIND),
    ("pod-security.admission.config.k8s.io/v1beta1", KIND),
    ("pod-security.admission.config.k8s.io/v1alpha1", KIND),
];

#[derive(Clone, Default)]
pub(crate) struct PodSecuritySettings {
    pub(super) defaults: Modes,
    pub(super) exemptions: Exemptions,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Exemptions {
    pub usernames: Vec<String>,
    pub namespaces: Vec<String>,
    pub runtime_classes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    defaults: Defaults,
    exemptions: Exemptions,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Defaults {
    enforce: String,
    enforce_version: String,
    audit: String,
    audit_version: String,
    warn: String,
    warn_version: String,
}

impl PodSecuritySettings {
    pub(crate) fn read(settings: &Value) -> Result<Self, ConfigError> {
        let File {
            defaults,
            exemptions,
        } = configuration::parse(settings, &TYPES)?;
        // An empty name would exempt every pod that has no runtime class.
        for (field, names) in [
            ("exemptions.usernames", &exemptions.usernames),
            ("exemptions.namespaces", &exemptions.namespaces),
            ("exemptions.runtimeClasses", &exemptions.runtime_classes),
        ] {
            let has_empty_name = names.iter().any(String::is_empty);
            ensure(!has_empty_name, field, "a name must not be empty")?;
        }
        let defaults = Modes {
            enforce: standard("enforce", &defaults.enforce, &defaults.enforce_version)?,
            audit: standard("audit", &defaults.audit, &defaults.audit_version)?,
            warn: standard("warn", &defaults.warn, &defaults.warn_version)?,
        };
        Ok(Self {
            defaults,
            exemptions,
        })
    }
}

fn standard(mode: &str, level: &str, version: &str) -> Result<Standard, ConfigError> {
    let level = match level {
        "" => Ok(Level::Privileged),
        _ => policy::parse_level(level),
    };
    let version = match version {
        "" => Ok(Standard::LATEST),
        _ => policy::parse_version(version),
    };
    Ok(Standard {
        level: level.map_err(at(&format!("defaults.{mode}")))?,
        version: version.map_err(at(&format!("defaults.{mode}-version")))?,
    })
}
