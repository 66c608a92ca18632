//! The compiled expressions of a ValidatingAdmissionPolicy, and their evaluation on one request.

use skeg_cel::admission::{self, Purpose, Request};
use skeg_cel::{Authorizer, Budget, Env, Origin, Scope, usable_message};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::ValidatingAdmissionPolicySpec;

use crate::expression::{Conditions, Expression, ExpressionError};

const MAX_ANNOTATION_BYTES: usize = 10 << 10;

/// A policy's `matchConditions`, `variables`, `validations` and `auditAnnotations`.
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
pub(super) struct Evaluation<'p> {
    pub failures: Vec<Failure<'p>>,
    pub annotations: Vec<Annotation<'p>>,
}

/// The key of an audit annotation, with its value or the error that its expression gave.
type Annotation<'p> = (&'p str, Result<String, ExpressionError>);

/// A validation that did not hold.
pub(super) struct Failure<'p> {
    /// The validation's place in the policy's list.
    pub index: usize,
    pub reason: &'p str,
    pub message: String,
    /// Whether the expression gave no verdict, so that the policy's `failurePolicy` decides.
    pub is_error: bool,
}

impl Failure<'_> {
    fn error(index: usize, error: &ExpressionError) -> Self {
        Self {
            index,
            reason: "",
            message: error.to_string(),
            is_error: true,
        }
    }
}

impl Program {
    pub(super) fn new(spec: ValidatingAdmissionPolicySpec<'_>) -> Self {
        let has_params = spec.param_kind().is_set();
        let mut env = admission::policy_env(has_params);
        for variable in spec.variables() {
            // A variable that does not compile fails the expressions that use it.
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
            let source = annotation.value_expression();
            let expression = Expression::new(&env, source, Purpose::AuditAnnotation);
            (annotation.key().get().into(), expression)
        });
        let conditions = Conditions::new(spec.match_conditions(), has_params);
        Self {
            conditions,
            validations: validations.collect(),
            annotations: annotations.collect(),
            env,
        }
    }

    /// Evaluates the policy. An error that ends the whole run counts as one failure.
    pub(super) fn run(&self, request: Request<'_>, authorizer: &dyn Authorizer) -> Evaluation<'_> {
        self.try_run(request, authorizer)
            .unwrap_or_else(|error| Evaluation {
                failures: vec![Failure::error(0, &error)],
                annotations: Vec::new(),
            })
    }

    fn try_run(
        &self,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<Evaluation<'_>, ExpressionError> {
        if !self.conditions.hold(request, authorizer)? {
            return Ok(Evaluation::default());
        }
        Ok(Evaluation {
            failures: self.validate(request, authorizer)?,
            annotations: self.annotate(request)?,
        })
    }

    /// Runs the validations, and fails only if the cost budget runs out. Each `messageExpression`
    /// runs after all validations, so that it cannot use up the budget that those need.
    fn validate(
        &self,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<Vec<Failure<'_>>, ExpressionError> {
        let mut scope = Scope::new(&self.env, request.inputs()).with_authorizer(authorizer);
        let mut budget = Budget::PER_OBJECT;
        let mut failures = Vec::new();
        for (index, validation) in self.validations.iter().enumerate() {
            match validation.test.run(&mut scope, &mut budget) {
                Ok(Value::Bool(true)) => {}
                Ok(_) => failures.push(Failure {
                    index,
                    reason: &validation.reason,
                    message: validation.static_message(),
                    is_error: false,
                }),
                Err(error) if error.is_out_of_budget() => return Err(error),
                Err(error) => failures.push(Failure::error(index, &error)),
            }
        }
        for failure in failures.iter_mut().filter(|failure| !failure.is_error) {
            // If a `messageExpression` fails or gives no usable text, the static message stays.
            if let Some(expression) = &self.validations[failure.index].message_expression
                && let Ok(computed) = expression.run(&mut scope, &mut budget)
                && let Some(message) = usable_message(computed.text())
            {
                failure.message = message.to_owned();
            }
        }
        Ok(failures)
    }

    /// Computes the audit annotations, and leaves out the empty ones. Upstream gives these
    /// expressions no authorizer.
    fn annotate(&self, request: Request<'_>) -> Result<Vec<Annotation<'_>>, ExpressionError> {
        let mut scope = Scope::new(&self.env, request.inputs());
        let mut budget = Budget::PER_OBJECT;
        let mut annotations = Vec::new();
        for (key, expression) in &self.annotations {
            match expression.run(&mut scope, &mut budget) {
                Ok(value) => {
                    let text = value.text().trim();
                    let text = &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)];
                    if !text.is_empty() {
                        annotations.push((key.as_str(), Ok(text.to_owned())));
                    }
                }
                Err(error) if error.is_out_of_budget() => return Err(error),
                Err(error) => annotations.push((key.as_str(), Err(error))),
            }
        }
        Ok(annotations)
    }
}

impl Validation {
    /// The validation's `message`, or else one that quotes its expression.
    fn static_message(&self) -> String {
        if self.message.is_empty() {
            format!("failed expression: {}", self.test.source)
        } else {
            self.message.clone()
        }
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
            let annotation = program.annotate(request).unwrap().pop();
            let outcome = annotation.map(|(_, outcome)| outcome.map_err(|error| error.to_string()));
            let outcome = outcome
                .as_ref()
                .map(|outcome| outcome.as_deref().map_err(String::as_str));
            assert_eq!(outcome, expected);
        }
    }
}
