//! The kubeconfigs with which programs reach a copy.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use skeg_object::{Value, value};
use skeg_schema::yaml;
use tempfile::NamedTempFile;

/// Makes `namespace` the default one in a kubeconfig.
pub(super) fn choose_namespace(file: &Path, namespace: &str) -> Result<()> {
    let mut kubeconfig = yaml::parse(&fs::read(file)?)?;
    for entry in entries(&mut kubeconfig, "contexts") {
        entry.entry("context").set("namespace", namespace);
    }
    Ok(fs::write(file, yaml::to_vec(&kubeconfig))?)
}

/// Writes a kubeconfig beside `file` that differs only in its credential.
pub(super) fn with_token(file: &Path, token: &str) -> Result<NamedTempFile> {
    let mut kubeconfig = yaml::parse(&fs::read(file)?)?;
    for entry in entries(&mut kubeconfig, "users") {
        entry.set("user", value!({"token": token}));
    }
    let mut copy = NamedTempFile::new_in(file.with_file_name(""))?;
    copy.write_all(&yaml::to_vec(&kubeconfig))?;
    Ok(copy)
}

fn entries<'a>(kubeconfig: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    kubeconfig.entry(list).as_list_mut().into_iter().flatten()
}
