//! The keys and certificates that a cluster runs with: those that flags name, and otherwise its
//! own.
//!
//! The `pki` crate makes and renews the cluster's own, in the folder `pki` of the data folder.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use skeg_authn::service_account::Issuer;
use skeg_pki::{ClusterPki, Reloading, RotatingPki, Tls, only_certificates};

use crate::accounts::AccountKeys;
use crate::serving::{Addresses, CertificateFiles, Certificates, Serving};
use crate::{Config, StartError};

/// How often certificates are checked for renewal. The clock can be set at any moment, so no timer
/// can be set for the next renewal itself.
const RENEWAL_CHECK: Duration = Duration::from_secs(10);

/// Where a cluster's keys come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// What no flag names is made and kept in the data folder, with an administrator's kubeconfig.
    Own,
    /// There is only what flags name, as for kube-apiserver.
    Flags,
}

/// The keys of a cluster that is starting.
pub(crate) struct Keys {
    pub tls: Tls,
    /// The issuer of service account tokens.
    pub issuer: Arc<Issuer>,
    /// Set with [`KeySource::Own`].
    pub own: Option<OwnKeys>,
    pub renewal: CertificateRenewal,
}

pub(crate) struct OwnKeys {
    pub pki: Arc<RotatingPki>,
    /// The CA bundle by which pods trust the API server, in PEM.
    pub server_roots: Reloading<String>,
}

/// The background task that renews the certificates that Skeg has issued for itself.
#[derive(Clone)]
pub(crate) struct CertificateRenewal {
    pki: Option<Arc<RotatingPki>>,
    /// The files in `--cert-dir`, if they are used.
    self_signed: Option<CertificateFiles>,
    /// The hosts that a serving certificate is for.
    names: Vec<String>,
}

impl CertificateRenewal {
    /// Renews certificates even if no connection asks for one, so that the files are valid when a
    /// client reads them. It runs until it is dropped.
    pub(crate) async fn run(self) {
        loop {
            tokio::time::sleep(RENEWAL_CHECK).await;
            if let Some(pki) = &self.pki {
                // Asking for the current certificates renews those that are due.
                pki.current();
            }
            if let Some(files) = &self.self_signed {
                files.renew_if_self_signed(&self.names);
            }
        }
    }
}

/// The serving certificates and service account keys in the files that flags name.
pub(crate) struct KeyFiles {
    certificates: Certificates,
    accounts: AccountKeys,
}

impl KeyFiles {
    /// Reads those files, and checks that the cluster's own PKI is usable if it exists.
    pub(crate) fn read(config: &Config) -> Result<Self, StartError> {
        if config.keys == KeySource::Own {
            ClusterPki::check(&config.data_dir.join("pki"))?;
        }
        Ok(Self {
            certificates: config.serving.read_certificates()?,
            accounts: config.accounts.read_keys()?,
        })
    }

    /// Makes the keys that are missing. The caller holds the lock on the data folder. `service_ip`
    /// is the cluster IP of the `kubernetes` Service.
    pub(crate) fn into_keys(
        self,
        config: &Config,
        addresses: &Addresses,
        service_ip: Option<IpAddr>,
    ) -> Result<Keys, StartError> {
        let serving = &config.serving;
        let ips = [addresses.local.ip(), addresses.advertised.ip()]
            .into_iter()
            .chain(service_ip);
        let mut names: Vec<_> = ips.map(|ip| ip.to_string()).collect();
        names.extend_from_slice(&serving.extra_names);

        let pki = match config.keys {
            KeySource::Own => Some(open_pki(config, addresses, &names)?),
            KeySource::Flags => None,
        };
        let own_key = pki
            .as_ref()
            .map(|pki| pki.current().service_account_key.clone());
        let issuer = Arc::new(config.accounts.issuer(self.accounts, own_key)?);
        // This may write the certificate in `--cert-dir`, which the server roots then include.
        let tls = serving.tls(self.certificates, &names, pki.as_ref())?;
        let own = match &pki {
            Some(pki) => Some(OwnKeys {
                pki: pki.clone(),
                server_roots: server_roots(serving, pki)?,
            }),
            None => None,
        };
        let renewal = CertificateRenewal {
            pki,
            self_signed: serving.files_in_cert_dir(),
            names,
        };
        Ok(Keys {
            tls,
            issuer,
            own,
            renewal,
        })
    }
}

/// Opens or creates the cluster's own PKI. The administrator's kubeconfig is written now, and again
/// after each renewal.
fn open_pki(
    config: &Config,
    addresses: &Addresses,
    names: &[String],
) -> Result<Arc<RotatingPki>, StartError> {
    let kubeconfig = config.data_dir.join("kubeconfig");
    let url = format!("https://{}", addresses.local);
    // If another certificate is the default, the kubeconfig asks for the cluster's own by SNI.
    let by_own_name = config.serving.default_files().is_some();
    let write_kubeconfig =
        move |pki: &ClusterPki| pki.write_kubeconfig(&kubeconfig, &url, by_own_name);
    Ok(RotatingPki::open(
        &config.data_dir.join("pki"),
        names,
        write_kubeconfig,
    )?)
}

/// The cluster's own CA, followed by the default serving certificate if that comes from a file.
fn server_roots(
    serving: &Serving,
    pki: &Arc<RotatingPki>,
) -> Result<Reloading<String>, StartError> {
    let paths = Vec::from_iter(serving.default_files().map(|files| files.certificate));
    let bundle = |texts: &[String]| Ok(texts[0].clone() + &only_certificates(&texts[1..].concat()));
    Ok(pki.follow(|pki| pki.ca_certificate.clone(), paths, bundle)?)
}
