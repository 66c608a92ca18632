//! Running the admission plugins, and timing them.

use std::sync::Arc;
use std::time::Instant;

use skeg_object::Value;

use crate::trace::{self, Phase};
use crate::{Admission, Attempt, Call, Result};

/// The object of a step, which only one of the two may change.
enum Step<'a> {
    Mutate(Option<&'a mut Value>),
    Validate(Option<&'a Value>),
}

impl Call<'_> {
    pub(crate) async fn mutate(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&mut Value>,
    ) -> Result<()> {
        self.take_step(attempt, Step::Mutate(object)).await
    }

    pub(crate) async fn validate(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        self.take_step(attempt, Step::Validate(object)).await
    }

    async fn take_step(&self, attempt: &Attempt<'_>, mut step: Step<'_>) -> Result<()> {
        if !self.admits {
            return Ok(());
        }
        let metrics = self.registry().metrics();
        let start = Instant::now();
        let mut outcome = Ok(());
        let label = if let Step::Mutate(_) = step {
            "admit"
        } else {
            "validate"
        };
        for (name, plugin) in &self.registry().plugins.admission {
            if outcome.is_ok() && plugin.handles(attempt) {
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
            }
        }
        metrics.admitted(
            label,
            None,
            attempt.operation,
            outcome.is_ok(),
            trace::spent(Phase::Admission, start),
        );
        outcome
    }

    /// Runs the plugins that come before `current` once more, so that they see what it has added.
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
