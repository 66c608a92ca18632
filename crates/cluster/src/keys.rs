//! The keys and certificates that a cluster runs with: those that flags name, and else its own.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use skeg_authn::service_account::Issuer;
use skeg_pki::{Pki, Reloading, Renewing, Tls, only_certificates};

use crate::accounts::AccountKeys;
use crate::serving::{Addresses, CertificateFiles, Certificates};
use crate::{Config, StartError};

/// A clock can be set at any moment, so no timer can be set for the next renewal.
const RENEWAL_CHECK: Duration = Duration::from_secs(10);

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
    pub upkeep: Upkeep,
}

pub(crate) struct OwnKeys {
    pub pki: Arc<Renewing>,
    /// What pods trust the API server by, in PEM.
    pub server_roots: Reloading<String>,
}

/// The certificates that Skeg has issued for itself.
#[derive(Clone)]
pub(crate) struct Upkeep {
    pki: Option<Arc<Renewing>>,
    /// Those in `--cert-dir`, if they are used.
    self_signed: Option<CertificateFiles>,
    names: Vec<String>,
}

impl Upkeep {
    /// Renews them even if no connection asks for one, so that the files are valid when a client
    /// reads them. It runs until it is dropped.
    pub(crate) async fn run(self) {
        loop {
            tokio::time::sleep(RENEWAL_CHECK).await;
            if let Some(pki) = &self.pki {
                pki.current();
            }
            if let Some(files) = &self.self_signed {
                files.renew_if_self_signed(&self.names);
            }
        }
    }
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
        Ok(Self {
            certificates: config.serving.read_certificates()?,
            accounts: config.accounts.read_keys()?,
        })
    }

    /// Makes what is missing. The caller holds the lock on the data folder.
    pub(crate) fn complete(
        self,
        config: &Config,
        at: &Addresses,
        service: Option<IpAddr>,
    ) -> Result<Keys, StartError> {
        let serving = &config.serving;
        let accounts = &config.accounts;
        let addresses = [at.local.ip(), at.advertised.ip()]
            .into_iter()
            .chain(service);
        let names: Vec<_> = addresses
            .map(|ip| ip.to_string())
            .chain(serving.extra_names.iter().cloned())
            .collect();
        let self_signed = serving
            .default_files()
            .filter(|_| serving.certificate.is_none());
        let mut upkeep = Upkeep {
            pki: None,
            self_signed,
            names: names.clone(),
        };
        if config.keys == KeySource::Flags {
            let issuer = Arc::new(accounts.issuer(self.accounts, None)?);
            return Ok(Keys {
                tls: serving.tls(self.certificates, &names, None)?,
                issuer,
                own: None,
                upkeep,
            });
        }
        let given = serving.default_files();
        let kubeconfig = config.data_dir.join("kubeconfig");
        let url = format!("https://{}", at.local);
        let by_own_name = given.is_some();
        let publish = move |pki: &Pki| pki.write_kubeconfig(&kubeconfig, &url, by_own_name);
        let pki = Renewing::open(&config.data_dir.join("pki"), &names, publish)?;
        upkeep.pki = Some(pki.clone());

        let tls = serving.tls(self.certificates, &names, Some(&pki))?;
        let given = Vec::from_iter(given.map(|files| files.certificate));
        let server_roots = pki.follow(
            |pki| pki.ca_certificate.clone(),
            given,
            |texts| Ok(texts[0].clone() + &only_certificates(&texts[1..].concat())),
        )?;
        let issuer = Arc::new(accounts.issuer(
            self.accounts,
            Some(pki.current().service_account_key.clone()),
        )?);
        Ok(Keys {
            tls,
            issuer,
            own: Some(OwnKeys { pki, server_roots }),
            upkeep,
        })
    }
}
