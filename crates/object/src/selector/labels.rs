use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;

use super::SelectorError;
use crate::{Str, Value, names};

/// Requirements on labels, all of which must hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector {
    /// Sorted by key.
    requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: Str,
    pub operator: Operator,
    /// Sorted.
    pub values: Vec<Str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    GreaterThan,
    LessThan,
}

impl Requirement {
    fn new(key: &str, operator: Operator, mut values: Vec<Str>) -> Result<Self, String> {
        names::qualified_name(key).map_err(|why| format!("key {key:?}: {why}"))?;
        for value in &values {
            names::label_value(value).map_err(|why| format!("value {value:?}: {why}"))?;
        }
        values.sort();
        match operator {
            Operator::In | Operator::NotIn if values.is_empty() => {
                Err(format!("key {key:?} needs values"))
            }
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => {
                Err(format!("key {key:?} takes no values"))
            }
            Operator::GreaterThan | Operator::LessThan
                if values.iter().any(|value| value.parse::<i64>().is_err()) =>
            {
                Err(format!("key {key:?} can only be compared with an integer"))
            }
            _ => Ok(Self {
                key: key.into(),
                operator,
                values,
            }),
        }
    }

    /// Whether a label with this value, or none, meets the requirement.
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
    fn new(requirements: Result<Vec<Requirement>, String>) -> Result<Self, SelectorError> {
        let mut requirements = requirements
            .map_err(|why| SelectorError(format!("unable to parse requirement: {why}")))?;
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Self { requirements })
    }

    /// Reads `matchLabels` and `matchExpressions`.
    pub fn from_value(selector: &Value) -> Result<Self, SelectorError> {
        let labels = selector["matchLabels"].entries();
        let labels = labels
            .map(|(key, value)| Requirement::new(key, Operator::Equals, vec![value.text().into()]));
        let expressions = selector["matchExpressions"]
            .items()
            .iter()
            .map(|expression| {
                let operator = match expression["operator"].text() {
                    "In" => Operator::In,
                    "NotIn" => Operator::NotIn,
                    "Exists" => Operator::Exists,
                    "DoesNotExist" => Operator::DoesNotExist,
                    other => return Err(format!("{other:?} is not an operator")),
                };
                let values = expression["values"]
                    .items()
                    .iter()
                    .map(|value| value.text().into())
                    .collect();
                Requirement::new(expression["key"].text(), operator, values)
            });
        Self::new(labels.chain(expressions).collect())
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// `label` looks up a label by its key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.accepts(label(&requirement.key)))
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        Self::new(Parser(Tokens(text).peekable()).selector())
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            index,
            Requirement {
                key,
                operator,
                values,
            },
        ) in self.requirements.iter().enumerate()
        {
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
    fn selector(mut self) -> Result<Vec<Requirement>, String> {
        let mut requirements = Vec::new();
        while self.0.peek().is_some() {
            if !requirements.is_empty() {
                self.expect(",")?;
            }
            requirements.push(self.requirement()?);
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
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

    fn set(&mut self) -> Result<Vec<Str>, String> {
        self.expect("(")?;
        let mut values = vec![self.value()];
        while self.take(",") {
            values.push(self.value());
        }
        self.expect(")").map(|()| values)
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

    fn expect(&mut self, symbol: &str) -> Result<(), String> {
        if self.take(symbol) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("'{symbol}'")))
        }
    }

    fn unexpected(&mut self, wanted: &str) -> String {
        let comma = if wanted == "'('" { "" } else { "," };
        format!(
            "found '{}'{comma} expected: {wanted}",
            self.0.peek().copied().unwrap_or_default()
        )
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
