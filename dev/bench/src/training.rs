//! What a build of Skeg is put through so that it records a profile for the compiler. None of it
//! needs upstream or root.

use std::path::Path;

use anyhow::Result;
use skeg_testbed::server::{Nodes, Program, Server};

use super::{SETTLING_TIME, run_trial};

const LOADS: [&str; 5] = ["api", "custom", "scale", "--pods=3000", "--nodes=200"];

/// One run that adds to a profile.
pub enum Training {
    /// The API server starts, and is left alone.
    IdleApiServer,
    /// A whole cluster with one node starts, and is left alone.
    IdleCluster,
    /// The benchmark's everyday loads, at a smaller size.
    Loads,
}

impl Training {
    /// Runs the program `skeg`, and ends it.
    pub async fn run(self, skeg: &Path) -> Result<()> {
        let program = Program::Skeg(skeg.to_owned());
        let _server = match self {
            Self::IdleApiServer => Server::start(&program).await?,
            Self::IdleCluster => {
                Server::start_cluster(&program, skeg, Nodes::with_default_grace(1)).await?
            }
            Self::Loads => return run_trial(&LOADS, &program, skeg).await.map(drop),
        };
        tokio::time::sleep(SETTLING_TIME).await;
        Ok(())
    }
}
