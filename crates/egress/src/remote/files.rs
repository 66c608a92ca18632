//! The files of a kubeconfig, found and merged as kubectl does.

use std::path::{Path, PathBuf};

use skeg_object::Value;
use skeg_schema::Bytes;

use super::kubeconfig::{Fault, KubeconfigError};

const FILE_SETTINGS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// Those that `KUBECONFIG` lists, or else `~/.kube/config`. There is at least one, so that an error
/// can name it.
pub(super) fn usual() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let listed = listed.unwrap_or_else(|| {
        std::env::home_dir()
            .unwrap_or_default()
            .join(".kube/config")
            .into()
    });
    let (present, absent): (Vec<_>, _) =
        std::env::split_paths(&listed).partition(|path| path.exists());
    if present.is_empty() { absent } else { present }
}

/// Of two files that set one thing, the first counts.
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

/// With the paths in it made independent of its folder.
fn read(path: &Path) -> Result<Value, Fault> {
    let text = std::fs::read(path).map_err(Fault::Unreadable)?;
    let mut config =
        skeg_schema::yaml::parse(&text).map_err(|error| Fault::Syntax(error.to_string()))?;
    let anchor = |file: Option<&mut Value>| {
        if let Some(file) = file.filter(|file| !file.text().is_empty()) {
            *file = (*path.with_file_name("").join(file.text()).to_string_lossy()).into();
        }
    };
    for (list, kind) in [("clusters", "cluster"), ("users", "user")] {
        for entry in config
            .get_mut(list)
            .and_then(Value::as_list_mut)
            .into_iter()
            .flatten()
        {
            let settings = entry.entry(kind);
            for key in FILE_SETTINGS {
                anchor(settings.get_mut(key));
            }
            let command = settings
                .get_mut("exec")
                .and_then(|plugin| plugin.get_mut("command"));
            anchor(command.filter(|command| command.text().contains('/')));
        }
    }
    Ok(config)
}

/// A webhook's file often has no users, or has one cluster without a name and no context.
pub(super) fn named<'a>(
    config: &'a Value,
    kind: &'static str,
    name: &Value,
) -> Result<&'a Value, Fault> {
    let entries = config[format!("{kind}s").as_str()].items();
    match entries
        .iter()
        .find(|entry| entry["name"].text() == name.text())
    {
        Some(entry) => Ok(&entry[kind]),
        None if name.text().is_empty() || (kind == "user" && entries.is_empty()) => {
            Ok(&Value::Null)
        }
        None => Err(Fault::Missing {
            kind,
            name: name.text().to_owned(),
        }),
    }
}

/// What `KEY-data` holds, or else the file that `KEY` names. It is empty if neither is set.
pub(super) fn content(section: &Value, key: &'static str) -> Result<Vec<u8>, Fault> {
    let data = &section[format!("{key}-data").as_str()];
    if !data.is_null() && *data != "" {
        // The `base64` command breaks its output into lines.
        let joined = data
            .as_str()
            .map(|text| text.split_ascii_whitespace().collect::<String>());
        return Bytes::decode(&joined.into()).ok_or(Fault::NotBase64(key));
    }
    let Some(file) = section[key].as_str().filter(|file| !file.is_empty()) else {
        return Ok(Vec::new());
    };
    let bytes =
        std::fs::read(file).map_err(|error| skeg_pki::FileError::new(Path::new(file), error))?;
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes) {
        [] => Err(Fault::EmptyFile(file.to_owned())),
        pem => Ok(pem.to_vec()),
    }
}
