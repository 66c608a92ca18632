//! The flags that say which cluster is meant, and the making of its copy.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use skeg_cluster::{Config, SchedulerProfile};
use skeg_explain::{ClusterSource, Motion, Replica};
use tempfile::TempDir;

use crate::flags::ClusterFlags;

/// A smaller cluster is copied before anyone could read about it.
const OBJECTS_PER_REPORT: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct SourceFlags {
    /// The cluster's kubeconfig [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it
    #[arg(long, value_name = "NAME", alias = "kube-context")]
    context: Option<String>,
    /// In place of a cluster: the output of kubectl get, a folder of such files, or a snapshot; may
    /// be repeated
    #[arg(long, value_name = "DUMP", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// How the cluster's scheduler treats cordoned nodes [default: skeg for Skeg, or else upstream]
    #[arg(long, value_name = "skeg|upstream")]
    scheduler_profile: Option<SchedulerProfile>,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    output: String,
}

#[derive(clap::Parser)]
struct NoFlags {
    #[command(flatten)]
    defaults: ClusterFlags,
}

impl SourceFlags {
    pub(super) fn wants_json(&self) -> bool {
        self.output == "json"
    }

    pub(super) fn source(&self) -> ClusterSource {
        match self.from.is_empty() {
            true => ClusterSource::Live {
                kubeconfig: self.kubeconfig.clone(),
                context: self.context.clone(),
            },
            false => ClusterSource::Dump(self.from.clone()),
        }
    }

    /// The folder holds the copy's keys.
    pub(super) async fn copy(
        &self,
        source: ClusterSource,
        motion: Motion,
    ) -> Result<(Replica, TempDir)> {
        let (config, folder) = crate::flags::parse::<NoFlags>(["skeg".into()])?
            .defaults
            .throwaway()?;
        let choices = (self.namespace.as_deref(), self.scheduler_profile);
        Ok((copy_of(&source, config, motion, choices).await?, folder))
    }
}

/// Shows its progress on a terminal. A namespace and a profile overrule what the source says of
/// itself.
pub(crate) async fn copy_of(
    source: &ClusterSource,
    config: Config,
    motion: Motion,
    (namespace, profile): (Option<&str>, Option<SchedulerProfile>),
) -> Result<Replica> {
    let is_watched = std::io::stderr().is_terminal();
    let shown = std::cell::Cell::new(0);
    let show = |line: &str| write!(std::io::stderr(), "\r{line:40}\r").unwrap_or_default();
    let progress = |count: usize| {
        if is_watched && count >= shown.get() + OBJECTS_PER_REPORT {
            shown.set(count);
            show(&format!("Copying: {count} objects so far"));
        }
    };
    let copy = async {
        let mut contents = source.read(namespace, &progress).await?;
        contents.profile = profile.unwrap_or(contents.profile);
        Replica::start(contents, config, motion).await
    };
    let outcome = copy.await;
    if shown.get() > 0 {
        show("");
    }
    outcome
}
