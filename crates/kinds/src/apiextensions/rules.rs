//! Checks the CEL rules of a schema when it is written.

use std::cmp::Reverse;
use std::collections::HashSet;

use skeg_cel::{CompileError, Form, Identity, Origin, Program};
use skeg_object::{Errors, Map, Path, Problem, Value};

use crate::custom::enforce::Enforcement;
use crate::custom::rules::{Compiled, KEYWORD, OLD_SELF, Rule, RuleTree, Step};

const MAX_RULE_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// For all rules of a schema together.
const MAX_PATTERN_STATES: u64 = Program::MAX_PATTERN_STATES;
/// After so many expressions that do not compile, the rest are not looked at.
const MAX_FAILURES: usize = 20;
const ADVICE: &str =
    "(try a simpler rule, or give lists, maps and strings a maxItems, maxProperties or maxLength)";

/// `errors` holds what else is wrong with the schema.
pub(super) fn validate<'a>(
    schema: &Value,
    path: &Path,
    old_schemas: impl Iterator<Item = &'a Value>,
    errors: &mut Errors,
) {
    let is_about_a_rule = |path: &Path| path.as_str().contains(&format!("{KEYWORD}["));
    if !errors.iter().all(|error| is_about_a_rule(&error.path)) {
        return;
    }
    let Some(tree) = RuleTree::new(schema) else {
        return;
    };
    let mut stored = HashSet::new();
    for old in old_schemas.filter_map(RuleTree::new) {
        old.walk(&mut |tree| {
            stored.extend(
                tree.rules
                    .iter()
                    .flat_map(|rule| [rule.source.clone(), rule.message_expression.clone()]),
            );
        });
    }
    let mut review = Review {
        stored,
        flawed: errors,
        errors: Errors::new(),
        costs: Vec::new(),
        pattern_states: 0,
        failures: 0,
    };
    review.schema(&tree, path, Some(1), None);
    review.totals(path);
    let is_complete = !review.has_given_up();
    let found = review.errors;
    let mut defaults = Enforcement::new();
    if is_complete {
        check_defaults(&tree, path, &mut defaults);
    }
    // As upstream does, this reports a rule that does not compile at the default that needs it.
    errors.extend(if defaults.errors.is_empty() {
        found
    } else {
        defaults.errors
    });
}

fn check_defaults(tree: &RuleTree, path: &Path, enforcement: &mut Enforcement) {
    if let Some(default) = &tree.default {
        enforcement.check_default(tree, default, &path.child("default"));
    }
    for (step, child) in tree
        .children
        .iter()
        .filter(|(step, _)| !matches!(step, Step::Values))
    {
        check_defaults(child, &step.after(path), enforcement);
    }
}

fn exceeds(what: &str, cost: u64, limit: u64) -> String {
    let factor = cost as f64 / limit as f64;
    let factor = if factor > 100.0 {
        "more than 100".into()
    } else {
        if factor < 1.5 {
            format!("{factor:.6}")
        } else {
            format!("{factor:.1}")
        }
    };
    format!("{what} exceeds budget by factor of {factor}x {ADVICE}")
}

struct Review<'a> {
    /// The expressions that the definition had before.
    stored: HashSet<String>,
    flawed: &'a Errors,
    errors: Errors,
    costs: Vec<(u64, Path)>,
    pattern_states: u64,
    failures: usize,
}

