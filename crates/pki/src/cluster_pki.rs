//! The keys and certificates that a cluster generates for itself, kept in one folder.
//!
//! | File | Content | If it is missing |
//! | --- | --- | --- |
//! | `ca.key` | the cluster CA's key | generated, but only in a folder without certificates |
//! | `sa.key` | the key that signs service account tokens | generated |
//! | `ca.crt` | the cluster CA's certificate | issued again; what the key has signed stays valid |
//! | `front-proxy-ca.pem` | the front proxy CA for aggregated APIs, and its key | generated |
//! | `serving.pem`, `admin.pem` | a certificate and its key | issued again |
//!
//! Only `ca.key` and `sa.key` cannot be replaced without invalidating credentials, so only they are
//! synced to disk. A certificate that nears its expiry, or was issued by a wrong clock, is issued
//! again: at startup, and by [`RotatingPki`] while the server runs.

mod authority;
mod files;
mod renewal;
mod request;

use std::path::Path;
use std::sync::Arc;

pub use authority::Authority;
use authority::Purpose;
pub(crate) use authority::alternative_names;
use base64::prelude::{BASE64_STANDARD, Engine};
use files::Durability;
pub use files::{ignore_in_git, make_private};
use rcgen::KeyPair;
pub use renewal::RotatingPki;
pub use request::CertificateRequest;
use skeg_object::users::KUBELET_CLIENTS;
use skeg_object::{Time, User, Value};

use crate::pem::{certificates, parse};
use crate::{FileError, InvalidCredential, SigningKey};

const CA_KEY: &str = "ca.key";
const SERVICE_ACCOUNT_KEY: &str = "sa.key";
const CA_CERTIFICATE: &str = "ca.crt";
const FRONT_PROXY_CA: &str = "front-proxy-ca.pem";
const SERVING: &str = "serving.pem";
const ADMIN: &str = "admin.pem";

const CA_NAME: &str = "skeg-ca";
const FRONT_PROXY_CA_NAME: &str = "skeg-front-proxy-ca";
const SELF_SIGNED_CA_NAME: &str = "skeg-serving-ca";
/// A self-signed certificate is replaced only in its last week, because clients trust it by holding
/// a copy.
const RENEW_SELF_SIGNED_WITHIN: i64 = 7 * 24 * 60 * 60;

const ADMINISTRATOR: Purpose = Purpose::Client {
    name: "skeg-admin",
    group: Some(User::MASTERS),
};

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// The certificate chain, with the leaf first.
    pub certificate: String,
    /// The leaf's private key.
    pub key: String,
}

impl Credential {
    /// Generates a serving certificate for the standard names and `names`. Its chain ends with a
    /// new CA whose key is discarded.
    pub fn self_signed(names: &[String]) -> Result<Self, InvalidCredential> {
        let now = Time::now();
        let generated =
            authority::generate(SELF_SIGNED_CA_NAME, now).map_err(InvalidCredential::because)?;
        let authority = Authority::of(&generated, SELF_SIGNED_CA_NAME, now)?;
        let mut issued = authority
            .issue(&Purpose::serving(names)?, now)
            .map_err(InvalidCredential::because)?;
        issued.certificate += &authority.certificate;
        Ok(issued)
    }

    /// Whether a certificate in PEM came from [`Self::self_signed`].
    pub fn is_self_signed(certificate: &str) -> bool {
        let Ok(chain) = certificates(certificate) else {
            return false;
        };
        let issuer = parse(&chain[0]).map(|leaf| leaf.issuer().to_string());
        issuer.is_ok_and(|issuer| issuer == format!("CN={SELF_SIGNED_CA_NAME}"))
    }

    /// Whether a certificate in PEM came from [`Self::self_signed`] and should be replaced, because
    /// it is about to expire or is not valid yet.
    pub fn is_stale_self_signed(certificate: &str, now: Time) -> bool {
        let Ok(chain) = certificates(certificate) else {
            return false;
        };
        let Ok(leaf) = parse(&chain[0]) else {
            return false;
        };
        let validity = leaf.validity();
        let fresh = validity.not_before.timestamp()
            ..validity.not_after.timestamp() - RENEW_SELF_SIGNED_WITHIN;
        Self::is_self_signed(certificate) && !fresh.contains(&now.unix())
    }

