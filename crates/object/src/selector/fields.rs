use std::fmt;
use std::str::FromStr;

use super::SelectorError;
use crate::Str;

/// Terms such as `spec.nodeName=a,status.phase!=Failed`, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    pub terms: Vec<FieldTerm>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    pub field: Str,
    pub value: Str,
    pub negated: bool,
}

impl FieldTerm {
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
            .map_err(|why| SelectorError(format!("invalid selector: '{text}'; {why}")))
    }
}

fn term(text: &str) -> Result<FieldTerm, String> {
    let (left, right) = text
        .split_once('=')
        .ok_or_else(|| format!("can't understand '{text}'"))?;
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
                .ok_or("only \\, ',' and = can be escaped")?,
            '=' => return Err("an = in a value must be written \\=".to_owned()),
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
