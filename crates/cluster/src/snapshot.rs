//! `skeg snapshot`: saves the objects of a cluster to a file, and restores them.
//!
//! The `store` crate defines the file's format. This module chooses where a snapshot comes from and
//! goes to, and `draft` writes the file safely.

mod draft;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use skeg_egress::{Kubeconfig, KubeconfigError, Remote};
use skeg_registry::{Encoded, EtcdCodec, MASTER_LEASES};
use skeg_release::Minor;
pub use skeg_store::Loss;
use skeg_store::{Backup, EtcdRestore, OpenError, OpenFailure, RestoreError};

use self::draft::Draft;
use crate::release::record::Remembered;
use crate::{Etcd, StartError, production};

/// The path at which an API server serves a snapshot of itself.
const PATH: &str = "/snapshot";
/// The key that marks a restore to etcd as unfinished. It holds no valid Namespace, and no API
/// server gets ready while it cannot read one.
const UNFINISHED: &str = "/registry/namespaces/A snapshot is being restored";

/// Why a snapshot could not be saved or restored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The snapshot's file cannot be written.
    #[error("cannot write the snapshot {0:?}: {1}")]
    Write(PathBuf, io::Error),
    /// The snapshot's file cannot be read, or is damaged.
    #[error("cannot use the snapshot {0:?}: {1}")]
    Read(PathBuf, OpenFailure),
    /// The data folder to save cannot be read.
    #[error("cannot take a snapshot of the data folder {0:?}: {1}")]
    ReadFolder(PathBuf, OpenFailure),
    /// The running cluster cannot be reached, or refuses.
    #[error(transparent)]
    Server(#[from] KubeconfigError),
    /// The data folder to restore to cannot be written.
    #[error(transparent)]
    Folder(#[from] OpenError),
    /// The restore to etcd failed.
    #[error("cannot restore to etcd: {0}")]
    Etcd(#[from] RestoreError),
    /// A flag names a file that cannot be used.
    #[error(transparent)]
    Flag(#[from] StartError),
}

/// The cluster to take a snapshot of.
pub enum SaveFrom {
    /// A running cluster, by an administrator's kubeconfig.
    Server(PathBuf),
    /// The running cluster that kubectl would use.
    Current,
    /// A data folder. If a cluster is running on it, that is asked.
    Folder(PathBuf),
}

/// The store to restore a snapshot to. No cluster may be running on it.
pub enum RestoreTo {
    /// A data folder.
    Folder(PathBuf),
    /// An etcd cluster.
    Etcd {
        /// How to reach it.
        etcd: Etcd,
        /// The highest revision that a client may have seen, if that is known.
        seen_revision: Option<u64>,
    },
}

/// What was saved or restored.
pub struct Summary {
    /// How many objects the snapshot has.
    pub objects: usize,
    /// The revision of the cluster that was saved, or of the restored one.
    pub revision: u64,
}

/// Saves a snapshot. `file` appears, with mode 0600, only once it is whole and on the disk.
pub async fn save(from: &SaveFrom, file: &Path) -> Result<Summary, Error> {
    let mut draft = Draft::begin(file)?;
    match from {
        SaveFrom::Current => {
            let remote = Remote::new(Kubeconfig::resolve(None, None)?);
            remote.download_to(PATH, &mut draft.file).await?
        }
        SaveFrom::Server(kubeconfig) => Remote::download(kubeconfig, PATH, &mut draft.file).await?,
        SaveFrom::Folder(folder) => match skeg_store::save_folder(folder, &mut draft.file) {
            Err(OpenFailure::Locked) => {
                Remote::download(&folder.join("kubeconfig"), PATH, &mut draft.file).await?
            }
            outcome => outcome.map_err(|failure| Error::ReadFolder(folder.clone(), failure))?,
        },
    }
    draft.finish()
}

/// As [`save`], from a stopped cluster whose data file may be damaged. It also returns what it
/// could not read.
pub fn salvage(folder: &Path, file: &Path) -> Result<(Summary, Vec<Loss>), Error> {
    let mut draft = Draft::begin(file)?;
    let losses = skeg_store::salvage_folder(folder, &mut draft.file);
    let losses = losses.map_err(|failure| Error::ReadFolder(folder.into(), failure))?;
    Ok((draft.finish()?, losses))
}

/// The version of Kubernetes that the cluster was of which this is a snapshot.
pub fn minor_of(snapshot: &Backup<'_>) -> Result<Minor, StartError> {
    Ok(Remembered::of_snapshot(snapshot)?.emulated)
}

/// Restores a snapshot. The target is touched only if all of `file` can be read, with the keys in
/// `encryption_file`. One that has objects is refused, unless `replaces` is set.
pub async fn restore(
    file: &Path,
    encryption_file: Option<&Path>,
    target: &RestoreTo,
    replaces: bool,
) -> Result<Summary, Error> {
    let unreadable = |failure| Error::Read(file.into(), failure);
    let encryption = production::encryption(encryption_file)?;
    let bytes = fs::read(file).map_err(|error| unreadable(error.into()))?;
    let backup = Backup::parse(&bytes).map_err(unreadable)?;
    backup.check::<Encoded>(&encryption).map_err(unreadable)?;
    let revision = match target {
        RestoreTo::Folder(folder) => {
            let revision = backup.restore_to_folder(folder, replaces)?;
            crate::folder::protect(folder).map_err(StartError::from)?;
            revision
        }
        RestoreTo::Etcd {
            etcd,
            seen_revision,
        } => {
            let release = Remembered::of_snapshot(&backup).and_then(Remembered::with_defaults);
            let release = release.map_err(StartError::from)?;
            let restore = EtcdRestore {
                etcd: etcd.settings()?,
                codec: Arc::new(EtcdCodec::new(release)),
                transformer: Arc::new(encryption),
                replaces,
                seen_revision: *seen_revision,
                servers: MASTER_LEASES,
                guard: UNFINISHED,
            };
            restore.run(&backup).await?
        }
    };
    Ok(Summary {
        objects: backup.records(),
        revision,
    })
}