    /// Writes the chain and the key to files that only their owner can read, creating the
    /// certificate's folder if needed.
    pub fn save(&self, certificate: &Path, key: &Path) -> Result<(), FileError> {
        if let Some(folder) = certificate.parent() {
            files::make_folder(folder)?;
        }
        files::write(key, &self.key, Durability::Replaceable)?;
        files::write(certificate, &self.certificate, Durability::Replaceable)
    }

    /// Returns the chain followed by the key, as one PEM text.
    pub fn to_pem(&self) -> String {
        format!("{}\n{}", self.certificate.trim_end(), self.key)
    }

    fn from_pem(pem: &str) -> Self {
        let (certificate, key) =
            pem.split_at(pem.find("-----BEGIN PRIVATE KEY").unwrap_or(pem.len()));
        Self {
            certificate: certificate.to_owned(),
            key: key.to_owned(),
        }
    }
}

/// A cluster's own CAs, keys and certificates, as loaded from their folder.
pub struct ClusterPki {
    /// The cluster CA's certificate, in PEM.
    pub ca_certificate: String,
    /// The cluster CA, which can sign certificate requests.
    pub authority: Authority,
    /// The API server's serving certificate.
    pub serving: Credential,
    /// The administrator's client certificate, in the group `system:masters`.
    pub admin: Credential,
    /// The key that signs service account tokens.
    pub service_account_key: Arc<SigningKey>,
    /// The client certificate that the server presents to kubelets. It is in the group
    /// [`KUBELET_CLIENTS`], and is never written to disk.
    pub kubelet_client: Credential,
    /// The front proxy CA's certificate, in PEM.
    pub front_proxy_ca: String,
    /// The client certificate that the server presents to extension API servers. Its common name is
    /// [`Self::FRONT_PROXY_CLIENT`].
    pub front_proxy_client: Credential,
    /// When the first of the two CAs is due for renewal, in seconds since 1970.
    authority_renewal: i64,
}

impl ClusterPki {
    /// The common name of the front proxy client certificate.
    pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
    /// A TLS server name for which the server always presents the certificate from this folder,
    /// whatever other certificates it has been given.
    pub const OWN_NAME: &str = "skeg-apiserver";

    /// Loads the folder, creating or renewing whatever needs it. The caller must hold a lock on it.
    ///
    /// The serving certificate covers loopback, the `kubernetes` Service, and the host names and
    /// addresses in `names`.
    pub fn open(folder: &Path, names: &[String]) -> Result<Self, FileError> {
        Self::open_at(folder, names, Time::now())
    }

    /// Checks that each of `names` is a host name or an IP address.
    pub fn check_names(names: &[String]) -> Result<(), InvalidCredential> {
        Purpose::serving(names)?;
        Ok(())
    }

    /// Checks the folder for damage that would make [`Self::open`] fail. It needs no lock, and
    /// changes nothing.
    pub fn check(folder: &Path) -> Result<(), FileError> {
        if !folder.is_dir() {
            return Ok(());
        }
        check_key_is_present(folder)?;
        read_key(&folder.join(SERVICE_ACCOUNT_KEY), SigningKey::from_pem)?;
        let path = folder.join(CA_CERTIFICATE);
        let now = Time::now();
        read_front_proxy(&folder.join(FRONT_PROXY_CA), now)?;
        let key = read_key(&folder.join(CA_KEY), parse_ca_key)?;
        let certificate = files::read(&path, Durability::Replaceable)?;
        let (Some(certificate), Some(key)) = (certificate, key) else {
            return Ok(());
        };
        let authority = Authority::new(certificate, key, CA_NAME, now)
            .map_err(|why| unusable_file_error(&path, &why))?;
        for name in [SERVING, ADMIN] {
            current_credential(&folder.join(name), &authority, &ADMINISTRATOR, now)?;
        }
        Ok(())
    }

