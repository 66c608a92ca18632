//! The sandbox, a network namespace with no route out. Upstream dials the addresses of simulated
//! nodes and pods, so it may run with them only in there.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::{Signal, kill_process};
use tokio::process::{Child, Command};

use crate::programs::{pid_of, project_path};

/// Whether this process is in a sandbox, which is recognized by the hosts file that it mounts.
pub fn is_inside() -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let own = std::env::var_os("REAL_NODE_DIR")
        .and_then(|folder| identity(&Path::new(&folder).join(".hosts")));
    own.is_some() && own == identity(Path::new("/etc/hosts"))
}

/// Returns the reason why this machine cannot create a sandbox, if it cannot.
pub async fn obstacle() -> Option<&'static str> {
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        return Some("the sandbox needs cgroup v1");
    }
    let trial = Command::new("unshare")
        .args(["--net", "--mount", "--pid", "--cgroup", "--fork", "true"])
        .output()
        .await;
    if !trial.is_ok_and(|trial| trial.status.success()) {
        return Some("the sandbox needs root, and the right to make namespaces");
    }
    None
}

/// Runs this program again with `arguments`, inside a new sandbox.
pub async fn rerun(arguments: Vec<OsString>) -> Result<()> {
    let mut command = Command::new(project_path("tools/real-node"));
    command
        .arg("sandbox")
        .arg(std::env::current_exe()?)
        .args(arguments);
    let mut sandbox = Sandbox(command.spawn()?);
    let status = sandbox.0.wait().await?;
    ensure!(status.success(), "the sandbox ended with {status}");
    Ok(())
}

struct Sandbox(Child);

impl Drop for Sandbox {
    /// Sends SIGTERM rather than SIGKILL, because the sandbox has to clean up.
    fn drop(&mut self) {
        if let Ok(pid) = pid_of(&self.0) {
            kill_process(pid, Signal::TERM).unwrap_or_default();
        }
    }
}
