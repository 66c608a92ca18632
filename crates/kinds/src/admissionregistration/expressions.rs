//! Compiles the CEL expressions in webhooks and policies when they are written, to report their
//! errors.

use std::collections::HashSet;

use skeg_cel::admission::{self, Purpose};
use skeg_cel::{CompileError, Env, Origin};
use skeg_object::{Errors, names};
use skeg_release::Release;
use skeg_schema::api::admissionregistration::v1::{MatchCondition, Variable};
use skeg_schema::{List, Text, View};

use crate::check::Check;

const MAX_MATCH_CONDITIONS: usize = 64;

/// Compiles expressions that share a CEL environment.
pub(super) struct Expressions<'a> {
    pub env: Env,
    /// The expressions that the object had before this write. They are compiled as
    /// [`Origin::Stored`].
    pub stored: &'a HashSet<&'a str>,
    pub release: Release,
}

fn report<T>(source: Text<'_>, outcome: Result<T, CompileError>, errors: &mut Errors) {
    match outcome {
        Ok(_) => {}
        Err(why) if why.has_wrong_result() => errors.push(source.invalid(why.to_string())),
        Err(why) => errors.push(source.invalid(format!("compilation failed: {why}"))),
    }
}

/// Requires a string with more than white space in it, and returns whether it has that.
pub(super) fn require_text(text: Text<'_>, errors: &mut Errors) -> bool {
    let blank = text.get().trim().is_empty();
    if blank {
        let path = text.path();
        let field = path.as_str().rsplit('.').next().unwrap_or_default();
        // Upstream gives no reason for a match condition or a mutation.
        let is_explained = ["matchConditions[", "mutations["]
            .iter()
            .all(|list| !path.as_str().contains(list));
        errors.push(text.required(if is_explained {
            format!("{field} is not specified")
        } else {
            String::new()
        }));
    }
    !blank
}

impl Expressions<'_> {
    fn origin(&self, source: Text<'_>) -> Origin {
        if self.stored.contains(source.get()) {
            Origin::Stored
        } else {
            Origin::New(self.release)
        }
    }

    pub(super) fn check(&self, source: Text<'_>, purpose: Purpose, errors: &mut Errors) {
        if require_text(source, errors) {
            let outcome = admission::compile(&self.env, source.get(), purpose, self.origin(source));
            report(source, outcome, errors);
        }
    }

    /// Compiles one of a policy's `variables`, and makes it available to later expressions.
    pub(super) fn define(&mut self, variable: Variable<'_>, errors: &mut Errors) {
        let name = variable.name();
        let source = variable.expression();
        if require_text(name, errors) {
            errors.invalid_if(
                !skeg_cel::is_identifier(name.get()),
                name,
                "must be a valid CEL identifier",
            );
        }
        if require_text(source, errors) {
            report(
                source,
                self.env
                    .define(name.get(), source.get(), self.origin(source)),
                errors,
            );
        }
    }

    pub(super) fn check_conditions(
        &self,
        conditions: List<'_, MatchCondition<'_>>,
        errors: &mut Errors,
    ) {
        errors.max_items(conditions, MAX_MATCH_CONDITIONS);
        errors.unique(
            conditions
                .iter()
                .map(MatchCondition::name)
                .filter(|name| !name.is_empty()),
        );
        for condition in conditions {
            errors.required_format(condition.name(), names::qualified_name);
            self.check(condition.expression(), Purpose::Condition, errors);
        }
    }
}
