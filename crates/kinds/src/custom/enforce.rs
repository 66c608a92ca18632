//! Runs a schema's rules on a value.

use std::cell::OnceCell;
use std::collections::HashMap;

use skeg_cel::{Budget, EvalError, Form, Identity, Input, Scope, Shape};
use skeg_object::{Errors, Path, Problem, Value};

use super::rules::{Compiled, OLD_SELF, Rule, RuleTree, Step};

/// Enough to act on, and it keeps a large bad object from making a far larger answer.
const MAX_ERRORS: usize = 1000;

pub(crate) struct Enforcement {
    pub errors: Errors,
    /// The failures of values that an update has left as they were.
    pub excused: Errors,
    budget: Budget,
    stopped: bool,
}

/// A value that rules run on.
#[derive(Clone, Copy)]
struct Subject<'a> {
    value: &'a Value,
    old: Option<&'a Value>,
    /// The nearest value, from this one outwards, that has an old one. If that is unchanged,
    /// failures are excused.
    anchor: Option<&'a Anchor<'a>>,
    /// Most paths are never needed.
    path: &'a dyn Fn() -> Path,
}

struct Anchor<'a> {
    shape: &'a Shape,
    values: [&'a Value; 2],
    unchanged: OnceCell<bool>,
}

impl<'a> Anchor<'a> {
    fn new(tree: &'a RuleTree, value: &'a Value, old: &'a Value) -> Self {
        Self {
            shape: &tree.shape,
            values: [value, old],
            unchanged: OnceCell::new(),
        }
    }

    fn is_unchanged(&self) -> bool {
        *self
            .unchanged
            .get_or_init(|| same(self.shape, self.values[0], self.values[1]))
    }
}

/// Equality that overlooks the order of lists of type map.
fn same(shape: &Shape, a: &Value, b: &Value) -> bool {
    let entries = |child: &dyn Fn(&str, &Value, &Value) -> bool| {
        a.as_map()
            .zip(b.as_map())
            .is_some_and(|(a, b)| a.len() == b.len())
            && a.entries()
                .all(|(key, a)| b.get(key).is_some_and(|b| child(key, a, b)))
    };
    a == b
        || match &shape.form {
            Form::List(item, Identity::Keys(_))
                if !a.items().is_empty() && a.items().len() == b.items().len() =>
            {
                let past = counterparts(shape, Some(b));
                a.items()
                    .iter()
                    .all(|a| past(a).is_some_and(|b| same(item, a, b)))
            }
            Form::Map(value) => entries(&|_, a, b| same(value, a, b)),
            Form::Object(fields) => entries(&|key, a, b| {
                fields
                    .get(key)
                    .map_or_else(|| a == b, |field| same(field, a, b))
            }),
            _ => false,
        }
}

/// Finds the item of an old list that a new item continues. Only a list of type map has such items.
fn counterparts<'a>(
    list: &'a Shape,
    old: Option<&'a Value>,
) -> impl Fn(&Value) -> Option<&'a Value> {
    let (keys, items) = match (&list.form, old) {
        (Form::List(_, Identity::Keys(keys)), Some(old)) => (&keys[..], old.items()),
        _ => (&[][..], &[][..]),
    };
    let identity = move |item: &Value| {
        Some(
            keys.iter()
                .map(|key| item.get(key))
                .collect::<Option<Value>>()?
                .to_string(),
        )
    };
    let past: HashMap<_, _> = items
        .iter()
        .rev()
        .filter_map(|item| Some((identity(item)?, item)))
        .collect();
    move |item| {
        if past.is_empty() {
            None
        } else {
            past.get(&identity(item)?).copied()
        }
    }
}

impl Enforcement {
    pub(crate) fn new() -> Self {
        Self {
            errors: Errors::new(),
            excused: Errors::new(),
            budget: Budget::PER_OBJECT,
            stopped: false,
        }
    }

    pub(crate) fn of_object(tree: &RuleTree, value: &Value, old: Option<&Value>) -> Self {
        let mut enforcement = Self::new();
        let anchor = old.map(|old| Anchor::new(tree, value, old));
        enforcement.value(
            tree,
            Subject {
                value,
                old,
                anchor: anchor.as_ref(),
                path: &Path::default,
            },
        );
        enforcement
    }

    /// A default must be valid both when it stays and when it is new.
    pub(crate) fn check_default(&mut self, tree: &RuleTree, value: &Value, path: &Path) {
        let before = self.errors.len();
        for old in [Some(value), None] {
            if self.errors.len() == before {
                self.value(
                    tree,
                    Subject {
                        value,
                        old,
                        anchor: None,
                        path: &|| path.clone(),
                    },
                );
            }
        }
    }

