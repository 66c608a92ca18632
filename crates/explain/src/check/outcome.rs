//! What has become of the objects that a check has stored.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use skeg_client::Owner;
use skeg_client::resources::{CRON_JOBS, JOBS};
use skeg_object::{Value, value};
use skeg_registry::WriteOptions;

use super::Trial;
use crate::Manifest;
use crate::forecast::Forecast;
use crate::report::{Code, Finding, Subject, listed};
use crate::why::folded;

/// The finding, at the field of its manifest that is nearest to it.
pub(super) fn located(finding: Finding, manifest: &Manifest) -> Finding {
    let spec = if manifest.object["spec"]["template"].is_null() {
        "spec"
    } else {
        "spec.template.spec"
    };
    let field = match finding.code {
        Code::ReturnsAfterDrain => &format!("{spec}.tolerations"),
        _ if manifest.object["spec"].is_null() => "kind",
        _ => spec,
    };
    finding.at(manifest.place_of(field))
}

/// The kubelet's words for the Secret or ConfigMap that a pod waits for, if that is its trouble.
fn awaited(finding: &Finding) -> Option<&str> {
    let mut lines = finding
        .evidence
        .iter()
        .chain([&finding.cause])
        .filter(|_| finding.code == Code::PodNotReady);
    lines.find_map(|line| {
        line.strip_suffix(" not found")?
            .rsplit(": ")
            .next()
            .filter(|it| !it.starts_with("persistent"))
    })
}

impl Trial<'_> {
    /// No CronJob is ever due in a copy, so each gets one Job.
    pub(super) async fn start_cron_jobs(&self) {
        let world = self.replica.world();
        let applied = self
            .applied
            .iter()
            .filter(|(subject, _)| subject.kind == CRON_JOBS.kind);
        for cron in applied.filter_map(|(subject, _)| world.find(subject)) {
            let metadata = value!({"generateName": (format!("{}-", cron.name())), "ownerReferences": [(Owner::reference(cron))]});
            let job =
                value!({"metadata": metadata, "spec": (&cron["spec"]["jobTemplate"]["spec"])});
            if let Ok(call) = self.replica.registry().system(
                &JOBS.api_version,
                &JOBS.plural,
                cron.namespace(),
                "",
            ) {
                drop(call.create(job.into(), &WriteOptions::system()).await);
            }
        }
    }

    /// All findings, each at its manifest if it has one.
    pub(super) fn conclude(self, forecast: &Forecast) -> Vec<Finding> {
        let manifests: HashMap<&Subject, _> = self
            .applied
            .iter()
            .map(|(subject, manifest)| (subject, *manifest))
            .collect();
        let objects = self
            .applied
            .iter()
            .filter_map(|(subject, manifest)| Some((forecast.after.find(subject)?, manifest)));
        let own = objects.flat_map(|(object, &manifest): (&Value, _)| {
            let manifests = &manifests;
            forecast
                .troubles_of(object)
                .map(move |it| (manifests.get(&it.subject).copied().unwrap_or(manifest), it))
        });
        let later = own
            .map(|(manifest, finding)| located(finding, manifest))
            .chain(forecast.consequences());
        let mut later = folded(later.collect());

        // A Job or an operator among the manifests may be there to make just that, as for a
        // webhook's certificate.
        let is_custom = |it: &Subject| {
            forecast
                .after
                .table(&it.group, &it.kind)
                .is_some_and(|it| it.resource.is_custom())
        };
        let has_maker = manifests
            .keys()
            .any(|subject| subject.kind == JOBS.kind || is_custom(subject));
        let waiting = later
            .extract_if(.., |finding| has_maker && awaited(finding).is_some())
            .collect_vec();
        if !waiting.is_empty() {
            let objects = listed(waiting.iter().filter_map(awaited).unique());
            self.replica.source.gaps.push(format!(
                "Pods wait for {objects}, which a Job or an operator may be meant to make."
            ));
        }
        // The warning only foretells the refusal.
        let refused: HashSet<_> = later
            .iter()
            .filter(|it| it.code == Code::PodSecurity)
            .map(|it| it.root().clone())
            .collect();
        let is_foretold = |it: &Finding| {
            it.cause.starts_with("would violate PodSecurity") && refused.contains(&it.subject)
        };
        self.findings
            .into_iter()
            .filter(|finding| !is_foretold(finding))
            .chain(later)
            .collect()
    }
}
