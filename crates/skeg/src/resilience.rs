//! Tests that break a whole cluster from the inside: they stop its store between commits, and make
//! its tasks panic.
//!
//! They are here, and not among the tests of the program, because nothing outside the process can
//! do either. Those on etcd need that program, and run with `cargo test -p skeg --lib --
//! --ignored`.

mod etcd;
mod panics;
mod stops;
mod workload;

use std::time::{Duration, Instant};

use clap::Parser;
use skeg_cluster::Cluster;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::flags::ClusterFlags;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    #[command(flatten)]
    flags: ClusterFlags,
}

/// What a cluster keeps from one start to the next.
struct Home {
    folder: TempDir,
    flags: Vec<String>,
}

/// One life of a cluster.
struct Running {
    cluster: Cluster,
    runtime: Runtime,
}

impl Home {
    fn new(flags: &[String]) -> Self {
        Self {
            folder: TempDir::with_prefix("skeg-").unwrap(),
            flags: [flags, &["--nodes=1".to_owned()]].concat(),
        }
    }

    fn start(&self) -> Running {
        let Arguments { flags } = crate::flags::parse(self.flags.iter().map(Into::into)).unwrap();
        let config = flags.config(self.folder.path(), 0).unwrap();
        let runtime = skeg_cluster::runtime().unwrap();
        Running {
            cluster: runtime.block_on(flags.start(config)).unwrap(),
            runtime,
        }
    }
}

impl Running {
    fn stop(self) {
        self.runtime.block_on(self.cluster.stop());
    }
}

/// Waits until `check` passes, and otherwise panics with what it last said.
fn eventually(mut check: impl FnMut() -> anyhow::Result<()>) {
    let deadline = Instant::now() + PATIENCE;
    while let Err(complaint) = check() {
        assert!(Instant::now() < deadline, "{complaint:#}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
