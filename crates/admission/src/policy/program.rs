//! The expressions of a policy.

use skeg_cel::admission::{self, Purpose, Request};
use skeg_cel::{Authorizer, Budget, Env, Origin, Scope, usable_message};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::ValidatingAdmissionPolicySpec;

use crate::expression::{Conditions, Expression, Fault};

const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub(super) struct Program {
    env: Env,
    conditions: Conditions,
    validations: Vec<Validation>,
    annotations: Vec<(Str, Expression)>,
}

struct Validation {
    test: Expression,
    message: String,
    message_expression: Option<Expression>,
    reason: Str,
}

/// What a policy finds with one set of parameters.
#[derive(Default)]
pub(super) struct Findings<'p> {
    pub failures: Vec<Failure<'p>>,
    pub annotations: Vec<Annotation<'p>>,
}

/// A key with its value, or with the error that it gave.
type Annotation<'p> = (&'p str, Result<String, String>);

pub(super) struct Failure<'p> {
    /// Of the validation.
    pub index: usize,
    pub reason: &'p str,
    pub message: String,
    /// Whether there was no verdict, so that the failure policy decides.
    pub is_error: bool,
}

impl Failure<'_> {
    fn error(index: usize, message: String) -> Self {
        Self {
            index,
            reason: "",
            message,
            is_error: true,
        }
    }
}

impl Program {
    pub(super) fn new(spec: ValidatingAdmissionPolicySpec<'_>) -> Self {
        let has_params = spec.param_kind().is_set();
        let mut env = admission::policy_env(has_params);
        for variable in spec.variables() {
            // One that does not compile fails the expressions that use it.
            let _ = env.define(
                variable.name().get(),
                variable.expression().get(),
                Origin::Stored,
            );
        }
        let validations = spec.validations().iter().map(|validation| Validation {
            test: Expression::new(&env, validation.expression(), Purpose::Condition),
            message: validation.message().get().trim().to_owned(),
            message_expression: validation
                .message_expression()
                .present()
                .map(|source| Expression::new(&env, source, Purpose::Message)),
            reason: validation.reason().get().into(),
        });
        let annotations = spec.audit_annotations().iter().map(|annotation| {
            (
                annotation.key().get().into(),
                Expression::new(
                    &env,
                    annotation.value_expression(),
                    Purpose::AuditAnnotation,
                ),
            )
        });
        let conditions = Conditions::new(spec.match_conditions(), has_params);
        Self {
            conditions,
            validations: validations.collect(),
            annotations: annotations.collect(),
            env,
        }
    }

    pub(super) fn run(&self, request: Request<'_>, authorizer: &dyn Authorizer) -> Findings<'_> {
        let findings =
            self.conditions
                .hold(request, authorizer)
                .and_then(|applies| match applies {
                    true => Ok(Findings {
                        failures: self.validate(request, authorizer)?,
                        annotations: self.annotate(request)?,
                    }),
                    false => Ok(Findings::default()),
                });
        findings.unwrap_or_else(|why| Findings {
            failures: vec![Failure::error(0, why)],
            annotations: Vec::new(),
        })
    }

    /// Fails if the budget runs out. Messages come last, so that they cannot use up what a test
    /// needs.
    fn validate(
        &self,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<Vec<Failure<'_>>, String> {
        let mut scope = Scope::new(&self.env, request.inputs()).with_authorizer(authorizer);
        let mut budget = Budget::PER_OBJECT;
        let mut failures = Vec::new();
        for (
            index,
            Validation {
                test,
                message,
                reason,
                ..
            },
        ) in self.validations.iter().enumerate()
        {
            match survive(test.run(&mut scope, &mut budget))? {
                Ok(Value::Bool(true)) => {}
                Ok(_) => {
                    let message = if message.is_empty() {
                        format!("failed expression: {}", test.source)
                    } else {
                        message.clone()
                    };
                    failures.push(Failure {
                        index,
                        reason,
                        message,
                        is_error: false,
                    });
                }
                Err(why) => failures.push(Failure::error(index, why)),
            }
        }
        for failure in failures.iter_mut().filter(|failure| !failure.is_error) {
            let Some(expression) = &self.validations[failure.index].message_expression else {
                continue;
            };
            let computed = expression.run(&mut scope, &mut budget).unwrap_or_default();
            if let Some(message) = usable_message(computed.text()) {
                failure.message = message.to_owned();
            }
        }
        Ok(failures)
    }

    /// Upstream gives these expressions no authorizer.
    fn annotate(&self, request: Request<'_>) -> Result<Vec<Annotation<'_>>, String> {
        let mut scope = Scope::new(&self.env, request.inputs());
        let mut budget = Budget::PER_OBJECT;
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].to_owned();
        let mut annotations = Vec::new();
        for (key, expression) in &self.annotations {
            let outcome = survive(expression.run(&mut scope, &mut budget))?
                .map(|value| cut(value.text().trim()));
            if !outcome.as_ref().is_ok_and(String::is_empty) {
                annotations.push((key.as_str(), outcome));
            }
        }
        Ok(annotations)
    }
}

/// The outer error ends the policy's run, and the inner one only that of the expression.
fn survive(outcome: Result<Value, Fault>) -> Result<Result<Value, String>, String> {
    match outcome {
        Err(Fault {
            message,
            is_final: true,
        }) => Err(message),
        other => Ok(other.map_err(|fault| fault.message)),
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::{Access, User, value};

    use super::*;

    #[test]
    fn an_annotation_is_trimmed_cut_short_or_left_out() {
        let long = "x".repeat(MAX_ANNOTATION_BYTES + 1);
        let object = &value!({"long": (&long)});
        let null = &Value::Null;
        let user = &User::default();
        let access = &Access::default();
        let request = Request {
            object,
            old_object: null,
            request: null,
            namespace: null,
            params: null,
            user,
            access,
        };
        for (source, expected) in [
            ("' a '", Some(Ok("a"))),
            ("string(object.long)", Some(Ok(&long[1..]))),
            ("' '", None),
            ("null", None),
            (
                "string(object.a)",
                Some(Err(
                    "expression 'string(object.a)' resulted in error: no such key: a",
                )),
            ),
        ] {
            let spec = value!({"auditAnnotations": [{"key": "k", "valueExpression": source}]});
            let program = Program::new(ValidatingAdmissionPolicySpec::of(&spec));
            let found = program.annotate(request).unwrap();
            assert_eq!(
                found
                    .first()
                    .map(|(_, outcome)| outcome.as_deref().map_err(String::as_str)),
                expected
            );
        }
    }
}
