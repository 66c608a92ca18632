//! Versions as semver.org defines them, which device attributes and LeaseCandidates hold.

use std::cmp::Ordering;

/// A version's place in the order of versions. Build metadata has no part in that.
#[derive(Default, PartialEq, Eq)]
pub struct Version<'a> {
    /// The major, minor and patch numbers.
    release: [Identifier<'a>; 3],
    prerelease: Vec<Identifier<'a>>,
}

/// One of the dot-separated parts. Numbers come before words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier<'a> {
    /// The count of digits, and the digits. That sorts numbers of any size.
    Number(usize, &'a str),
    Word(&'a str),
}

impl Default for Identifier<'_> {
    fn default() -> Self {
        Self::Number(1, "0")
    }
}

impl<'a> Identifier<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        if !is_word(text) {
            return None;
        }
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(Self::Word(text));
        }
        let is_padded = text.len() > 1 && text.starts_with('0');
        (!is_padded).then_some(Self::Number(text.len(), text))
    }

    fn parse_all(text: &'a str) -> Option<Vec<Self>> {
        text.split('.').map(Self::parse).collect()
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl<'a> Version<'a> {
    /// Parses a version such as `1.2.3-rc.1+build.5`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, build) = text.split_once('+').unwrap_or((text, "0"));
        let (release, prerelease) = match text.split_once('-') {
            Some((release, prerelease)) => (release, Identifier::parse_all(prerelease)?),
            None => (text, Vec::new()),
        };
        let release: [Identifier<'_>; 3] = Identifier::parse_all(release)?.try_into().ok()?;
        let is_numeric = release
            .iter()
            .all(|part| matches!(part, Identifier::Number(..)));
        (is_numeric && build.split('.').all(is_word)).then_some(Self {
            release,
            prerelease,
        })
    }
}

/// A prerelease is older than its release.
impl Ord for Version<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let is_final = |version: &Self| version.prerelease.is_empty();
        (self.release.cmp(&other.release))
            .then(is_final(self).cmp(&is_final(other)))
            .then(self.prerelease.cmp(&other.prerelease))
    }
}

impl PartialOrd for Version<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_the_specification_says() {
        let texts = ["1.9.0", "1.10.0-2", "1.10.0-a", "1.10.0-a.1", "1.10.0+b"];
        let versions = texts.map(|text| Version::parse(text).unwrap());
        for pair in versions.windows(2) {
            assert!(pair[0] < pair[1]);
            assert!(pair[1] > pair[0]);
        }
        for text in ["1.2", "v1.2.3", "1.02.3", "1.2.3-", "1.2.3-01", "1.2.3+"] {
            assert!(Version::parse(text).is_none(), "{text}");
        }
    }
}
