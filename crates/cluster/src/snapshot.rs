//! Saving the objects of a cluster to a file, and restoring them.

mod draft;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use skeg_egress::{Kubeconfig, KubeconfigError, Remote};
use skeg_registry::{Encoded, EtcdCodec, MASTER_LEASES};
pub use skeg_store::Loss;
use skeg_store::{Backup, EtcdRestore, OpenError, OpenFailure, RestoreError};

use self::draft::Draft;
use crate::{Etcd, StartError, production};

/// Where the server has it.
const PATH: &str = "/snapshot";
/// No API server gets ready while it cannot read a namespace.
const UNFINISHED: &str = "/registry/namespaces/A snapshot is being restored";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the snapshot {0:?}: {1}")]
    Write(PathBuf, io::Error),
    #[error("cannot use the snapshot {0:?}: {1}")]
    Read(PathBuf, OpenFailure),
    #[error("cannot take a snapshot of the data folder {0:?}: {1}")]
    Source(PathBuf, OpenFailure),
    #[error(transparent)]
    Server(#[from] KubeconfigError),
    #[error(transparent)]
    Folder(#[from] OpenError),
    #[error("cannot restore to etcd: {0}")]
    Etcd(#[from] RestoreError),
    #[error(transparent)]
    Flag(#[from] StartError),
}

pub enum Source {
    /// A running cluster, by an administrator's kubeconfig.
    Server(PathBuf),
    /// The running cluster that kubectl would use.
    Current,
    /// A data folder. If a cluster is running on it, that is asked.
    Folder(PathBuf),
}

/// Where no cluster is running.
pub enum Target {
    Folder(PathBuf),
    Etcd {
        etcd: Etcd,
        /// The highest that a client may have seen, if that is known.
        seen_revision: Option<u64>,
    },
}

pub struct Summary {
    pub objects: usize,
    /// That of the cluster which was saved, or which was restored.
    pub revision: u64,
}

/// `file` appears, with mode 0600, only once it is whole and on the disk.
pub async fn save(source: &Source, file: &Path) -> Result<Summary, Error> {
    let mut draft = Draft::begin(file)?;
    match source {
        Source::Current => {
            Remote::new(Kubeconfig::of_user(None, None)?)
                .download_to(PATH, &mut draft.file)
                .await?
        }
        Source::Server(kubeconfig) => Remote::download(kubeconfig, PATH, &mut draft.file).await?,
        Source::Folder(folder) => match skeg_store::save_folder(folder, &mut draft.file) {
            Err(OpenFailure::Locked) => {
                Remote::download(&folder.join("kubeconfig"), PATH, &mut draft.file).await?
            }
            outcome => outcome.map_err(|failure| Error::Source(folder.clone(), failure))?,
        },
    }
    draft.finish()
}

/// As [`save`], from a stopped cluster whose data file may be damaged. It also returns what it
/// could not read.
pub fn salvage(folder: &Path, file: &Path) -> Result<(Summary, Vec<Loss>), Error> {
    let mut draft = Draft::begin(file)?;
    let losses = skeg_store::salvage_folder(folder, &mut draft.file);
    let losses = losses.map_err(|failure| Error::Source(folder.into(), failure))?;
    Ok((draft.finish()?, losses))
}

/// Touches the target only if all of `file` can be read, with the keys in `encryption_file`.
pub async fn restore(
    file: &Path,
    encryption_file: Option<&Path>,
    target: &Target,
    replaces: bool,
) -> Result<Summary, Error> {
    let unreadable = |failure| Error::Read(file.into(), failure);
    let encryption = production::encryption(encryption_file)?;
    let bytes = fs::read(file).map_err(|error| unreadable(error.into()))?;
    let backup = Backup::parse(&bytes).map_err(unreadable)?;
    backup.check::<Encoded>(&encryption).map_err(unreadable)?;
    let revision = match target {
        Target::Folder(folder) => {
            let revision = backup.restore_to_folder(folder, replaces)?;
            crate::folder::protect(folder).map_err(StartError::from)?;
            revision
        }
        &Target::Etcd {
            ref etcd,
            seen_revision,
        } => {
            let etcd = etcd.settings()?;
            let codec = Arc::new(EtcdCodec::default());
            let transformer = Arc::new(encryption);
            let servers = MASTER_LEASES;
            let guard = UNFINISHED;
            EtcdRestore {
                etcd,
                codec,
                transformer,
                replaces,
                seen_revision,
                servers,
                guard,
            }
            .run(&backup)
            .await?
        }
    };
    Ok(Summary {
        objects: backup.records(),
        revision,
    })
}