    fn value(&mut self, tree: &RuleTree, subject: Subject<'_>) {
        let Subject {
            value, old, path, ..
        } = subject;
        if value.is_null() || self.stopped {
            return;
        }
        for rule in &tree.rules {
            if !self.stopped {
                self.rule(tree, rule, subject);
            }
        }
        let old_member = |key: &str| old?.get(key);
        for (step, child) in &tree.children {
            match step {
                Step::Field(name) => {
                    self.member(child, subject, &value[&**name], old_member(name), &|| {
                        path().child(name)
                    })
                }
                Step::Values => {
                    for (key, member) in value.entries() {
                        self.member(child, subject, member, old_member(key), &|| path().key(key));
                    }
                }
                Step::Items => {
                    let past = counterparts(&tree.shape, old);
                    for (index, item) in value.items().iter().enumerate() {
                        self.member(child, subject, item, past(item), &|| path().index(index));
                    }
                }
            }
        }
    }

    fn member(
        &mut self,
        tree: &RuleTree,
        parent: Subject<'_>,
        value: &Value,
        old: Option<&Value>,
        path: &dyn Fn() -> Path,
    ) {
        let old = old.filter(|old| !old.is_null());
        let anchor = parent
            .anchor
            .and(old)
            .map(|old| Anchor::new(tree, value, old));
        self.value(
            tree,
            Subject {
                value,
                old,
                anchor: anchor.as_ref().or(parent.anchor),
                path,
            },
        );
    }

    fn rule(&mut self, tree: &RuleTree, rule: &Rule, subject: Subject<'_>) {
        let Compiled { env, test, message } = rule.compiled(&tree.shape);
        let invalid = |why: String| (subject.path)().invalid(&tree.type_name, why);
        let test = match test {
            Ok(test) => test,
            Err(why) => {
                return self
                    .errors
                    .push(invalid(format!("rule compile error: {why}")));
            }
        };
        let old = match subject.old {
            old if rule.has_optional_old_self() => Input::Optional(old, &tree.shape),
            Some(old) => Input::Shaped(old, &tree.shape),
            None if test.uses(OLD_SELF) => return,
            None => Input::Missing,
        };
        let mut scope = Scope::new(env, [Input::Shaped(subject.value, &tree.shape), old]);
        let message = match scope.run(test, &mut self.budget) {
            Ok(Value::Bool(true)) => return,
            Ok(_) => message
                .iter()
                .flatten()
                .next()
                .map(|message| scope.run(message, &mut self.budget)),
            Err(why) => {
                let ending = self.stop_after(&why);
                let detail = match why {
                    EvalError::OutOfBudget => {
                        format!("validation failed due to running out of cost budget{ending}")
                    }
                    EvalError::TooCostly => format!(
                        "'operation cancelled: actual cost limit exceeded': no further validation rules will be run, \
                         as one expression may cost {}; the rule is: {}",
                        Budget::PER_CALL,
                        rule.title()
                    ),
                    EvalError::Failed(_) => {
                        format!("{why} evaluating rule: {}{ending}", rule.title())
                    }
                };
                return self.errors.push(invalid(detail));
            }
        };
        let path = (subject.path)();
        let path = rule
            .field_path
            .as_ref()
            .map_or_else(|| path.clone(), |field| path.child(field.as_str()));
        let fallback = || {
            format!(
                "{}{}",
                if rule.message.is_empty() {
                    "failed rule: "
                } else {
                    ""
                },
                rule.title()
            )
        };
        let (problem, detail) = match message {
            Some(Err(why @ (EvalError::TooCostly | EvalError::OutOfBudget))) => (
                Problem::Invalid,
                format!(
                    "{why} evaluating the message of rule: {}{}",
                    rule.title(),
                    self.stop_after(&why)
                ),
            ),
            Some(Ok(text)) => (
                rule.problem,
                skeg_cel::usable_message(text.text()).map_or_else(fallback, str::to_owned),
            ),
            _ => (rule.problem, fallback()),
        };
        let error = path.error(problem, detail);
        let error = if matches!(problem, Problem::Invalid | Problem::Duplicate) {
            error.with_value(&tree.type_name)
        } else {
            error
        };
        if !test.uses(OLD_SELF) && subject.anchor.is_some_and(Anchor::is_unchanged) {
            self.excused
                .extend((self.excused.len() < MAX_ERRORS).then_some(error));
        } else {
            self.errors.push(error);
            self.stopped |= self.errors.len() >= MAX_ERRORS;
        }
    }

    /// Gives up if an expression has run away, and returns the words that say so.
    fn stop_after(&mut self, error: &EvalError) -> &'static str {
        self.stopped = !matches!(error, EvalError::Failed(_)) || self.errors.len() >= MAX_ERRORS;
        if self.stopped {
            ", no further validation rules will be run"
        } else {
            ""
        }
    }
}
