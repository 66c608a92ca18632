//! A cluster's own keys and certificates, kept in one folder.
//!
//! | File | Holds | If it is missing |
//! | --- | --- | --- |
//! | `ca.key` | the authority's key | made, but only in a folder without certificates |
//! | `sa.key` | the key that signs service account tokens | made |
//! | `ca.crt` | the authority's certificate | issued again; what the key has signed stays valid |
//! | `front-proxy-ca.pem` | the authority that vouches for the server to aggregated APIs, and its key | made |
//! | `serving.pem`, `admin.pem` | a certificate and its key | issued again |
//!
//! Only the two keys cannot be made again, so only they are synced to disk. A certificate that
//! nears its end, or was made by a wrong clock, is issued again too: at a start, and by
//! [`Renewing`] while the server runs.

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
pub use renewal::Renewing;
pub use request::CertificateRequest;
use skeg_object::users::KUBELET_CLIENTS;
use skeg_object::{Time, User, Value};

use crate::pem::{certificates, parse};
use crate::{FileError, SigningKey, Unusable};

const CA_KEY: &str = "ca.key";
const SERVICE_ACCOUNT_KEY: &str = "sa.key";
const CA_CERTIFICATE: &str = "ca.crt";
const FRONT_PROXY_CA: &str = "front-proxy-ca.pem";
const SERVING: &str = "serving.pem";
const ADMIN: &str = "admin.pem";

const CA_NAME: &str = "skeg-ca";
const FRONT_PROXY_CA_NAME: &str = "skeg-front-proxy-ca";
const SELF_SIGNED_CA_NAME: &str = "skeg-serving-ca";
/// Clients trust a self-signed certificate by a copy of it, so it is replaced only in its last
/// week.
const RENEW_SELF_SIGNED_WITHIN: i64 = 7 * 24 * 60 * 60;

const ADMINISTRATOR: Purpose = Purpose::Client {
    name: "skeg-admin",
    group: Some(User::MASTERS),
};

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Credential {
    /// A serving certificate for the usual names and `names`, followed by that of an authority
    /// whose key is not kept.
    pub fn self_signed(names: &[String]) -> Result<Self, Unusable> {
        let now = Time::now();
        let made = authority::generate(SELF_SIGNED_CA_NAME, now).map_err(Unusable::because)?;
        let authority = Authority::of(&made, SELF_SIGNED_CA_NAME, now)?;
        let mut issued = authority
            .issue(&Purpose::serving(names)?, now)
            .map_err(Unusable::because)?;
        issued.certificate += &authority.certificate;
        Ok(issued)
    }

    /// Whether a certificate in PEM is from [`Self::self_signed`], and should be made again.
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
        leaf.issuer().to_string() == format!("CN={SELF_SIGNED_CA_NAME}")
            && !fresh.contains(&now.unix())
    }

    /// Writes both files for their owner's eyes only, and their folder if it is missing.
    pub fn save(&self, certificate: &Path, key: &Path) -> Result<(), FileError> {
        certificate.parent().map(files::make_folder).transpose()?;
        files::write(key, &self.key, Durability::Replaceable)?;
        files::write(certificate, &self.certificate, Durability::Replaceable)
    }

    /// The chain, then the key.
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

/// The contents of the folder.
pub struct Pki {
    /// In PEM.
    pub ca_certificate: String,
    pub authority: Authority,
    pub serving: Credential,
    /// A client in `system:masters`.
    pub admin: Credential,
    pub service_account_key: Arc<SigningKey>,
    /// What the server shows to kubelets. It is in [`KUBELET_CLIENTS`], and is never written down.
    pub kubelet_client: Credential,
    /// In PEM.
    pub front_proxy_ca: String,
    /// What the server shows to aggregated APIs, named [`Self::FRONT_PROXY_CLIENT`].
    pub front_proxy_client: Credential,
    /// When the first of the two authorities is due, in seconds since 1970.
    authority_renewal: i64,
}

impl Pki {
    pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
    /// A name for which the server shows its own certificate, whatever others it has been given.
    pub const OWN_NAME: &str = "skeg-apiserver";

    /// Loads the folder, making what it lacks. The caller holds a lock on it.
    ///
    /// The serving certificate is for loopback, the `kubernetes` Service, and the host names and
    /// addresses in `names`.
    pub fn open(folder: &Path, names: &[String]) -> Result<Self, FileError> {
        Self::open_at(folder, names, Time::now())
    }

    /// Fails unless each is a host name or an address.
    pub fn check_names(names: &[String]) -> Result<(), Unusable> {
        Purpose::serving(names).map(drop)
    }

    /// Finds the damage that [`Self::open`] would refuse, without a lock and without a change.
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
        let Some((certificate, key)) = files::read(&path, Durability::Replaceable)?.zip(key) else {
            return Ok(());
        };
        let authority = Authority::new(certificate, key, CA_NAME, now)
            .map_err(|why| replaceable_is_unusable(&path, &why))?;
        [SERVING, ADMIN].iter().try_for_each(|name| {
            current_credential(&folder.join(name), &authority, &ADMINISTRATOR, now).map(drop)
        })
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