impl Review<'_> {
    fn has_given_up(&self) -> bool {
        self.pattern_states > MAX_PATTERN_STATES || self.failures >= MAX_FAILURES
    }

    /// An object has at most `count` such values. Below the list at `unmatched`, they have no old
    /// values.
    fn schema(
        &mut self,
        tree: &RuleTree,
        path: &Path,
        count: Option<u64>,
        unmatched: Option<&Path>,
    ) {
        let is_flawed = self
            .flawed
            .iter()
            .any(|error| error.path.as_str().starts_with(path.as_str()));
        match tree.shape.ty() {
            _ if tree.rules.is_empty() || is_flawed => {}
            None => self.errors.push(
                path.child(KEYWORD)
                    .error(Problem::Internal, "rules need a schema that has a type"),
            ),
            Some(ty) => {
                for (index, rule) in tree.rules.iter().enumerate() {
                    if self.has_given_up() {
                        return;
                    }
                    let origin = |source: &str| {
                        if self.stored.contains(source) {
                            Origin::Stored
                        } else {
                            Origin::New
                        }
                    };
                    let compiled = rule.compile(ty.clone(), origin);
                    let count = count.unwrap_or(tree.most_per_request);
                    self.rule(
                        tree,
                        (rule, &compiled),
                        &path.child(KEYWORD).index(index),
                        count,
                        unmatched,
                    );
                }
            }
        }
        let count = count
            .zip(tree.most_per_child)
            .map(|(count, each)| count.saturating_mul(each));
        let loses_track = matches!(
            tree.shape.form,
            Form::List(_, Identity::Position | Identity::Value)
        );
        for (step, child) in &tree.children {
            self.schema(
                child,
                &step.after(path),
                count,
                unmatched.or(loses_track.then_some(path)),
            );
        }
    }

    fn rule(
        &mut self,
        tree: &RuleTree,
        (rule, compiled): (&Rule, &Compiled),
        path: &Path,
        count: u64,
        unmatched: Option<&Path>,
    ) {
        self.expression(tree, (&rule.source, &compiled.test), path, "rule", count);
        if let (Ok(_), Some(message)) = (&compiled.test, &compiled.message) {
            self.expression(
                tree,
                (&rule.message_expression, message),
                path,
                "messageExpression",
                1,
            );
        }
        let uses_old = compiled.test.as_ref().is_ok_and(|test| test.uses(OLD_SELF));
        if let Some(list) = unmatched.filter(|_| uses_old) {
            let why = format!(
                "oldSelf cannot be used on the uncorrelatable portion of the schema within {list}"
            );
            self.errors
                .push(path.child("rule").invalid(&rule.source, why));
        }
        if let Some(optional) = rule.optional_old_self.filter(|_| !uses_old) {
            self.errors.push(
                path.child("optionalOldSelf")
                    .invalid(optional, "may not be set if oldSelf is not used in rule"),
            );
        }
    }

    fn expression(
        &mut self,
        tree: &RuleTree,
        (source, program): (&str, &Result<Program, CompileError>),
        rule: &Path,
        field: &str,
        count: u64,
    ) {
        let path = rule.child(field);
        match program {
            Err(why) => {
                self.failures += 1;
                let detail = match (why.has_wrong_result(), field) {
                    (true, "rule") => "cel expression must evaluate to a bool".to_owned(),
                    (true, _) => "messageExpression must evaluate to a string".to_owned(),
                    (false, "rule") => format!("compilation failed: {why}"),
                    (false, _) => format!("messageExpression compilation failed: {why}"),
                };
                self.errors
                    .push(path.invalid(Value::from(Map::from_iter([(field, source)])), detail));
            }
            Ok(program) => {
                let cost = program.max_cost(&tree.shape).saturating_mul(count);
                if cost > MAX_RULE_COST {
                    self.errors.push(path.forbidden(exceeds(
                        &format!("estimated {field} cost"),
                        cost,
                        MAX_RULE_COST,
                    )));
                }
                let fitted = self.pattern_states <= MAX_PATTERN_STATES;
                self.pattern_states += program.pattern_states();
                if fitted && self.pattern_states > MAX_PATTERN_STATES {
                    let why = format!(
                        "the regular expressions in all rules may expand to {MAX_PATTERN_STATES} states"
                    );
                    self.errors.push(path.forbidden(why));
                }
                self.costs.push((cost, path));
            }
        }
    }

    fn totals(&mut self, schema: &Path) {
        let total = self
            .costs
            .iter()
            .fold(0u64, |total, (cost, _)| total.saturating_add(*cost));
        if total <= MAX_SCHEMA_COST {
            return;
        }
        self.costs.sort_by_key(|(cost, _)| Reverse(*cost));
        for (_, path) in self
            .costs
            .iter()
            .take(4)
            .filter(|(cost, _)| *cost >= MAX_SCHEMA_COST / 100)
        {
            self.errors.push(path.forbidden(
                "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema",
            ));
        }
        self.errors.push(schema.forbidden(exceeds(
            "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema",
            total,
            MAX_SCHEMA_COST,
        )));
    }
}
