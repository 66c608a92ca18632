//! Reads the current context of a kubeconfig.

use std::path::{Path, PathBuf};

use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::request::Builder;
use http::{Method, Request, Uri};
use skeg_object::Value;
use skeg_schema::Bytes;

use crate::{Route, Security, check_identity, check_roots};

/// Each changes whom to trust or to be, so none may be ignored.
const UNSUPPORTED: [&str; 5] = ["proxy-url", "exec", "auth-provider", "username", "as"];
const FILE_SETTINGS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
const HTTP_PORT: u16 = 80;

#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {}: {why}", path.display())]
pub struct KubeconfigError {
    path: PathBuf,
    why: String,
}

impl KubeconfigError {
    pub(super) fn new(path: &Path, why: impl ToString) -> Self {
        Self { path: path.to_owned(), why: why.to_string() }
    }
}

/// The server of the current context, and the credentials for it.
pub struct Kubeconfig {
    pub server: String,
    pub route: Route,
    /// Of the server's URL.
    pub(crate) path: String,
    pub(crate) token: Option<String>,
}

impl Kubeconfig {
    /// For a cluster, which has to prove who it is.
    pub fn load(path: &Path) -> Result<Self, KubeconfigError> {
        let config = Self::load_any(path)?;
        let why = match config.route.security {
            Security::Verified(_) => return Ok(config),
            Security::Unverified => "insecure-skip-tls-verify is not supported; use a certificate authority".to_owned(),
            Security::Plain => format!("{:?} is not an https URL", config.server),
        };
        Err(KubeconfigError::new(path, why))
    }

    /// Also takes plain HTTP, over which no credential is sent, and `insecure-skip-tls-verify`.
    pub(crate) fn load_any(path: &Path) -> Result<Self, KubeconfigError> {
        read_file(path).and_then(|config| Self::of(&config)).map_err(|why| KubeconfigError::new(path, why))
    }

    pub(super) fn of(config: &Value) -> Result<Self, String> {
        let context = named(config, "context", &config["current-context"])?;
        let (cluster, user) =
            (named(config, "cluster", &context["cluster"])?, named(config, "user", &context["user"])?);
        let is_set = |value: &Value| !value.is_null() && value.as_bool() != Some(false) && *value != "";
        if let Some(key) = UNSUPPORTED.iter().find(|&&key| is_set(&cluster[key]) || is_set(&user[key])) {
            return Err(format!(
                "{key} is not supported; use a certificate authority, and a token or a client certificate"
            ));
        }
        let server = cluster["server"].as_str().ok_or("its current context names no server")?.to_owned();
        if let Some(uri) = server.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http")) {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let route = Route::new(host, uri.port_u16().unwrap_or(HTTP_PORT), Security::Plain);
            return Ok(Self { server, route, path: uri.path().to_owned(), token: None });
        }

        let read = |file: &str| match std::fs::read(file) {
            Ok(bytes) => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()),
            Err(error) => Err(format!("{file}: {error}")),
        };
        let content = |section: &Value, key: &str| match (&section[format!("{key}-data").as_str()], section[key].text())
        {
            (data, _) if is_set(data) => Bytes::decode(data).ok_or(format!("{key}-data is not base64")),
            (_, "") => Ok(Vec::new()),
            (_, file) => {
                read(file).and_then(|pem| if pem.is_empty() { Err(format!("{file} is empty")) } else { Ok(pem) })
            }
        };
        let roots = content(cluster, "certificate-authority")?;
        let (mut route, path) = Route::to_url(&server, roots.as_slice().into()).map_err(|error| error.to_string())?;
        match (is_set(&cluster["insecure-skip-tls-verify"]), roots.is_empty()) {
            (true, true) => route.security = Security::Unverified,
            (true, false) => return Err("insecure-skip-tls-verify cannot be set beside a certificate authority".into()),
            (false, true) => {}
            (false, false) => check_roots(&roots).map_err(|error| error.to_string())?,
        }
        if is_set(&cluster["tls-server-name"]) {
            route.name = cluster["tls-server-name"].text().into();
        }
        let identity = [content(user, "client-certificate")?, content(user, "client-key")?];
        route.identity = identity.iter().any(|part| !part.is_empty()).then(|| identity.join(&b'\n').into());
        route.identity.as_deref().map(check_identity).transpose().map_err(|error| error.to_string())?;
        let token = match user["tokenFile"].text() {
            "" => user["token"].text().to_owned(),
            file => String::from_utf8_lossy(&read(file)?).trim().to_owned(),
        };
        Ok(Self { server, route, path, token: (!token.is_empty()).then_some(token) })
    }

    /// With the server's name and the token. `path` includes that of the server's URL.
    pub(crate) fn request(&self, method: Method, path: &str) -> Builder {
        let request = Request::builder().method(method).uri(path).header(HOST, self.route.authority());
        let request = request.header(USER_AGENT, "skeg");
        self.token.iter().fold(request, |request, token| request.header(AUTHORIZATION, format!("Bearer {token}")))
    }
}

/// With the paths in it made independent of its folder.
pub(super) fn read_file(path: &Path) -> Result<Value, String> {
    let text = std::fs::read(path).map_err(|error| error.to_string())?;
    let mut config = skeg_schema::yaml::parse(&text).map_err(|error| error.to_string())?;
    let anchor = |file: Option<&mut Value>| {
        let file = file.filter(|file| !file.text().is_empty());
        file.into_iter().for_each(|file| *file = (*path.with_file_name("").join(file.text()).to_string_lossy()).into());
    };
    for (list, kind) in [("clusters", "cluster"), ("users", "user")] {
        for entry in config.get_mut(list).and_then(Value::as_list_mut).into_iter().flatten() {
            let settings = entry.entry(kind);
            FILE_SETTINGS.iter().for_each(|key| anchor(settings.get_mut(key)));
            let command = settings.get_mut("exec").and_then(|plugin| plugin.get_mut("command"));
            anchor(command.filter(|command| command.text().contains('/')));
        }
    }
    Ok(config)
}

/// A webhook's file often has no users, or has one cluster without a name and no context.
pub(super) fn named<'a>(config: &'a Value, kind: &str, name: &Value) -> Result<&'a Value, String> {
    let entries = config[format!("{kind}s").as_str()].items();
    match entries.iter().find(|entry| entry["name"].text() == name.text()) {
        Some(entry) => Ok(&entry[kind]),
        None if name.text().is_empty() || (kind == "user" && entries.is_empty()) => Ok(&Value::Null),
        None => Err(format!("it has no {kind} named {:?}", name.text())),
    }
}
