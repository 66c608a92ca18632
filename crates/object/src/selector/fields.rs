//! Field selectors, as in the `fieldSelector` parameter of a list or watch. Each kind's strategy
//! says which fields they may name.

use std::fmt;
use std::str::FromStr;

use super::error::{FieldTermError, SelectorError};
use crate::Str;

/// Terms such as `spec.nodeName=a,status.phase!=Failed`, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    /// The terms, in the order in which they were written.
    pub terms: Vec<FieldTerm>,
}

/// One term of a field selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    /// The field's path, such as `spec.nodeName`.
    pub field: Str,
    /// The value to compare it with.
    pub value: Str,
    /// Whether the operator is `!=`.
    pub negated: bool,
}

impl FieldTerm {
    /// Whether a field with this value meets the term.
    pub fn accepts(&self, value: &str) -> bool {
        (self.value == value) != self.negated
    }
}

impl fmt::Display for FieldTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self
            .value
            .replace('\\', r"\\")
            .replace(',', r"\,")
            .replace('=', r"\=");
        write!(
            f,
            "{}{}{value}",
            self.field,
            if self.negated { "!=" } else { "=" }
        )
    }
}

impl FieldSelector {
    /// The one value that `field` must have, if the selector fixes it.
    pub fn exact(&self, field: &str) -> Option<&str> {
        self.terms
            .iter()
            .find(|term| term.field == field && !term.negated)
            .map(|term| term.value.as_str())
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let at_comma = |c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        };
        let terms = text
            .split(at_comma)
            .filter(|term| !term.is_empty())
            .map(term)
            .collect::<Result<_, _>>();
        terms
            .map(|terms| Self { terms })
            .map_err(|error| SelectorError::Field {
                selector: text.to_owned(),
                error,
            })
    }
}

fn term(text: &str) -> Result<FieldTerm, FieldTermError> {
    let (left, right) = text
        .split_once('=')
        .ok_or_else(|| FieldTermError::NoOperator(text.to_owned()))?;
    let (field, raw, negated) = match left.strip_suffix('!') {
        Some(field) => (field, right, true),
        None => (left, right.strip_prefix('=').unwrap_or(right), false),
    };
    let mut value = Str::default();
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars
                .next()
                .filter(|c| "\\,=".contains(*c))
                .ok_or(FieldTermError::InvalidEscape)?,
            '=' => return Err(FieldTermError::UnescapedEquals),
            other => other,
        });
    }
    Ok(FieldTerm {
        field: field.into(),
        value,
        negated,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_split_and_unescaped() {
        let selector: FieldSelector = r"a==1,,b!=x\,y\=,c=".parse().unwrap();
        assert_eq!(
            (
                selector.exact("a"),
                selector.exact("b"),
                selector.exact("c")
            ),
            (Some("1"), None, Some(""))
        );
        assert!(!selector.terms[1].accepts("x,y="));
        assert_eq!(selector.terms[1].to_string(), r"b!=x\,y\=");
    }

    #[test]
    fn malformed_terms_are_refused() {
        for text in ["a", "a=b=c", r"a=\x", "a=\\"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }
}
