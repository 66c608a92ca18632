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

    /// Finds the damage that [`Self::open`] would refuse, without a lock and without a change.
    pub fn check(folder: &Path) -> Result<(), FileError> {
        if !folder.is_dir() {
            return Ok(());
        }
        check_key_is_present(folder)?;
        read_key(&folder.join(SERVICE_ACCOUNT_KEY), SigningKey::from_pem)?;
        let (path, now) = (folder.join(CA_CERTIFICATE), Time::now());
        let key = read_key(&folder.join(CA_KEY), parse_ca_key)?;
        let Some((certificate, key)) = files::read(&path, Durability::Replaceable)?.zip(key) else { return Ok(()) };
        let authority = Authority::new(certificate, key, now).map_err(|why| replaceable_is_unusable(&path, &why))?;
        [SERVING, ADMIN]
            .iter()
            .try_for_each(|name| current_credential(&folder.join(name), &authority, &Purpose::Admin, now).map(drop))
    }

    fn open_at(folder: &Path, names: &[String], now: Time) -> Result<Self, FileError> {
        let serving = Purpose::serving(names).map_err(|error| FileError::new(&folder.join(SERVING), error))?;
        check_key_is_present(folder)?;
        let keys_are_new = [CA_KEY, SERVICE_ACCOUNT_KEY].iter().any(|name| !folder.join(name).exists());
        files::make_folder(folder)?;
        let ca_key = load_key(&folder.join(CA_KEY), parse_ca_key)?;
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

fn check_key_is_present(folder: &Path) -> Result<(), FileError> {
    if folder.join(CA_KEY).exists() || ![CA_CERTIFICATE, SERVING, ADMIN].iter().any(|name| folder.join(name).exists()) {
        return Ok(());
    }
    let problem = "is missing; restore it, or remove its folder to start over with new credentials";
    Err(FileError::new(&folder.join(CA_KEY), problem))
}

fn parse_ca_key(pem: &str) -> Result<KeyPair, Unusable> {
    KeyPair::from_pem(pem).map_err(Unusable::because)
}

fn read_key<K>(path: &Path, parse: fn(&str) -> Result<K, Unusable>) -> Result<Option<K>, FileError> {
    let key = files::read(path, Durability::Synced)?.map(|pem| parse(&pem)).transpose();
    key.map_err(|why| FileError::new(path, format_args!("is damaged ({why}); restore it from a backup")))
}

fn load_key<K>(path: &Path, parse: fn(&str) -> Result<K, Unusable>) -> Result<K, FileError> {
    if let Some(key) = read_key(path, parse)? {
        return Ok(key);
    }
    let pem = KeyPair::generate().map_err(|error| FileError::new(path, error))?.serialize_pem();
    files::write(path, &pem, Durability::Synced)?;
    parse(&pem).map_err(|why| FileError::new(path, why))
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

/// `None` if it is missing, or has to be issued again.
fn current_credential(
    path: &Path,
    authority: &Authority,
    purpose: &Purpose,
    now: Time,
) -> Result<Option<Credential>, FileError> {
    let Some(pem) = files::read(path, Durability::Replaceable)? else { return Ok(None) };
    let key_starts = pem.find("-----BEGIN PRIVATE KEY").unwrap_or(pem.len());
    let stored = Credential { certificate: pem[..key_starts].to_owned(), key: pem[key_starts..].to_owned() };
    let is_current = authority.is_current(&stored, purpose, now).map_err(|why| replaceable_is_unusable(path, &why))?;
    Ok(is_current.then_some(stored))
}

fn load_credential(path: &Path, authority: &Authority, purpose: &Purpose, now: Time) -> Result<Credential, FileError> {
    if let Some(stored) = current_credential(path, authority, purpose, now)? {
        return Ok(stored);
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
