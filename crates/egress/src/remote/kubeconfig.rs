//! Reads the current context of a kubeconfig.

use std::path::{Path, PathBuf};

use skeg_object::Value;
use skeg_schema::Bytes;

use crate::Route;

/// Each changes whom to trust or to be, so none may be ignored.
const UNSUPPORTED: [&str; 6] = ["insecure-skip-tls-verify", "proxy-url", "exec", "auth-provider", "username", "as"];

#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {}: {why}", path.display())]
pub struct KubeconfigError {
    pub(super) path: PathBuf,
    pub(super) why: String,
}

pub(super) struct Target {
    pub route: Route,
    /// The path of the server's URL, without a last slash.
    pub prefix: String,
    pub token: Option<String>,
}

impl Target {
    pub(super) fn load(path: &Path) -> Result<Self, String> {
        let text = std::fs::read(path).map_err(|error| error.to_string())?;
        let config = skeg_schema::yaml::parse(&text).map_err(|error| error.to_string())?;
        let context = named(&config, "context", &config["current-context"])?;
        let (cluster, user) =
            (named(&config, "cluster", &context["cluster"])?, named(&config, "user", &context["user"])?);
        let is_set = |value: &Value| !value.is_null() && value.as_bool() != Some(false) && *value != "";
        if let Some(key) = UNSUPPORTED.iter().find(|&&key| is_set(&cluster[key]) || is_set(&user[key])) {
            return Err(format!(
                "{key} is not supported; use a certificate authority, and a token or a client certificate"
            ));
        }

        let read =
            |file: &str| std::fs::read(path.with_file_name("").join(file)).map_err(|error| format!("{file}: {error}"));
        let content = |section: &Value, key: &str| match (&section[format!("{key}-data").as_str()], section[key].text())
        {
            (data, _) if is_set(data) => Bytes::decode(data).ok_or(format!("{key}-data is not base64")),
            (_, "") => Ok(Vec::new()),
            (_, file) => read(file),
        };
        let roots = content(cluster, "certificate-authority")?.into();
        let (mut route, prefix) = Route::to_url(cluster["server"].text(), roots).map_err(|error| error.to_string())?;
        if is_set(&cluster["tls-server-name"]) {
            route.name = cluster["tls-server-name"].text().into();
        }
        let identity = [content(user, "client-certificate")?, content(user, "client-key")?];
        route.identity = identity.iter().any(|part| !part.is_empty()).then(|| identity.join(&b'\n').into());
        let token = match user["tokenFile"].text() {
            "" => user["token"].text().to_owned(),
            file => String::from_utf8_lossy(&read(file)?).trim().to_owned(),
        };
        Ok(Self { route, prefix: prefix.trim_end_matches('/').to_owned(), token: (!token.is_empty()).then_some(token) })
    }
}

fn named<'a>(config: &'a Value, kind: &str, name: &Value) -> Result<&'a Value, String> {
    let found = config[format!("{kind}s").as_str()].items().iter().find(|entry| entry["name"] == *name);
    found.map(|entry| &entry[kind]).ok_or_else(|| format!("it has no {kind} named {:?}", name.text()))
}
