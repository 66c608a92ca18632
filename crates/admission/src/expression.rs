//! Runs the CEL expressions of admission policies, and the `matchConditions` of webhooks, on a
//! request.

use std::borrow::Cow;
use std::cell::RefCell;

use skeg_cel::admission::{self, Purpose, Request};
use skeg_cel::{
    Answer, Authorizer, Budget, CompileError, Env, EvalError, Origin, Program, Question, Scope,
};
use skeg_object::{Access, Decision, Value};
use skeg_registry::Attempt;
use skeg_schema::api::admissionregistration::v1::MatchCondition;
use skeg_schema::{List, Text};

use crate::Result;
use crate::matching::Match;

/// A compiled expression. One that does not compile fails each time that it is run.
pub(crate) struct Expression {
    pub source: String,
    program: Result<Program, CompileError>,
}

/// Why an expression gave no result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExpressionError {
    #[error("expression '{expression}' does not compile: {why}")]
    Compile { expression: String, why: String },
    #[error("expression '{expression}' resulted in error: {why}")]
    Evaluate { expression: String, why: EvalError },
    /// A mutation ran, but gave no patch.
    #[error(transparent)]
    Result(EvalError),
}

impl ExpressionError {
    /// Whether the cost budget is used up, so that no further expression can run either.
    pub(crate) fn is_out_of_budget(&self) -> bool {
        matches!(
            self,
            Self::Evaluate {
                why: EvalError::OutOfBudget,
                ..
            }
        )
    }
}

impl Expression {
    pub(crate) fn new(env: &Env, source: Text<'_>, purpose: Purpose) -> Self {
        let source = source.get().trim();
        Self {
            source: source.to_owned(),
            program: admission::compile(env, source, purpose, Origin::Stored),
        }
    }

    /// Runs an expression that gives a boolean, a string or null.
    pub(crate) fn run<'a>(
        &'a self,
        scope: &mut Scope<'a>,
        budget: &mut Budget,
    ) -> Result<Value, ExpressionError> {
        let result = scope.run(self.program()?, budget);
        result.map_err(|why| self.failure(why))
    }

    /// Runs the expression of a mutation, and returns its patch.
    pub(crate) fn build<'a>(
        &'a self,
        scope: &mut Scope<'a>,
        budget: &mut Budget,
    ) -> Result<Value, ExpressionError> {
        let result = scope.build(self.program()?, budget);
        result.map_err(|why| match why {
            EvalError::Mismatch(_) => ExpressionError::Result(why),
            _ => self.failure(why),
        })
    }

    fn program(&self) -> Result<&Program, ExpressionError> {
        let program = self.program.as_ref();
        program.map_err(|why| ExpressionError::Compile {
            expression: self.source.clone(),
            why: why.to_string(),
        })
    }

    fn failure(&self, why: EvalError) -> ExpressionError {
        ExpressionError::Evaluate {
            expression: self.source.clone(),
            why,
        }
    }
}

/// The `matchConditions` of a webhook or a policy.
pub(crate) struct Conditions {
    env: Env,
    conditions: Vec<Expression>,
}

impl Conditions {
    pub(crate) fn new(conditions: List<'_, MatchCondition<'_>>, has_params: bool) -> Self {
        let env = admission::env(has_params);
        let compile = |condition: MatchCondition<'_>| {
            Expression::new(&env, condition.expression(), Purpose::Condition)
        };
        Self {
            conditions: conditions.iter().map(compile).collect(),
            env,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// Whether every condition is true. One that is false outweighs others that fail.
    pub(crate) fn hold(
        &self,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<bool, ExpressionError> {
        let inputs = Request {
            namespace: &Value::Null,
            ..request
        }
        .inputs();
        let mut scope = Scope::new(&self.env, inputs).with_authorizer(authorizer);
        let mut budget = Budget::PER_MATCH;
        let mut verdict = Ok(true);
        for condition in &self.conditions {
            match condition.run(&mut scope, &mut budget) {
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(error) if error.is_out_of_budget() => return Err(error),
                // The first error is the one to report.
                Err(error) => verdict = verdict.and(Err(error)),
            }
        }
        verdict
    }
}

/// A request as expressions see it: the values of `object`, `oldObject`, `request` and
/// `authorizer`.
pub(crate) struct Inputs<'a> {
    attempt: Attempt<'a>,
    object: Cow<'a, Value>,
    old_object: Cow<'a, Value>,
    request: Value,
    /// The authorization checks that have been made for the expressions so far.
    answers: Vec<(Question, Answer)>,
}

impl<'a> Inputs<'a> {
    pub(crate) async fn new(matched: &Match<'a>, object: Option<&'a Value>) -> Result<Self> {
        Ok(Self {
            attempt: matched.attempt,
            object: matched.to_matched_version(object).await?,
            old_object: matched.to_matched_version(matched.attempt.old).await?,
            request: matched.request(),
            answers: Vec::new(),
        })
    }

    /// The object, in the version that matched.
    pub(crate) fn object(&self) -> &Value {
        &self.object
    }

    /// Calls `run`, which runs expressions. They cannot wait for the authorizer, which is async, so
    /// `run` is repeated until every check that it asks for has been made.
    pub(crate) async fn evaluate<T>(
        &mut self,
        run: impl Fn(Request<'_>, &dyn Authorizer) -> T,
    ) -> T {
        loop {
            let open = match self.run_with_known_answers(&run) {
                Ok(result) => return result,
                Err(open) => open,
            };
            for question in open {
                let registry = self.attempt.call.registry();
                let verdict = registry
                    .verdict(&question.user, &question.access(), true)
                    .await;
                let answer = Answer {
                    allowed: verdict.decision == Decision::Allow,
                    reason: verdict.reason,
                    error: verdict.error,
                };
                self.answers.push((question, answer));
            }
        }
    }

    /// Fails with the authorization checks that `run` asked for and that have yet to be made.
    fn run_with_known_answers<T>(
        &self,
        run: &impl Fn(Request<'_>, &dyn Authorizer) -> T,
    ) -> Result<T, Vec<Question>> {
        let Attempt { call, name, .. } = self.attempt;
        let request = Request {
            object: &self.object,
            old_object: &self.old_object,
            request: &self.request,
            namespace: &Value::Null,
            params: &Value::Null,
            user: call.user(),
            access: &Access {
                name,
                namespace: self.request["namespace"].text(),
                ..*call.access()
            },
        };
        let authorizer = KnownAnswers {
            known: &self.answers,
            open: RefCell::default(),
        };
        let result = run(request, &authorizer);
        let open = authorizer.open.into_inner();
        if open.is_empty() {
            Ok(result)
        } else {
            Err(open)
        }
    }
}

/// An authorizer that answers from earlier checks, and notes each question that is new.
struct KnownAnswers<'a> {
    known: &'a [(Question, Answer)],
    open: RefCell<Vec<Question>>,
}

impl Authorizer for KnownAnswers<'_> {
    fn check(&self, question: &Question) -> Answer {
        if let Some((_, answer)) = self.known.iter().find(|(asked, _)| asked == question) {
            return answer.clone();
        }
        let mut open = self.open.borrow_mut();
        if !open.contains(question) {
            open.push(question.clone());
        }
        Answer::default()
    }
}
