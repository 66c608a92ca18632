//! Feature gates: each one's stage and default in each release, and what `--feature-gates` makes of
//! them. The build script generates [`Feature`] from `features.txt`, which `tools/facts` writes.

use itertools::Itertools;

use crate::Minor;

include!(concat!(env!("OUT_DIR"), "/features.rs"));

/// One feature gate, in all releases.
struct Gate {
    feature: Feature,
    name: &'static str,
    /// The oldest entry comes first.
    history: &'static [Spec],
}

/// What a feature gate is in a run of releases, like upstream's `FeatureSpec`.
#[derive(Debug)]
pub struct Spec {
    since: Minor,
    until: Minor,
    /// How mature the feature is.
    pub stage: Stage,
    /// Whether the gate is on unless `--feature-gates` says otherwise.
    pub is_on_by_default: bool,
    /// Whether the gate cannot be switched from its default.
    pub is_locked: bool,
    /// The gates that must be on while this one is.
    pub needs: &'static [Feature],
}

/// How mature a feature is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Off by default, and switched by `AllAlpha`.
    Alpha,
    /// Switched by `AllBeta`.
    Beta,
    /// Generally available.
    Stable,
    /// On its way out.
    Deprecated,
}

impl Feature {
    /// Every gate of any release, sorted by name.
    pub fn all() -> impl Iterator<Item = Self> {
        GATES.iter().map(|gate| gate.feature)
    }

    /// The gate that upstream calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        let at = GATES.binary_search_by(|gate| gate.name.cmp(name)).ok()?;
        Some(GATES[at].feature)
    }

    /// Upstream's name for the gate.
    pub fn name(self) -> &'static str {
        GATES[self as usize].name
    }

    /// What the gate is in a release, if that has it.
    pub fn spec(self, minor: Minor) -> Option<&'static Spec> {
        self.last_spec(minor).filter(|spec| minor <= spec.until)
    }

    /// What the gate is in a release, or what it was before it was removed.
    fn last_spec(self, minor: Minor) -> Option<&'static Spec> {
        let history = GATES[self as usize].history;
        history.iter().rfind(|spec| spec.since <= minor)
    }
}

/// Why the settings of `--feature-gates` are refused.
#[derive(Debug, thiserror::Error)]
pub enum FeatureGateError {
    /// The release has no such gate.
    #[error("unrecognized feature gate in Kubernetes {minor}: {name:?}")]
    Unrecognized {
        /// The name that was given.
        name: String,
        /// The release.
        minor: Minor,
    },
    /// The gate cannot be switched any more.
    #[error("cannot set feature gate {feature:?} to {wanted}, feature is locked to {}", !.wanted)]
    Locked {
        /// The gate.
        feature: Feature,
        /// The value that was given.
        wanted: bool,
    },
    /// A gate is on while some that it needs are off.
    #[error(
        "{feature:?} is enabled, but depends on features that are disabled: [{}]",
        .disabled.iter().map(|needed| needed.name()).join(" ")
    )]
    MissingDependencies {
        /// The gate that is on.
        feature: Feature,
        /// The gates that it needs, and that are off.
        disabled: Vec<Feature>,
    },
}

/// Whether each gate is on.
#[derive(PartialEq, Eq)]
pub(crate) struct FeatureGates([bool; COUNT]);

impl FeatureGates {
    /// The defaults of a release. A gate that does not exist yet is off, and one that has been
    /// removed keeps its last default, as the code behind it does.
    pub(crate) fn defaults(minor: Minor) -> Self {
        Self(std::array::from_fn(|at| {
            let spec = GATES[at].feature.last_spec(minor);
            spec.is_some_and(|spec| spec.is_on_by_default)
        }))
    }

    /// The defaults with the settings of `--feature-gates` applied. `AllAlpha` and `AllBeta` yield
    /// to a setting that names a gate, wherever it stands.
    pub(crate) fn with(
        minor: Minor,
        settings: &[(String, bool)],
    ) -> Result<Self, FeatureGateError> {
        let mut gates = Self::defaults(minor);
        let mut single = Vec::new();
        for (name, wanted) in settings {
            match name.as_str() {
                "AllAlpha" => gates.set_stage(minor, Stage::Alpha, *wanted),
                "AllBeta" => gates.set_stage(minor, Stage::Beta, *wanted),
                _ => single.push((name, *wanted)),
            }
        }
        for (name, wanted) in single {
            gates.set(minor, name, wanted)?;
        }
        gates.check_dependencies(minor)?;
        Ok(gates)
    }

    #[inline]
    pub(crate) fn is_enabled(&self, feature: Feature) -> bool {
        self.0[feature as usize]
    }

    fn set_stage(&mut self, minor: Minor, stage: Stage, wanted: bool) {
        for feature in Feature::all() {
            if feature.spec(minor).is_some_and(|spec| spec.stage == stage) {
                self.0[feature as usize] = wanted;
            }
        }
    }

    fn set(&mut self, minor: Minor, name: &str, wanted: bool) -> Result<(), FeatureGateError> {
        let found = Feature::named(name).and_then(|feature| Some((feature, feature.spec(minor)?)));
        let Some((feature, spec)) = found else {
            let name = name.to_owned();
            return Err(FeatureGateError::Unrecognized { name, minor });
        };
        if spec.is_locked && spec.is_on_by_default != wanted {
            return Err(FeatureGateError::Locked { feature, wanted });
        }
        self.0[feature as usize] = wanted;
        Ok(())
    }

    fn check_dependencies(&self, minor: Minor) -> Result<(), FeatureGateError> {
        for feature in Feature::all().filter(|feature| self.is_enabled(*feature)) {
            let needs = feature.spec(minor).map_or(&[][..], |spec| spec.needs);
            let mut disabled = needs.to_vec();
            disabled.retain(|needed| !self.is_enabled(*needed));
            if !disabled.is_empty() {
                return Err(FeatureGateError::MissingDependencies { feature, disabled });
            }
        }
        Ok(())
    }
}
