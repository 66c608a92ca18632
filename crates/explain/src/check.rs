//! `skeg check`: applies manifests to a copy, as kubectl or Helm would, and gathers all that goes
//! wrong.

mod answers;
mod apply;
mod chart;
mod kinds;
mod outcome;
mod three_way;

use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::{CRDS, NAMESPACES};
use skeg_object::value;

pub use self::apply::Applier;
pub use self::chart::Chart;
use crate::forecast::Forecast;
use crate::report::{Code, Finding, Report, Subject};
use crate::{Manifest, Replica};

pub enum Proposal {
    Files(Vec<Manifest>, Applier),
    Chart(Chart),
}

/// One check under way.
struct Trial<'a> {
    replica: &'a mut Replica,
    /// Whether the copy has the CRDs of the cluster that it stands for.
    knows_definitions: bool,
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
    let is_blind = replica.source.is_offline || replica.source.unseen.contains(&CRDS.kind);
    let knows_definitions = !is_blind || !definitions.is_empty();
    let mut trial = Trial {
        replica: &mut replica,
        knows_definitions,
        findings: Vec::new(),
        applied: Vec::new(),
    };
    trial
        .define(
            definitions
                .iter()
                .filter(|manifest| is_definition(manifest)),
        )
        .await;
    let before = trial.replica.world();
    match &proposal {
        Proposal::Files(manifests, applier) => trial.files(manifests, applier).await,
        Proposal::Chart(chart) => {
            release = chart.render(trial.replica, &before).await?;
            trial.release(&release).await;
        }
    }
    trial.start_cron_jobs().await;
    let forecast = Forecast::since(before, trial.replica, patience).await;
    let findings = trial.conclude(&forecast);
    let report = Report {
        findings,
        ..replica.report()
    };
    replica.cluster.stop().await;
    Ok(report.tidied())
}

fn is_definition(manifest: &Manifest) -> bool {
    (manifest.object.api_version(), manifest.object.kind()) == (&*CRDS.api_version, &*CRDS.kind)
}

impl<'a> Trial<'a> {
    async fn files(&mut self, manifests: &'a [Manifest], applier: &Applier) {
        let (definitions, others): (Vec<_>, Vec<_>) = manifests
            .iter()
            .partition(|manifest| is_definition(manifest));
        // kubectl looks up every kind before it applies the first object.
        for manifest in others.iter().filter(|_| !self.replica.source.is_offline) {
            if let Some(definition) = self.awaited_definition(manifest, definitions.iter().copied())
            {
                let fix = "Apply the CRD first, and wait until it is Established; or apply everything twice.";
                self.findings.push(
                    kinds::defined_too_late(manifest, definition, "in the same run").fixed_by(fix),
                );
            }
        }
        for manifest in definitions {
            self.apply(manifest, applier, None).await;
        }
        self.rest().await;
        for manifest in others {
            let own = manifest.object.namespace();
            let chosen = &self.replica.source.chosen_namespace;
            let is_namespaced = self
                .served(&manifest.object)
                .is_some_and(|resource| resource.namespaced);
            if let Some(chosen) = chosen
                .as_ref()
                .filter(|&chosen| is_namespaced && ![chosen.as_str(), ""].contains(&own))
            {
                let cause =
                    format!("kubectl refuses an object of the namespace {own} with -n {chosen}.");
                self.findings.push(
                    Finding::new(Code::Refused, &manifest.object, cause)
                        .at(manifest.place_of("metadata.namespace")),
                );
            }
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
        tokio::time::timeout(Duration::from_secs(5), quiet)
            .await
            .unwrap_or_default();
    }

    async fn ensure_namespace(&self, name: &str) {
        let namespace = value!({"metadata": {"name": name}});
        if let Ok(call) = self
            .replica
            .registry()
            .system("v1", &NAMESPACES.plural, "", "")
            && call
                .create(namespace.into(), &skeg_registry::WriteOptions::system())
                .await
                .is_ok()
        {
            self.rest().await;
        }
    }
}
