//! Bounds the pods of a copy of a cluster, which are all in the memory of one command.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_object::{Refusal, Str, Value};
use skeg_registry::{Admission, Attempt};
use skeg_schema::builtin;

use crate::{Result, creates, fetch};

/// How many more pods a copy can hold than its source has objects.
const ROOM: usize = 5000;
/// A workload that could never fit still gets this many, which is enough to show what is wrong with
/// its pods.
const SAMPLE: usize = 20;

/// An admission plugin that no flag names. Its refusals say nothing of what the source would do.
pub struct PodLimit {
    max_pods: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: usize,
    /// The pods admitted for each oversized workload, by its uid.
    samples: HashMap<Str, usize>,
    curtailed: BTreeSet<String>,
}

impl PodLimit {
    pub fn for_source_with(objects: usize) -> Self {
        Self {
            max_pods: ROOM + objects,
            state: Mutex::default(),
        }
    }

    pub fn max_pods(&self) -> usize {
        self.max_pods
    }

    /// The workloads that were refused a pod, each as `KIND NAMESPACE/NAME`.
    pub fn curtailed(&self) -> Vec<String> {
        self.state.lock().curtailed.iter().cloned().collect()
    }

    async fn is_oversized(&self, attempt: &Attempt<'_>, owner: &Value) -> bool {
        let mut resources = builtin::resources().iter();
        let Some(resource) =
            resources.find(|it| it.api_version == owner.api_version() && it.kind == owner.kind())
        else {
            return false;
        };
        let namespace = attempt.call.namespace();
        let Ok(workload) = fetch(
            attempt,
            resource.api_version,
            resource.plural,
            namespace,
            owner["name"].text(),
        )
        .await
        else {
            return false;
        };
        let count = |field: &str| workload["spec"][field].as_int();
        let wanted = count("replicas")
            .or(count("completions"))
            .or(count("parallelism"));
        wanted
            .and_then(|wanted| usize::try_from(wanted).ok())
            .is_some_and(|wanted| wanted > self.max_pods)
    }
}

#[async_trait]
impl Admission for PodLimit {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") && !attempt.dry_run
    }

    async fn validate(&self, attempt: &Attempt<'_>, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod else { return Ok(()) };
        let mut owners = pod["metadata"]["ownerReferences"].items().iter();
        let Some(owner) = owners.find(|owner| owner["controller"].as_bool() == Some(true)) else {
            return Ok(());
        };
        let is_oversized = self.is_oversized(attempt, owner).await;

        let mut state = self.state.lock();
        let pods = attempt.call.resource().collection();
        // Counting takes a while, and is needed only once so many have been made.
        let mut is_full = state.admitted >= self.max_pods
            && pods.snapshot().count(pods.prefix(), None) >= self.max_pods;
        if is_oversized {
            let sample = state.samples.entry(owner["uid"].text().into()).or_default();
            is_full |= *sample >= SAMPLE;
            *sample += 1;
        }
        if is_full {
            state.curtailed.insert(format!(
                "{} {}/{}",
                owner.kind(),
                pod.namespace(),
                owner["name"].text()
            ));
            let max_pods = self.max_pods;
            let why = format!("this copy of the cluster holds at most {max_pods} pods");
            return Err(attempt.forbidden(why).refused_by(Refusal::PodLimit));
        }
        state.admitted += 1;
        Ok(())
    }
}
