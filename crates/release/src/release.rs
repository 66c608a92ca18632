//! [`Release`], the value that every rule asks which Kubernetes it is part of.

use std::fmt;

use parking_lot::Mutex;

use crate::features::FeatureGates;
use crate::{Feature, FeatureGateError, Minor, RuntimeConfig};

/// A minor version of Kubernetes, with its feature gates and its runtime configuration. It is as
/// cheap to copy as a reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Release(&'static Resolved);

#[derive(PartialEq, Eq)]
struct Resolved {
    minor: Minor,
    emulated: Minor,
    gates: FeatureGates,
    runtime_config: RuntimeConfig,
}

/// What flags can choose about a release, besides its version.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// `--emulated-version`.
    pub emulated: Option<Minor>,
    /// `--feature-gates`, in the order given.
    pub feature_gates: Vec<(String, bool)>,
    /// `--runtime-config`.
    pub runtime_config: RuntimeConfig,
}

/// Why flags do not make a release.
#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    /// The emulated version is newer than the server's own.
    #[error("--emulated-version: Kubernetes {minor} cannot emulate the later version {emulated}")]
    EmulatesLater {
        /// The server's version.
        minor: Minor,
        /// The version that it was to emulate.
        emulated: Minor,
    },
    /// The feature gates are refused.
    #[error("--feature-gates: {0}")]
    FeatureGates(#[from] FeatureGateError),
}

impl Release {
    /// A version with its default feature gates and APIs.
    pub fn of(minor: Minor) -> Self {
        Self::intern(Resolved {
            minor,
            emulated: minor,
            gates: FeatureGates::defaults(minor),
            runtime_config: RuntimeConfig::default(),
        })
    }

    /// A version as flags have changed it.
    pub fn new(minor: Minor, choices: &Choices) -> Result<Self, ReleaseError> {
        let emulated = choices.emulated.unwrap_or(minor);
        if emulated > minor {
            return Err(ReleaseError::EmulatesLater { minor, emulated });
        }
        Ok(Self::intern(Resolved {
            minor,
            emulated,
            gates: FeatureGates::with(emulated, &choices.feature_gates)?,
            runtime_config: choices.runtime_config.clone(),
        }))
    }

    /// Keeps each distinct release for the life of the process, which is what lets a `Release` be
    /// `Copy`. One takes a few hundred bytes, and only flags can make a new one.
    fn intern(resolved: Resolved) -> Self {
        static ALL: Mutex<Vec<Release>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        if let Some(release) = all.iter().find(|release| *release.0 == resolved) {
            return *release;
        }
        let release = Self(Box::leak(Box::new(resolved)));
        all.push(release);
        release
    }

    /// The server's own version, which upstream calls the binary version. It decides the fields of
    /// each kind, and every rule that has no feature gate.
    pub fn minor(self) -> Minor {
        self.0.minor
    }

    /// The version whose feature gates, APIs and storage versions the server has. It is the
    /// server's own unless `--emulated-version` names an older one.
    pub fn emulated(self) -> Minor {
        self.0.emulated
    }

    /// Whether a change that upstream made in `minor`, without a feature gate, applies.
    #[inline]
    pub fn is_at_least(self, minor: Minor) -> bool {
        self.0.minor >= minor
    }

    /// Whether a feature is on. One that is newer than this release is off, and one whose gate has
    /// been removed stays as it was.
    #[inline]
    pub fn is_enabled(self, feature: Feature) -> bool {
        self.0.gates.is_enabled(feature)
    }

    /// The settings of `--runtime-config`.
    pub fn runtime_config(self) -> &'static RuntimeConfig {
        &self.0.runtime_config
    }
}

impl Default for Release {
    fn default() -> Self {
        Self::of(Minor::DEFAULT)
    }
}

impl fmt::Debug for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kubernetes {}", self.minor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_gates(minor: Minor, settings: &[(&str, bool)]) -> Result<Release, ReleaseError> {
        let mut choices = Choices::default();
        for (name, wanted) in settings {
            choices.feature_gates.push(((*name).to_owned(), *wanted));
        }
        Release::new(minor, &choices)
    }

    #[test]
    fn a_gate_is_off_before_it_exists_and_stays_as_it_was_once_it_is_removed() {
        let history = |feature| Minor::ALL.map(|minor| Release::of(minor).is_enabled(feature));
        assert_eq!(
            history(Feature::ConstrainedImpersonation),
            [false, false, true, true]
        );
        assert!(Feature::ComponentSLIs.spec(Minor::NEWEST).is_none());
        assert_eq!(history(Feature::ComponentSLIs), [true; 4]);
    }

    #[test]
    fn a_named_gate_wins_over_its_stage() {
        let settings = [("MutatingAdmissionPolicy", false), ("AllBeta", true)];
        let release = with_gates(Minor::V1_34, &settings).unwrap();
        assert!(!release.is_enabled(Feature::MutatingAdmissionPolicy));
        assert!(release.is_enabled(Feature::ImageVolume));
        assert!(!release.is_enabled(Feature::HostnameOverride));
    }

    #[test]
    fn settings_that_upstream_refuses_are_refused() {
        let refusal = |minor, name, wanted| with_gates(minor, &[(name, wanted)]).unwrap_err();
        assert_eq!(
            refusal(Minor::V1_34, "ConstrainedImpersonation", true).to_string(),
            "--feature-gates: unrecognized feature gate in Kubernetes 1.34: \
             \"ConstrainedImpersonation\""
        );
        assert_eq!(
            refusal(Minor::V1_34, "SidecarContainers", false).to_string(),
            "--feature-gates: cannot set feature gate SidecarContainers to false, feature is \
             locked to true"
        );
        assert_eq!(
            refusal(Minor::V1_35, "ClusterTrustBundleProjection", true).to_string(),
            "--feature-gates: ClusterTrustBundleProjection is enabled, but depends on features \
             that are disabled: [ClusterTrustBundle]"
        );
    }

    #[test]
    fn an_emulated_version_has_its_own_gates_and_the_servers_other_rules() {
        let emulating = |minor, emulated| {
            let choices = Choices {
                emulated: Some(emulated),
                ..Choices::default()
            };
            Release::new(minor, &choices)
        };
        let release = emulating(Minor::V1_37, Minor::V1_35).unwrap();
        assert!(!release.is_enabled(Feature::MutatingAdmissionPolicy));
        assert!(release.is_at_least(Minor::V1_37));
        assert!(emulating(Minor::V1_35, Minor::V1_36).is_err());
    }
}
