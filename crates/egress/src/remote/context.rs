//! The cluster that kubectl would talk to: its files merged, a context chosen, and that context's plugin run.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use skeg_object::{Value, json, value};
use skeg_schema::Bytes;

use super::kubeconfig::{Kubeconfig, KubeconfigError, named, read_file};

impl Kubeconfig {
    /// Also gives the context's namespace, which may be empty. Of two files that set one thing, the first counts.
    pub fn of_user(file: Option<&Path>, context: Option<&str>) -> Result<(Self, String), KubeconfigError> {
        let (files, mut merged) = (file.map_or_else(usual_files, |file| vec![file.to_owned()]), Value::map());
        merged.set("current-context", context);
        for path in &files {
            let config = read_file(path).map_err(|why| KubeconfigError::new(path, why))?;
            for list in ["clusters", "contexts", "users"] {
                merged.set(list, [merged[list].items(), config[list].items()].concat());
            }
            if merged["current-context"].text().is_empty() {
                merged.set("current-context", &config["current-context"]);
            }
        }
        Self::of_merged(merged).map_err(|why| KubeconfigError::new(&files[0], why))
    }

    fn of_merged(mut config: Value) -> Result<(Self, String), String> {
        let context = named(&config, "context", &config["current-context"])?.clone();
        let mut user = named(&config, "user", &context["user"])?.clone();
        if let Some(plugin) = user.remove("exec").filter(|plugin| !plugin.is_null()) {
            let status = ask(&plugin, named(&config, "cluster", &context["cluster"])?)?;
            let encoded = |key: &str| status[key].as_str().map(|pem| Bytes::encode(pem.as_bytes()));
            user.make_map().extend([
                ("token", status["token"].clone()),
                ("client-certificate-data", encoded("clientCertificateData").into()),
                ("client-key-data", encoded("clientKeyData").into()),
            ]);
            config.set("users", value!([{"name": (&context["user"]), "user": user}]));
        }
        Ok((Self::of(&config)?, context["namespace"].text().to_owned()))
    }
}

/// There is at least one, so that an error can name it.
fn usual_files() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let listed = listed.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".kube/config").into());
    let (present, absent): (Vec<_>, _) = std::env::split_paths(&listed).partition(|path| path.exists());
    if present.is_empty() { absent } else { present }
}

/// The status of a credential plugin's answer. The plugin may talk to the user.
fn ask(plugin: &Value, cluster: &Value) -> Result<Value, String> {
    let is_interactive = plugin["interactiveMode"] != "Never" && std::io::IsTerminal::is_terminal(&std::io::stdin());
    let mut spec = value!({"interactive": is_interactive});
    if plugin["provideClusterInfo"].as_bool() == Some(true) {
        spec.set("cluster", cluster);
    }
    let question = value!({"apiVersion": (plugin.api_version()), "kind": "ExecCredential", "spec": spec});
    let mut command = Command::new(plugin["command"].text());
    command.args(plugin["args"].items().iter().map(Value::text)).env("KUBERNETES_EXEC_INFO", question.to_string());
    command.envs(plugin["env"].items().iter().map(|variable| (variable["name"].text(), variable["value"].text())));
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stderr(Stdio::inherit());

    let failure = |why: &dyn std::fmt::Display| format!("the credential plugin {} fails: {why}", plugin["command"]);
    let output = command.output().map_err(|error| failure(&error))?;
    if !output.status.success() {
        return Err(failure(&output.status));
    }
    let status = json::parse(&output.stdout).ok().and_then(|mut answer| answer.remove("status"));
    status.ok_or_else(|| failure(&"it prints no ExecCredential"))
}
