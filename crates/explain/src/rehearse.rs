//! `skeg rehearse`: what a command does to a copy of a cluster.

mod guard;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::time::Duration;

use skeg_client::resources::API_SERVICES;
use skeg_kinds::conditions;
use skeg_object::{Str, Value, value};
use skeg_registry::{Object, collection_of};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use self::guard::check_arguments;
pub(crate) use self::guard::isolated;
use crate::Replica;
use crate::forecast::{Forecast, is_cordoned};
use crate::report::{Code, Finding, Report};
use crate::why::{drain, folded};
use crate::world::World;

pub struct Rehearsal {
    replica: Replica,
    before: World,
    /// The uid of each pod that has been disrupted, and the reason. A pod that is gone cannot tell.
    disruptions: mpsc::UnboundedReceiver<(Str, Str)>,
    _watcher: JoinSet<()>,
}

impl Rehearsal {
    pub fn on(replica: Replica) -> Self {
        let store = replica.registry().store();
        let (sender, disruptions) = mpsc::unbounded_channel();
        let changes = collection_of(store, "", "pods").watch(store.revision(), Default::default());
        let mut watcher = JoinSet::new();
        watcher.spawn(async move {
            let Ok(mut changes) = changes else { return };
            while let Ok(batch) = changes.next_batch().await {
                let gone = batch.iter().filter(|change| change.current.is_none());
                for pod in gone.filter_map(|change| Object::from(&**change.record()).tree().ok()) {
                    let reason = conditions::find(&pod, "DisruptionTarget")
                        .map(|it| it["reason"].text().into());
                    if let Some(reason) = reason {
                        sender.send((pod.uid().into(), reason)).unwrap_or_default();
                    }
                }
            }
        });
        Self {
            before: replica.world(),
            replica,
            disruptions,
            _watcher: watcher,
        }
    }

    /// A command that can find no cluster but the copy.
    pub fn command(&self, program: &OsStr) -> Command {
        isolated(program, self.replica.cluster.kubeconfig())
    }

    /// Does now, while the command runs, most of the reading that the report takes.
    pub fn prepare(&self) {
        self.before.children(&Value::Null);
    }

    /// Lets the copy settle. `failure` says how the command went wrong, if it did.
    pub async fn finish(
        mut self,
        command: &str,
        failure: Option<String>,
        patience: Duration,
    ) -> Report {
        let forecast = Forecast::since(self.before, &mut self.replica, patience).await;
        let Forecast {
            before,
            after,
            difference,
            ..
        } = &forecast;
        let mut report = self.replica.report();
        let disruptions: HashMap<_, _> =
            std::iter::from_fn(|| self.disruptions.try_recv().ok()).collect();
        report.changes = difference.describe(before, after, &disruptions);
        report.notes.extend(
            report
                .changes
                .is_empty()
                .then(|| "The command changed nothing.".to_owned()),
        );
        report.notes.extend(unreachable_apis(after));

        let mut findings = forecast.consequences();
        if let Some(why) = failure {
            findings.insert(
                0,
                Finding::new(
                    Code::CommandFailed,
                    &value!({"kind": "Command", "metadata": {"name": command}}),
                    why,
                ),
            );
            let cordoned = difference
                .written
                .iter()
                .map(|(_, new)| new)
                .filter(|new| is_cordoned(new));
            findings.extend(cordoned.flat_map(|node| drain::explain(after, node)));
        }
        report.findings = folded(findings);
        // The process is about to end, and freeing a large cluster takes a while.
        std::mem::forget(forecast);
        report.tidied()
    }
}

fn unreachable_apis(world: &World) -> impl Iterator<Item = String> {
    let aggregated = world
        .all(API_SERVICES)
        .filter(|api| !api["spec"]["service"].is_null());
    aggregated.map(|api| {
        format!(
            "The aggregated API {} is not reachable from the copy, so any request to it failed.",
            api.name()
        )
    })
}
