//! `skeg rehearse`: what a command does to a copy of a cluster.
//!
//! The command line starts a [`Rehearsal`], runs the user's command against the copy, and then asks
//! for the report. Any operators are started before the command, and run until the report is made.

mod command_run;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use skeg_client::resources::API_SERVICES;
use skeg_confine::{Confinement, Reach};
use skeg_egress::{LocalService, known_clusters};
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;
use tokio::process::Command;

pub use self::command_run::{CommandRun, Role};
use crate::diagnosis::drain;
use crate::forecast::{Baseline, Forecast};
use crate::isolation::isolated;
use crate::objects::is_cordoned;
use crate::operators::release_leases;
use crate::report::{Finding, Report, fold_sibling_pods, listed};
use crate::world::World;
use crate::{Replica, secrets};

/// A copy of a cluster that is being watched while a command runs against it.
pub struct Rehearsal {
    replica: Replica,
    baseline: Baseline,
}

impl Rehearsal {
    /// Takes the copy's present state as the one to compare with.
    pub async fn on(replica: Replica) -> Result<Self> {
        if replica.source.operators.is_some() {
            release_leases(&replica).await?;
        }
        Ok(Self {
            baseline: Baseline::take(&replica).await,
            replica,
        })
    }

    /// A command that can find no cluster but the copy.
    pub fn command(&self, role: Role, program: &OsStr) -> Command {
        let kubeconfig = match role {
            Role::Command => self.replica.callers_kubeconfig(),
            Role::Operator(index) => self.replica.operators_kubeconfig(index),
        };
        isolated(program, kubeconfig)
    }

    /// What keeps a program from every cluster but the copy. `kubeconfig` is the value of
    /// `--kubeconfig`.
    pub fn confinement(&self, role: Role, kubeconfig: Option<&Path>) -> Result<Confinement> {
        let copy = self.replica.cluster.url().trim_start_matches("https://");
        let reach = match role {
            Role::Command => Reach::Anywhere,
            Role::Operator(_) => Reach::ThisMachine,
        };
        let closed = known_clusters(kubeconfig);
        Ok(Confinement::new(copy.parse()?, closed, reach)?)
    }

    /// Lets the copy call these Services, and writes a certificate for them to `folder`.
    pub fn open_services(&self, services: Vec<LocalService>, folder: &Path) -> Result<()> {
        Ok(self.replica.cluster.open_local_services(services, folder)?)
    }

    /// Waits until the operator at `index` has asked for objects.
    pub async fn operator_started(&self, index: usize) {
        if let Some(operators) = &self.replica.source.operators {
            operators.started(index).await;
        }
    }

    /// Waits, for at most `timeout`, until the operators have done what they do at their start.
    pub async fn let_operators_settle(&mut self, timeout: Duration) {
        self.replica.settle(timeout).await;
    }

    /// Notes what the operators have changed by themselves. Call it before the command starts.
    pub fn note_operators_changes(&mut self) {
        if self.replica.source.operators.is_none() {
            return;
        }
        let changes = self.baseline.changes_so_far(&self.replica);
        if !changes.is_empty() {
            let objects = listed(changes.iter().map(|change| &change.object));
            let note =
                format!("Before the command ran, the operator by itself changed: {objects}.");
            self.replica.source.notes.push(note);
        }
    }

    /// Does most of the decoding that the report takes. Call it while the command runs.
    pub fn prepare(&self) {
        self.baseline.world.index_children();
    }

    /// Lets the copy settle for at most `timeout`, and reports what has changed. `end_programs` is
    /// called once the copy has no more need of the operators, and says how all programs went.
    pub async fn finish(
        mut self,
        timeout: Duration,
        end_programs: impl FnOnce() -> Result<Vec<CommandRun>>,
    ) -> Result<Report> {
        let forecast = Forecast::since(self.baseline, &mut self.replica, timeout).await;
        let runs = end_programs()?;
        let Forecast {
            after, difference, ..
        } = &forecast;
        let command = runs.iter().find(|run| run.role == Role::Command);
        let has_failed = command.is_some_and(|run| run.failure.is_some());

        let mut report = forecast.report(&self.replica);
        if report.changes.is_empty() {
            let actor = command.map_or(Role::Operator(0), |run| run.role);
            let note = format!("The {actor} changed nothing in the copy.");
            report.notes.push(note);
        }
        report.notes.extend(unreachable_apis(&self.replica, after));
        report
            .gaps
            .extend(runs.iter().flat_map(CommandRun::gaps).unique());

        let mut findings = runs.iter().flat_map(CommandRun::findings).collect_vec();
        if let Some(operators) = &self.replica.source.operators {
            findings.extend(operators.findings(after));
            report.gaps.extend(operators.unserved_gap());
            if forecast.has_settled {
                report.notes.push(format!(
                    "The operator was taken to be done after {:?} without a change; \
                     --quiet-period waits longer.",
                    operators.quiet_period
                ));
            }
        }
        findings.extend(forecast.consequences());
        if has_failed || findings.iter().any(Finding::is_webhook_outage) {
            findings.extend(forecast.refusing_webhooks());
        }
        if has_failed {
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
        secrets::hide_in_report(&mut report, &forecast, &[]);
        // The process is about to end, and freeing a large cluster takes a while.
        std::mem::forget(forecast);
        Ok(report.sorted())
    }
}

/// A note for each aggregated API that has no local Service, as a copy does not call its server.
fn unreachable_apis(replica: &Replica, world: &World) -> Vec<String> {
    let aggregated = world
        .all(API_SERVICES)
        .filter(|api| APIService::of(api).spec().service().is_set())
        .filter(|api| !replica.cluster.calls_api_service(api.name()));
    let notes = aggregated.map(|api| {
        format!(
            "The aggregated API {} is not reachable from the copy, so any request to it failed.",
            api.name()
        )
    });
    notes.collect()
}
