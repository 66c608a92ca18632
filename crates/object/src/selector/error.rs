//! The errors of parsing a selector. Clients see their messages in a 400 Bad Request.

use thiserror::Error;

use crate::Str;

/// Why a selector does not parse.
#[derive(Debug, PartialEq, Eq, Error)]
pub enum SelectorError {
    /// A label selector has an invalid requirement.
    #[error("unable to parse requirement: {0}")]
    Label(RequirementError),
    /// A field selector has an invalid term.
    #[error("invalid selector: '{selector}'; {error}")]
    Field {
        /// The whole selector.
        selector: String,
        /// What is wrong with the term.
        error: FieldTermError,
    },
}

// Not `#[from]`, which would make it a source: the message already includes it.
impl From<RequirementError> for SelectorError {
    fn from(error: RequirementError) -> Self {
        Self::Label(error)
    }
}

/// Why a requirement of a label selector is invalid.
#[derive(Debug, PartialEq, Eq, Error)]
pub enum RequirementError {
    /// The key is not a qualified name, for the given reason.
    #[error("key {0:?}: {1}")]
    InvalidKey(Str, &'static str),
    /// A value is not a label value, for the given reason.
    #[error("value {0:?}: {1}")]
    InvalidValue(Str, &'static str),
    /// The key has the operator `In` or `NotIn`, and no values.
    #[error("key {0:?} needs values")]
    MissingValues(Str),
    /// The key has the operator `Exists` or `DoesNotExist`, and values.
    #[error("key {0:?} takes no values")]
    UnexpectedValues(Str),
    /// The key has the operator `>` or `<`, and a value that is not an integer.
    #[error("key {0:?} can only be compared with an integer")]
    NotAnInteger(Str),
    /// An entry of `matchExpressions` has this operator, which does not exist.
    #[error("{0:?} is not an operator")]
    UnknownOperator(Str),
    /// The parser found the first token where it expected the second.
    #[error("found '{0}', expected: {1}")]
    UnexpectedToken(Str, &'static str),
    /// The parser found this token after `in` or `notin`.
    #[error("found '{0}' expected: '('")]
    MissingParenthesis(Str),
}

/// Why a term of a field selector is invalid.
#[derive(Debug, PartialEq, Eq, Error)]
pub enum FieldTermError {
    /// The term has no `=`.
    #[error("can't understand '{0}'")]
    NoOperator(String),
    /// A backslash precedes a character that cannot be escaped.
    #[error("only \\, ',' and = can be escaped")]
    InvalidEscape,
    /// The value has an `=` without a backslash.
    #[error("an = in a value must be written \\=")]
    UnescapedEquals,
}
