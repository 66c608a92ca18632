//! Why an expression is refused, or fails.

use crate::Budget;

/// How much of a text, or of a line of source, a message quotes.
const MAX_QUOTED: usize = 80;

/// An expression that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (at {line}:{column}{})", if excerpt.is_empty() { String::new() } else { format!(": {excerpt}") })]
pub struct CompileError {
    cause: String,
    line: usize,
    column: usize,
    excerpt: String,
    has_wrong_result: bool,
}

/// A cause, and the offset in the source where it lies.
pub(crate) struct Flaw {
    at: usize,
    cause: String,
    has_wrong_result: bool,
}

pub(crate) fn flaw<T>(at: usize, cause: impl Into<String>) -> Result<T, Flaw> {
    Err(Flaw {
        at,
        cause: cause.into(),
        has_wrong_result: false,
    })
}

impl Flaw {
    pub(crate) fn wrong_result(cause: String) -> Self {
        Self {
            at: 0,
            cause,
            has_wrong_result: true,
        }
    }
    pub(crate) fn locate(self, source: &str) -> CompileError {
        let (before, after) = source.split_at(source.floor_char_boundary(self.at));
        CompileError {
            cause: self.cause,
            has_wrong_result: self.has_wrong_result,
            line: before.matches('\n').count() + 1,
            column: before
                .chars()
                .rev()
                .take_while(|&letter| letter != '\n')
                .count()
                + 1,
            excerpt: after
                .chars()
                .take_while(|&letter| letter != '\n')
                .take(MAX_QUOTED / 2)
                .collect(),
        }
    }
}

impl CompileError {
    /// Whether the expression is sound, but has another type than is asked for.
    pub fn has_wrong_result(&self) -> bool {
        self.has_wrong_result
    }
}

/// An evaluation that gave no result. It does not quote the text that a function refused, which may
/// be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// The only sort that `&&`, `||`, `all` and `exists` can overlook.
    #[error("{0}")]
    Failed(String),
    #[error(
        "actual cost limit exceeded: one expression may cost {}",
        Budget::PER_CALL
    )]
    TooCostly,
    #[error("the cost budget that these expressions share has run out")]
    OutOfBudget,
}

pub(crate) type Outcome<T> = Result<T, EvalError>;

pub(crate) fn fail<T>(why: impl Into<String>) -> Outcome<T> {
    Err(EvalError::Failed(why.into()))
}

/// `text` in quotes, cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MAX_QUOTED)];
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "…" } else { "" }
    )
}
