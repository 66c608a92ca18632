//! `skeg check`: applies manifests to a copy, as kubectl or Helm would, and gathers all that goes wrong.

mod apply;
mod chart;
mod kinds;
mod three_way;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use skeg_client::resources::{DEFINITIONS, NAMESPACES};
use skeg_egress::Withheld;
use skeg_object::{Value, value};

pub use self::apply::Applier;
pub use self::chart::Chart;
use crate::doctor::extensions;
use crate::rehearse::is_foreseeable;
use crate::report::{Code, Finding, Report, Subject};
use crate::why::{drain, folded, troubles};
use crate::world::World;
use crate::{Manifest, Replica};

pub enum Proposal {
    Files(Vec<Manifest>, Applier),
    Chart(Chart),
}

/// One check under way.
struct Trial<'a> {
    replica: &'a mut Replica,
    findings: Vec<Finding>,
    /// What was stored, with the manifest that it came from.
    applied: Vec<(Subject, &'a Manifest)>,
}

/// `definitions` are CRDs that the cluster is taken to have.
pub async fn check(
    mut replica: Replica,
    proposal: Proposal,
    definitions: &[Manifest],
    patience: Duration,
) -> Result<Report> {
    let release;
    let mut trial = Trial { replica: &mut replica, findings: Vec::new(), applied: Vec::new() };
    trial.define(definitions.iter().filter(|manifest| is_definition(manifest))).await;
    let before = trial.replica.world();
    match &proposal {
        Proposal::Files(manifests, applier) => trial.files(manifests, applier).await,
        Proposal::Chart(chart) => {
            release = chart.render(trial.replica, &before).await?;
            trial.release(&release).await;
        }
    }
    trial.replica.settle(patience).await;
    let (withheld, after) = (trial.replica.withheld(), trial.replica.world());
    let findings = [trial.conclude(&after), refusing_webhooks(&before, &withheld)].concat();
    let report = Report { findings, ..replica.report() };
    replica.cluster.stop().await;
    Ok(report.tidied())
}

fn is_definition(manifest: &Manifest) -> bool {
    (manifest.object.api_version(), manifest.object.kind()) == (&*DEFINITIONS.api_version, &*DEFINITIONS.kind)
}

/// Those that the copy skipped, and that would have refused the request in the source.
pub(crate) fn refusing_webhooks(source: &World, withheld: &[Withheld]) -> Vec<Finding> {
    let names = withheld.iter().filter_map(|call| if let Withheld::Admission(name) = call { Some(name) } else { None });
    names.flat_map(|name| extensions::refusing(source, name)).collect()
}

impl<'a> Trial<'a> {
    async fn files(&mut self, manifests: &'a [Manifest], applier: &Applier) {
        let (definitions, others): (Vec<_>, Vec<_>) = manifests.iter().partition(|manifest| is_definition(manifest));
        // kubectl looks up every kind before it applies the first object.
        for manifest in others.iter().filter(|_| !self.replica.source.is_offline) {
            if let Some(definition) = self.awaited_definition(manifest, definitions.iter().copied()) {
                let fix = "Apply the CRD first, and wait until it is Established; or apply everything twice.";
                self.findings.push(kinds::defined_too_late(manifest, definition, "in the same run").fixed_by(fix));
            }
        }
        for manifest in definitions {
            self.apply(manifest, applier, None).await;
        }
        self.rest().await;
        for manifest in others {
            self.apply(manifest, applier, None).await;
        }
    }

    /// Stores CRDs that are not part of the change, or that the change would not get to.
    async fn define(&mut self, definitions: impl Iterator<Item = &'a Manifest>) {
        for manifest in definitions {
            self.apply(manifest, &Applier::Overriding, None).await;
        }
        self.rest().await;
    }

    /// Lets a new CRD be established, or a new namespace or quota get what its controller gives it.
    async fn rest(&self) {
        let quiet = async { while !self.replica.stays_quiet(Duration::ZERO).await {} };
        tokio::time::timeout(Duration::from_secs(5), quiet).await.unwrap_or_default();
    }

    async fn ensure_namespace(&self, name: &str) {
        let namespace = value!({"metadata": {"name": name}});
        if let Ok(call) = self.replica.registry().system("v1", &NAMESPACES.plural, "", "")
            && call.create(namespace.into(), &skeg_registry::WriteOptions::system()).await.is_ok()
        {
            self.rest().await;
        }
    }

    /// Adds what has become of the objects since they were stored, each at its manifest.
    fn conclude(self, world: &World) -> Vec<Finding> {
        let (mut findings, manifests) = (self.findings, HashMap::<_, _>::from_iter(self.applied.iter().cloned()));
        let mut later = Vec::new();
        for (object, manifest) in
            self.applied.iter().filter_map(|(subject, manifest)| Some((world.find(subject)?, manifest)))
        {
            let pods = world.pods_of(object);
            let budgets = pods.iter().take(1).flat_map(|pod| {
                world.budgets_beside(pod).filter(|budget| skeg_resources::pods::budget_covers(budget, pod))
            });
            let own = if object.kind() == "Node" { Vec::new() } else { troubles(world, object) };
            let found = own.into_iter().chain(budgets.filter_map(drain::hopeless_budget));
            for finding in found.chain(pods.iter().filter_map(|pod| drain::returning(world, pod))) {
                let manifest = manifests.get(&finding.subject).unwrap_or(manifest);
                let place = manifest.place_of(&field_behind(&finding, &manifest.object));
                later.extend(is_foreseeable(world, &finding).then(|| finding.at(place)));
            }
        }
        // The warning only foretells the refusal.
        let refused = later.iter().filter(|it| it.code == Code::PodSecurity).map(|it| it.root().clone()).collect_vec();
        findings.retain(|it| !(it.cause.starts_with("would violate PodSecurity") && refused.contains(&it.subject)));
        findings.into_iter().chain(folded(later)).collect()
    }
}

/// The field of a workload that is nearest to a finding about its pods.
fn field_behind(finding: &Finding, object: &Value) -> String {
    let spec = if object["spec"]["template"].is_null() { "spec" } else { "spec.template.spec" };
    match finding.code {
        Code::ReturnsAfterDrain => format!("{spec}.tolerations"),
        Code::BudgetBlocksDrain => "spec".to_owned(),
        _ if object["spec"].is_null() => "kind".to_owned(),
        _ => spec.to_owned(),
    }
}
