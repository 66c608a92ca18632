//! Label selectors, parsed from a string such as `tier in (web),!canary` or from a `LabelSelector`
//! inside an object.

use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;

use super::error::{RequirementError, SelectorError};
use crate::{Str, Value, names};

/// Requirements on labels, all of which must hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector {
    /// Sorted by key.
    requirements: Vec<Requirement>,
}

/// One requirement on the value of a label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// The label's key.
    pub key: Str,
    /// How the label is compared with `values`.
    pub operator: Operator,
    /// The values, which must be sorted.
    pub values: Vec<Str>,
}

/// The operator of a [`Requirement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `key=value`.
    Equals,
    /// `key!=value`, which also matches if the label is missing.
    NotEquals,
    /// `key in (a,b)`.
    In,
    /// `key notin (a,b)`, which also matches if the label is missing.
    NotIn,
    /// `key`.
    Exists,
    /// `!key`.
    DoesNotExist,
    /// `key>1`.
    GreaterThan,
    /// `key<1`.
    LessThan,
}

impl Requirement {
    fn new(key: &str, operator: Operator, mut values: Vec<Str>) -> Result<Self, RequirementError> {
        names::qualified_name(key).map_err(|why| RequirementError::InvalidKey(key.into(), why))?;
        for value in &values {
            names::label_value(value)
                .map_err(|why| RequirementError::InvalidValue(value.clone(), why))?;
        }
        values.sort();
        match operator {
            Operator::In | Operator::NotIn if values.is_empty() => {
                Err(RequirementError::MissingValues(key.into()))
            }
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => {
                Err(RequirementError::UnexpectedValues(key.into()))
            }
            Operator::GreaterThan | Operator::LessThan
                if values.iter().any(|value| value.parse::<i64>().is_err()) =>
            {
                Err(RequirementError::NotAnInteger(key.into()))
            }
            _ => Ok(Self {
                key: key.into(),
                operator,
                values,
            }),
        }
    }

    /// Whether a label with this value meets the requirement. `None` stands for a missing label.
    pub fn accepts(&self, label: Option<&str>) -> bool {
        let listed = || {
            label.is_some_and(|label| {
                self.values
                    .binary_search_by(|v| v.as_str().cmp(label))
                    .is_ok()
            })
        };
        let numbers = || {
            Some((
                label?.parse::<i64>().ok()?,
                self.values.first()?.parse::<i64>().ok()?,
            ))
        };
        match self.operator {
            Operator::Equals | Operator::In => listed(),
            Operator::NotEquals | Operator::NotIn => !listed(),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(label, bound)| label > bound),
            Operator::LessThan => numbers().is_some_and(|(label, bound)| label < bound),
        }
    }
}

impl LabelSelector {
    fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Self { requirements }
    }

    /// Reads a `LabelSelector` inside an object: its `matchLabels` and `matchExpressions`.
    pub fn from_value(selector: &Value) -> Result<Self, SelectorError> {
        let mut requirements = Vec::new();
        for (key, value) in selector["matchLabels"].entries() {
            requirements.push(Requirement::new(
                key,
                Operator::Equals,
                vec![value.text().into()],
            )?);
        }
        for expression in selector["matchExpressions"].items() {
            let operator = match expression["operator"].text() {
                "In" => Operator::In,
                "NotIn" => Operator::NotIn,
                "Exists" => Operator::Exists,
                "DoesNotExist" => Operator::DoesNotExist,
                other => return Err(RequirementError::UnknownOperator(other.into()).into()),
            };
            let values = expression["values"].items().iter();
            let values = values.map(|value| value.text().into()).collect();
            requirements.push(Requirement::new(
                expression["key"].text(),
                operator,
                values,
            )?);
        }
        Ok(Self::new(requirements))
    }

    /// The requirements, sorted by key.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// Whether the selector has no requirements, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// Whether an object's labels meet all requirements. `label` looks up one of them by its key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.accepts(label(&requirement.key)))
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        Ok(Self::new(Parser(Tokens(text).peekable()).selector()?))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, requirement) in self.requirements.iter().enumerate() {
            let Requirement {
                key,
                operator,
                values,
            } = requirement;
            let comma = if index > 0 { "," } else { "" };
            let values = values.join(",");
            match operator {
                Operator::Equals => write!(f, "{comma}{key}={values}"),
                Operator::NotEquals => write!(f, "{comma}{key}!={values}"),
                Operator::In => write!(f, "{comma}{key} in ({values})"),
                Operator::NotIn => write!(f, "{comma}{key} notin ({values})"),
                Operator::Exists => write!(f, "{comma}{key}"),
                Operator::DoesNotExist => write!(f, "{comma}!{key}"),
                Operator::GreaterThan => write!(f, "{comma}{key}>{values}"),
                Operator::LessThan => write!(f, "{comma}{key}<{values}"),
            }?;
        }
        Ok(())
    }
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let rest = self.0.trim_start_matches(SPACES);
        let length = match rest.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
            Some(0) => 1,
            end => end.unwrap_or(rest.len()),
        };
        self.0 = &rest[length..];
        (length > 0).then(|| &rest[..length])
    }
}

