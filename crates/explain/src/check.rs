//! `skeg check`: applies manifests to a copy, as kubectl or Helm would, and gathers all that goes
//! wrong.
//!
//! Unlike those tools, a check goes on after a failure. `files` applies manifests one by one, and
//! `sync` follows those of Flux and Argo CD. `chart` runs Helm, and then applies what Helm did not
//! get to. `trial` makes each such write, and `outcome` judges what the controllers made of it all.

mod answers;
mod apply;
mod chart;
mod files;
mod kinds;
mod outcome;
mod ports;
mod sync;
mod target;
mod three_way;
mod trial;

use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::CRDS;

pub use self::apply::Applier;
use self::kinds::is_crd;
use self::sync::Deployed;
use self::trial::Trial;
use crate::forecast::{Baseline, Forecast};
use crate::report::Report;
use crate::{Chart, Manifest, Replica, Tree};

/// The change to check.
pub enum Proposal {
    /// Manifests from files.
    Files {
        /// The manifests.
        tree: Tree,
        /// The way in which they are applied.
        applier: Applier,
        /// An earlier revision of them, which the cluster is taken to run, or why that cannot be read.
        base: Option<Result<Tree>>,
    },
    /// The install or upgrade of a Helm chart.
    Chart(Chart),
}

/// Checks a change against a copy, and stops the copy.
///
/// `crds` are manifests of CRDs that the cluster is taken to have. `timeout` bounds the wait for
/// each of Helm's hooks, and for the controllers after the last write.
pub async fn check(
    mut replica: Replica,
    proposal: Proposal,
    crds: &[Manifest],
    timeout: Duration,
) -> Result<Report> {
    let has_read_crds = !replica.source.is_offline && !replica.source.unseen.contains(&CRDS.kind);
    let mut trial = Trial::new(&mut replica, has_read_crds || !crds.is_empty());
    trial
        .install_crds(crds.iter().filter(|manifest| is_crd(manifest)))
        .await;
    let earlier = match &proposal {
        Proposal::Files {
            base: Some(base),
            applier,
            ..
        } => trial.deploy_base(base, applier, timeout).await,
        _ => Deployed::default(),
    };
    let baseline = Baseline::take(trial.replica).await;
    match &proposal {
        Proposal::Files { tree, applier, .. } => {
            trial.apply_tree(tree, applier, earlier, timeout).await;
        }
        Proposal::Chart(chart) => {
            trial.install(chart, &baseline.world, timeout).await?;
        }
    }
    trial.start_cron_jobs().await;
    let forecast = Forecast::since(baseline, trial.replica, timeout).await;
    let artefacts = trial.artefacts(&forecast);
    let may_show_secrets = trial.may_have_read_secrets;
    let substituted = std::mem::take(&mut trial.substituted_secrets);
    let findings = trial.conclude(&forecast);
    let mut report = Report {
        findings,
        ..forecast.report(&replica)
    };
    report
        .changes
        .retain(|change| !artefacts.contains(&change.object));
    if may_show_secrets {
        crate::secrets::hide_in_report(&mut report, &forecast, &substituted);
    }
    replica.cluster.stop().await;
    Ok(report.sorted())
}
