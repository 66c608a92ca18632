//! The keys and certificates that a cluster runs with: those that flags name, and else its own.

use std::net::IpAddr;
use std::sync::Arc;

use skeg_auth::service_account::Issuer;
use skeg_auth::{Authority, Credential, Pki, Tls, read_text};

use crate::accounts::AccountKeys;
use crate::serving::{Addresses, Certificates};
use crate::{Config, StartError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// What no flag names is made and kept in the data folder, with an administrator's kubeconfig.
    Own,
    /// There is only what flags name.
    Flags,
}

pub(crate) struct Keys {
    pub tls: Tls,
    pub issuer: Arc<Issuer>,
    pub own: Option<OwnKeys>,
}

/// Certificates are in PEM.
pub(crate) struct OwnKeys {
    /// Its client certificates are trusted.
    pub ca_certificate: String,
    pub authority: Authority,
    /// What pods trust the API server by.
    pub server_roots: String,
    pub kubelet_client: Credential,
    pub front_proxy_ca: String,
    /// Named [`Pki::FRONT_PROXY_CLIENT`].
    pub front_proxy_client: Credential,
}

/// What could be read without changing anything.
pub(crate) struct Found {
    certificates: Certificates,
    accounts: AccountKeys,
}

impl Found {
    pub(crate) fn read(config: &Config) -> Result<Self, StartError> {
        if config.keys == KeySource::Own {
            Pki::check(&config.data_dir.join("pki"))?;
        }
        Ok(Self { certificates: config.serving.read_certificates()?, accounts: config.accounts.read_keys()? })
    }

    /// Makes what is missing. The caller holds the lock on the data folder.
    pub(crate) fn complete(self, config: &Config, at: &Addresses, service: Option<IpAddr>) -> Result<Keys, StartError> {
        let (serving, accounts) = (&config.serving, &config.accounts);
        let addresses = [at.local.ip(), at.advertised.ip()].into_iter().chain(service);
        let names: Vec<_> = addresses.map(|ip| ip.to_string()).chain(serving.extra_names.iter().cloned()).collect();
        if config.keys == KeySource::Flags {
            let issuer = Arc::new(accounts.issuer(self.accounts, None)?);
            return Ok(Keys { tls: serving.tls(self.certificates, &names, None)?, issuer, own: None });
        }
        let pki = Pki::open(&config.data_dir.join("pki"), &names)?;
        let given = serving.default_files();
        pki.write_kubeconfig(&config.data_dir.join("kubeconfig"), &format!("https://{}", at.local), given.is_some())?;
        let tls = serving.tls(self.certificates, &names, Some(pki.serving))?;
        let given = given.map(|files| read_text(&files.certificate)).transpose()?;
        let own = OwnKeys {
            server_roots: pki.ca_certificate.clone() + &skeg_auth::only_certificates(&given.unwrap_or_default()),
            ca_certificate: pki.ca_certificate,
            authority: pki.authority,
            kubelet_client: pki.kubelet_client,
            front_proxy_ca: pki.front_proxy_ca,
            front_proxy_client: pki.front_proxy_client,
        };
        Ok(Keys {
            tls,
            issuer: Arc::new(accounts.issuer(self.accounts, Some(pki.service_account_key))?),
            own: Some(own),
        })
    }
}
