//! The minor versions of Kubernetes that Skeg can be.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

/// A minor version of Kubernetes, such as 1.35.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Minor {
    /// Kubernetes 1.34.
    V1_34 = 34,
    /// Kubernetes 1.35.
    V1_35,
    /// Kubernetes 1.36.
    V1_36,
    /// Kubernetes 1.37.
    V1_37,
}

/// A version that Skeg cannot be.
#[derive(Debug, thiserror::Error)]
#[error("Skeg can be Kubernetes {}, and not {:?}", Minor::ALL.iter().join(", "), .0)]
pub struct UnknownMinor(String);

impl Minor {
    /// Every version, the oldest first.
    pub const ALL: [Self; 4] = [Self::V1_34, Self::V1_35, Self::V1_36, Self::V1_37];
    /// The oldest version.
    pub const OLDEST: Self = Self::ALL[0];
    /// The newest version.
    pub const NEWEST: Self = Self::ALL[Self::ALL.len() - 1];
    /// The version of a new cluster whose user names none.
    pub const DEFAULT: Self = Self::V1_37;

    /// The 35 of 1.35.
    pub const fn number(self) -> u8 {
        self as u8
    }

    /// The version with this [number](Self::number), if Skeg can be it.
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|minor| minor.number() == number)
    }

    /// The version with this [number](Self::number), or else the nearest that Skeg can be.
    pub fn nearest_to(number: u8) -> Self {
        let reached = Self::ALL
            .into_iter()
            .rfind(|minor| minor.number() <= number);
        reached.unwrap_or(Self::OLDEST)
    }

    /// The patch release that Skeg is compared with, and reports as its own.
    pub const fn patch_release(self) -> &'static str {
        match self {
            Self::V1_34 => "v1.34.3",
            Self::V1_35 => "v1.35.12",
            Self::V1_36 => "v1.36.8",
            Self::V1_37 => "v1.37.2",
        }
    }

    /// The `gitVersion` of `/version`, such as `v1.34.3+skeg.0.1.0`.
    pub fn git_version(self) -> String {
        let skeg = env!("CARGO_PKG_VERSION");
        format!("{}+skeg.{skeg}", self.patch_release())
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.number())
    }
}

/// Reads `1.35`. People also write `v1.35` and `1.35.2`, and setup-envtest's `1.35.x`. Skeg has one
/// behaviour for all patch releases of a version.
impl FromStr for Minor {
    type Err = UnknownMinor;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let version = text.trim();
        let version = version.strip_prefix('v').unwrap_or(version);
        let number = match version.split('.').collect::<Vec<_>>()[..] {
            ["1", number] | ["1", number, "x"] => number.parse().ok(),
            ["1", number, patch] if patch.parse::<u16>().is_ok() => number.parse().ok(),
            _ => None,
        };
        number
            .and_then(Self::from_number)
            .ok_or_else(|| UnknownMinor(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_as_people_write_it() {
        for text in ["1.35", "v1.35", "1.35.2", "v1.35.0", "1.35.x", " 1.35\r"] {
            assert_eq!(text.parse::<Minor>().unwrap(), Minor::V1_35, "{text:?}");
        }
    }

    #[test]
    fn any_other_version_is_refused_with_those_that_exist() {
        for text in [
            "1.33", "1.38", "35", "2.35", "1.35.", "1.35.2.1", "", "latest",
        ] {
            assert_eq!(
                text.parse::<Minor>().unwrap_err().to_string(),
                format!("Skeg can be Kubernetes 1.34, 1.35, 1.36, 1.37, and not {text:?}")
            );
        }
    }
}