    fn open_at(folder: &Path, names: &[String], now: Time) -> Result<Self, FileError> {
        let serving = Purpose::serving(names)
            .map_err(|error| FileError::new(&folder.join(SERVING), error))?;
        check_key_is_present(folder)?;
        let keys_are_new = [CA_KEY, SERVICE_ACCOUNT_KEY]
            .iter()
            .any(|name| !folder.join(name).exists());
        files::make_folder(folder)?;
        make_private(folder)?;
        for name in [CA_KEY, SERVICE_ACCOUNT_KEY, FRONT_PROXY_CA, SERVING, ADMIN] {
            make_private(&folder.join(name))?;
        }
        let ca_key = load_key(&folder.join(CA_KEY), parse_ca_key)?;
        let service_account_key =
            load_key(&folder.join(SERVICE_ACCOUNT_KEY), SigningKey::from_pem)?;
        if keys_are_new {
            files::sync_folder(folder)?;
        }

        let authority = load_authority(&folder.join(CA_CERTIFICATE), ca_key, now)?;
        let front_proxy = load_front_proxy(&folder.join(FRONT_PROXY_CA), now)?;
        let issue = |authority: &Authority, name, group| {
            authority
                .issue(&Purpose::Client { name, group }, now)
                .map_err(|error| FileError::new(folder, error))
        };
        Ok(Self {
            kubelet_client: issue(
                &authority,
                "kube-apiserver-kubelet-client",
                Some(KUBELET_CLIENTS),
            )?,
            front_proxy_client: issue(&front_proxy, Self::FRONT_PROXY_CLIENT, None)?,
            authority_renewal: authority.renewal.min(front_proxy.renewal),
            front_proxy_ca: front_proxy.certificate,
            serving: load_credential(&folder.join(SERVING), &authority, &serving, now)?,
            admin: load_credential(&folder.join(ADMIN), &authority, &ADMINISTRATOR, now)?,
            ca_certificate: authority.certificate.clone(),
            authority,
            service_account_key: Arc::new(service_account_key),
        })
    }

    /// Builds the administrator's kubeconfig for the URL `server`, with the credentials inline.
    fn kubeconfig(&self, server: &str, by_own_name: bool) -> String {
        let authority = BASE64_STANDARD.encode(&self.ca_certificate);
        let certificate = BASE64_STANDARD.encode(&self.admin.certificate);
        let key = BASE64_STANDARD.encode(&self.admin.key);
        let server = Value::from(server);
        let name = if by_own_name {
            format!("\n    tls-server-name: {}", Self::OWN_NAME)
        } else {
            String::new()
        };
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
    server: {server}{name}
    certificate-authority-data: {authority}
users:
- name: skeg-admin
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        )
    }

    /// Atomically writes the administrator's kubeconfig for the URL `server`, to a file that only
    /// its owner can read.
    ///
    /// Set `by_own_name` if the server's default certificate is not from this folder. The
    /// kubeconfig then asks for [`Self::OWN_NAME`] in the TLS handshake.
    pub fn write_kubeconfig(
        &self,
        path: &Path,
        server: &str,
        by_own_name: bool,
    ) -> Result<(), FileError> {
        files::write(
            path,
            &self.kubeconfig(server, by_own_name),
            Durability::Replaceable,
        )
    }
}

/// Returns only the certificates of a PEM text, without any private key in it.
pub fn only_certificates(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = String::new();
    for block in pem.split_inclusive(END) {
        if block.ends_with(END)
            && let Some(start) = block.rfind(BEGIN)
        {
            certificates.push_str(&block[start..]);
            certificates.push('\n');
        }
    }
    certificates
}

/// Fails if the folder has certificates but no CA key. Generating a new key there would silently
/// cut off every client.
fn check_key_is_present(folder: &Path) -> Result<(), FileError> {
    let exists = |name| folder.join(name).exists();
    if exists(CA_KEY) || ![CA_CERTIFICATE, SERVING, ADMIN].into_iter().any(exists) {
        return Ok(());
    }
    let problem = "is missing; restore it, or remove its folder to start over with new credentials";
    Err(FileError::new(&folder.join(CA_KEY), problem))
}

fn parse_ca_key(pem: &str) -> Result<KeyPair, InvalidCredential> {
    KeyPair::from_pem(pem).map_err(InvalidCredential::because)
}

fn read_key<K>(
    path: &Path,
    parse: fn(&str) -> Result<K, InvalidCredential>,
) -> Result<Option<K>, FileError> {
    let Some(pem) = files::read(path, Durability::Synced)? else {
        return Ok(None);
    };
    let key = parse(&pem).map_err(|why| {
        FileError::new(
            path,
            format_args!("is damaged ({why}); restore it from a backup"),
        )
    })?;
    Ok(Some(key))
}

