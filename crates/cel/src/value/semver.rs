//! Semantic versions, which the semver library makes and a device's attributes can hold.

/// A semantic version. The fields are in order of precedence, which the derived order relies on.
/// Build metadata does not affect precedence, and is dropped.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub(crate) numbers: [u64; 3],
    released: bool,
    pub(crate) prerelease: Vec<Identifier>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Identifier {
    Number(u64),
    Word(String),
}

impl Version {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (text, build) = text.split_once('+').unwrap_or((text, "none"));
        let (core, prerelease) = match text.split_once('-') {
            Some((core, prerelease)) => (
                core,
                prerelease
                    .split('.')
                    .map(identifier)
                    .collect::<Option<_>>()?,
            ),
            None => (text, Vec::new()),
        };
        let numbers = core
            .split('.')
            .map(number)
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()?;
        build.split('.').all(is_word).then_some(Self {
            numbers,
            released: prerelease.is_empty(),
            prerelease,
        })
    }
}

fn number(digits: &str) -> Option<u64> {
    digits
        .parse()
        .ok()
        .filter(|number: &u64| number.to_string() == digits)
}

fn is_word(part: &str) -> bool {
    !part.is_empty()
        && part
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn identifier(part: &str) -> Option<Identifier> {
    if part.bytes().all(|byte| byte.is_ascii_digit()) {
        number(part).map(Identifier::Number)
    } else {
        is_word(part).then(|| Identifier::Word(part.into()))
    }
}
