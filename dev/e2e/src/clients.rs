//! The `clients` suite: an older kubectl, k9s and the Python client, on a cluster with simulated
//! nodes.

use anyhow::Result;
use skeg_testbed::server::{Nodes, Server};

use super::transcript::{self, Shell};
use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let server = Server::start_cluster(
        &setting.program,
        &setting.skeg().await?,
        Nodes::with_default_grace(1),
    )
    .await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?;
    let shell = shell.with_variable("CLIENTS", setting.clients.display().to_string());
    for test in transcript::load("clients.txt")? {
        report
            .test(&format!("clients: {}", test.name), shell.play(&test))
            .await;
    }
    Ok(())
}
