//! Regular expressions in Go's syntax.

mod translate;

use std::fmt;
use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};
use translate::translate;

use crate::Str;

/// Go's limit on `{n,m}`, and on the product of nested ones.
const MAX_REPEAT: u32 = 1000;

/// Enough for a few hundred repetitions of a Unicode class, which real CRDs have.
const MAX_STATES: u64 = 500_000;
const MAX_COMPILED_BYTES: usize = 32 << 20;

/// An expression that is compiled when it is first needed.
#[derive(Debug)]
pub struct Pattern {
    source: Str,
    compiled: OnceLock<Result<Box<Regex>, String>>,
}

/// The size of an expression with its repetitions written out.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatternSize {
    /// Letters and classes. Matching takes at most this many steps for each byte of text.
    pub positions: u64,
    /// Letters and the ranges within classes. Compiling takes time and memory in proportion.
    pub states: u64,
    repeats: u64,
}

impl Pattern {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            compiled: OnceLock::new(),
        }
    }

    /// Checks an expression, or says in one line what is wrong with it. Far cheaper than compiling.
    pub fn measure(source: &str) -> Result<PatternSize, String> {
        let (translated, effort) = translate(source)?;
        let mut size = PatternSize::of(&regex_syntax::parse(&translated).map_err(last_line)?);
        size.states = size.states.max(effort);
        if size.repeats > MAX_REPEAT.into() {
            Err(format!(
                "nested repeat counts multiply to more than {MAX_REPEAT}"
            ))
        } else if size.states > MAX_STATES {
            Err(format!(
                "it expands to {} states, and the limit is {MAX_STATES}",
                size.states
            ))
        } else {
            Ok(size)
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn regex(&self) -> Result<&Regex, &str> {
        let compile = || {
            let mut builder = RegexBuilder::new(&translate(&self.source)?.0);
            builder
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .map(Box::new)
                .map_err(last_line)
        };
        self.compiled
            .get_or_init(compile)
            .as_deref()
            .map_err(String::as_str)
    }

    /// Nothing matches a pattern that does not compile.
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

/// The lines before it draw the translated expression, which the user never wrote.
fn last_line(error: impl fmt::Display) -> String {
    error
        .to_string()
        .lines()
        .last()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .to_owned()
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
                Pattern::measure(&pattern).unwrap_err(),
                "it has too many large classes"
            );
        }
    }
}
