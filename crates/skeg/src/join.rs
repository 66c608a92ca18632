//! The commands that bring real nodes into a running cluster: `join-config`, `join-command` and
//! `addons`. Each prints what a `skeg_cluster::Site` makes.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use skeg_cluster::Site;

use crate::flags::duration;
use crate::log::Log;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the `kubeadm join` command with which machines join a running cluster
    #[command(name = "join-command")]
    Kubeadm {
        /// The name of the only node that may join with it [default: any]
        node: Option<String>,
        #[command(flatten)]
        site: SiteFlags,
        #[command(flatten)]
        token: TokenFlags,
    },
    /// Print a bootstrap kubeconfig with which a kubelet joins a running cluster as NODE
    #[command(name = "join-config")]
    Kubelet {
        /// The name of the node that will join
        node: String,
        #[command(flatten)]
        site: SiteFlags,
        #[command(flatten)]
        token: TokenFlags,
    },
    /// Print the manifests of kube-proxy and CoreDNS for a running cluster
    Addons {
        #[command(flatten)]
        site: SiteFlags,
        /// Where the nodes pull the images from
        #[arg(long, value_name = "REPOSITORY", default_value = "registry.k8s.io")]
        image_repository: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct SiteFlags {
    /// The data folder of the running cluster [default: .skeg, unless KUBECONFIG is set]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// An administrator's kubeconfig, instead of the one in the data folder
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    kubeconfig: Option<PathBuf>,
    /// The URL at which nodes reach the API server [default: the kubeconfig's, or if that is
    /// loopback, the advertise address]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct TokenFlags {
    /// How long the bootstrap token is valid
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    ttl: Duration,
}

impl Command {
    pub(crate) async fn run(self, log: Log) -> anyhow::Result<ExitCode> {
        let (Self::Kubeadm { site, .. } | Self::Kubelet { site, .. } | Self::Addons { site, .. }) =
            &self;
        let site = site.connect().await?;
        let output = match &self {
            Self::Kubeadm { node, token, .. } => {
                let arguments = site.invite_kubeadm(node.as_deref(), token.ttl).await?;
                let arguments = shlex::try_join(arguments.iter().map(String::as_str))?;
                format!("kubeadm join {arguments}\n").into_bytes()
            }
            Self::Kubelet { node, token, .. } => site.invite_kubelet(node, token.ttl).await?,
            Self::Addons {
                image_repository, ..
            } => site.addons(image_repository).await?.into_bytes(),
        };
        if site.is_loopback() {
            let advice =
                "start the cluster with --bind-address, or name another address with --server";
            log.warn(&format!(
                "{} is loopback, which no other machine reaches; {advice}",
                site.url()
            ));
        }
        std::io::stdout().write_all(&output)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl SiteFlags {
    async fn connect(&self) -> anyhow::Result<Site> {
        let has_variable = std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty());
        let admin = match (&self.kubeconfig, &self.data_dir) {
            (Some(file), _) => Some(file.clone()),
            (None, Some(folder)) => Some(folder.join("kubeconfig")),
            // The cluster is then found as kubectl finds it.
            (None, None) if has_variable => None,
            (None, None) => Some(PathBuf::from(".skeg/kubeconfig")),
        };
        Ok(Site::connect(admin.as_deref(), self.server.as_deref()).await?)
    }
}
