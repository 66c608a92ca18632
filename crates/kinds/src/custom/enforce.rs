//! Runs a CRD's CEL rules on a custom resource, or on a default in its schema.
//!
//! On an update, a rule that does not use `oldSelf` may fail if its value has not changed. Upstream
//! calls this validation ratcheting. Such a failure becomes a warning.

use std::cell::OnceCell;
use std::collections::HashMap;

use skeg_cel::{Budget, EvalError, Form, Identity, Input, Scope, Shape};
use skeg_object::{Errors, FieldError, Path, Problem, Value};
use skeg_release::{Minor, Release};

use super::rules::{Compiled, OLD_SELF, Rule, RuleTree, Step};
use crate::Write;

/// The most errors to report. It keeps a large invalid object from producing a far larger response.
const MAX_ERRORS: usize = 1000;

/// One run of the rules over a value, with its results and its remaining cost budget.
pub(crate) struct Enforcement {
    pub errors: Errors,
    /// The failures that ratcheting lets pass, because the update did not change the value.
    pub ratcheted: Errors,
    budget: Budget,
    stopped: bool,
    release: Release,
}

/// A value that rules run on.
#[derive(Clone, Copy)]
struct Subject<'a> {
    value: &'a Value,
    old: Option<&'a Value>,
    /// The nearest value, from this one outwards, that has an old counterpart. If it is unchanged,
    /// failures here are ratcheted.
    anchor: Option<&'a Anchor<'a>>,
    /// Builds the value's path. It is lazy because only errors need one.
    path: &'a dyn Fn() -> Path,
}

/// A value with its old counterpart. They are compared at most once, and only if a rule fails.
struct Anchor<'a> {
    shape: &'a Shape,
    value: &'a Value,
    old: &'a Value,
    unchanged: OnceCell<bool>,
}

impl<'a> Anchor<'a> {
    fn new(tree: &'a RuleTree, value: &'a Value, old: &'a Value) -> Self {
        Self {
            shape: &tree.shape,
            value,
            old,
            unchanged: OnceCell::new(),
        }
    }

    fn is_unchanged(&self) -> bool {
        *self
            .unchanged
            .get_or_init(|| same(self.shape, self.value, self.old))
    }
}

/// Deep equality that ignores the order of items in a list with `x-kubernetes-list-type: map`.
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
                let old_items = counterparts(shape, Some(b));
                a.items()
                    .iter()
                    .all(|a| old_items(a).is_some_and(|b| same(item, a, b)))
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

/// Returns a function that finds the old item with the same keys as a new one. Only a list of type
/// `map` has keys, so for any other it finds nothing.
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
    let old_items: HashMap<_, _> = items
        .iter()
        .rev()
        .filter_map(|item| Some((identity(item)?, item)))
        .collect();
    move |item| {
        if old_items.is_empty() {
            None
        } else {
            old_items.get(&identity(item)?).copied()
        }
    }
}

impl Enforcement {
    pub(crate) fn new(release: Release) -> Self {
        Self {
            release,
            errors: Errors::new(),
            ratcheted: Errors::new(),
            budget: Budget::PER_OBJECT,
            stopped: false,
        }
    }

    pub(crate) fn of_object(tree: &RuleTree, value: &Value, write: &Write<'_>) -> Self {
        let mut enforcement = Self::new(write.release);
        let old = write.old;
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

    /// Runs the rules on a default twice: as an unchanged value in an update, and as a new value in
    /// a create.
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
                    let old_items = counterparts(&tree.shape, old);
                    for (index, item) in value.items().iter().enumerate() {
                        self.member(child, subject, item, old_items(item), &|| {
                            path().index(index)
                        });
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
                    EvalError::TooCostly { .. } => format!(
                        "'operation cancelled: actual cost limit exceeded': no further validation \
                         rules will be run due to call cost exceeds limit for rule: {}",
                        rule.title()
                    ),
                    EvalError::Failed(_) | EvalError::Mismatch(_) | EvalError::Variable(_) => {
                        format!("{why} evaluating rule: {}{ending}", rule.title())
                    }
                };
                return self.errors.push(invalid(detail));
            }
        };
        self.report_failure(tree, rule, subject, message, test.uses(OLD_SELF));
    }

    /// Records that a rule evaluated to false. `message` is the result of its `messageExpression`.
    fn report_failure(
        &mut self,
        tree: &RuleTree,
        rule: &Rule,
        subject: Subject<'_>,
        message: Option<Result<Value, EvalError>>,
        uses_old_self: bool,
    ) {
        let path = (subject.path)();
        let path = rule
            .field_path
            .as_ref()
            .map_or_else(|| path.clone(), |field| path.child(field.as_str()));
        let fallback = || {
            if rule.message.is_empty() {
                format!("failed rule: {}", rule.title())
            } else {
                rule.title().to_owned()
            }
        };
        let (problem, detail) = match message {
            Some(Err(why)) if why.is_cost_limit() => (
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
        let error = match problem {
            Problem::Invalid | Problem::Duplicate => self.with_subject(error, tree, subject.value),
            _ => error,
        };
        if !uses_old_self && subject.anchor.is_some_and(Anchor::is_unchanged) {
            if self.ratcheted.len() < MAX_ERRORS {
                self.ratcheted.push(error);
            }
        } else {
            self.errors.push(error);
            self.stopped |= self.errors.len() >= MAX_ERRORS;
        }
    }

    /// Makes an error show what failed the rule. 1.34 shows its type. Later versions show the value
    /// itself, unless it is an object or a list.
    fn with_subject(&self, error: FieldError, tree: &RuleTree, value: &Value) -> FieldError {
        match &*tree.type_name {
            _ if !self.release.is_at_least(Minor::V1_35) => error.with_value(&tree.type_name),
            "object" | "array" => error,
            _ => error.with_value(value),
        }
    }

    /// Stops the run if `error` is about cost, or if there are too many errors. Returns the words
    /// to append to the error's message in that case.
    fn stop_after(&mut self, error: &EvalError) -> &'static str {
        self.stopped = error.is_cost_limit() || self.errors.len() >= MAX_ERRORS;
        if self.stopped {
            ", no further validation rules will be run"
        } else {
            ""
        }
    }
}
