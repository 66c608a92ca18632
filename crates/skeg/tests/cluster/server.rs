//! A `skeg up` of a test's own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::client::Client;

pub(crate) fn skeg() -> Command {
    Command::new(env!("CARGO_BIN_EXE_skeg"))
}

pub(crate) fn up(data_dir: &Path, flags: &[&str]) -> Command {
    let mut command = skeg();
    command
        .arg("up")
        .arg("--data-dir")
        .arg(data_dir)
        .args(flags);
    if !flags.contains(&"--secure-port") {
        command.args(["--secure-port", "0"]);
    }
    command
}

pub(crate) fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    line
}

pub(crate) fn signal(child: &mut Child, signal: Signal) -> ExitStatus {
    kill_process(Pid::from_child(child), signal).unwrap();
    child.wait().unwrap()
}

pub(crate) struct Server {
    child: Child,
    folder: TempDir,
    flags: Vec<String>,
    /// The line that the server printed when it was ready.
    pub announcement: String,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with(&[])
    }

    /// Starts the API server alone.
    pub(crate) fn with(flags: &[&str]) -> Self {
        Self::whole(&[&["--api-only"], flags].concat())
    }

    /// Starts a cluster with the scheduler and the controllers.
    pub(crate) fn whole(flags: &[&str]) -> Self {
        let folder = TempDir::with_prefix("skeg test ").unwrap();
        let (child, announcement) = launch(folder.path(), flags);
        Self {
            child,
            folder,
            flags: flags.iter().map(|&flag| flag.to_owned()).collect(),
            announcement,
        }
    }

    pub(crate) fn data_dir(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.data_dir().join("kubeconfig")
    }

    pub(crate) fn admin(&self) -> Client {
        Client::new(&self.kubeconfig(), Some(&self.kubeconfig()))
    }

    /// A client without a certificate.
    pub(crate) fn stranger(&self) -> Client {
        Client::new(&self.kubeconfig(), None)
    }

    pub(crate) fn stop(&mut self, with: Signal) -> ExitStatus {
        signal(&mut self.child, with)
    }

    /// Stops the server, and starts it again with other flags. Returns what it printed if it refuses
    /// to start.
    pub(crate) fn restart_with(&mut self, flags: &[&str]) -> Result<(), String> {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        self.flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        let mut command = up(self.folder.path(), flags);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        self.child = command.spawn().unwrap();
        self.announcement = first_line(&mut self.child);
        let log = self.child.stderr.take().unwrap();
        if self.announcement.is_empty() {
            return Err(std::io::read_to_string(log).unwrap());
        }
        // A server whose log nobody reads would stall.
        std::thread::spawn(move || std::io::read_to_string(log));
        Ok(())
    }

    /// Starts the server again after [`Self::stop`], on another port.
    pub(crate) fn resume(&mut self) {
        (self.child, self.announcement) = launch(
            self.folder.path(),
            &self.flags.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }
}

fn launch(folder: &Path, flags: &[&str]) -> (Child, String) {
    let mut child = up(folder, flags)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let announcement = first_line(&mut child);
    assert!(announcement.starts_with("export "), "skeg up did not start");
    (child, announcement)
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
