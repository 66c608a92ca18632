//! Decides which release of Kubernetes a cluster is, from its flags and from what its store
//! remembers.
//!
//! A new store gets the default version. An existing one stays what it was until its user names the
//! next version, and `upgrade` then brings its objects along. An etcd may be shared with servers of
//! other versions, so there the flag always decides, and objects are converted as they are read.

pub(crate) mod record;
mod support;
mod upgrade;

use skeg_registry::{Store, StoreWrite, bypass_commit, collection_of};
use skeg_release::{Choices, Minor, Release, ReleaseError};
use skeg_schema::builtin::{self, Scheme};

use self::record::Remembered;
pub(crate) use self::support::warn_of_unbuilt_features;
use crate::StartError;

/// What a user has asked for. The rest follows from the store.
#[derive(Clone, Debug, Default)]
pub struct ReleaseRequest {
    /// `--kubernetes-version`.
    pub minor: Option<Minor>,
    /// `SKEG_KUBERNETES_VERSION`. It counts only for a cluster that has no version yet, as a
    /// variable is easily forgotten, and an upgrade cannot be undone.
    pub default_minor: Option<Minor>,
    /// The other flags that shape a release.
    pub choices: Choices,
}

/// Why a cluster cannot be the release that was asked for.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags do not fit the version.
    #[error(transparent)]
    Flags(#[from] ReleaseError),
    /// `--runtime-config` switches off an API that the cluster itself needs.
    #[error("--runtime-config: Skeg always serves {0}; only alpha and beta APIs can be switched")]
    StableApi(String),
    /// `--runtime-config` switches on an API that the version does not have.
    #[error("--runtime-config: Kubernetes {minor} has no API {api:?}")]
    UnknownApi {
        /// The cluster's version.
        minor: Minor,
        /// The setting's key.
        api: String,
    },
    /// The version is lower than the store's.
    #[error(
        "--kubernetes-version: this cluster is Kubernetes {stored}, and may hold objects that \
         {wanted} cannot represent; to go back, restore a snapshot from before the upgrade"
    )]
    Downgrade {
        /// The store's version.
        stored: Minor,
        /// The version that was asked for.
        wanted: Minor,
    },
    /// The version is more than one above the store's.
    #[error(
        "--kubernetes-version: this cluster is Kubernetes {stored}, and an upgrade cannot skip a \
         version on its way to {wanted}; start it once as 1.{}",
        .stored.number() + 1
    )]
    Skipped {
        /// The store's version.
        stored: Minor,
        /// The version that was asked for.
        wanted: Minor,
    },
    /// The store was written as a version that this build of Skeg cannot be.
    #[error("the stored cluster is of another version: {0}")]
    Remembered(#[from] skeg_release::UnknownMinor),
    /// A stored object does not fit the new version.
    #[error(
        "cannot upgrade to Kubernetes {wanted}, and nothing was changed: {key:?} {why}; start the \
         cluster as before, and change or delete that object"
    )]
    Stranded {
        /// The version that was asked for.
        wanted: Minor,
        /// The object's key in the store.
        key: String,
        /// What is wrong with it.
        why: String,
    },
}

impl ReleaseRequest {
    /// The release, if `fallback` is the version unless the user has named one.
    pub fn resolve(&self, fallback: Minor) -> Result<Release, Error> {
        let release = Release::new(self.minor.unwrap_or(fallback), &self.choices)?;
        check_runtime_config(release)?;
        Ok(release)
    }

    /// The version of a new cluster.
    pub fn minor_if_new(&self) -> Minor {
        self.minor.or(self.default_minor).unwrap_or(Minor::DEFAULT)
    }

    /// The release of a new cluster.
    pub(crate) fn resolve_for_new(&self) -> Result<Release, Error> {
        self.resolve(self.minor_if_new())
    }

    /// The release of a cluster on etcd.
    pub(crate) fn resolve_for_etcd(&self, store: &Store) -> Result<Release, Error> {
        if let Some(minor) = self.minor {
            return self.resolve(minor);
        }
        if let Some(last) = Remembered::of(store)? {
            return self.resolve(last.minor);
        }
        let has_any = |group, plural, name: &str| {
            let collection = collection_of(store, group, plural);
            let prefix = format!("{}/{name}", collection.prefix());
            collection
                .snapshot()
                .into_range(&prefix, None)
                .next()
                .is_some()
        };
        if !has_any("", "namespaces", "") {
            return self.resolve_for_new();
        }
        // Each kube-apiserver leaves a Lease. Without one, these are the objects of a Skeg that
        // recorded no version.
        if !has_any("coordination.k8s.io", "leases", "kube-system/apiserver-") {
            return self.resolve(Remembered::UNRECORDED.minor);
        }
        if self.default_minor.is_none() {
            tracing::warn!(
                "kube-apiserver has used this etcd; unless that is Kubernetes {}, restart Skeg with \
                 its version in --kubernetes-version",
                Minor::DEFAULT
            );
        }
        self.resolve_for_new()
    }

