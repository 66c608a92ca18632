//! The `kubeadm` suite: runs Skeg in place of kube-apiserver, with the flags and certificates that
//! kubeadm generates, beside upstream's etcd, controller manager and scheduler.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_testbed::{etcd, programs};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::transcript::Shell;
use super::{Report, Setting};

const LIMIT: Duration = Duration::from_secs(120);
/// Generates the certificates, kubeconfigs and static pod manifests. With `--dry-run`, the
/// manifests go to `KUBEADM_INIT_DRYRUN_DIR` and not to `/etc`.
const GENERATE: &str = r#"
    version=$(kubeadm version -o short)
    sed -i "s/VERSION/$version/" etcd-only.yaml
    common=(--kubernetes-version "$version" --cert-dir "$PWD/pki")
    address=(--apiserver-advertise-address 10.250.0.1)
    kubeadm init phase certs all "${common[@]}" "${address[@]}"
    kubeadm init phase kubeconfig all "${common[@]}" "${address[@]}" --kubeconfig-dir "$PWD"
    KUBEADM_INIT_DRYRUN_DIR=$PWD kubeadm init phase control-plane all "${common[@]}" "${address[@]}" --dry-run
    KUBEADM_INIT_DRYRUN_DIR=$PWD kubeadm init phase etcd local --config etcd-only.yaml --dry-run
"#;
const ETCD_ONLY: &str = "
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.250.0.1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
certificatesDir: FOLDER/pki
etcd: {local: {dataDir: FOLDER/etcd}}
";
/// Flags that kubeadm passes to etcd 3.6, and that older versions do not know.
const NEWER_FLAGS: [&str; 2] = [
    "--feature-gates=InitialCorruptCheck",
    "--watch-progress-notify-interval",
];
const AWAIT_READY: &str =
    "until kubectl --kubeconfig super-admin.conf get --raw /readyz; do kill -0 $0; sleep 0.1; done";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-kubeadm-")?;
    let folder = folder.path();
    let bash = async |script: &str, argument: &str| {
        let path = format!("{}:{}", setting.clients.display(), std::env::var("PATH")?);
        let mut command = Command::new("bash");
        command
            .args(["-ec", script, argument])
            .current_dir(folder)
            .env("PATH", path);
        programs::run(&mut command, LIMIT).await?.success()
    };
    fs::write(
        folder.join("etcd-only.yaml"),
        ETCD_ONLY.replace("FOLDER", &folder.to_string_lossy()),
    )?;
    bash(GENERATE, "generate").await?;
    symlink(setting.skeg().await?, folder.join("kube-apiserver"))?;
    fs::write(
        folder.join("kube-apiserver.flags"),
        flags(folder, "kube-apiserver")?.join("\n"),
    )?;

    let _etcd = start(folder, etcd::program(), "etcd")?;
    let server = start(
        folder,
        Command::new(folder.join("kube-apiserver")),
        "kube-apiserver",
    )?;
    let ready = bash(AWAIT_READY, &server.id().unwrap_or_default().to_string()).await;
    ready.with_context(|| {
        fs::read_to_string(folder.join("kube-apiserver.log")).unwrap_or_default()
    })?;
    let companion = |name| start(folder, Command::new(setting.clients.join(name)), name);
    let _companions = [
        companion("kube-controller-manager")?,
        companion("kube-scheduler")?,
    ];

    let shell = Shell::with_kubeconfig(folder.join("super-admin.conf"), &setting.clients, "helm")?;
    let shell = shell.with_variable("KUBEADM", folder.display().to_string());
    let shell = shell.with_variable("CLIENTS", setting.clients.display().to_string());
    shell.play_file("kubeadm.txt", "kubeadm", report).await
}

/// Reads the flags in a component's static pod manifest.
fn flags(folder: &Path, name: &str) -> Result<Vec<String>> {
    let manifest = skeg_schema::yaml::parse(&fs::read(folder.join(format!("{name}.yaml")))?)?;
    let flags = manifest["spec"]["containers"][0]["command"]
        .items()
        .iter()
        .skip(1)
        .map(|word| word.text());
    let flags = flags.filter(|flag| !NEWER_FLAGS.iter().any(|newer| flag.starts_with(newer)));
    // kubeadm has no option for the location of a component's kubeconfig, so make those paths
    // relative.
    Ok(flags
        .map(|flag| flag.replace("=/etc/kubernetes/", "="))
        .collect())
}

fn start(folder: &Path, mut command: Command, name: &str) -> Result<Child> {
    command
        .args(flags(folder, name)?)
        .current_dir(folder)
        .stdin(Stdio::null());
    Ok(command
        .stderr(File::create(folder.join(format!("{name}.log")))?)
        .kill_on_drop(true)
        .spawn()?)
}
