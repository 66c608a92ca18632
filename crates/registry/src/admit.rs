//! Runs the chain of admission plugins for one write, and times each. The plugins themselves are in
//! `skeg-admission`.

use std::sync::Arc;
use std::time::Instant;

use skeg_object::Value;

use crate::trace::{self, Phase};
use crate::{Admission, Attempt, Call, Result};

/// A phase of admission, with the object that it sees. A delete has none.
enum Step<'a> {
    Mutate(Option<&'a mut Value>),
    Validate(Option<&'a Value>),
}

impl Call<'_> {
    /// Runs the mutating phase.
    pub(crate) async fn mutate(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&mut Value>,
    ) -> Result<()> {
        self.run_phase(attempt, Step::Mutate(object)).await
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

    /// Reinvocation: runs the mutating plugins that come before `current` once more, so that they
    /// see what a webhook has added.
    pub async fn mutate_again(
        &self,
        current: &dyn Admission,
        attempt: &Attempt<'_>,
        object: &mut Value,
    ) -> Result<()> {
        for (_, plugin) in &self.registry().plugins.admission {
            if std::ptr::addr_eq(Arc::as_ptr(plugin), current) {
                break;
            }
            if plugin.handles(attempt) {
                plugin.mutate(attempt, Some(object)).await?;
            }
        }
        Ok(())
    }
}
