//! Skeg in the place of kube-apiserver, with the command line, certificates and companions that kubeadm gives that.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::transcript::{self, Shell};
use super::{Report, Setting};
use crate::programs;

const LIMIT: Duration = Duration::from_secs(120);
/// With `--dry-run`, the manifests go to the folder that the variable names, and not to /etc.
const GENERATE: &str = r#"
    common=(--kubernetes-version v1.34.3 --cert-dir "$PWD/pki")
    address=(--apiserver-advertise-address 10.250.0.1)
    kubeadm init phase certs all "${common[@]}" "${address[@]}"
    kubeadm init phase kubeconfig all "${common[@]}" "${address[@]}" --kubeconfig-dir "$PWD"
    KUBEADM_INIT_DRYRUN_DIR=$PWD kubeadm init phase control-plane all "${common[@]}" "${address[@]}" --dry-run
"#;
const AWAIT_READY: &str =
    "until kubectl --kubeconfig super-admin.conf get --raw /readyz; do kill -0 $0; sleep 0.1; done";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-kubeadm-")?;
    let folder = folder.path();
    let bash = async |script: &str, argument: &str| {
        let path = format!("{}:{}", setting.clients.display(), std::env::var("PATH")?);
        let mut command = Command::new("bash");
        programs::run(command.args(["-ec", script, argument]).current_dir(folder).env("PATH", path), LIMIT)
            .await?
            .success()
    };
    bash(GENERATE, "generate").await?;
    symlink(setting.skeg().await?, folder.join("kube-apiserver"))?;

    let server = start(folder, folder, "kube-apiserver", &["--data-dir=data"])?;
    let ready = bash(AWAIT_READY, &server.id().unwrap_or_default().to_string()).await;
    ready.with_context(|| fs::read_to_string(folder.join("kube-apiserver.log")).unwrap_or_default())?;
    let companion = |name| start(folder, &setting.clients, name, &[]);
    let _companions = [companion("kube-controller-manager")?, companion("kube-scheduler")?];

    let shell = Shell::with_kubeconfig(folder.join("super-admin.conf"), &setting.clients, "helm")?;
    let shell = shell.with_variable("KUBEADM", folder.display().to_string());
    let shell = shell.with_variable("CLIENTS", setting.clients.display().to_string());
    for test in transcript::load("kubeadm.txt")? {
        report.test(&format!("kubeadm: {}", test.name), shell.play(&test)).await;
    }
    Ok(())
}

/// Runs the command in a component's manifest, without its flags for etcd.
fn start(folder: &Path, programs: &Path, name: &str, more: &[&str]) -> Result<Child> {
    let manifest = skeg_schema::yaml::parse(&fs::read(folder.join(format!("{name}.yaml")))?)?;
    let flags = manifest["spec"]["containers"][0]["command"].items().iter().skip(1).map(|word| word.text());
    // kubeadm has no flag for where a component's kubeconfig is.
    let flags = flags.filter(|flag| !flag.starts_with("--etcd-")).map(|flag| flag.replace("=/etc/kubernetes/", "="));
    let mut command = Command::new(programs.join(name));
    command.args(flags).args(more).current_dir(folder).stdin(Stdio::null());
    Ok(command.stderr(File::create(folder.join(format!("{name}.log")))?).kill_on_drop(true).spawn()?)
}
