//! Saving the objects of a cluster to a file, and restoring them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skeg_egress::{KubeconfigError, Remote};
use skeg_registry::{Encoded, EtcdCodec, MASTER_LEASES};
use skeg_store::{Backup, EtcdRestore, OpenError, OpenFailure, RestoreError};
use tempfile::NamedTempFile;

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
    let (unwritable, parent) = (|error| Error::Write(file.into(), error), file.with_file_name("."));
    // Renaming would replace a device, and no snapshot belongs in the place of a data file or a key.
    if file.exists() && !is_replaceable(file) {
        return Err(unwritable(io::Error::other("something other than a snapshot has that name")));
    }
    let mut draft = NamedTempFile::new_in(&parent).map_err(unwritable)?;
    match source {
        Source::Server(kubeconfig) => Remote::download(kubeconfig, PATH, &mut draft).await?,
        Source::Folder(folder) => match skeg_store::save_folder(folder, &mut draft) {
            Err(OpenFailure::Locked) => Remote::download(&folder.join("kubeconfig"), PATH, &mut draft).await?,
            outcome => outcome.map_err(|failure| Error::Source(folder.clone(), failure))?,
        },
    }
    let bytes = fs::read(&draft).map_err(unwritable)?;
    let backup = Backup::parse(&bytes).map_err(|failure| Error::Read(file.into(), failure))?;
    let keep = || {
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        File::open(&parent)?.sync_all()
    };
    keep().map_err(unwritable)?;
    Ok(Summary { objects: backup.records(), revision: backup.revision() })
}

/// An empty file, or an earlier snapshot.
fn is_replaceable(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(Backup::MAGIC.len() as u64).read_to_end(&mut start);
    file.is_file() && File::open(file).and_then(read).is_ok() && Backup::MAGIC.starts_with(&start)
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
        Target::Folder(folder) => backup.restore_to_folder(folder, replaces)?,
        &Target::Etcd { ref etcd, seen_revision } => {
            let (etcd, codec, transformer) = (etcd.settings()?, Arc::new(EtcdCodec::default()), Arc::new(encryption));
            let (servers, guard) = (MASTER_LEASES, UNFINISHED);
            EtcdRestore { etcd, codec, transformer, replaces, seen_revision, servers, guard }.run(&backup).await?
        }
    };
    Ok(Summary { objects: backup.records(), revision })
}
