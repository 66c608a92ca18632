//! `skeg rehearse`: what a command does to a copy of a cluster.
//!
//! The command line starts a [`Rehearsal`], runs the user's command against the copy, and then asks
//! for the report.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::API_SERVICES;
use skeg_confine::{Blocked, Confinement, Obstacle};
use skeg_egress::known_clusters;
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
        isolated(program, self.replica.callers_kubeconfig())
    }

    /// What keeps a command from every cluster but the copy. `kubeconfig` is the value of
    /// `--kubeconfig`.
    pub fn confinement(&self, kubeconfig: Option<&Path>) -> Result<Confinement> {
        let copy = self.replica.cluster.url().trim_start_matches("https://");
        Ok(Confinement::new(copy.parse()?, known_clusters(kubeconfig))?)
    }

    /// Does most of the decoding that the report takes. Call it while the command runs.
    pub fn prepare(&self) {
        self.baseline.world.index_children();
    }

    /// Lets the copy settle for at most `timeout`, and reports what has changed.
    pub async fn finish(mut self, run: CommandRun, timeout: Duration) -> Report {
        let forecast = Forecast::since(self.baseline, &mut self.replica, timeout).await;
        let Forecast {
            after, difference, ..
        } = &forecast;
        let mut report = forecast.report(&self.replica);
        if report.changes.is_empty() {
            let note = "The command changed nothing in the copy.";
            report.notes.push(note.to_owned());
        }
        report.notes.extend(unreachable_apis(after));
        report.gaps.extend(run.gaps());

        let mut findings = run.findings();
        findings.extend(forecast.consequences());
        if run.failure.is_some() || findings.iter().any(Finding::is_webhook_outage) {
            findings.extend(forecast.refusing_webhooks());
        }
        if run.failure.is_some() {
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

/// How the user's command went.
pub struct CommandRun {
    /// The command's first word.
    pub program: String,
    /// A sentence about how it went wrong, if it did.
    pub failure: Option<String>,
    /// Whether processes that it had started were still running when it ended.
    pub has_left_processes: bool,
    /// What its confinement has stopped, or `None` if it had none.
    pub blocked: Option<Blocked>,
}

impl CommandRun {
    fn findings(&self) -> Vec<Finding> {
        let command = value!({"kind": "Command", "metadata": {"name": (self.program.as_str())}});
        let mut findings = Vec::new();
        for (server, obstacle) in self.blocked.iter().flat_map(|blocked| &blocked.at_gate) {
            if *obstacle == Obstacle::Cluster {
                let cause = format!(
                    "It tried to reach the real cluster at {server}, and was stopped. That part of \
                     it was not rehearsed."
                );
                let fix = "Let it use the KUBECONFIG that it is given, and no other.";
                findings.push(Finding::new(Code::ClusterBlocked, &command, cause).with_fix(fix));
            }
        }
        if let Some(why) = &self.failure {
            findings.push(Finding::new(Code::CommandFailed, &command, why));
        }
        findings
    }

    fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        if self.has_left_processes {
            let gap =
                "The command left processes running, and what they do later was not rehearsed.";
            gaps.push(gap.to_owned());
        }
        let Some(blocked) = &self.blocked else {
            let gap = "The command was not confined, so it may have changed a real cluster too.";
            gaps.push(gap.to_owned());
            return gaps;
        };
        for (server, obstacle) in &blocked.at_gate {
            if *obstacle != Obstacle::Cluster {
                gaps.push(format!(
                    "The command was kept from {server}, as {obstacle}."
                ));
            }
        }
        if blocked.has_bypassed_proxy {
            let gap = "The command tried to reach a host without HTTPS_PROXY, which failed.";
            gaps.push(gap.to_owned());
        }
        gaps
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
