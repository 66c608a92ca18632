//! The end of a check: what the controllers and the scheduler made of the objects that it stored.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use skeg_client::Owner;
use skeg_client::resources::{CRON_JOBS, JOBS};
use skeg_object::{Status, Value, value};
use skeg_registry::WriteOptions;
use skeg_schema::View;
use skeg_schema::api::batch::v1::CronJob;

use super::trial::Trial;
use crate::Manifest;
use crate::forecast::Forecast;
use crate::report::{Basis, Code, Finding, ObjectRef, fold_sibling_pods, listed};
use crate::world::World;

/// Points a finding at the field of a manifest, of any kind, that is nearest to its cause.
pub(super) fn located(finding: Finding, manifest: &Manifest) -> Finding {
    let spec = &manifest.object["spec"];
    let pod_spec = if spec["template"].is_null() {
        "spec"
    } else {
        "spec.template.spec"
    };
    let field = match finding.code {
        Code::ReturnsAfterDrain => &format!("{pod_spec}.tolerations"),
        _ if spec.is_null() => "kind",
        _ => pod_spec,
    };
    finding.at(manifest.location_of(field))
}

/// The Secret or ConfigMap that a pod waits for, if that is what the finding is about.
fn missing_object(finding: &Finding) -> Option<&str> {
    match &finding.basis {
        Some(Basis::MissingObject(object)) => Some(object),
        _ => None,
    }
}

impl Trial<'_> {
    /// Creates one Job from each applied CronJob, as no schedule ever comes due in a copy.
    pub(super) async fn start_cron_jobs(&self) {
        let world = self.replica.world();
        let cron_jobs = self
            .applied
            .iter()
            .filter(|(reference, _)| reference.kind == CRON_JOBS.kind)
            .filter_map(|(reference, _)| world.find(reference));
        for cron_job in cron_jobs {
            if let Err(error) = self.create_job(cron_job).await {
                tracing::debug!(name = cron_job.name(), %error, "a CronJob's Job was refused");
            }
        }
    }

    async fn create_job(&self, cron_job: &Value) -> Result<(), Status> {
        let job = value!({
            "metadata": {
                "generateName": (format!("{}-", cron_job.name())),
                "ownerReferences": [(Owner::reference(cron_job))],
            },
            "spec": (CronJob::of(cron_job).spec().job_template().spec().to_value()),
        });
        let registry = self.replica.registry();
        let call = registry.system(&JOBS.api_version, &JOBS.plural, cron_job.namespace(), "")?;
        call.create(job.into(), &WriteOptions::system()).await?;
        Ok(())
    }

    /// All findings: first those from the writes, then those from what followed.
    pub(super) fn conclude(mut self, forecast: &Forecast) -> Vec<Finding> {
        let mut later = self.findings_about_applied(forecast);
        later.extend(forecast.consequences());
        let mut later = fold_sibling_pods(later);
        if self.may_create_missing_objects(&forecast.after) {
            self.turn_waiting_pods_into_gap(&mut later);
        }

        // PodSecurity's warning about a workload only foretells the refusal of its pods.
        let refused: HashSet<_> = later
            .iter()
            .filter(|finding| finding.code == Code::PodSecurity)
            .map(Finding::root)
            .collect();
        self.findings.retain(|finding| {
            finding.basis != Some(Basis::PodSecurityWarning) || !refused.contains(&finding.object)
        });
        self.findings.extend(later);
        self.findings
    }

    /// Diagnoses each applied object. A finding points at the manifest of the object that it is
    /// about, or else at that of the applied object, such as a pod's Deployment.
    fn findings_about_applied(&self, forecast: &Forecast) -> Vec<Finding> {
        let manifests: HashMap<&ObjectRef, &Manifest> = self
            .applied
            .iter()
            .map(|(reference, manifest)| (reference, *manifest))
            .collect();
        let mut findings = Vec::new();
        for (reference, manifest) in &self.applied {
            let Some(object) = forecast.after.find(reference) else {
                continue;
            };
            for finding in forecast.findings_about(object) {
                let manifest = manifests.get(&finding.object).unwrap_or(manifest);
                findings.push(located(finding, manifest));
            }
        }
        findings
    }

    /// Whether the manifests have a Job or a custom resource. Neither does anything in a copy, and
    /// either may be there to create a Secret or a ConfigMap, such as a webhook's certificate.
    fn may_create_missing_objects(&self, world: &World) -> bool {
        self.applied.iter().any(|(reference, _)| {
            let table = world.table(&reference.group, &reference.kind);
            reference.kind == JOBS.kind || table.is_some_and(|table| table.resource.is_custom())
        })
    }

    /// Replaces the findings about pods that wait for a Secret or a ConfigMap with one gap.
    fn turn_waiting_pods_into_gap(&mut self, findings: &mut Vec<Finding>) {
        let objects = listed(findings.iter().filter_map(missing_object).unique());
        if !objects.is_empty() {
            findings.retain(|finding| missing_object(finding).is_none());
            self.replica.source.gaps.push(format!(
                "Pods wait for {objects}, which a Job or an operator may be meant to create."
            ));
        }
    }
}