    /// The administrator's kubeconfig for the API server at the URL `server`, with credentials
    /// inline.
    ///
    /// `by_own_name` is for a server whose default certificate is not from this folder.
    fn kubeconfig(&self, server: &str, by_own_name: bool) -> String {
        let [authority, certificate, key] = [
            &self.ca_certificate,
            &self.admin.certificate,
            &self.admin.key,
        ]
        .map(|pem| BASE64_STANDARD.encode(pem));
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

    /// Writes [`kubeconfig`](Self::kubeconfig) atomically, for its owner's eyes only.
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

/// The certificates of a PEM text, without the key that may lie beside them.
pub fn only_certificates(pem: &str) -> String {
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = pem
        .split_inclusive(END)
        .filter(|block| block.ends_with(END));
    blocks
        .filter_map(|block| {
            Some(format!(
                "{}\n",
                &block[block.rfind("-----BEGIN CERTIFICATE-----")?..]
            ))
        })
        .collect()
}

fn check_key_is_present(folder: &Path) -> Result<(), FileError> {
    if folder.join(CA_KEY).exists()
        || ![CA_CERTIFICATE, SERVING, ADMIN]
            .iter()
            .any(|name| folder.join(name).exists())
    {
        return Ok(());
    }
    let problem = "is missing; restore it, or remove its folder to start over with new credentials";
    Err(FileError::new(&folder.join(CA_KEY), problem))
}

fn parse_ca_key(pem: &str) -> Result<KeyPair, Unusable> {
    KeyPair::from_pem(pem).map_err(Unusable::because)
}

fn read_key<K>(
    path: &Path,
    parse: fn(&str) -> Result<K, Unusable>,
) -> Result<Option<K>, FileError> {
    let key = files::read(path, Durability::Synced)?
        .map(|pem| parse(&pem))
        .transpose();
    key.map_err(|why| {
        FileError::new(
            path,
            format_args!("is damaged ({why}); restore it from a backup"),
        )
    })
}

fn load_key<K>(path: &Path, parse: fn(&str) -> Result<K, Unusable>) -> Result<K, FileError> {
    if let Some(key) = read_key(path, parse)? {
        return Ok(key);
    }
    let pem = KeyPair::generate()
        .map_err(|error| FileError::new(path, error))?
        .serialize_pem();
    files::write(path, &pem, Durability::Synced)?;
    parse(&pem).map_err(|why| FileError::new(path, why))
}

fn load_authority(path: &Path, key: KeyPair, now: Time) -> Result<Authority, FileError> {
    let stored = files::read(path, Durability::Replaceable)?;
    let certificate = match &stored {
        Some(certificate) => certificate.clone(),
        None => {
            authority::self_sign(CA_NAME, &key, now).map_err(|error| FileError::new(path, error))?
        }
    };
    let authority = Authority::new(certificate, key, CA_NAME, now)
        .map_err(|why| replaceable_is_unusable(path, &why))?;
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

/// With what the file holds, whose certificate differs if it was due.
fn read_front_proxy(path: &Path, now: Time) -> Result<Option<(Authority, Credential)>, FileError> {
    let Some(pem) = files::read(path, Durability::Replaceable)? else {
        return Ok(None);
    };
    let stored = Credential::from_pem(&pem);
    let authority = Authority::of(&stored, FRONT_PROXY_CA_NAME, now)
        .map_err(|why| replaceable_is_unusable(path, &why))?;
    Ok(Some((authority, stored)))
}

fn load_front_proxy(path: &Path, now: Time) -> Result<Authority, FileError> {
    if let Some((authority, stored)) = read_front_proxy(path, now)? {
        if authority.certificate != stored.certificate {
            save_renewed(
                path,
                &Credential {
                    certificate: authority.certificate.clone(),
                    ..stored
                }
                .to_pem(),
            );
        }
        return Ok(authority);
    }
    let made = authority::generate(FRONT_PROXY_CA_NAME, now)
        .map_err(|error| FileError::new(path, error))?;
    files::write(path, &made.to_pem(), Durability::Replaceable)?;
    Authority::of(&made, FRONT_PROXY_CA_NAME, now).map_err(|why| FileError::new(path, why))
}

/// `None` if it is missing, or has to be issued again.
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
        .map_err(|why| replaceable_is_unusable(path, &why))?;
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

/// A full disk must not stop a server for a certificate, which works from memory too.
fn save_renewed(path: &Path, pem: &str) {
    if let Err(error) = files::write(path, pem, Durability::Replaceable) {
        tracing::warn!(%error, "cannot save a renewed certificate");
    }
}

fn replaceable_is_unusable(path: &Path, why: &Unusable) -> FileError {
    FileError::new(
        path,
        format_args!("cannot be used ({why}); if Skeg issued it, remove it to have a new one"),
    )
}

#[cfg(test)]
mod tests;
