//! The strategies of ConfigMaps, Secrets and ServiceAccounts.

use skeg_object::{Errors, Path, Str, Time, Value, Warning, json, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::core::v1::{ConfigMap, Secret, SecretMut, ServiceAccount, ServiceAccountMut};
use skeg_schema::{Bytes, Dict, Flag, Raw, View};

use crate::check::Check;
use crate::table::{self, Column, Releases, Row};
use crate::{Strategy, Traits, Write};

const MAX_DATA_SIZE: usize = 1 << 20;

fn validate_keys(data: Dict<'_, Raw<'_>>, errors: &mut Errors) {
    for (key, value) in data.iter() {
        if let Err(why) = names::config_key(key) {
            errors.push(value.path().invalid(key, why));
        }
    }
}

/// Validates an update of a ConfigMap or Secret that was stored with `immutable: true`. Each entry
/// of `fields` contains a field's new value and its old one.
fn validate_immutable_data(
    immutable: Flag<'_>,
    was_immutable: Flag<'_>,
    fields: &[[Dict<'_, Raw<'_>>; 2]],
    errors: &mut Errors,
) {
    let why = "field is immutable when `immutable` is set";
    if was_immutable.get() {
        errors.forbidden_change_if(!immutable.get(), immutable, why);
        for &[field, old] in fields.iter() {
            errors.forbidden_change_if(!field.same(old), field, why);
        }
    }
}

pub(crate) struct ConfigMaps;

impl Strategy for ConfigMaps {
    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let map = ConfigMap::of(object);
        let texts = map.data();
        let blobs = map.binary_data();
        validate_keys(texts.cast(), errors);
        validate_keys(blobs.cast(), errors);
        for (key, text) in texts.iter().filter(|(key, _)| blobs.contains_key(key)) {
            errors.push(
                text.path()
                    .invalid(key, "duplicate of key present in binaryData"),
            );
        }
        let size: usize = texts
            .strs()
            .map(|(_, text)| text.len())
            .chain(blobs.iter().map(|(_, blob)| blob.len()))
            .sum();
        if size > MAX_DATA_SIZE {
            // `[]` is how upstream prints the empty path.
            errors.push(Path::from("[]").too_long(MAX_DATA_SIZE));
        }
        if let Some(old) = write.old.map(ConfigMap::of) {
            let fields = [
                [texts.cast(), old.data().cast()],
                [blobs.cast(), old.binary_data().cast()],
            ];
            validate_immutable_data(map.immutable(), old.immutable(), &fields, errors);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Data", "How many keys it has."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let map = ConfigMap::of(object);
        table::row![
            object.name(),
            map.data().len() + map.binary_data().len(),
            table::age(object, now)
        ]
    }
}

pub(crate) struct Secrets;

impl Strategy for Secrets {
    fn traits(&self) -> Traits {
        Traits {
            confidential: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut secret = SecretMut::of(object);
        secret.r#type().set_if_unset("Opaque");
        if let Some(texts) = secret.string_data().take() {
            secret.data().edit().extend(
                texts
                    .entries()
                    .map(|(key, text)| (key, Bytes::encode(text.text().as_bytes()))),
            );
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let secret = Secret::of(object);
        let data = secret.data();
        for key in data.keys() {
            if let Err(why) = names::config_key(key) {
                let shown = skeg_object::without_glued_value(key);
                errors.push(data.path().key(&shown).invalid(shown, why));
            }
        }
        let size: usize = data.iter().map(|(_, blob)| blob.len()).sum();
        if size > MAX_DATA_SIZE {
            errors.push(data.too_long(MAX_DATA_SIZE));
        }
        let mut require = |keys: &[&'static str]| {
            for key in keys.iter() {
                errors.required_if(!data.contains_key(key), data.get(key), "");
            }
        };
        match secret.r#type().get() {
            "kubernetes.io/tls" => require(&["tls.crt", "tls.key"]),
            "kubernetes.io/basic-auth"
                if !data.contains_key("username") && !data.contains_key("password") =>
            {
                require(&["username", "password"])
            }
            "kubernetes.io/ssh-auth" => {
                errors.required(data.get("ssh-privatekey"));
            }
            "kubernetes.io/service-account-token" => {
                errors.required(
                    secret
                        .metadata()
                        .annotations()
                        .get("kubernetes.io/service-account.name"),
                );
            }
            "kubernetes.io/dockercfg" => validate_registry_config(data.get(".dockercfg"), errors),
            "kubernetes.io/dockerconfigjson" => {
                validate_registry_config(data.get(".dockerconfigjson"), errors)
            }
            _ => {}
        }
        if let Some(old) = write.old.map(Secret::of) {
            errors.immutable(secret.r#type(), old.r#type());
            validate_immutable_data(
                secret.immutable(),
                old.immutable(),
                &[[data.cast(), old.data().cast()]],
                errors,
            );
        }
    }

    fn warn(&self, object: &Value, _: &Write<'_>, warnings: &mut Vec<Warning>) {
        let secret = Secret::of(object);
        let contains = |key, marker: &str| {
            String::from_utf8_lossy(&secret.data().get(key).get()).contains(marker)
        };
        if secret.r#type() == "kubernetes.io/tls"
            && !(contains("tls.crt", "CERTIFICATE-----") && contains("tls.key", "PRIVATE KEY-----"))
        {
            warnings.push(
                "tls: tls.crt and tls.key should hold a certificate and its private key in PEM"
                    .to_owned()
                    .into(),
            );
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "type").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        crate::strategy::fields([("type", Secret::of(object).r#type().get())])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Type", "What it is for."),
            Column::text("Data", "How many keys it has."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let secret = Secret::of(object);
        table::row![
            object.name(),
            secret.r#type().get(),
            secret.data().len(),
            table::age(object, now)
        ]
    }
}

fn validate_registry_config(config: Bytes<'_>, errors: &mut Errors) {
    if !config.is_set() {
        errors.push(config.required(""));
    } else if !json::parse(&config.get())
        .is_ok_and(|config| matches!(config, Value::Map(_) | Value::Null))
    {
        errors.push(
            config
                .path()
                .invalid("<secret contents redacted>", "must be a JSON object"),
        );
    }
}

pub(crate) struct ServiceAccounts;

impl Strategy for ServiceAccounts {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, _: &Write<'_>) {
        for mut secret in ServiceAccountMut::of(object).secrets().iter() {
            secret.raw().make_map().retain(|key, _| key == "name");
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let key = "kubernetes.io/enforce-mountable-secrets";
        if object.annotation(key).is_some()
            && write.old.is_none_or(|old| old.annotation(key).is_none())
        {
            let field = Path::from("metadata.annotations").key(key);
            warnings
                .push(field.warning("is deprecated; use separate namespaces to isolate secrets"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Secrets", "How many secrets it lists.")
                .only(Releases::Before(Minor::V1_35)),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            ServiceAccount::of(object).secrets().len(),
            table::age(object, now)
        ]
    }
}
