//! `skeg envtest`: a folder that controller-runtime's envtest takes for upstream's programs.

mod etcd;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;
use skeg_cluster::Companions;

pub(crate) use self::etcd::{Flags as EtcdFlags, data_folder, serve as serve_etcd};
use crate::flags::CompanionFlags;
use crate::shell;

/// How a stand-in starts, by which it is told from a real program.
const HEADER: &str = "#!/bin/sh\n# Written by `skeg envtest`.\n";
const STAND_INS: [(&str, &str); 2] = [
    ("kube-apiserver", "apiserver --envtest"),
    ("etcd", "envtest-etcd"),
];

pub(crate) fn fill(folder: &Path) -> Result<ExitCode> {
    let folder = std::path::absolute(folder)?;
    for path in STAND_INS.map(|(name, _)| folder.join(name)) {
        if path.symlink_metadata().is_ok()
            && !fs::read(&path).is_ok_and(|text| text.starts_with(HEADER.as_bytes()))
        {
            bail!(
                "{}: it is not a stand-in, and is not overwritten; choose another folder",
                path.display()
            );
        }
    }
    write_stand_ins(&folder).map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    let mut exports = shell::export("KUBEBUILDER_ASSETS", &folder)?;
    for path in ["kube-apiserver", "etcd", "kubectl"]
        .map(|name| folder.join(name))
        .iter()
        .filter(|path| path.exists())
    {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_uppercase()
            .replace('-', "_");
        exports.extend(shell::export(&format!("TEST_ASSET_{name}"), path)?);
    }
    std::io::stdout().write_all(&exports)?;
    Ok(ExitCode::SUCCESS)
}

fn write_stand_ins(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let program = env::current_exe()?;
    let program = shlex::bytes::try_quote(program.as_os_str().as_bytes())?;
    for (name, command) in STAND_INS {
        // Renamed into place, as another suite may be running it just now.
        let mut script = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o755))
            .tempfile_in(folder)?;
        script.write_all(
            &[
                HEADER.as_bytes(),
                b"exec ",
                &program,
                b" ",
                command.as_bytes(),
                b" \"$@\"\n",
            ]
            .concat(),
        )?;
        script.into_temp_path().persist(folder.join(name))?;
    }
    match find_kubectl().map(|kubectl| symlink(kubectl, folder.join("kubectl"))) {
        Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

fn find_kubectl() -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join("kubectl"))
        .find(|path| path.is_file());
    std::path::absolute(found?).ok()
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct OptIn {
    #[command(flatten)]
    companions: CompanionFlags,
}

/// What `SKEG_CONTROLLERS` and `SKEG_NODES` ask for. Nodes need the controllers, and all
/// controllers bring the scheduler.
pub(crate) fn companions() -> Result<Option<Companions>> {
    let variable = |name| {
        env::var(name)
            .ok()
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty())
    };
    let controllers = variable("SKEG_CONTROLLERS");
    let nodes = variable("SKEG_NODES").filter(|count| count != "0");
    let controllers = match (
        controllers
            .as_deref()
            .map(|names| (skeg_cluster::parse_bool(names), names)),
        &nodes,
    ) {
        (None | Some((Some(false), _)), None) => return Ok(None),
        (Some((Some(false), _)), Some(_)) => {
            bail!("SKEG_NODES: nodes need the controllers that SKEG_CONTROLLERS turns off")
        }
        (None | Some((Some(true), _)), _) => "*",
        (Some((None, names)), _) => names,
    };
    let schedules = nodes.is_some() || controllers.split(',').any(|name| name == "*");
    let words = [
        format!("--controllers={controllers}"),
        format!("--nodes={}", nodes.as_deref().unwrap_or("0")),
    ];
    let words = words
        .map(OsString::from)
        .into_iter()
        .chain((!schedules).then(|| "--no-scheduler".into()));
    let OptIn { companions } = OptIn::try_parse_from(words)
        .ok()
        .context("SKEG_NODES: give a number up to 10000")?;
    companions
        .config(false)
        .map(Some)
        .map_err(|error| anyhow!("SKEG_CONTROLLERS: {error}"))
}
