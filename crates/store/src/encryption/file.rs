//! Reading and checking an `EncryptionConfiguration`. No message quotes a secret.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::encryption::cipher::Cipher;
use crate::encryption::{MARK, Way};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    resources: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resources: Vec<String>,
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
enum Provider {
    AesCbc { keys: Vec<Key> },
    AesGcm { keys: Vec<Key> },
    SecretBox { keys: Vec<Key> },
    Identity {},
    Kms(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    name: String,
    secret: String,
}

/// The ways of each group and plural, in order.
pub(crate) fn parse(text: &[u8]) -> Result<HashMap<(String, String), Vec<Way>>, String> {
    let file: File = skeg_schema::yaml::parse_settings(
        text,
        "apiserver.config.k8s.io/v1",
        "EncryptionConfiguration",
    )
    .map_err(|error| error.to_string())?;
    if file.resources.is_empty() {
        return Err("resources: at least one is required".to_owned());
    }
    let mut all = HashMap::new();
    for (index, entry) in file.resources.iter().enumerate() {
        entry
            .add_to(&mut all)
            .map_err(|why| format!("resources[{index}]: {why}"))?;
    }
    Ok(all)
}

impl Entry {
    fn add_to(&self, all: &mut HashMap<(String, String), Vec<Way>>) -> Result<(), String> {
        if self.resources.is_empty() || self.providers.is_empty() {
            return Err("at least one resource and one provider are required".to_owned());
        }
        let ways = self
            .providers
            .iter()
            .map(Provider::ways)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        for (index, name) in self.resources.iter().enumerate() {
            check_name(name).map_err(|why| format!("{name:?} {why}"))?;
            let (group, plural) = split(name);
            let covers = |other: (&str, &str)| [(group, "*"), ("*", "*")].contains(&other);
            let mut others = self
                .resources
                .iter()
                .enumerate()
                .filter(|(place, _)| *place != index);
            if let Some((_, other)) =
                others.find(|(_, other)| split(other) == (group, plural) || covers(split(other)))
            {
                return Err(format!("{name:?} overlaps with {other:?} in the same list"));
            }
            if let Some((group, _)) = all.keys().find(|(group, plural)| covers((group, plural))) {
                return Err(format!("{name:?} is masked by the earlier \"*.{group}\""));
            }
            all.entry((group.to_owned(), plural.to_owned()))
                .or_default()
                .extend(ways.iter().cloned());
        }
        Ok(())
    }
}

/// The group and plural in `plural.group`.
fn split(name: &str) -> (&str, &str) {
    name.split_once('.')
        .map_or(("", name), |(plural, group)| (group, plural))
}

fn check_name(name: &str) -> Result<(), &'static str> {
    match split(name) {
        _ if name.contains(char::is_uppercase) => Err("must be in lower case"),
        _ if name == "*" => Err("must be \"*.\" for the core group, or \"*.*\" for all groups"),
        ("", "apiserveripinfo" | "serviceipallocations" | "servicenodeportallocations") => {
            Err("is not a resource")
        }
        ("events.k8s.io", _) => Err("is stored as \"events\""),
        ("extensions", _) => Err("is in a group that no longer exists"),
        ("*", plural) if plural != "*" => Err("must name its group"),
        _ => Ok(()),
    }
}

impl Provider {
    fn ways(&self) -> Result<Vec<Way>, String> {
        let (provider, keys, make, lengths): (_, _, fn(&[u8]) -> _, _) = match self {
            Self::AesCbc { keys } => ("aescbc", keys, Cipher::aes_cbc, "16, 24 or 32"),
            Self::AesGcm { keys } => ("aesgcm", keys, Cipher::aes_gcm, "16, 24 or 32"),
            Self::SecretBox { keys } => ("secretbox", keys, Cipher::secret_box, "32"),
            Self::Identity {} => return Ok(vec![Way::Plain]),
            Self::Kms(_) => {
                return Err("Skeg has no kms provider; use aescbc, aesgcm or secretbox".to_owned());
            }
        };
        if keys.is_empty() || keys.iter().any(|key| key.name.is_empty()) {
            return Err(format!(
                "{provider} needs at least one key, and a name for each"
            ));
        }
        let way = |Key { name, secret }: &Key| {
            let cipher = BASE64_STANDARD
                .decode(secret.replace(['\r', '\n'], ""))
                .ok()
                .and_then(|secret| make(&secret));
            let cipher = cipher.ok_or_else(|| {
                format!("the {provider} key {name:?} must be {lengths} bytes in base64")
            })?;
            Ok(Way::Encrypted {
                prefix: format!("{MARK}{provider}:v1:{name}:"),
                cipher,
            })
        };
        keys.iter().map(way).collect()
    }
}
