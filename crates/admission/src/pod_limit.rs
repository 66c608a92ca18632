//! Bounds the number and size of the pods in a sealed copy of a cluster, such as `skeg check`
//! makes. All of them are in the memory of that one command.
//!
//! Without it, `skeg check` of a Deployment with a million replicas would create them all.

use std::collections::{BTreeSet, HashMap, HashSet};

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_object::{Refusal, Str, Value, json};
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::batch::v1::Job;
use skeg_schema::api::core::v1::{Pod, ReplicationController};
use skeg_schema::api::meta::v1::OwnerReference;
use skeg_schema::builtin;

use crate::{Result, creates, fetch};

/// How many more pods a copy can hold than its source has objects.
const ROOM: usize = 5000;
/// How many pods a workload gets that could never fit. They are enough to show what is wrong with
/// its pods.
const SAMPLE: usize = 20;
/// The size of a pod's JSON that the count of pods allows for.
const USUAL_POD_BYTES: usize = 8 << 10;
/// By how many bytes all pods together may be larger than that.
const MAX_EXCESS_BYTES: usize = 16 << 20;

/// An admission plugin that only a copy has, and that no flag names. Its refusals say nothing of
/// what the source would do.
pub struct PodLimit {
    max_pods: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: usize,
    /// The pods admitted for each oversized workload, by its uid.
    samples: HashMap<Str, usize>,
    /// By how much the admitted pods were larger than [`USUAL_POD_BYTES`].
    excess_bytes: usize,
    /// The uids of the workloads that have a pod larger than that.
    with_large_pods: HashSet<Str>,
    /// See [`PodLimit::curtailed`].
    curtailed: BTreeSet<String>,
}

impl PodLimit {
    /// The limit for a copy of a source that has so many objects.
    pub fn for_source_with(objects: usize) -> Self {
        Self {
            max_pods: ROOM + objects,
            state: Mutex::default(),
        }
    }

    /// How many pods the copy holds at most.
    pub fn max_pods(&self) -> usize {
        self.max_pods
    }

    /// The workloads that were refused a pod, each as `KIND NAMESPACE/NAME`.
    pub fn curtailed(&self) -> Vec<String> {
        self.state.lock().curtailed.iter().cloned().collect()
    }

    /// Whether a pod's controller wants more pods than the copy can ever hold. That is only known
    /// of built-in workloads.
    async fn is_oversized(&self, attempt: &Attempt<'_>, owner: OwnerReference<'_>) -> bool {
        let Some(resource) = builtin::resources().iter().find(|resource| {
            owner.api_version() == resource.api_version && owner.kind() == resource.kind
        }) else {
            return false;
        };
        let namespace = attempt.call.namespace();
        let name = owner.name().get();
        let Ok(workload) = fetch(
            attempt,
            resource.api_version,
            resource.plural,
            namespace,
            name,
        )
        .await
        else {
            return false;
        };
        // Every kind that has `spec.replicas` has it in the same place.
        let replicas = ReplicationController::of(&workload).spec().replicas().opt();
        let job = Job::of(&workload).spec();
        let wanted = replicas
            .or(job.completions().opt())
            .or(job.parallelism().opt());
        wanted.is_some_and(|wanted| {
            usize::try_from(wanted).is_ok_and(|wanted| wanted > self.max_pods)
        })
    }
}

#[async_trait]
impl Admission for PodLimit {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") && !attempt.dry_run
    }

    async fn validate(&self, attempt: &Attempt<'_>, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod else { return Ok(()) };
        let mut owners = Pod::of(pod).metadata().owner_references().iter();
        let Some(owner) = owners.find(|owner| owner.controller().get()) else {
            return Ok(());
        };
        let is_oversized = self.is_oversized(attempt, owner).await;
        let excess_bytes = json::to_vec(pod).len().saturating_sub(USUAL_POD_BYTES);

        let mut state = self.state.lock();
        let pods = attempt.call.resource().collection();
        // Counting takes a while, and is needed only once that many pods have been admitted.
        let mut is_full = state.admitted >= self.max_pods
            && pods.snapshot().count(pods.prefix(), None) >= self.max_pods;
        if is_oversized {
            let sample = state.samples.entry(owner.uid().get().into()).or_default();
            is_full |= *sample >= SAMPLE;
            *sample += 1;
        }
        if excess_bytes > 0 {
            // Each workload gets one pod however large that is, to show what is wrong with it.
            let is_first = state.with_large_pods.insert(owner.uid().get().into());
            is_full |= !is_first && state.excess_bytes + excess_bytes > MAX_EXCESS_BYTES;
        }
        if is_full {
            state.curtailed.insert(format!(
                "{} {}/{}",
                owner.kind().get(),
                pod.namespace(),
                owner.name().get()
            ));
            let max_pods = self.max_pods;
            let why = format!(
                "this copy of the cluster holds at most {max_pods} pods, and fewer large ones"
            );
            return Err(attempt.forbidden(why).refused_by(Refusal::PodLimit));
        }
        state.admitted += 1;
        state.excess_bytes += excess_bytes;
        Ok(())
    }
}
