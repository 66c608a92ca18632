//! Where a cluster keeps its objects.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skeg_pki::{Reloading, Unusable, read_text};
use skeg_registry::{EtcdCodec, Store};
use skeg_store::{DATA_FILE, Endpoint, FolderLock, OpenError, Options};

use crate::{Config, KeySource, StartError};

#[derive(Clone, Debug)]
pub enum Storage {
    Memory,
    /// The embedded store, in the data folder.
    Folder,
    Etcd(Etcd),
}

#[derive(Clone, Debug)]
pub struct Etcd {
    pub endpoints: Vec<Endpoint>,
    /// Without it, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    pub prefix: String,
    pub compaction_interval: Option<Duration>,
}

impl Etcd {
    /// Reads its files.
    pub(crate) fn settings(&self) -> Result<skeg_store::Etcd, StartError> {
        let endpoints = self.endpoints.clone();
        let prefix = self.prefix.clone();
        let mut settings = skeg_store::Etcd {
            endpoints,
            tls: None,
            prefix,
            compaction_interval: self.compaction_interval,
        };
        if !self.endpoints.iter().any(|endpoint| endpoint.is_secure) {
            return Ok(settings);
        }
        if let Some(path) = &self.ca_file {
            let roots =
                read_text(path).map_err(|error| StartError::flag("--etcd-cafile", error))?;
            if roots.is_empty() || skeg_egress::check_roots(roots.as_bytes()).is_err() {
                return Err(StartError::flag(
                    "--etcd-cafile",
                    format_args!("{path:?} holds no certificate in PEM"),
                ));
            }
        }
        let has_roots = self.ca_file.is_some();
        let identity_files = self
            .identity_files
            .iter()
            .flat_map(|(certificate, key)| [certificate, key]);
        let tls = Reloading::new(
            identity_files.chain(&self.ca_file).cloned().collect(),
            move |texts| {
                let (identity, roots) = texts.split_at(texts.len() - usize::from(has_roots));
                if roots.iter().any(String::is_empty) {
                    return Err(Unusable::because("the file of authorities is empty"));
                }
                let identity = (!identity.is_empty()).then(|| identity.join("\n"));
                skeg_egress::client_config(
                    Some(roots.concat().as_bytes()),
                    identity.as_deref().map(str::as_bytes),
                )
                .map_err(Unusable::because)
            },
        );
        let flag = if self.identity_files.is_some() {
            "--etcd-certfile"
        } else {
            "--etcd-cafile"
        };
        let tls = tls.map_err(|error| StartError::flag(flag, error))?;
        settings.tls = Some(Arc::new(move || tls.current()));
        Ok(settings)
    }

    /// Refuses to start on a built-in object that it cannot read, which could be a rule that guards
    /// the cluster.
    pub(crate) async fn connect(&self, options: Options) -> Result<Store, StartError> {
        let codec = Arc::new(EtcdCodec::default());
        let store = Store::connect(self.settings()?, codec.clone(), options).await;
        let store = store.map_err(|error| StartError::flag("--etcd-servers", error))?;
        for prefix in codec.built_in() {
            store.collection(prefix).check_all(prefix)?;
        }
        Ok(store)
    }
}

/// The lock is for a folder that holds keys but no store.
pub(crate) async fn open(
    config: &Config,
    options: Options,
) -> Result<(Store, Option<FolderLock>), StartError> {
    let folder = &config.data_dir;
    match &config.storage {
        Storage::Memory => Ok((Store::in_memory(options), None)),
        Storage::Folder => Ok((Store::open(folder, options)?, None)),
        Storage::Etcd(etcd) => {
            let uses_folder = config.keys == KeySource::Own;
            let file = folder.join(DATA_FILE);
            // A backup of the folder would take that file for the cluster whenever this server is
            // stopped.
            if uses_folder && file.exists() {
                let why = format!(
                    "objects cannot be both in {file:?} and at --etcd-servers; move that file away"
                );
                return Err(StartError::flag("--data-dir", why));
            }
            let store = etcd.connect(options).await?;
            let lock = uses_folder.then(|| FolderLock::create(folder)).transpose();
            Ok((
                store,
                lock.map_err(|failure| OpenError {
                    folder: folder.clone(),
                    failure,
                })?,
            ))
        }
    }
}