    /// The release of a cluster on an embedded store.
    pub(crate) fn resolve_for_folder(&self, store: &Store) -> Result<Release, Error> {
        let Some(remembered) = Remembered::of_folder(store)? else {
            return self.resolve_for_new();
        };
        let stored = remembered.minor;
        match self.minor {
            // The way back stays open for as long as a version only emulates an older one.
            Some(wanted) if wanted < remembered.emulated => {
                Err(Error::Downgrade { stored, wanted })
            }
            Some(wanted) if wanted.number() > stored.number() + 1 => {
                Err(Error::Skipped { stored, wanted })
            }
            _ => self.resolve(stored),
        }
    }
}

/// Refuses to switch off a stable API, and to switch on one that does not exist.
fn check_runtime_config(release: Release) -> Result<(), Error> {
    let config = release.runtime_config();
    let resources = Scheme::of(release.emulated()).resources();
    for resource in resources
        .iter()
        .filter(|resource| resource.is_on_by_default)
    {
        if config.setting_for(resource.api_version, resource.plural) == Some(false) {
            let api = format!("{}/{}", resource.api_version, resource.plural);
            return Err(Error::StableApi(api));
        }
    }
    for api in config.enabled_by_name() {
        let is_named = |resource: &builtin::Resource| {
            api == resource.api_version
                || api.rsplit_once('/') == Some((resource.api_version, resource.plural))
        };
        // Upstream accepts the versions that it has stopped serving, and flags outlive upgrades.
        if resources.iter().any(is_named) {
            continue;
        }
        let error = Error::UnknownApi {
            minor: release.emulated(),
            api: api.to_owned(),
        };
        if !builtin::resources().iter().any(is_named) {
            return Err(error);
        }
        tracing::warn!("{error}");
    }
    Ok(())
}

/// Makes the store remember `release`. An embedded store that was another release has its objects
/// upgraded in the same commit, so a kill leaves it wholly as the one or as the other.
pub(crate) async fn remember(store: &Store, release: Release) -> Result<(), StartError> {
    let wanted = Remembered::from(release);
    let mut writes: Vec<StoreWrite> = Vec::new();
    let stored = if store.is_shared() {
        Remembered::of(store).ok().flatten()
    } else {
        Remembered::of_folder(store)?
    };
    match stored {
        Some(stored) if stored == wanted => return Ok(()),
        Some(stored) if !store.is_shared() => {
            writes = upgrade::writes(store, release)?;
            tracing::warn!(
                "changing the cluster from {stored} to {wanted}, which rewrites {} objects",
                writes.len()
            );
        }
        _ => {}
    }
    writes.push(wanted.write_to(store));
    match bypass_commit(store, writes).await {
        // Another server on the same etcd has just written its own version, which is as good.
        Err(skeg_store::CommitError::Conflict { .. }) if store.is_shared() => Ok(()),
        outcome => {
            outcome.map_err(|error| StartError::Bootstrap(skeg_object::Status::internal(error)))
        }
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::value;
    use skeg_registry::Encoded;
    use skeg_schema::api::core::v1::Namespace;

    use super::*;

    #[tokio::test]
    async fn the_variable_counts_for_an_empty_etcd_and_not_for_an_unrecorded_cluster() {
        let store = Store::in_memory(Default::default());
        let request = ReleaseRequest {
            default_minor: Some(Minor::V1_36),
            ..Default::default()
        };
        let minor = || request.resolve_for_etcd(&store).unwrap().minor();
        assert_eq!(minor(), Minor::V1_36);

        let namespaces = collection_of(&store, "", "namespaces");
        let key = format!("{}/default", namespaces.prefix());
        let object =
            value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
        let write = StoreWrite::create(
            &namespaces,
            key.as_str(),
            Encoded::new(Namespace::schema(), &object),
        );
        bypass_commit(&store, vec![write]).await.unwrap();
        assert_eq!(minor(), Minor::V1_34);
    }
}
