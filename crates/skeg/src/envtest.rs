//! `skeg envtest`: makes controller-runtime's envtest run Skeg in place of upstream's programs.
//!
//! envtest starts `etcd` and `kube-apiserver` from the folder in `KUBEBUILDER_ASSETS`. This command
//! writes two shell scripts of those names, the stand-ins, which run Skeg.

mod etcd;

use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use skeg_cluster::Companions;

pub(crate) use self::etcd::{Flags as EtcdFlags, data_folder, serve as serve_etcd};
use crate::flags::CompanionFlags;
use crate::shell;

/// The first lines of a stand-in, by which it is told from a real program.
const HEADER: &str = "#!/bin/sh\n# Written by `skeg envtest`.\n";
/// The name of each stand-in, and the command of Skeg that it runs.
const STAND_INS: [(&str, &str); 2] = [
    ("kube-apiserver", "apiserver --envtest"),
    ("etcd", "envtest-etcd"),
];
/// The programs that envtest looks for, each with the variable that overrules its folder.
const ASSETS: [(&str, &str); 3] = [
    ("kube-apiserver", "TEST_ASSET_KUBE_APISERVER"),
    ("etcd", "TEST_ASSET_ETCD"),
    ("kubectl", "TEST_ASSET_KUBECTL"),
];

/// Writes the stand-ins into `folder`, and prints the variables that point envtest at them.
pub(crate) fn fill(folder: &Path) -> Result<ExitCode> {
    let folder = std::path::absolute(folder)?;
    for (name, _) in STAND_INS {
        let path = folder.join(name);
        if path.symlink_metadata().is_ok() && !is_stand_in(&path) {
            bail!(
                "{}: it is not a stand-in, and is not overwritten; choose another folder",
                path.display()
            );
        }
    }
    write_stand_ins(&folder).map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    let mut exports = shell::export("KUBEBUILDER_ASSETS", &folder)?;
    for (name, variable) in ASSETS {
        let path = folder.join(name);
        if path.exists() {
            exports.extend(shell::export(variable, &path)?);
        }
    }
    std::io::stdout().write_all(&exports)?;
    Ok(ExitCode::SUCCESS)
}

fn is_stand_in(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(HEADER.as_bytes()))
}

/// Also links to the kubectl on the `PATH`, unless the folder has one.
fn write_stand_ins(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let program = env::current_exe()?;
    let program = shlex::bytes::try_quote(program.as_os_str().as_bytes())?;
    for (name, command) in STAND_INS {
        // The script is renamed into place, as another test suite may be running it just now.
        let mut script = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o755))
            .tempfile_in(folder)?;
        write!(script, "{HEADER}exec ")?;
        script.write_all(&program)?;
        writeln!(script, r#" {command} "$@""#)?;
        script.into_temp_path().persist(folder.join(name))?;
    }
    if let Some(kubectl) = find_kubectl()
        && let Err(error) = symlink(kubectl, folder.join("kubectl"))
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error.into());
    }
    Ok(())
}

fn find_kubectl() -> Option<PathBuf> {
    let kubectl = env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join("kubectl"))
        .find(|path| path.is_file())?;
    std::path::absolute(kubectl).ok()
}

/// The flags of `skeg up` that the variables stand for.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct OptIn {
    #[command(flatten)]
    companions: CompanionFlags,
}

/// What `SKEG_CONTROLLERS` and `SKEG_NODES` ask to run beside the API server, or `None` for
/// nothing. Nodes need the controllers, and asking for all controllers brings the scheduler too.
pub(crate) fn companions() -> Result<Option<Companions>> {
    let nodes = variable("SKEG_NODES").filter(|count| count != "0");
    let controllers = match variable("SKEG_CONTROLLERS") {
        None if nodes.is_none() => return Ok(None),
        None => "*".to_owned(),
        Some(value) => match skeg_cluster::parse_bool(&value) {
            Some(false) if nodes.is_none() => return Ok(None),
            Some(false) => {
                bail!("SKEG_NODES: nodes need the controllers that SKEG_CONTROLLERS turns off")
            }
            Some(true) => "*".to_owned(),
            None => value,
        },
    };
    let mut words = vec![
        format!("--controllers={controllers}"),
        format!("--nodes={}", nodes.as_deref().unwrap_or("0")),
    ];
    if nodes.is_none() && !controllers.split(',').any(|name| name == "*") {
        words.push("--no-scheduler".to_owned());
    }
    // Only the number of nodes can fail to parse.
    let Ok(OptIn { companions }) = OptIn::try_parse_from(words) else {
        bail!("SKEG_NODES: give a number up to 10000");
    };
    let companions = companions
        .config(false)
        .map_err(|error| anyhow!("SKEG_CONTROLLERS: {error}"))?;
    Ok(Some(companions))
}

/// An environment variable, unless it is blank.
fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}
