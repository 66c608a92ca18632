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

/// The standard of each mode in one namespace.
pub(super) struct Policy {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
    /// What is wrong with the labels.
    pub errors: Errors,
}

impl Policy {
    pub(super) fn of(namespace: &Value) -> Self {
        let mut labels = Labels {
            namespace,
            errors: Errors::new(),
        };
        // An enforced level that cannot be parsed must not let more pods in.
        let level = labels
            .level("pod-security.kubernetes.io/enforce", Level::Restricted)
            .unwrap_or(Level::Privileged);
        let version = labels
            .version("pod-security.kubernetes.io/enforce-version")
            .unwrap_or(Standard::LATEST);
        let audit = Standard {
            level: labels
                .level("pod-security.kubernetes.io/audit", Level::Privileged)
                .unwrap_or(Level::Privileged),
            version: labels
                .version("pod-security.kubernetes.io/audit-version")
                .unwrap_or(Standard::LATEST),
        };
        let warn_level = labels.level("pod-security.kubernetes.io/warn", Level::Privileged);
        let warn_version = labels.version("pod-security.kubernetes.io/warn-version");
        let warn = match warn_level {
            Some(level) => Standard {
                level,
                version: warn_version.unwrap_or(Standard::LATEST),
            },
            // Without a level of its own, `warn` follows `enforce`.
            None => Standard {
                level,
                version: warn_version.unwrap_or(version),
            },
        };
        Self {
            enforce: Standard { level, version },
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
        let parse = |text: &str| {
            LEVELS
                .iter()
                .find(|(name, _)| *name == text)
                .map(|&(_, level)| level)
        };
        self.read(
            key,
            parse,
            if_invalid,
            "must be one of privileged, baseline, restricted",
        )
    }

    fn version(&mut self, key: &str) -> Option<u64> {
        let parse = |text: &str| match text {
            "latest" => Some(Standard::LATEST),
            _ => text
                .strip_prefix("v1.")?
                .parse()
                .ok()
                .filter(|minor| text == format!("v1.{minor}")),
        };
        self.read(
            key,
            parse,
            Standard::LATEST,
            r#"must be "latest" or "v1.x""#,
        )
    }

    /// Returns `None` if the label is not set, and `if_invalid` if it cannot be parsed.
    fn read<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Option<T>,
        if_invalid: T,
        rule: &str,
    ) -> Option<T> {
        let text = self.namespace.label(key)?;
        Some(parse(text).unwrap_or_else(|| {
            self.errors
                .push(Path::from("metadata.labels").key(key).invalid(text, rule));
            if_invalid
        }))
    }
}
