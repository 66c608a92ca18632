//! The `user` section of a kubeconfig: its credentials, in kubectl's order of precedence, and its
//! impersonation settings.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use skeg_object::Value;
use skeg_pki::{InvalidCredential, Reloading};

use super::files::content;
use super::kubeconfig::ConfigError;
use super::plugin::Plugin;
use crate::check_identity;

pub(super) const IMPERSONATE_USER: &str = "impersonate-user";
pub(super) const IMPERSONATE_GROUP: &str = "impersonate-group";

/// The credentials for one request.
#[derive(Clone, Default)]
pub(super) struct Credentials {
    /// The `Authorization` and `Impersonate-*` headers.
    pub headers: HeaderMap,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Arc<[u8]>>,
}

impl Credentials {
    /// Sets the `Authorization` header.
    pub(super) fn authorize(&mut self, scheme: &str, secret: &str) -> Result<(), ConfigError> {
        let header = HeaderValue::try_from(format!("{scheme} {}", secret.trim()))
            .map_err(|_| ConfigError::NotAHeader("the token"))?;
        self.headers.insert(AUTHORIZATION, header);
        Ok(())
    }

    /// Sets the client certificate, after checking that it matches the key.
    pub(super) fn identify(&mut self, certificate: &[u8], key: &[u8]) -> Result<(), ConfigError> {
        let pem = [certificate, key].join(&b'\n');
        check_identity(&pem)?;
        self.identity = Some(pem.into());
        Ok(())
    }
}

/// The sources of a user's credentials.
#[derive(Default)]
pub(super) struct User {
    fixed: Credentials,
    /// This file and the certificate's files are read again when they change, because projected
    /// tokens and short-lived certificates are rotated.
    token_file: Option<Reloading<String>>,
    identity_files: Option<Reloading<Arc<[u8]>>>,
    plugin: Option<Plugin>,
}

impl User {
    pub(super) fn with(fixed: Credentials) -> Self {
        Self {
            fixed,
            ..Self::default()
        }
    }

    /// Reads only the impersonation settings, and no credential.
    pub(super) fn impersonating(user: &Value) -> Result<Self, ConfigError> {
        let mut headers = HeaderMap::new();
        let mut add = |name: &str, value: &Value| {
            if value.text().is_empty() {
                return Ok(());
            }
            let malformed = || ConfigError::NotAHeader("the user to act as");
            let name = HeaderName::try_from(name).map_err(|_| malformed())?;
            let value = HeaderValue::try_from(value.text().as_bytes()).map_err(|_| malformed())?;
            headers.append(name, value);
            Ok::<_, ConfigError>(())
        };
        add(IMPERSONATE_USER, &user["as"])?;
        add("impersonate-uid", &user["as-uid"])?;
        for group in user["as-groups"].items() {
            add(IMPERSONATE_GROUP, group)?;
        }
        for (key, values) in user["as-user-extra"].entries() {
            let key = utf8_percent_encode(key, NON_ALPHANUMERIC);
            let name = format!("impersonate-extra-{key}");
            for value in values.items() {
                add(&name, value)?;
            }
        }
        Ok(Self::with(Credentials {
            headers,
            identity: None,
        }))
    }

    pub(super) fn of(settings: &Value, cluster: &Value) -> Result<Self, ConfigError> {
        let mut user = Self::impersonating(settings)?;
        user.read_certificate(settings)?;
        user.read_authorization(settings)?;
        // kubectl runs the plugin only for a user who has no other credential.
        let has_token = user.token_file.is_some() || user.fixed.headers.contains_key(AUTHORIZATION);
        if !settings["exec"].is_null() && !has_token && user.fixed.identity.is_none() {
            user.plugin = Some(Plugin::start(&settings["exec"], cluster)?);
        }
        Ok(user)
    }

    fn read_certificate(&mut self, settings: &Value) -> Result<(), ConfigError> {
        let certificate = content(settings, "client-certificate")?;
        if certificate.is_empty() {
            return Ok(());
        }
        self.fixed
            .identify(&certificate, &content(settings, "client-key")?)?;
        if settings["client-certificate-data"].text().is_empty()
            && settings["client-key-data"].text().is_empty()
        {
            let paths =
                ["client-certificate", "client-key"].map(|key| PathBuf::from(settings[key].text()));
            self.identity_files = Some(Reloading::new(paths.into(), |texts| {
                let pem = texts.join("\n").into_bytes();
                check_identity(&pem).map_err(InvalidCredential::because)?;
                Ok(pem.into())
            })?);
        }
        Ok(())
    }

    /// Reads the token, token file, basic authentication or OIDC auth provider.
    fn read_authorization(&mut self, settings: &Value) -> Result<(), ConfigError> {
        let token = settings["token"].text();
        let file = settings["tokenFile"].text();
        let username = settings["username"].text();
        let password = settings["password"].text();
        let provider = &settings["auth-provider"];
        if !file.is_empty() {
            match Reloading::new(vec![file.into()], |texts| Ok(texts[0].trim().to_owned())) {
                Ok(followed) => self.token_file = Some(followed),
                Err(error) if token.is_empty() => return Err(error.into()),
                // The inline token stands in for a token file that cannot be read.
                Err(_) => {}
            }
        }
        if !token.is_empty() {
            if !username.is_empty() || !password.is_empty() {
                return Err(ConfigError::Conflict("token", "username and password"));
            }
            return self.fixed.authorize("Bearer", token);
        }
        if !username.is_empty() {
            let login = BASE64_STANDARD.encode(format!("{username}:{password}"));
            return self.fixed.authorize("Basic", &login);
        }
        if provider.is_null() {
            return Ok(());
        }
        match provider["config"]["id-token"].as_str() {
            Some(token) if provider["name"] == "oidc" => self.fixed.authorize("Bearer", token),
            _ => Err(ConfigError::Provider(provider["name"].text().to_owned())),
        }
    }

    /// Returns the current credentials, reloading files or running the plugin as needed.
    pub(super) async fn credentials(&self) -> Result<Credentials, ConfigError> {
        let mut credentials = self.fixed.clone();
        if let Some(token) = self.token_file.as_ref().map(Reloading::current)
            && !token.is_empty()
        {
            credentials.authorize("Bearer", &token)?;
        }
        if let Some(files) = &self.identity_files {
            credentials.identity = Some(Arc::clone(&files.current()));
        }
        if let Some(plugin) = &self.plugin {
            let given = plugin.credentials().await?;
            credentials.headers.extend(given.headers);
            credentials.identity = given.identity;
        }
        Ok(credentials)
    }

    /// Discards the plugin's cached credentials, which the server has rejected.
    pub(super) async fn forget(&self) {
        if let Some(plugin) = &self.plugin {
            plugin.forget().await;
        }
    }
}
