//! `skeg snapshot`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use skeg_cluster::snapshot::{self, RestoreTo, SaveFrom, Summary};

use crate::flags::EtcdFlags;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write every object of a running or stopped cluster to FILE
    Save {
        /// The snapshot to write
        file: PathBuf,
        /// The folder of the cluster [default: .skeg; without that folder, the cluster of
        /// KUBECONFIG]
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
        /// An administrator's kubeconfig for a running cluster, in place of that folder
        #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
        kubeconfig: Option<PathBuf>,
    },
    /// Write what can be read of a damaged data folder to FILE, and name what cannot
    Salvage {
        /// The snapshot to write
        file: PathBuf,
        /// The folder of the stopped cluster, which is not changed
        #[arg(long, value_name = "DIR", default_value = ".skeg")]
        data_dir: PathBuf,
    },
    /// Give a stopped or new cluster the objects in FILE
    Restore {
        /// The snapshot to read
        file: PathBuf,
        /// The folder of the cluster
        #[arg(
            long,
            value_name = "DIR",
            default_value = ".skeg",
            conflicts_with = "etcd_servers"
        )]
        data_dir: PathBuf,
        /// Discard the objects that it has now
        #[arg(long)]
        replace: bool,
        /// The EncryptionConfiguration that the cluster will run with
        #[arg(long, value_name = "FILE")]
        encryption_provider_config: Option<PathBuf>,
        /// The highest resourceVersion that a client may have seen, which etcd is taken past [a
        /// guess from the age of FILE]
        #[arg(long, value_name = "N", requires = "etcd_servers")]
        seen_revision: Option<u64>,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
}

/// The usual folder comes before the variable, so that a backup does not change its cluster with
/// the shell that runs it.
fn source(data_dir: Option<PathBuf>, kubeconfig: Option<PathBuf>) -> SaveFrom {
    let usual = PathBuf::from(".skeg");
    let has_variable = std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty());
    match (data_dir, kubeconfig) {
        (_, Some(file)) => SaveFrom::Server(file),
        (Some(folder), None) => SaveFrom::Folder(folder),
        (None, None) if has_variable && !usual.exists() => SaveFrom::Current,
        (None, None) => SaveFrom::Folder(usual),
    }
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (verb, Summary { objects, revision }) = match self {
            Self::Save {
                file,
                data_dir,
                kubeconfig,
            } => (
                "Saved",
                snapshot::save(&source(data_dir, kubeconfig), &file).await?,
            ),
            Self::Salvage { file, data_dir } => {
                let (summary, losses) = snapshot::salvage(&data_dir, &file)?;
                for loss in losses {
                    writeln!(std::io::stdout(), "Not whole: {loss}.").unwrap_or_default();
                }
                ("Saved", summary)
            }
            Self::Restore {
                file,
                data_dir,
                replace,
                encryption_provider_config: keys,
                seen_revision,
                etcd,
            } => {
                let target =
                    etcd.config()?
                        .map_or(RestoreTo::Folder(data_dir), |etcd| RestoreTo::Etcd {
                            etcd,
                            seen_revision,
                        });
                (
                    "Restored",
                    snapshot::restore(&file, keys.as_deref(), &target, replace).await?,
                )
            }
        };
        writeln!(
            std::io::stdout(),
            "{verb} {objects} objects, at revision {revision}."
        )
        .unwrap_or_default();
        Ok(ExitCode::SUCCESS)
    }
}
