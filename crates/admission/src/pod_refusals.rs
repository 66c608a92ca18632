//! Records why admission refused the pods that controllers tried to create.
//!
//! A controller reports a refusal only as text, in a `FailedCreate` Event or a `ReplicaFailure`
//! condition. A copy of a cluster wraps each of its admission plugins with
//! [`PodRefusals::observe`], so that `skeg check` and `skeg rehearse` can read the typed cause in
//! place of that text.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_object::{Refusal, Status, Str, Value};
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::Pod;

use crate::{Result, creates};

/// The latest refusal of a pod of each controller. Clones share their record.
#[derive(Clone, Default)]
pub struct PodRefusals(Arc<Mutex<HashMap<Str, Status>>>);

impl PodRefusals {
    /// Wraps a plugin, so that its refusals of new pods are recorded here.
    pub fn observe(&self, plugin: Arc<dyn Admission>) -> Arc<dyn Admission> {
        let refusals = self.clone();
        Arc::new(Observed { plugin, refusals })
    }

    /// The refusals so far, by the uid in the pod's controller reference.
    pub fn by_controller(&self) -> HashMap<Str, Status> {
        self.0.lock().clone()
    }

    fn record(&self, attempt: &Attempt<'_>, pod: Option<&Value>, error: &Status) {
        let Some(pod) = pod else { return };
        if attempt.dry_run || !creates(attempt, "", "pods") {
            return;
        }
        let mut owners = Pod::of(pod).metadata().owner_references().iter();
        let Some(controller) = owners.find(|owner| owner.controller().get()) else {
            return;
        };
        let uid = controller.uid().get();
        let mut refusals = self.0.lock();
        // The pods that the copy's own limit refused were still charged to their quotas, so what
        // refuses this controller's pods afterwards says nothing about the source either.
        let previous = refusals.get(uid).and_then(|status| status.refusal);
        if previous != Some(Refusal::PodLimit) {
            refusals.insert(uid.into(), error.clone());
        }
    }
}

struct Observed {
    plugin: Arc<dyn Admission>,
    refusals: PodRefusals,
}

#[async_trait]
impl Admission for Observed {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        self.plugin.handles(attempt)
    }

    async fn mutate(&self, attempt: &Attempt<'_>, mut object: Option<&mut Value>) -> Result<()> {
        let outcome = self.plugin.mutate(attempt, object.as_deref_mut()).await;
        outcome.inspect_err(|error| self.refusals.record(attempt, object.as_deref(), error))
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let outcome = self.plugin.validate(attempt, object).await;
        outcome.inspect_err(|error| self.refusals.record(attempt, object, error))
    }
}
