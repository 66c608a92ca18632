//! The flags of `skeg snapshot save`, `salvage` and `restore`. `skeg_cluster::snapshot` does the
//! work.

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
        /// The cluster's data folder [default: .skeg if it exists, otherwise the cluster that
        /// KUBECONFIG names]
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
        /// An administrator's kubeconfig for a running cluster, instead of a data folder
        #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
        kubeconfig: Option<PathBuf>,
    },
    /// Write what can still be read from a damaged data folder to FILE, and list what is lost
    Salvage {
        /// The snapshot to write
        file: PathBuf,
        /// The data folder of the stopped cluster, which is not changed
        #[arg(long, value_name = "DIR", default_value = ".skeg")]
        data_dir: PathBuf,
    },
    /// Restore the objects in FILE to a stopped or new cluster
    Restore {
        /// The snapshot to read
        file: PathBuf,
        /// The cluster's data folder
        #[arg(
            long,
            value_name = "DIR",
            default_value = ".skeg",
            conflicts_with = "etcd_servers"
        )]
        data_dir: PathBuf,
        /// Discard the objects that the cluster has now
        #[arg(long)]
        replace: bool,
        /// The EncryptionConfiguration that the cluster will run with
        #[arg(long, value_name = "FILE")]
        encryption_provider_config: Option<PathBuf>,
        /// The highest resourceVersion that a client may have seen; etcd's revision is raised above
        /// it [default: estimated from the age of FILE]
        #[arg(long, value_name = "N", requires = "etcd_servers")]
        seen_revision: Option<u64>,
        #[command(flatten)]
        etcd: EtcdFlags,
    },
}

/// The cluster to save. The folder `.skeg` comes before `KUBECONFIG`, so that a backup does not
/// change its cluster with the shell that runs it.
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
        match self {
            Self::Save {
                file,
                data_dir,
                kubeconfig,
            } => {
                let summary = snapshot::save(&source(data_dir, kubeconfig), &file).await?;
                print_summary("Saved", &summary);
            }
            Self::Salvage { file, data_dir } => {
                let (summary, losses) = snapshot::salvage(&data_dir, &file)?;
                for loss in losses {
                    print(&format!("Not whole: {loss}."));
                }
                print_summary("Saved", &summary);
            }
            Self::Restore {
                file,
                data_dir,
                replace,
                encryption_provider_config,
                seen_revision,
                etcd,
            } => {
                let target = match etcd.config()? {
                    Some(etcd) => RestoreTo::Etcd {
                        etcd,
                        seen_revision,
                    },
                    None => RestoreTo::Folder(data_dir),
                };
                let keys = encryption_provider_config.as_deref();
                let summary = snapshot::restore(&file, keys, &target, replace).await?;
                print_summary("Restored", &summary);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_summary(verb: &str, Summary { objects, revision }: &Summary) {
    print(&format!(
        "{verb} {objects} objects, at revision {revision}."
    ));
}

/// The work is done by now, so a closed pipe must not make the command fail.
fn print(line: &str) {
    writeln!(std::io::stdout(), "{line}").unwrap_or_default();
}
