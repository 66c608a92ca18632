//! The end of a check: what the controllers and the scheduler made of the objects that it stored.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use skeg_client::Owner;
use skeg_client::resources::{CLUSTER_ROLES, CRON_JOBS, JOBS, ROLES};
use skeg_object::{Status, Value, value};
use skeg_registry::WriteOptions;
use skeg_schema::View;
use skeg_schema::api::batch::v1::CronJob;
use skeg_schema::api::rbac::v1::Role;

use super::ports;
use super::trial::Trial;
use crate::Manifest;
use crate::diagnosis::limits::name_limit_ranges;
use crate::forecast::Forecast;
use crate::objects::controller_of;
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
fn missing_object(finding: &Finding) -> Option<&ObjectRef> {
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

    /// The objects that only the check has made, and that are no part of its plan.
    pub(super) fn artefacts(&self, forecast: &Forecast) -> HashSet<ObjectRef> {
        let after = &forecast.after;
        let is_artefact = |object: &&Value| {
            let is_applied = || {
                self.applied
                    .iter()
                    .any(|(it, _)| *it == ObjectRef::of(object))
            };
            let is_assumed =
                object.kind() == "Namespace" && !self.knows_namespaces() && !is_applied();
            let has_nowhere_to_run = object.kind() == "Pod" && !after.has_nodes() && !is_applied();
            let is_trial_run = after
                .owners(object)
                .iter()
                .any(|it| it.kind == CRON_JOBS.kind);
            is_assumed || has_nowhere_to_run || is_trial_run
        };
        let written = forecast.difference.written.iter();
        let created = written
            .filter(|write| write.old.is_null())
            .map(|write| &write.new);
        // The base's pods are no more real than the new ones.
        let removed = forecast.difference.removed.iter().filter(|object| {
            object.kind() == "Pod" && after.is_offline && controller_of(object).is_some()
        });
        let artefacts = created.filter(is_artefact).chain(removed);
        artefacts.map(ObjectRef::of).collect()
    }

    /// All findings: first those from the writes, then those from what followed.
    pub(super) fn conclude(mut self, forecast: &Forecast) -> Vec<Finding> {
        let mut later = self.findings_about_applied(forecast);
        later.extend(forecast.consequences());
        let later = fold_sibling_pods(later);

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
            .extend(forecast.untouched(&self.replica.upgrade_obstacles));
        self.turn_waiting_pods_into_gap(forecast);
        if self.findings.iter().any(Finding::is_webhook_outage) {
            self.findings.extend(forecast.refusing_webhooks());
        }
        name_limit_ranges(&forecast.after, &mut self.findings);
        self.findings
    }

    /// Diagnoses each applied object. A finding points at the manifest of the object that it is
    /// about, or else at that of the applied object, such as a pod's Deployment.
    fn findings_about_applied(&self, forecast: &Forecast) -> Vec<Finding> {
        let manifests: HashMap<&ObjectRef, &Manifest> = self
            .applied
            .iter()
            .map(|(reference, manifest)| (reference, manifest))
            .collect();
        let mut findings = Vec::new();
        for (reference, manifest) in &self.applied {
            let Some(object) = forecast.after.find(reference) else {
                continue;
            };
            findings.extend(ports::lost(manifest, object));
            for finding in forecast.findings_about(object) {
                let manifest = manifests.get(&finding.object).unwrap_or(&manifest);
                findings.push(located(finding, manifest));
            }
        }
        findings
    }

    /// Replaces with one gap the findings about pods that wait for a Secret or a ConfigMap which a
    /// program may be meant to create, such as a webhook's certificate. No program runs in a copy.
    fn turn_waiting_pods_into_gap(&mut self, forecast: &Forecast) {
        let missing = self.findings.iter().filter_map(missing_object).unique();
        let excused = missing.filter(|object| self.may_be_created_by_program(object, forecast));
        let excused = excused.cloned().collect_vec();
        if excused.is_empty() {
            return;
        }
        self.findings
            .retain(|finding| missing_object(finding).is_none_or(|it| !excused.contains(it)));
        self.replica.source.gaps.push(format!(
            "Pods wait for {}, which a Job or an operator may be meant to create.",
            listed(excused)
        ));
    }

    fn may_be_created_by_program(&self, missing: &ObjectRef, forecast: &Forecast) -> bool {
        // It has been deleted by the change, or comes too late in it.
        if forecast.before.find(missing).is_some() || forecast.after.find(missing).is_some() {
            return false;
        }
        let mut applied = self.applied.iter().map(|(_, manifest)| &manifest.object);
        let has_job = applied.clone().any(|object| object.kind() == JOBS.kind);
        let mut roles_for_job = forecast
            .before
            .within(ROLES, &missing.namespace)
            .filter(|_| has_job);
        let hints = |object: &Value| hints_at_creator(&forecast.after, object, missing);
        applied.any(hints) || roles_for_job.any(hints)
    }
}

/// Whether an object of the change suggests that a program will create `missing`.
fn hints_at_creator(world: &World, object: &Value, missing: &ObjectRef) -> bool {
    if world.is_custom(object) {
        // An operator takes the name from a field of its custom resource, or derives it.
        return object.to_string().contains(missing.name.as_str())
            || missing.name.contains(object.name());
    }
    let Some(table) = world.table(&missing.group, &missing.kind) else {
        return false;
    };
    let is_role = [ROLES, CLUSTER_ROLES]
        .iter()
        .any(|it| it.kind == object.kind());
    is_role
        && Role::of(object).rules().iter().any(|rule| {
            let mut verbs = rule.verbs().strs();
            let mut resources = rule.resources().strs();
            verbs.any(|verb| matches!(verb, "create" | "*"))
                && resources.any(|resource| resource == "*" || resource == table.resource.plural)
        })
}
