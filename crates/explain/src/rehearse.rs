//! `skeg rehearse`: what a command does to a copy of a cluster.
//!
//! The command line starts a [`Rehearsal`], runs the user's command against the copy, and then asks
//! for the report.

use std::ffi::OsStr;
use std::time::Duration;

use skeg_client::resources::API_SERVICES;
use skeg_object::value;
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;
use tokio::process::Command;

use crate::Replica;
use crate::diagnosis::drain;
use crate::forecast::{Baseline, Forecast};
use crate::isolation::isolated;
use crate::objects::is_cordoned;
use crate::report::{Code, Finding, Report, fold_sibling_pods};
use crate::world::World;

/// A copy of a cluster that is being watched while a command runs against it.
pub struct Rehearsal {
    replica: Replica,
    baseline: Baseline,
}

impl Rehearsal {
    /// Takes the copy's present state as the one to compare with.
    pub async fn on(replica: Replica) -> Self {
        Self {
            baseline: Baseline::take(&replica).await,
            replica,
        }
    }

    /// A command that can find no cluster but the copy.
    pub fn command(&self, program: &OsStr) -> Command {
        isolated(program, self.replica.cluster.kubeconfig())
    }

    /// Does most of the decoding that the report takes. Call it while the command runs.
    pub fn prepare(&self) {
        self.baseline.world.index_children();
    }

    /// Lets the copy settle for at most `timeout`, and reports what has changed. `failure` says how
    /// the command went wrong, if it did.
    pub async fn finish(
        mut self,
        command: &str,
        failure: Option<String>,
        timeout: Duration,
    ) -> Report {
        let forecast = Forecast::since(self.baseline, &mut self.replica, timeout).await;
        let Forecast {
            after, difference, ..
        } = &forecast;
        let mut report = self.replica.report();
        report.changes = forecast.changes();
        if report.changes.is_empty() {
            report.notes.push("The command changed nothing.".to_owned());
        }
        report.notes.extend(unreachable_apis(after));

        let mut findings = forecast.consequences();
        if let Some(why) = failure {
            let command = value!({"kind": "Command", "metadata": {"name": command}});
            findings.insert(0, Finding::new(Code::CommandFailed, &command, why));
            // A failed command that has cordoned a node was most likely a drain that got stuck.
            for write in difference
                .written
                .iter()
                .filter(|write| is_cordoned(&write.new))
            {
                findings.extend(drain::explain(after, &write.new));
            }
        }
        report.findings = fold_sibling_pods(findings);
        // The process is about to end, and freeing a large cluster takes a while.
        std::mem::forget(forecast);
        report.sorted()
    }
}

/// A note for each aggregated API, as a copy opens no connection to its server.
fn unreachable_apis(world: &World) -> impl Iterator<Item = String> {
    let aggregated = world
        .all(API_SERVICES)
        .filter(|api| APIService::of(api).spec().service().is_set());
    aggregated.map(|api| {
        format!(
            "The aggregated API {} is not reachable from the copy, so any request to it failed.",
            api.name()
        )
    })
}
