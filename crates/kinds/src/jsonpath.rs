//! The part of kubectl's JSONPath dialect that a CRD's `additionalPrinterColumns` can use.

use std::cmp::Ordering;

use skeg_object::{Str, Value};

/// Bounds the work of a path with many wildcards or descents.
const MAX_MATCHES: usize = 10_000;

/// A parsed path, such as `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Debug, PartialEq)]
pub struct JsonPath(Vec<Step>);

#[derive(Debug, PartialEq)]
enum Step {
    /// `.name` or `['a','b']`.
    Keys(Vec<Str>),
    /// `[0,-1]`. A negative index counts from the end.
    Indices(Vec<i64>),
    /// `[start:end]` or `[*]`.
    Slice(Option<i64>, Option<i64>),
    /// `.*`: every child.
    Wildcard,
    /// `..`: the value and everything below it.
    Descent,
    /// `[?(@.path == literal)]`: the items in which the path exists and passes the comparison, if
    /// there is one. A comparison is the orderings that it accepts, and the literal.
    Filter(JsonPath, Option<(&'static [Ordering], Value)>),
}

const COMPARISONS: [(&str, &[Ordering]); 6] = [
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

impl JsonPath {
    /// Parses a path, or returns `None` if it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        let mut rest = text.trim().trim_start_matches(['$', '@']);
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(filter) = rest.strip_prefix("[?(") {
                filter
                    .split_once(")]")
                    .and_then(|(test, rest)| Some((parse_filter(test)?, rest)))?
            } else if let Some(subscript) = rest.strip_prefix('[') {
                subscript
                    .split_once(']')
                    .and_then(|(inside, rest)| Some((parse_subscript(inside)?, rest)))?
            } else if rest.starts_with("..") {
                (Step::Descent, &rest[1..])
            } else {
                parse_field(rest.strip_prefix('.')?)
            };
            // A dot with no name after it, as in `.[0]`, selects nothing new.
            if step != Step::Keys(vec![Str::default()]) {
                steps.push(step);
            }
        }
        Some(Self(steps))
    }

    /// Returns the first value under `root` that the path matches.
    pub fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let mut matches = vec![root];
        for step in &self.0 {
            let mut next = Vec::new();
            for value in matches {
                step.follow(value, &mut next);
            }
            matches = next;
        }
        matches.first().copied()
    }
}

/// Parses one field name, and returns the text after it. A backslash escapes a dot in the name, as
/// in `.metadata.labels.example\.com/tier`.
fn parse_field(text: &str) -> (Step, &str) {
    let mut escaped = false;
    let ends = |c| !std::mem::replace(&mut escaped, c == '\\') && matches!(c, '.' | '[');
    match text.split_at(text.find(ends).unwrap_or(text.len())) {
        ("*", rest) => (Step::Wildcard, rest),
        (key, rest) => (Step::Keys(vec![key.replace('\\', "").into()]), rest),
    }
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"']
        .into_iter()
        .find_map(|quote| text.trim().strip_prefix(quote)?.strip_suffix(quote))
}

fn parse_subscript(inside: &str) -> Option<Step> {
    let bound = |text: &str| {
        if text.is_empty() {
            Some(None)
        } else {
            text.trim().parse().ok().map(Some)
        }
    };
    match inside.split_once(':') {
        _ if inside == "*" => Some(Step::Slice(None, None)),
        _ if unquote(inside).is_some() => inside
            .split(',')
            .map(|key| Some(unquote(key)?.replace('\\', "").into()))
            .collect::<Option<_>>()
            .map(Step::Keys),
        Some((start, rest)) => Some(Step::Slice(bound(start)?, bound(rest.split(':').next()?)?)),
        None => inside
            .split(',')
            .map(|index| index.trim().parse().ok())
            .collect::<Option<_>>()
            .map(Step::Indices),
    }
}

fn parse_filter(test: &str) -> Option<Step> {
    let Some(at) = test.find(['=', '!', '<', '>']) else {
        return Some(Step::Filter(JsonPath::parse(test)?, None));
    };
    let (path, comparison) = test.split_at(at);
    let (literal, accepted) = COMPARISONS
        .iter()
        .find_map(|(sign, accepted)| Some((comparison.strip_prefix(sign)?, *accepted)))?;
    let literal = unquote(literal)
        .map(Value::from)
        .or_else(|| skeg_object::json::parse(literal.as_bytes()).ok())?;
    Some(Step::Filter(
        JsonPath::parse(path)?,
        Some((accepted, literal)),
    ))
}

impl Step {
    /// Adds to `found` every value that this step reaches from `value`.
    fn follow<'a>(&self, value: &'a Value, found: &mut Vec<&'a Value>) {
        if found.len() >= MAX_MATCHES {
            return;
        }
        let items = value.items();
        let position = |index: i64| {
            usize::try_from(if index < 0 {
                index.saturating_add(items.len() as i64)
            } else {
                index
            })
            .ok()
        };
        let children = || items.iter().chain(value.entries().map(|(_, child)| child));
        match self {
            Self::Keys(keys) => found.extend(keys.iter().filter_map(|key| value.get(key))),
            Self::Indices(indices) => found.extend(
                indices
                    .iter()
                    .filter_map(|&index| items.get(position(index)?)),
            ),
            Self::Slice(start, end) => {
                let bounds =
                    position(start.unwrap_or(0)).zip(end.map_or(Some(items.len()), position));
                found.extend(
                    bounds
                        .and_then(|(start, end)| items.get(start..end))
                        .unwrap_or_default(),
                );
            }
            Self::Wildcard => found.extend(children()),
            Self::Descent => {
                found.push(value);
                for child in children() {
                    self.follow(child, found);
                }
            }
            Self::Filter(path, comparison) => {
                found.extend(
                    items
                        .iter()
                        .filter(|item| match (path.first(item), comparison) {
                            (Some(actual), Some((accepted, literal))) => compare(actual, literal)
                                .is_some_and(|order| accepted.contains(&order)),
                            (actual, _) => actual.is_some(),
                        }),
                )
            }
        }
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Str(a), Value::Str(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => a.as_float()?.partial_cmp(&b.as_float()?),
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn paths_find_their_first_match() {
        let object = value!({
            "labels": {"example.com/tier": "web"},
            "conditions": [
                {"type": "Synced", "age": 3},
                {"type": "Ready", "status": "True", "age": 9},
            ],
        });
        let cases = [
            (r".labels.example\.com/tier", value!("web")),
            (r".labels['example\.com/tier']", value!("web")),
            (r#".conditions[?(@.type=="Ready")].status"#, value!("True")),
            (".conditions[?(@.type == 'Gone')].status", value!(null)),
            (".conditions[?(@.age>5)].type", value!("Ready")),
            (".conditions[?(@.status)].age", value!(9)),
            (".conditions[-1:].type", value!("Ready")),
            (".conditions[*].age", value!(3)),
            (".conditions[2].age", value!(null)),
            ("..status", value!("True")),
        ];
        for (path, expected) in cases {
            assert_eq!(
                Value::from(JsonPath::parse(path).unwrap().first(&object)),
                expected,
                "{path}"
            );
        }
        assert_eq!(JsonPath::parse(".conditions[?(@.type"), None);
    }
}
