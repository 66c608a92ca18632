//! Rotates a running cluster's own certificates, as they near expiry or when the clock is changed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use skeg_object::Time;

use super::authority::{fresh_period, validity};
use super::{CA_CERTIFICATE, CA_KEY, ClusterPki, SERVICE_ACCOUNT_KEY, parse_ca_key, read_key};
use crate::{FileError, InvalidCredential, Reloading};

const RETRY_DELAY: Duration = Duration::from_secs(60);

type Publish = Box<dyn Fn(&ClusterPki) -> Result<(), FileError> + Send + Sync>;

/// A [`ClusterPki`] that renews its certificates. The check happens on use, so no timer is needed.
pub struct RotatingPki {
    folder: PathBuf,
    names: Vec<String>,
    publish: Publish,
    state: Mutex<State>,
}

struct State {
    pki: Arc<ClusterPki>,
    /// The period in which no certificate is due for renewal, in seconds since 1970.
    fresh: Range<i64>,
    /// When a renewal last failed.
    failed: Option<Instant>,
}

impl State {
    fn new(pki: ClusterPki) -> Self {
        let mut fresh = i64::MIN..pki.authority_renewal;
        for credential in [
            &pki.serving,
            &pki.admin,
            &pki.kubelet_client,
            &pki.front_proxy_client,
        ] {
            if let Ok(period) = fresh_period(&credential.certificate) {
                fresh = fresh.start.max(period.start)..fresh.end.min(period.end);
            }
        }
        Self {
            pki: Arc::new(pki),
            fresh,
            failed: None,
        }
    }
}

impl RotatingPki {
    /// Opens the folder like [`ClusterPki::open`]. `publish` is called now and after each renewal,
    /// so that the kubeconfig can be rewritten.
    pub fn open(
        folder: &Path,
        names: &[String],
        publish: impl Fn(&ClusterPki) -> Result<(), FileError> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, FileError> {
        let pki = ClusterPki::open(folder, names)?;
        publish(&pki)?;
        let state = Mutex::new(State::new(pki));
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            names: names.to_vec(),
            publish: Box::new(publish),
            state,
        }))
    }

    /// Returns the current certificates, renewing them first if any is due. If that fails, the
    /// error is logged and the previous ones are returned.
    pub fn current(&self) -> Arc<ClusterPki> {
        self.current_at(Time::now())
    }

    pub(super) fn current_at(&self, now: Time) -> Arc<ClusterPki> {
        let mut state = self.state.lock();
        let is_due = !state.fresh.contains(&now.unix());
        if is_due
            && state
                .failed
                .is_none_or(|failed| failed.elapsed() > RETRY_DELAY)
        {
            match self.renew(&state.pki, now) {
                Ok(renewed) => *state = State::new(renewed),
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the cluster's certificates");
                    state.failed = Some(Instant::now());
                }
            }
        }
        state.pki.clone()
    }

    fn renew(&self, old: &ClusterPki, now: Time) -> Result<ClusterPki, FileError> {
        // Check that the keys are still there. Opening the folder without them would generate new
        // ones, and cut off every client.
        let stored = read_key(&self.folder.join(CA_KEY), parse_ca_key)?;
        let has_same_key = stored
            .is_some_and(|key| key.public_key_raw() == old.authority.issuer.key().public_key_raw());
        if !has_same_key || !self.folder.join(SERVICE_ACCOUNT_KEY).exists() {
            return Err(FileError::new(
                &self.folder,
                "its keys have changed since the start; restart to use them",
            ));
        }
        let renewed = ClusterPki::open_at(&self.folder, &self.names, now)?;
        (self.publish)(&renewed)?;
        Ok(renewed)
    }

    /// Creates a value that is reloaded when a `part` of this PKI or one of the files at `paths`
    /// changes. `parse` gets the text of that part, followed by the text of each file.
    pub fn follow<T>(
        self: &Arc<Self>,
        part: fn(&ClusterPki) -> String,
        paths: Vec<PathBuf>,
        parse: impl Fn(&[String]) -> Result<T, InvalidCredential> + Send + Sync + 'static,
    ) -> Result<Reloading<T>, FileError> {
        let pki = self.clone();
        let current_part = move || part(&pki.current());
        Reloading::with_source(Some(Box::new(current_part)), paths, Box::new(parse))
    }

    /// Returns a short name for each certificate, with its expiry in seconds since 1970.
    pub fn expiries(&self) -> Vec<(&'static str, i64)> {
        let pki = self.current();
        let certificates = [
            (CA_CERTIFICATE, &pki.ca_certificate),
            (super::FRONT_PROXY_CA, &pki.front_proxy_ca),
            (super::SERVING, &pki.serving.certificate),
            (super::ADMIN, &pki.admin.certificate),
            ("kubelet-client", &pki.kubelet_client.certificate),
            ("front-proxy-client", &pki.front_proxy_client.certificate),
        ];
        certificates
            .into_iter()
            .filter_map(|(name, pem)| Some((name, validity(pem).ok()?.end)))
            .collect()
    }
}
