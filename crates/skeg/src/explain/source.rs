//! The flags that all four commands share: which cluster to copy, and how to print the report.

use std::path::PathBuf;

use anyhow::Result;
use skeg_cluster::SchedulerProfile;
use skeg_explain::{ClusterSource, Motion, OperatorSettings, Replica};
use skeg_release::Minor;
use tempfile::TempDir;

use super::output::OutputFlags;
use crate::copy::{CallerFlags, Overrides, copy_of};
use crate::flags::ClusterFlags;

#[derive(clap::Args)]
pub(crate) struct SourceFlags {
    /// The kubeconfig of the cluster to read [default: the one that kubectl uses]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME", alias = "kube-context")]
    context: Option<String>,
    /// Read files instead of a cluster: the output of kubectl get, a folder of such files, or a
    /// snapshot; may be repeated
    #[arg(long, value_name = "DUMP", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// The namespace for objects that name none [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The version of Kubernetes by whose rules to judge [default: the cluster's own]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Minor>,
    /// Which scheduler the cluster has; they treat cordoned nodes differently [default: skeg for a
    /// Skeg cluster, otherwise upstream]
    #[arg(long, value_name = "skeg|upstream")]
    scheduler_profile: Option<SchedulerProfile>,
    #[command(flatten)]
    pub output: OutputFlags,
}

/// Parsed from no arguments, this gives the defaults of `skeg run`.
#[derive(clap::Parser)]
struct NoFlags {
    #[command(flatten)]
    defaults: ClusterFlags,
}

impl SourceFlags {
    /// The cluster that the flags name.
    pub(super) fn cluster(&self) -> ClusterSource {
        if self.from.is_empty() {
            ClusterSource::Live {
                kubeconfig: self.kubeconfig.clone(),
                context: self
                    .context
                    .clone()
                    .or_else(|| from_helm("HELM_KUBECONTEXT")),
            }
        } else {
            ClusterSource::Dump(self.from.clone())
        }
    }

    /// Starts a copy in which nothing moves. The temporary folder holds the copy's keys.
    pub(super) async fn frozen_copy(&self) -> Result<(Replica, TempDir)> {
        self.copy(self.cluster(), Motion::Frozen, Overrides::default())
            .await
    }

    /// Starts a copy of `source` on which `caller` can make a change.
    pub(super) async fn running_copy(
        &self,
        source: ClusterSource,
        caller: &CallerFlags,
        operators: Option<OperatorSettings>,
    ) -> Result<(Replica, TempDir)> {
        let users = Overrides {
            caller: Some(caller),
            operators,
            ..Overrides::default()
        };
        self.copy(source, Motion::Running, users).await
    }

    /// Starts a copy whose clock can be moved forward.
    pub(super) async fn skipping_copy(&self) -> Result<(Replica, TempDir)> {
        self.copy(self.cluster(), Motion::Skipping, Overrides::default())
            .await
    }

    async fn copy(
        &self,
        source: ClusterSource,
        motion: Motion,
        users: Overrides<'_>,
    ) -> Result<(Replica, TempDir)> {
        let NoFlags { defaults } = crate::flags::parse(["skeg".into()])?;
        let (mut config, folder) = defaults.throwaway()?;
        // Only `rehearse` calls local Services, once their processes have been started.
        config.local_services.clear();
        // A rehearsed command is not to reset the copy.
        config.testing = None;
        config.release.minor = self.kubernetes_version;
        let namespace = self
            .namespace
            .clone()
            .or_else(|| from_helm("HELM_NAMESPACE"));
        let overrides = Overrides {
            namespace: namespace.as_deref(),
            scheduler_profile: self.scheduler_profile,
            ..users
        };
        Ok((copy_of(&source, config, motion, overrides).await?, folder))
    }
}

/// Helm keeps its own flags, such as `-n`, from a plugin, and passes their values in variables.
fn from_helm(variable: &str) -> Option<String> {
    std::env::var_os("HELM_PLUGIN_NAME")?;
    std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty())
}
