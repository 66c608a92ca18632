//! The errors of compiling an expression ([`CompileError`]) and of running it ([`EvalError`]).

use skeg_object::Str;

/// How much of a text, or of a line of source, a message quotes.
const MAX_QUOTED: usize = 80;

/// Why an expression does not compile, and where in its source.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (at {line}:{column}{}{excerpt})", if excerpt.is_empty() { "" } else { ": " })]
pub struct CompileError {
    cause: String,
    line: usize,
    column: usize,
    excerpt: String,
    has_wrong_result: bool,
}

/// A compile error at a byte offset. [`Self::locate`] turns it into a [`CompileError`] with a line
/// and column.
pub(crate) struct Issue {
    at: usize,
    cause: String,
    has_wrong_result: bool,
}

pub(crate) fn issue<T>(at: usize, cause: impl Into<String>) -> Result<T, Issue> {
    Err(Issue {
        at,
        cause: cause.into(),
        has_wrong_result: false,
    })
}

impl Issue {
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
                .take_while(|&character| character != '\n')
                .count()
                + 1,
            excerpt: after
                .chars()
                .take_while(|&character| character != '\n')
                .take(MAX_QUOTED / 2)
                .collect(),
        }
    }
}

impl CompileError {
    /// Whether the expression is valid in itself, but its result has the wrong type.
    pub fn has_wrong_result(&self) -> bool {
        self.has_wrong_result
    }
}

/// Why an evaluation gave no result. The message does not quote a string that a function rejected,
/// which may come from a Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// The expression failed, for example on a missing key.
    #[error("{0}")]
    Failed(String),
    /// A mutation has built something that is no patch, or has misnamed one of its literals.
    #[error("type mismatch: {0}")]
    Mismatch(String),
    /// One of a policy's `variables` does not compile, or failed. If one variable failed because it
    /// uses another, this names the innermost.
    #[error(transparent)]
    Variable(Box<VariableError>),
    /// The expression exceeded [`Budget::PER_CALL`](crate::Budget::PER_CALL).
    #[error("actual cost limit exceeded: one expression may cost {limit}")]
    TooCostly {
        /// The most that one expression may cost.
        limit: u64,
    },
    /// The [`Budget`](crate::Budget) that it shares with other expressions ran out.
    #[error("the cost budget that these expressions share has run out")]
    OutOfBudget,
}

impl EvalError {
    /// Whether the evaluation was stopped for its cost. `&&`, `||`, `all` and `exists` can absorb
    /// any other error, but not these.
    pub fn is_cost_limit(&self) -> bool {
        matches!(self, Self::TooCostly { .. } | Self::OutOfBudget)
    }
}

/// Why the variable with this name has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VariableError {
    /// Its expression does not compile.
    #[error("variable '{0}' does not compile: {1}")]
    Compile(Str, CompileError),
    /// Its expression failed, or cost more than one expression may.
    #[error("variable '{0}' failed: {1}")]
    Evaluate(Str, EvalError),
}

impl From<VariableError> for EvalError {
    fn from(error: VariableError) -> Self {
        Self::Variable(Box::new(error))
    }
}

pub(crate) type EvalResult<T> = Result<T, EvalError>;

pub(crate) fn fail<T>(why: impl Into<String>) -> EvalResult<T> {
    Err(EvalError::Failed(why.into()))
}

/// Quotes `text` for a message, truncating it if it is long.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MAX_QUOTED)];
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "…" } else { "" }
    )
}
