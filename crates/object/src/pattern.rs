//! Regular expressions in Go's syntax (RE2), for a CRD's `pattern` and CEL's `matches`. They are
//! translated for the `regex` crate, and measured first so that a huge one is rejected before it is
//! compiled.

mod translate;

use std::fmt;
use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};
use translate::{MAX_REPEAT, MAX_STATES, translate};

use crate::Str;

const MAX_COMPILED_BYTES: usize = 32 << 20;

/// Why a regular expression cannot be used. Each message is one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// It is not in Go's syntax, or has too many large classes to be read quickly.
    #[error("{0}")]
    Translate(&'static str),
    /// The `regex` crate rejects the translated expression.
    #[error("{0}")]
    Compile(String),
    /// Its nested repetitions exceed Go's limit.
    #[error("nested repeat counts multiply to more than {MAX_REPEAT}")]
    NestedRepeats,
    /// It expands to this many states, which is too many.
    #[error("it expands to {0} states, and the limit is {MAX_STATES}")]
    TooManyStates(u64),
}

/// A regular expression that is compiled when it is first needed.
#[derive(Debug)]
pub struct Pattern {
    source: Str,
    compiled: OnceLock<Result<Box<Regex>, PatternError>>,
}

/// The size of an expression with its repetitions written out.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatternSize {
    /// The number of characters and classes. Matching takes at most this many steps for each byte
    /// of text.
    pub positions: u64,
    /// The number of characters, and of ranges within classes. Compiling takes time and memory in
    /// proportion.
    pub states: u64,
    repeats: u64,
}

impl Pattern {
    /// Wraps an expression, without checking it.
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            compiled: OnceLock::new(),
        }
    }

    /// Checks an expression and measures its size, which is far cheaper than compiling it.
    pub fn measure(source: &str) -> Result<PatternSize, PatternError> {
        let (translated, effort) = translate(source).map_err(PatternError::Translate)?;
        let mut size = PatternSize::of(&regex_syntax::parse(&translated).map_err(compile_error)?);
        size.states = size.states.max(effort);
        if size.repeats > MAX_REPEAT.into() {
            return Err(PatternError::NestedRepeats);
        }
        if size.states > MAX_STATES {
            return Err(PatternError::TooManyStates(size.states));
        }
        Ok(size)
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The compiled expression. The first call compiles it.
    pub fn regex(&self) -> Result<&Regex, &PatternError> {
        let compile = || {
            let (translated, _) = translate(&self.source).map_err(PatternError::Translate)?;
            let regex = RegexBuilder::new(&translated)
                .size_limit(MAX_COMPILED_BYTES)
                .build();
            regex.map(Box::new).map_err(compile_error)
        };
        self.compiled.get_or_init(compile).as_deref()
    }

    /// Whether the expression matches anywhere in `text`. One that does not compile matches
    /// nothing.
    pub fn matches(&self, text: &str) -> bool {
        self.regex().is_ok_and(|regex| regex.is_match(text))
    }
}

impl PatternSize {
    fn of(node: &Hir) -> Self {
        let leaf = |positions: usize, states: usize| Self {
            positions: positions as u64,
            states: states as u64,
            repeats: 1,
        };
        match node.kind() {
            HirKind::Empty | HirKind::Look(_) => leaf(1, 1),
            HirKind::Literal(literal) => leaf(literal.0.len(), literal.0.len()),
            HirKind::Class(Class::Unicode(class)) => leaf(1, class.ranges().len()),
            HirKind::Class(Class::Bytes(class)) => leaf(1, class.ranges().len()),
            HirKind::Capture(group) => Self::of(&group.sub),
            HirKind::Repetition(repetition) => {
                let times = |count: u64| {
                    count.saturating_mul(repetition.max.unwrap_or(repetition.min).max(1).into())
                };
                let Self {
                    positions,
                    states,
                    repeats,
                } = Self::of(&repetition.sub);
                Self {
                    positions: times(positions),
                    states: times(states),
                    repeats: times(repeats),
                }
            }
            HirKind::Concat(parts) | HirKind::Alternation(parts) => parts
                .iter()
                .map(Self::of)
                .fold(Self::default(), |sum, part| Self {
                    positions: sum.positions.saturating_add(part.positions),
                    states: sum.states.saturating_add(part.states),
                    repeats: sum.repeats.max(part.repeats),
                }),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.compiled.get() {
            Some(Err(why)) => write!(f, "'{}', which cannot be used: {why}", self.source),
            _ => write!(f, "'{}'", self.source),
        }
    }
}

/// Keeps only the last line of an error from the `regex` crate. The lines before it quote the
/// translated expression, which the user never wrote.
fn compile_error(error: impl fmt::Display) -> PatternError {
    let message = error.to_string();
    let last_line = message.lines().last().unwrap_or_default();
    PatternError::Compile(last_line.trim_start_matches("error: ").to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_go() {
        for (pattern, matching, other) in [
            (r"^\d\w$", "1a", "١é"),
            (r"^\Q.*\E+$", ".**", "ab"),
            (r"^a{,2}{x}$", "a{,2}{x}", "aa"),
            (r"^[\w-.]+$", "a-.", "a,"),
            (r"^[][a&&b~~]+$", "[]&~", "c"),
            (r"^[^[:digit:]\s]\<\101\x42$", "x<AB", "1<AB"),
            (r"^(?P<n>a)(?P<n>\p{^Greek})\b", "ab", "aβ"),
        ] {
            let compiled = Pattern::new(pattern);
            assert!(
                compiled.matches(matching) && !compiled.matches(other),
                "{pattern}"
            );
        }
        for pattern in [
            "(?=a)",
            "(?x)a",
            r"(a)\1",
            "a**",
            "a{1001}",
            r"\u0041",
            "[a",
            "[z-a]",
            "*",
            "(a{50}){50}",
            r"\pL{999}",
        ] {
            assert!(Pattern::measure(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_is_slow_to_read_is_refused_unread() {
        for pattern in [
            r"\pL".repeat(2000),
            r"(?i)[\x00-\x{10FFFF}]".repeat(50),
            r"(?i)[\D]".repeat(50),
        ] {
            assert_eq!(
                Pattern::measure(&pattern).unwrap_err().to_string(),
                "it has too many large classes"
            );
        }
    }
}
