//! Runs the CEL of policies and webhooks on a request.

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

pub(crate) struct Expression {
    pub source: String,
    program: Result<Program, CompileError>,
}

/// Why an expression gave no result.
pub(crate) struct Fault {
    pub message: String,
    /// Whether it leaves no budget for the expressions after it.
    pub is_final: bool,
}

impl Expression {
    pub(crate) fn new(env: &Env, source: Text<'_>, purpose: Purpose) -> Self {
        let source = source.get().trim();
        Self {
            source: source.to_owned(),
            program: admission::compile(env, source, purpose, Origin::Stored),
        }
    }

    pub(crate) fn run<'a>(
        &'a self,
        scope: &mut Scope<'a>,
        budget: &mut Budget,
    ) -> Result<Value, Fault> {
        let fault = |why: String, is_final| Fault {
            message: format!("expression '{}' {why}", self.source),
            is_final,
        };
        let program = self
            .program
            .as_ref()
            .map_err(|why| fault(format!("does not compile: {why}"), false))?;
        scope.run(program, budget).map_err(|why| {
            fault(
                format!("resulted in error: {why}"),
                why == EvalError::OutOfBudget,
            )
        })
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

    /// One that is false outweighs others that fail.
    pub(crate) fn hold(
        &self,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<bool, String> {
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
                Err(fault) if fault.is_final => return Err(fault.message),
                Err(fault) => verdict = verdict.and(Err(fault.message)),
            }
        }
        verdict
    }
}

/// A request as expressions see it.
pub(crate) struct Subject<'a> {
    attempt: Attempt<'a>,
    object: Cow<'a, Value>,
    old_object: Cow<'a, Value>,
    request: Value,
    answers: Vec<(Question, Answer)>,
}

impl<'a> Subject<'a> {
    pub(crate) async fn new(found: &Match<'a>, object: Option<&'a Value>) -> Result<Self> {
        let object = found.show(object).await?;
        let old_object = found.show(found.attempt.old).await?;
        Ok(Self {
            attempt: found.attempt,
            object,
            old_object,
            request: found.request(),
            answers: Vec::new(),
        })
    }

    /// Expressions cannot wait for the authorizer, so `run` is repeated until all that it asks has
    /// been answered.
    pub(crate) async fn evaluate<T>(
        &mut self,
        run: impl Fn(Request<'_>, &dyn Authorizer) -> T,
    ) -> T {
        loop {
            let open = match self.attempt_with_known_answers(&run) {
                Ok(result) => return result,
                Err(open) => open,
            };
            for question in open {
                let verdict = self
                    .attempt
                    .call
                    .registry()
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

    fn attempt_with_known_answers<T>(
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

/// Notes each question that it has no answer to.
struct KnownAnswers<'a> {
    known: &'a [(Question, Answer)],
    open: RefCell<Vec<Question>>,
}

impl Authorizer for KnownAnswers<'_> {
    fn check(&self, question: &Question) -> Answer {
        let known = self.known.iter().find(|(known, _)| known == question);
        if known.is_none() && !self.open.borrow().contains(question) {
            self.open.borrow_mut().push(question.clone());
        }
        known.map(|(_, answer)| answer.clone()).unwrap_or_default()
    }
}
