//! Reads a namespace's `pod-security.kubernetes.io` labels: a level and a version for each of the
//! modes `enforce`, `audit` and `warn`.

use std::fmt;

use skeg_object::{Errors, Path, Value};

/// The levels of the Pod Security Standards, from the most permissive on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Privileged,
    Baseline,
    Restricted,
}

const LEVELS: [(&str, Level); 3] = [
    ("privileged", Level::Privileged),
    ("baseline", Level::Baseline),
    ("restricted", Level::Restricted),
];

/// A level as it was defined in one version. It is printed as `baseline:v1.29`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Standard {
    pub level: Level,
    /// The `x` of `v1.x`, or [`Self::LATEST`].
    pub version: u64,
}

impl Standard {
    pub(super) const LATEST: u64 = u64::MAX;
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (level, _) = LEVELS[self.level as usize];
        match self.version {
            Self::LATEST => write!(f, "{level}:latest"),
            minor => write!(f, "{level}:v1.{minor}"),
        }
    }
}

/// The standard of each mode.
#[derive(Clone, Copy, Default)]
pub(super) struct Modes {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
}

impl Default for Standard {
    fn default() -> Self {
        Self {
            level: Level::Privileged,
            version: Self::LATEST,
        }
    }
}

/// What a level or a version must look like.
#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("must be one of privileged, baseline, restricted")]
    Level,
    #[error(r#"must be "latest" or "v1.x""#)]
    Version,
}

pub(super) fn parse_level(text: &str) -> Result<Level, ParseError> {
    let found = LEVELS.iter().find(|(name, _)| *name == text);
    found.map(|&(_, level)| level).ok_or(ParseError::Level)
}

pub(super) fn parse_version(text: &str) -> Result<u64, ParseError> {
    if text == "latest" {
        return Ok(Standard::LATEST);
    }
    let minor = text
        .strip_prefix("v1.")
        .and_then(|minor| minor.parse().ok());
    minor
        .filter(|minor| text == format!("v1.{minor}"))
        .ok_or(ParseError::Version)
}

/// The standard of each mode in one namespace.
pub(super) struct Policy {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
    /// What is wrong with the labels.
    pub errors: Errors,
}

impl Policy {
    /// `defaults` holds where the namespace has no label.
    pub(super) fn of(namespace: &Value, defaults: Modes) -> Self {
        let mut labels = Labels {
            namespace,
            errors: Errors::new(),
        };
        // An enforced level that cannot be parsed must not let more pods in.
        let enforce_level = labels.level("pod-security.kubernetes.io/enforce", Level::Restricted);
        let enforce = Standard {
            level: enforce_level.unwrap_or(defaults.enforce.level),
            version: labels
                .version("pod-security.kubernetes.io/enforce-version")
                .unwrap_or(defaults.enforce.version),
        };
        let audit = Standard {
            level: labels
                .level("pod-security.kubernetes.io/audit", Level::Privileged)
                .unwrap_or(defaults.audit.level),
            version: labels
                .version("pod-security.kubernetes.io/audit-version")
                .unwrap_or(defaults.audit.version),
        };
        let warn_level = labels.level("pod-security.kubernetes.io/warn", Level::Privileged);
        let warn_version = labels.version("pod-security.kubernetes.io/warn-version");
        // Without a level of its own, `warn` follows a stricter label for `enforce`.
        let follows_enforce = warn_level.is_none() && enforce_level > Some(defaults.warn.level);
        let fallback = if follows_enforce {
            enforce
        } else {
            defaults.warn
        };
        let warn = Standard {
            level: warn_level.unwrap_or(fallback.level),
            version: warn_version.unwrap_or(fallback.version),
        };
        Self {
            enforce,
            audit,
            warn,
            errors: labels.errors,
        }
    }
}

/// Parses a namespace's labels, and collects the errors.
struct Labels<'a> {
    namespace: &'a Value,
    errors: Errors,
}

impl Labels<'_> {
    fn level(&mut self, key: &str, if_invalid: Level) -> Option<Level> {
        self.read(key, parse_level, if_invalid)
    }

    fn version(&mut self, key: &str) -> Option<u64> {
        self.read(key, parse_version, Standard::LATEST)
    }

    /// Returns `None` if the label is not set, and `if_invalid` if it cannot be parsed.
    fn read<T>(
        &mut self,
        key: &str,
        parse: fn(&str) -> Result<T, ParseError>,
        if_invalid: T,
    ) -> Option<T> {
        let text = self.namespace.label(key)?;
        Some(parse(text).unwrap_or_else(|rule| {
            let path = Path::from("metadata.labels").key(key);
            self.errors.push(path.invalid(text, rule.to_string()));
            if_invalid
        }))
    }
}
