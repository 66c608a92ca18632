//! A cluster's own keys and certificates, kept in one folder.
//!
//! | File | Holds | If it is missing |
//! | --- | --- | --- |
//! | `ca.key` | the authority's key | made, but only in a folder without certificates |
//! | `sa.key` | the key that signs service account tokens | made |
//! | `ca.crt` | the authority's certificate | issued again; what the key has signed stays valid |
//! | `serving.pem`, `admin.pem` | a certificate and its key | issued again |
//!
//! Only the two keys cannot be made again, so only they are synced to disk.

mod authority;
mod files;
mod request;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::KeyPair;
use skeg_object::{Time, Value};

use crate::service_account::SigningKey;
use crate::{FileError, Unusable};
pub use authority::Authority;
use authority::Purpose;
use files::Durability;
pub use request::CertificateRequest;

const CA_KEY: &str = "ca.key";
const SERVICE_ACCOUNT_KEY: &str = "sa.key";
const CA_CERTIFICATE: &str = "ca.crt";
const SERVING: &str = "serving.pem";
const ADMIN: &str = "admin.pem";

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

/// The contents of the folder.
pub struct Pki {
    /// In PEM.
    pub ca_certificate: String,
    pub authority: Authority,
    pub serving: Credential,
    /// A client in `system:masters`.
    pub admin: Credential,
    pub service_account_key: SigningKey,
}

impl Pki {
    /// Loads the folder, making what it lacks. The caller holds a lock on it.
    ///
    /// The serving certificate is for loopback, the `kubernetes` Service, and the host names and addresses in `names`.
    pub fn open(folder: &Path, names: &[String]) -> Result<Self, FileError> {
        Self::open_at(folder, names, Time::now())
    }

    fn open_at(folder: &Path, names: &[String], now: Time) -> Result<Self, FileError> {
        let serving = Purpose::serving(names).map_err(|error| FileError::new(&folder.join(SERVING), error))?;
        let certificates = [CA_CERTIFICATE, SERVING, ADMIN].map(|name| folder.join(name));
        if !folder.join(CA_KEY).exists() && certificates.iter().any(|path| path.exists()) {
            let problem = "is missing; restore it, or remove its folder to start over with new credentials";
            return Err(FileError::new(&folder.join(CA_KEY), problem));
        }
        let keys_are_new = [CA_KEY, SERVICE_ACCOUNT_KEY].iter().any(|name| !folder.join(name).exists());
        files::make_folder(folder)?;
        let ca_key = load_key(&folder.join(CA_KEY), |pem| KeyPair::from_pem(pem).map_err(Unusable::because))?;
        let service_account_key = load_key(&folder.join(SERVICE_ACCOUNT_KEY), SigningKey::from_pem)?;
        if keys_are_new {
            files::sync_folder(folder)?;
        }

        let authority = load_authority(&folder.join(CA_CERTIFICATE), ca_key, now)?;
        Ok(Self {
            serving: load_credential(&folder.join(SERVING), &authority, &serving, now)?,
            admin: load_credential(&folder.join(ADMIN), &authority, &Purpose::Admin, now)?,
            ca_certificate: authority.certificate.clone(),
            authority,
            service_account_key,
        })
    }

    /// The administrator's kubeconfig for the API server at the URL `server`, with credentials inline.
    pub fn kubeconfig(&self, server: &str) -> String {
        let [authority, certificate, key] =
            [&self.ca_certificate, &self.admin.certificate, &self.admin.key].map(|pem| BASE64_STANDARD.encode(pem));
        let server = Value::from(server);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: skeg
contexts:
- name: skeg
  context:
    cluster: skeg
    user: skeg-admin
clusters:
- name: skeg
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: skeg-admin
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        )
    }

    /// Writes [`kubeconfig`](Self::kubeconfig) atomically, for its owner's eyes only.
    pub fn write_kubeconfig(&self, path: &Path, server: &str) -> Result<(), FileError> {
        files::write(path, &self.kubeconfig(server), Durability::Replaceable)
    }
}

fn load_key<K>(path: &Path, parse: impl Fn(&str) -> Result<K, Unusable>) -> Result<K, FileError> {
    let pem = match files::read(path, Durability::Synced)? {
        Some(pem) => pem,
        None => {
            let pem = KeyPair::generate().map_err(|error| FileError::new(path, error))?.serialize_pem();
            files::write(path, &pem, Durability::Synced)?;
            pem
        }
    };
    parse(&pem).map_err(|why| FileError::new(path, format_args!("is damaged ({why}); restore it from a backup")))
}

fn load_authority(path: &Path, key: KeyPair, now: Time) -> Result<Authority, FileError> {
    let certificate = match files::read(path, Durability::Replaceable)? {
        Some(certificate) => certificate,
        None => {
            let certificate = authority::self_sign(&key, now).map_err(|error| FileError::new(path, error))?;
            files::write(path, &certificate, Durability::Replaceable)?;
            certificate
        }
    };
    Authority::new(certificate, key, now).map_err(|why| replaceable_is_unusable(path, &why))
}

fn load_credential(path: &Path, authority: &Authority, purpose: &Purpose, now: Time) -> Result<Credential, FileError> {
    if let Some(pem) = files::read(path, Durability::Replaceable)? {
        let key_starts = pem.find("-----BEGIN PRIVATE KEY").unwrap_or(pem.len());
        let stored = Credential { certificate: pem[..key_starts].to_owned(), key: pem[key_starts..].to_owned() };
        if authority.is_current(&stored, purpose, now).map_err(|why| replaceable_is_unusable(path, &why))? {
            return Ok(stored);
        }
    }
    let issued = authority.issue(purpose, now).map_err(|error| FileError::new(path, error))?;
    files::write(path, &format!("{}{}", issued.certificate, issued.key), Durability::Replaceable)?;
    Ok(issued)
}

fn replaceable_is_unusable(path: &Path, why: &Unusable) -> FileError {
    FileError::new(path, format_args!("cannot be used ({why}); remove it to have a new one issued"))
}

#[cfg(test)]
mod tests;