/// Reads a key, generating and storing it if the file is missing.
fn load_key<K>(
    path: &Path,
    parse: fn(&str) -> Result<K, InvalidCredential>,
) -> Result<K, FileError> {
    if let Some(key) = read_key(path, parse)? {
        return Ok(key);
    }
    let pem = authority::generate_key()
        .map_err(|error| FileError::new(path, error))?
        .serialize_pem();
    files::write(path, &pem, Durability::Synced)?;
    parse(&pem).map_err(|why| FileError::new(path, why))
}

/// Loads the cluster CA, issuing its certificate if that is missing or due for renewal.
fn load_authority(path: &Path, key: KeyPair, now: Time) -> Result<Authority, FileError> {
    let stored = files::read(path, Durability::Replaceable)?;
    let certificate = match &stored {
        Some(certificate) => certificate.clone(),
        None => {
            authority::self_sign(CA_NAME, &key, now).map_err(|error| FileError::new(path, error))?
        }
    };
    let authority = Authority::new(certificate, key, CA_NAME, now)
        .map_err(|why| unusable_file_error(path, &why))?;
    match stored {
        None => files::write(path, &authority.certificate, Durability::Replaceable)?,
        Some(stored) if stored != authority.certificate => {
            tracing::warn!(
                ?path,
                "the cluster's CA certificate is renewed; give it to kubelets and other clients"
            );
            save_renewed(path, &authority.certificate);
        }
        Some(_) => {}
    }
    Ok(authority)
}

/// Reads the front proxy CA. Also returns the stored credential, whose certificate differs from the
/// CA's if that has just been renewed.
fn read_front_proxy(path: &Path, now: Time) -> Result<Option<(Authority, Credential)>, FileError> {
    let Some(pem) = files::read(path, Durability::Replaceable)? else {
        return Ok(None);
    };
    let stored = Credential::from_pem(&pem);
    let authority = Authority::of(&stored, FRONT_PROXY_CA_NAME, now)
        .map_err(|why| unusable_file_error(path, &why))?;
    Ok(Some((authority, stored)))
}

fn load_front_proxy(path: &Path, now: Time) -> Result<Authority, FileError> {
    if let Some((authority, stored)) = read_front_proxy(path, now)? {
        if authority.certificate != stored.certificate {
            let renewed = Credential {
                certificate: authority.certificate.clone(),
                ..stored
            };
            save_renewed(path, &renewed.to_pem());
        }
        return Ok(authority);
    }
    let generated = authority::generate(FRONT_PROXY_CA_NAME, now)
        .map_err(|error| FileError::new(path, error))?;
    files::write(path, &generated.to_pem(), Durability::Replaceable)?;
    Authority::of(&generated, FRONT_PROXY_CA_NAME, now).map_err(|why| FileError::new(path, why))
}

/// Reads a stored credential. Returns `None` if it is missing or must be issued again.
fn current_credential(
    path: &Path,
    authority: &Authority,
    purpose: &Purpose,
    now: Time,
) -> Result<Option<Credential>, FileError> {
    let Some(pem) = files::read(path, Durability::Replaceable)? else {
        return Ok(None);
    };
    let stored = Credential::from_pem(&pem);
    let is_current = authority
        .is_current(&stored, purpose, now)
        .map_err(|why| unusable_file_error(path, &why))?;
    Ok(is_current.then_some(stored))
}

fn load_credential(
    path: &Path,
    authority: &Authority,
    purpose: &Purpose,
    now: Time,
) -> Result<Credential, FileError> {
    if let Some(stored) = current_credential(path, authority, purpose, now)? {
        return Ok(stored);
    }
    let issued = authority
        .issue(purpose, now)
        .map_err(|error| FileError::new(path, error))?;
    save_renewed(path, &issued.to_pem());
    Ok(issued)
}

/// Saves a newly issued certificate, and only logs a failure. The certificate works from memory
/// too, so a full disk need not stop the server.
fn save_renewed(path: &Path, pem: &str) {
    if let Err(error) = files::write(path, pem, Durability::Replaceable) {
        tracing::warn!(%error, "cannot save a renewed certificate");
    }
}

fn unusable_file_error(path: &Path, why: &InvalidCredential) -> FileError {
    FileError::new(
        path,
        format_args!("cannot be used ({why}); if Skeg issued it, remove it to have a new one"),
    )
}

#[cfg(test)]
mod tests;
