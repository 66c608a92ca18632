//! Finds, reads and merges kubeconfig files, as kubectl does.

use std::path::{Path, PathBuf};

use skeg_object::Value;
use skeg_schema::Bytes;

use super::kubeconfig::{ConfigError, KubeconfigError};

/// The settings whose value is a file's path.
const FILE_SETTINGS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// Returns the existing files among those that `KUBECONFIG` lists, or else `~/.kube/config`. If
/// none exists, it returns the missing ones, so that an error can name one.
pub(super) fn default_files() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let listed = listed.unwrap_or_else(|| home_file().into());
    let (present, absent): (Vec<_>, _) =
        std::env::split_paths(&listed).partition(|path| path.exists());
    if present.is_empty() { absent } else { present }
}

/// The kubeconfig that kubectl reads if nothing names another.
pub(super) fn home_file() -> PathBuf {
    let home = std::env::home_dir().unwrap_or_default();
    home.join(".kube/config")
}

/// Merges kubeconfig files. If two of them set the same thing, the first wins.
pub(super) fn merge(files: &[PathBuf]) -> Result<Value, KubeconfigError> {
    let mut merged = Value::map();
    for path in files {
        let config = read(path).map_err(|why| KubeconfigError::new(path, why))?;
        for list in ["clusters", "contexts", "users"] {
            merged.set(list, [merged[list].items(), config[list].items()].concat());
        }
        if merged["current-context"].text().is_empty() {
            merged.set("current-context", &config["current-context"]);
        }
    }
    Ok(merged)
}

/// Reads one file, and resolves the relative paths in it against its folder.
fn read(path: &Path) -> Result<Value, ConfigError> {
    let text = std::fs::read(path).map_err(ConfigError::Unreadable)?;
    let mut config =
        skeg_schema::yaml::parse(&text).map_err(|error| ConfigError::Syntax(error.to_string()))?;
    let make_absolute = |file: Option<&mut Value>| {
        if let Some(file) = file.filter(|file| !file.text().is_empty()) {
            *file = (*path.with_file_name("").join(file.text()).to_string_lossy()).into();
        }
    };
    for (list, kind) in [("clusters", "cluster"), ("users", "user")] {
        let Some(entries) = config.get_mut(list).and_then(Value::as_list_mut) else {
            continue;
        };
        for entry in entries {
            let settings = entry.entry(kind);
            for key in FILE_SETTINGS {
                make_absolute(settings.get_mut(key));
            }
            let command = settings
                .get_mut("exec")
                .and_then(|plugin| plugin.get_mut("command"));
            make_absolute(command.filter(|command| command.text().contains('/')));
        }
    }
    Ok(config)
}

/// Finds the cluster, context or user called `name`.
///
/// A missing entry is not an error if `name` is empty, or if a user is wanted and there are no
/// users. A webhook's kubeconfig often has no users, or has one unnamed cluster and no context.
pub(super) fn named<'a>(
    config: &'a Value,
    kind: &'static str,
    name: &Value,
) -> Result<&'a Value, ConfigError> {
    let entries = config[format!("{kind}s").as_str()].items();
    let name = name.text();
    if let Some(entry) = entries.iter().find(|entry| entry["name"].text() == name) {
        return Ok(&entry[kind]);
    }
    if name.is_empty() || (kind == "user" && entries.is_empty()) {
        return Ok(&Value::Null);
    }
    Err(ConfigError::Missing {
        kind,
        name: name.to_owned(),
    })
}

/// Returns the decoded value of `KEY-data`, or else the content of the file that `KEY` names. The
/// result is empty if neither is set.
pub(super) fn content(section: &Value, key: &'static str) -> Result<Vec<u8>, ConfigError> {
    let data = &section[format!("{key}-data").as_str()];
    if !data.is_null() && *data != "" {
        // Ignore whitespace, because the `base64` command wraps its output.
        let joined = data
            .as_str()
            .map(|text| text.split_ascii_whitespace().collect::<String>());
        return Bytes::decode(&joined.into()).ok_or(ConfigError::NotBase64(key));
    }
    let Some(file) = section[key].as_str().filter(|file| !file.is_empty()) else {
        return Ok(Vec::new());
    };
    let bytes =
        std::fs::read(file).map_err(|error| skeg_pki::FileError::new(Path::new(file), error))?;
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes) {
        [] => Err(ConfigError::EmptyFile(file.to_owned())),
        pem => Ok(pem.to_vec()),
    }
}