struct Parser<'a>(Peekable<Tokens<'a>>);

impl<'a> Parser<'a> {
    fn selector(mut self) -> Result<Vec<Requirement>, RequirementError> {
        let mut requirements = Vec::new();
        while self.0.peek().is_some() {
            if !requirements.is_empty() {
                self.expect(",", "','")?;
            }
            requirements.push(self.requirement()?);
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Result<Requirement, RequirementError> {
        let negated = self.take("!");
        let key = self
            .word()
            .ok_or_else(|| self.unexpected("!, identifier, or 'end of string'"))?;
        let operator = match self.0.peek().copied() {
            _ if negated => return Requirement::new(key, Operator::DoesNotExist, Vec::new()),
            None | Some(",") => return Requirement::new(key, Operator::Exists, Vec::new()),
            Some("=" | "==") => Operator::Equals,
            Some("!=") => Operator::NotEquals,
            Some(">") => Operator::GreaterThan,
            Some("<") => Operator::LessThan,
            Some("in") => Operator::In,
            Some("notin") => Operator::NotIn,
            Some(_) => return Err(self.unexpected("in, notin, =, ==, !=, gt, lt")),
        };
        self.0.next();
        let values = if matches!(operator, Operator::In | Operator::NotIn) {
            self.set()?
        } else {
            vec![self.value()]
        };
        Requirement::new(key, operator, values)
    }

    fn set(&mut self) -> Result<Vec<Str>, RequirementError> {
        if !self.take("(") {
            return Err(RequirementError::MissingParenthesis(self.upcoming()));
        }
        let mut values = vec![self.value()];
        while self.take(",") {
            values.push(self.value());
        }
        self.expect(")", "')'")?;
        Ok(values)
    }

    fn value(&mut self) -> Str {
        self.word().unwrap_or_default().into()
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !token.starts_with(SYMBOLS))
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.0.next_if(|token| *token == symbol).is_some()
    }

    /// Consumes `symbol`, or fails with an error that says that `expected` was expected.
    fn expect(&mut self, symbol: &str, expected: &'static str) -> Result<(), RequirementError> {
        if self.take(symbol) {
            Ok(())
        } else {
            Err(self.unexpected(expected))
        }
    }

    fn unexpected(&mut self, expected: &'static str) -> RequirementError {
        RequirementError::UnexpectedToken(self.upcoming(), expected)
    }

    /// The next token, for an error. It is empty at the end of the text.
    fn upcoming(&mut self) -> Str {
        self.0.peek().copied().unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value;

    #[test]
    fn every_operator_selects_as_upstream_does() {
        let labels = value!({"tier": "web", "size": "5", "blank": ""});
        let matches = |text: &str| {
            text.parse::<LabelSelector>()
                .unwrap()
                .matches(|key| labels[key].as_str())
        };
        for text in [
            "",
            "tier == web",
            "absent!=x",
            "tier in (db, web),size>4",
            "absent notin (a)",
            "!absent",
            "blank=",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "tier!=web",
            "absent=",
            "tier in ()",
            "size<5",
            "tier>1",
            "absent",
            "tier,!size",
        ] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in [
            "tier in web",
            "bad key!=x",
            "a=b,",
            "a=b c",
            "a>b",
            "!a=b",
            "a=(b)",
            "-a",
            "a in (b",
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_structured_selector_is_shown_sorted() {
        let selector = value!({
            "matchLabels": {"tier": "web"},
            "matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["b", "a"]}],
        });
        assert_eq!(
            LabelSelector::from_value(&selector).unwrap().to_string(),
            "app notin (a,b),tier=web"
        );
    }
}
