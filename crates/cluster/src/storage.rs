//! Where a cluster keeps its objects, and the opening of that store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skeg_pki::{InvalidCredential, Reloading, read_text};
use skeg_registry::{EtcdCodec, Store};
use skeg_release::Release;
use skeg_store::{DATA_FILE, Endpoint, FolderLock, OpenError, Options};

use crate::{Config, KeySource, ReleaseRequest, StartError};

/// The backend of a cluster's store.
#[derive(Clone, Debug)]
pub enum Storage {
    /// Memory alone, for a cluster that leaves nothing behind.
    Memory,
    /// The embedded store, in the data folder.
    Folder,
    /// An etcd cluster, which several API servers can share.
    Etcd(Etcd),
}

/// The values of the `--etcd-*` flags.
#[derive(Clone, Debug)]
pub struct Etcd {
    /// The members of the etcd cluster.
    pub endpoints: Vec<Endpoint>,
    /// The CAs of etcd's certificates. Without them, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    /// What the cluster's keys start with, usually `/registry`.
    pub prefix: String,
    /// How often etcd's history is compacted, or `None` to leave that to others.
    pub compaction_interval: Option<Duration>,
}

impl Etcd {
    /// The settings for the store's client. The files for TLS are read now, and again when they
    /// change.
    pub(crate) fn settings(&self) -> Result<skeg_store::Etcd, StartError> {
        let mut settings = skeg_store::Etcd {
            endpoints: self.endpoints.clone(),
            tls: None,
            prefix: self.prefix.clone(),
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
        // The identity's two files come first, and the CA file last.
        let mut paths = Vec::new();
        if let Some((certificate, key)) = &self.identity_files {
            paths.extend([certificate.clone(), key.clone()]);
        }
        let identity_count = paths.len();
        paths.extend(self.ca_file.iter().cloned());
        let tls = Reloading::new(paths, move |texts| {
            let (identity, roots) = texts.split_at(identity_count);
            if roots.iter().any(String::is_empty) {
                return Err(InvalidCredential::because(
                    "the file of authorities is empty",
                ));
            }
            let identity = (!identity.is_empty()).then(|| identity.join("\n"));
            let identity = identity.as_deref().map(str::as_bytes);
            skeg_egress::client_config(Some(roots.concat().as_bytes()), identity)
                .map_err(InvalidCredential::because)
        });
        let flag = if self.identity_files.is_some() {
            "--etcd-certfile"
        } else {
            "--etcd-cafile"
        };
        let tls = tls.map_err(|error| StartError::flag(flag, error))?;
        settings.tls = Some(Arc::new(move || tls.current()));
        Ok(settings)
    }

    /// Connects as the version that the user names, or else as the last Skeg on this etcd did.
    async fn connect(
        &self,
        request: &ReleaseRequest,
        options: Options,
    ) -> Result<(Store, Release), StartError> {
        // Objects are decoded as they are loaded, so the release is needed before it can be read.
        let plain = Release::of(request.minor_if_new());
        let guess = request.resolve_for_new().unwrap_or(plain);
        let store = self.connect_as(guess, options.clone()).await?;
        let release = request.resolve_for_etcd(&store)?;
        if release == guess {
            return Ok((store, release));
        }
        drop(store);
        Ok((self.connect_as(release, options).await?, release))
    }

    /// Connects to etcd. It fails if a built-in object there cannot be read, as that could be a
    /// rule that guards the cluster.
    async fn connect_as(&self, release: Release, options: Options) -> Result<Store, StartError> {
        let codec = Arc::new(EtcdCodec::new(release));
        let store = Store::connect(self.settings()?, codec.clone(), options).await;
        let store = store.map_err(|error| StartError::flag("--etcd-servers", error))?;
        for prefix in codec.built_in() {
            store.collection(prefix).check_all(prefix)?;
        }
        Ok(store)
    }
}

/// An open store.
pub(crate) struct Opened {
    pub store: Store,
    /// The release that the cluster on it is to be.
    pub release: Release,
    /// The lock on a data folder that holds keys but no store, which would otherwise lock it.
    pub lock: Option<FolderLock>,
}

/// Opens the cluster's store.
pub(crate) async fn open(config: &Config, options: Options) -> Result<Opened, StartError> {
    let folder = &config.data_dir;
    match &config.storage {
        Storage::Memory => Ok(Opened {
            store: match config.inheritance() {
                Some(inheritance) => Store::fork(&inheritance.start, options),
                None => Store::in_memory(options),
            },
            release: config.release.resolve_for_new()?,
            lock: None,
        }),
        Storage::Folder => {
            // Flags that are refused must not leave a new folder behind.
            if !folder.join(DATA_FILE).exists() {
                config.release.resolve_for_new()?;
            }
            let store = Store::open(folder, options)?;
            let release = config.release.resolve_for_folder(&store)?;
            Ok(Opened {
                store,
                release,
                lock: None,
            })
        }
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
            let (store, release) = etcd.connect(&config.release, options).await?;
            if !uses_folder {
                return Ok(Opened {
                    store,
                    release,
                    lock: None,
                });
            }
            let lock = FolderLock::create(folder).map_err(|failure| OpenError {
                folder: folder.clone(),
                failure,
            })?;
            Ok(Opened {
                store,
                release,
                lock: Some(lock),
            })
        }
    }
}
