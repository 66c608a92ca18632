//! Runs a client-go credential plugin, the program that a kubeconfig's `exec` names, and caches the
//! ExecCredential that it prints.

use std::fmt::Display;
use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::Arc;

use skeg_object::{Time, Value, json, value};
use skeg_schema::Bytes;
use tokio::sync::Mutex;

use super::files::content;
use super::kubeconfig::ConfigError;
use super::user::Credentials;

/// The name of the cluster extension whose content is passed to the plugin.
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// A credential plugin, and its last result. That is reused until it expires or the server rejects
/// it.
pub(super) struct Plugin {
    program: Arc<Program>,
    cached: Mutex<Option<ExecCredential>>,
}

struct Program {
    settings: Value,
    /// The description of the cluster that the plugin gets if `provideClusterInfo` is set.
    cluster: Option<Value>,
}

struct ExecCredential {
    credentials: Credentials,
    expiry: Option<Time>,
}

impl Plugin {
    /// Runs the plugin for the first time, so that a failure shows when the kubeconfig is loaded.
    pub(super) fn start(settings: &Value, cluster: &Value) -> Result<Self, ConfigError> {
        let wants_cluster = settings["provideClusterInfo"].as_bool() == Some(true);
        let program = Program {
            settings: settings.clone(),
            cluster: wants_cluster.then(|| describe(cluster)).transpose()?,
        };
        Ok(Self {
            cached: Mutex::new(Some(program.run()?)),
            program: Arc::new(program),
        })
    }

    /// Returns the cached credentials, or runs the plugin if there are none or they have expired.
    pub(super) async fn credentials(&self) -> Result<Credentials, ConfigError> {
        let mut cached = self.cached.lock().await;
        if let Some(result) = &*cached
            && result.expiry.is_none_or(|expiry| Time::now() < expiry)
        {
            return Ok(result.credentials.clone());
        }
        let program = self.program.clone();
        let joined = tokio::task::spawn_blocking(move || program.run()).await;
        let result = joined.map_err(|error| self.program.failure(error))??;
        Ok(cached.insert(result).credentials.clone())
    }

    pub(super) async fn forget(&self) {
        *self.cached.lock().await = None;
    }
}

/// Builds the `spec.cluster` of an ExecCredential.
fn describe(cluster: &Value) -> Result<Value, ConfigError> {
    let mut described = Value::map();
    for key in [
        "server",
        "tls-server-name",
        "insecure-skip-tls-verify",
        "proxy-url",
        "disable-compression",
    ] {
        if !cluster[key].is_null() {
            described.set(key, &cluster[key]);
        }
    }
    let roots = content(cluster, "certificate-authority")?;
    if !roots.is_empty() {
        described.set("certificate-authority-data", Bytes::encode(&roots));
    }
    let extensions = cluster["extensions"].items();
    if let Some(extension) = extensions
        .iter()
        .find(|entry| entry["name"] == CLUSTER_EXTENSION)
    {
        described.set("config", &extension["extension"]);
    }
    Ok(described)
}

impl Program {
    /// Runs the plugin and waits for it. It may prompt the user on the terminal.
    fn run(&self) -> Result<ExecCredential, ConfigError> {
        let settings = &self.settings;
        let is_interactive =
            settings["interactiveMode"] != "Never" && std::io::stdin().is_terminal();
        let mut spec = value!({"interactive": is_interactive});
        if let Some(cluster) = &self.cluster {
            spec.set("cluster", cluster);
        }
        let exec_info = value!({
            "apiVersion": (settings.api_version()),
            "kind": "ExecCredential",
            "spec": spec,
        });
        let mut command = Command::new(settings["command"].text());
        command.args(settings["args"].items().iter().map(Value::text));
        for variable in settings["env"].items() {
            command.env(variable["name"].text(), variable["value"].text());
        }
        command.env("KUBERNETES_EXEC_INFO", exec_info.to_string());
        let stdin = if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        };
        command.stdin(stdin).stderr(Stdio::inherit());

        let hint = settings["installHint"].text();
        let output = command.output().map_err(|error| {
            self.failure(format!("{error}. {hint}").trim_end_matches(['.', ' ']))
        })?;
        if !output.status.success() {
            return Err(self.failure(output.status));
        }
        // A syntax error could quote a credential, so unparsable output is reported as having none.
        let printed = json::parse(&output.stdout)
            .or_else(|_| skeg_schema::yaml::parse(&output.stdout))
            .unwrap_or_default();
        self.read(&printed["status"])
    }

    /// Reads the `status` of an ExecCredential.
    fn read(&self, status: &Value) -> Result<ExecCredential, ConfigError> {
        let token = status["token"].text();
        let certificate = status["clientCertificateData"].text();
        if token.is_empty() && certificate.is_empty() {
            return Err(self.failure("it prints no ExecCredential with a token or a certificate"));
        }
        let mut credentials = Credentials::default();
        if !token.is_empty() {
            credentials.authorize("Bearer", token)?;
        }
        if !certificate.is_empty() {
            credentials.identify(
                certificate.as_bytes(),
                status["clientKeyData"].text().as_bytes(),
            )?;
        }
        let malformed = |_| self.failure("its expirationTimestamp is not an RFC 3339 time");
        let expiry = match &status["expirationTimestamp"] {
            Value::Null => None,
            time => Some(time.text().parse().map_err(malformed)?),
        };
        Ok(ExecCredential {
            credentials,
            expiry,
        })
    }

    fn failure(&self, why: impl Display) -> ConfigError {
        ConfigError::Plugin {
            command: self.settings["command"].text().to_owned(),
            why: why.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_expiry_is_an_error() {
        let program = Program {
            settings: value!({"command": "login"}),
            cluster: None,
        };
        let expiry = |time: Value| {
            let status = value!({"token": "a", "expirationTimestamp": time});
            program.read(&status).map(|printed| printed.expiry)
        };
        assert!(expiry(Value::Null).unwrap().is_none());
        assert!(expiry("2030-01-01T00:00:00Z".into()).unwrap().is_some());
        for malformed in ["".into(), "tomorrow".into(), Value::from(1_900_000_000_i64)] {
            let error = expiry(malformed).unwrap_err().to_string();
            assert!(error.contains("expirationTimestamp"), "{error}");
        }
    }
}
