//! A throwaway etcd on loopback, for the resilience tests that run on etcd.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub(super) struct Etcd {
    child: Child,
    url: String,
    _folder: TempDir,
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

impl Etcd {
    /// Does not wait for etcd to answer, because the start of a cluster does.
    pub(super) fn start() -> Self {
        let folder = TempDir::with_prefix("skeg-etcd-").unwrap();
        let url = format!("http://{}", free_address());
        let peer = format!("http://{}", free_address());
        let mut etcd = Command::new(std::env::var_os("ETCD").unwrap_or_else(|| "etcd".into()));
        etcd.args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
        ]);
        etcd.args([
            "--listen-peer-urls",
            &peer,
            "--initial-advertise-peer-urls",
            &peer,
        ]);
        etcd.arg(format!("--initial-cluster=default={peer}"));
        let child = etcd
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn()
            .expect("etcd must be installed");
        Self {
            child,
            url,
            _folder: folder,
        }
    }

    pub(super) fn flag(&self) -> String {
        format!("--etcd-servers={}", self.url)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
