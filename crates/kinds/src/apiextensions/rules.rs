//! Compiles a CRD's `x-kubernetes-validations` when the CRD is written, and estimates their cost.
//! The rules are run on custom resources by [`crate::custom::enforce`].

use std::cmp::Reverse;
use std::collections::HashSet;

use skeg_cel::{CompileError, Form, Identity, Origin, Program};
use skeg_object::{Errors, Map, Path, Problem, Value};
use skeg_release::Release;

use crate::custom::enforce::Enforcement;
use crate::custom::rules::{Compiled, KEYWORD, OLD_SELF, Rule, RuleTree, Step};

const MAX_RULE_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// The limit on the size of the regular expressions in all of a schema's rules together.
const MAX_PATTERN_STATES: u64 = Program::MAX_PATTERN_STATES;
/// After this many expressions have failed to compile, the rest are skipped.
const MAX_FAILURES: usize = 20;
const ADVICE: &str =
    "(try a simpler rule, or give lists, maps and strings a maxItems, maxProperties or maxLength)";

/// Validates the CEL rules in `schema`. `errors` already holds the schema's other errors. If any of
/// those is not about a rule, the rules are not compiled.
pub(super) fn validate<'a>(
    schema: &Value,
    path: &Path,
    old_schemas: impl Iterator<Item = &'a Value>,
    release: Release,
    errors: &mut Errors,
) {
    let is_about_a_rule = |path: &Path| path.as_str().contains(&format!("{KEYWORD}["));
    if !errors.iter().all(|error| is_about_a_rule(&error.path)) {
        return;
    }
    let Some(tree) = RuleTree::for_estimates(schema, release) else {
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
    let mut checker = RuleChecker {
        stored,
        release,
        schema_errors: errors,
        errors: Errors::new(),
        costs: Vec::new(),
        pattern_states: 0,
        failures: 0,
    };
    checker.schema(&tree, path, Some(1), None);
    checker.totals(path);
    let is_complete = !checker.has_given_up();
    let found = checker.errors;
    let mut defaults = Enforcement::new(release);
    if is_complete {
        check_defaults(&tree, path, &mut defaults);
    }
    // A rule that does not compile is reported at the default that it would check, as upstream
    // does.
    errors.extend(if defaults.errors.is_empty() {
        found
    } else {
        defaults.errors
    });
}

/// Runs the rules on each `default` in the schema.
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
    } else if factor < 1.5 {
        format!("{factor:.6}")
    } else {
        format!("{factor:.1}")
    };
    format!("{what} exceeds budget by factor of {factor}x {ADVICE}")
}

/// Walks a schema, compiling its rules and adding up their costs.
struct RuleChecker<'a> {
    /// The expressions that the CRD had before this write.
    stored: HashSet<String>,
    release: Release,
    /// The errors found before compiling. Rules of a schema that has one are skipped.
    schema_errors: &'a Errors,
    errors: Errors,
    costs: Vec<(u64, Path)>,
    pattern_states: u64,
    failures: usize,
}

impl RuleChecker<'_> {
    fn has_given_up(&self) -> bool {
        self.pattern_states > MAX_PATTERN_STATES || self.failures >= MAX_FAILURES
    }

    /// Checks the rules of `tree` and of everything below it. `count` is the most values of this
    /// schema that one object can hold. `uncorrelatable` is the path of an enclosing list whose
    /// items cannot be correlated with their old values, which rules out `oldSelf`.
    fn schema(
        &mut self,
        tree: &RuleTree,
        path: &Path,
        count: Option<u64>,
        uncorrelatable: Option<&Path>,
    ) {
        let is_flawed = self
            .schema_errors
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
                            Origin::New(self.release)
                        }
                    };
                    let compiled = rule.compile(ty.clone(), origin);
                    let count = count.unwrap_or(tree.most_per_request);
                    self.rule(
                        tree,
                        (rule, &compiled),
                        &path.child(KEYWORD).index(index),
                        count,
                        uncorrelatable,
                    );
                }
            }
        }
        let count = count
            .zip(tree.most_per_child)
            .map(|(count, each)| count.saturating_mul(each));
        let is_uncorrelatable = matches!(
            tree.shape.form,
            Form::List(_, Identity::Position | Identity::Value)
        );
        for (step, child) in &tree.children {
            self.schema(
                child,
                &step.after(path),
                count,
                uncorrelatable.or(is_uncorrelatable.then_some(path)),
            );
        }
    }

    fn rule(
        &mut self,
        tree: &RuleTree,
        (rule, compiled): (&Rule, &Compiled),
        path: &Path,
        count: u64,
        uncorrelatable: Option<&Path>,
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
        if let Some(list) = uncorrelatable.filter(|_| uses_old) {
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
                        "the regular expressions in all rules may expand to {MAX_PATTERN_STATES} \
                         states"
                    );
                    self.errors.push(path.forbidden(why));
                }
                self.costs.push((cost, path));
            }
        }
    }

    /// Checks the total cost, and names the most expensive rules if it is too high.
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
                "contributed to estimated rule cost total exceeding cost limit for entire \
                 OpenAPIv3 schema",
            ));
        }
        self.errors.push(schema.forbidden(exceeds(
            "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema",
            total,
            MAX_SCHEMA_COST,
        )));
    }
}
