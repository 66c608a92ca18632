//! Runs the chain of admission plugins for one write, and times each. The plugins themselves are in
//! `skeg-admission`.

use std::time::Instant;

use skeg_object::Value;

use crate::reinvocation::Reinvocation;
use crate::trace::{self, Phase};
use crate::{Attempt, Call, Result};

/// A phase of admission, with the object that it sees. A delete has none.
enum Step<'a> {
    Mutate(Option<&'a mut Value>),
    Validate(Option<&'a Value>),
}

impl Call<'_> {
    /// Runs the mutating phase, which has a second round if a policy or a webhook has changed the
    /// object.
    pub(crate) async fn mutate(
        &self,
        attempt: &Attempt<'_>,
        mut object: Option<&mut Value>,
    ) -> Result<()> {
        *self.reinvocation.lock() = Reinvocation::default();
        loop {
            let step = Step::Mutate(object.as_deref_mut());
            self.run_phase(attempt, step).await?;
            let mut reinvocation = self.reinvocation.lock();
            if !reinvocation.is_requested || reinvocation.is_second_round {
                return Ok(());
            }
            reinvocation.is_second_round = true;
        }
    }

    /// Runs the validating phase.
    pub(crate) async fn validate(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        self.run_phase(attempt, Step::Validate(object)).await
    }

    async fn run_phase(&self, attempt: &Attempt<'_>, mut step: Step<'_>) -> Result<()> {
        if !self.runs_admission {
            return Ok(());
        }
        let metrics = self.registry().metrics();
        let start = Instant::now();
        let mut outcome = Ok(());
        let label = match step {
            Step::Mutate(_) => "admit",
            Step::Validate(_) => "validate",
        };
        for (name, plugin) in &self.registry().plugins.admission {
            if !plugin.handles(attempt) {
                continue;
            }
            let since = Instant::now();
            outcome = match &mut step {
                Step::Mutate(object) => plugin.mutate(attempt, object.as_deref_mut()).await,
                Step::Validate(object) => plugin.validate(attempt, *object).await,
            };
            metrics.admitted(
                label,
                Some(name),
                attempt.operation,
                outcome.is_ok(),
                since.elapsed(),
            );
            if outcome.is_err() {
                break;
            }
        }
        let elapsed = trace::spent(Phase::Admission, start);
        metrics.admitted(label, None, attempt.operation, outcome.is_ok(), elapsed);
        outcome
    }
}
