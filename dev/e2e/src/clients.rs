//! The `clients` suite: an older kubectl, k9s and the Python client, on a cluster with simulated
//! nodes.

use anyhow::Result;
use skeg_testbed::server::{Nodes, Server};

use super::transcript::Shell;
use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let nodes = Nodes::with_default_grace(1);
    let server = Server::start_cluster(&setting.program, &setting.skeg().await?, nodes).await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?;
    let shell = shell.with_variable("CLIENTS", setting.clients.display().to_string());
    shell.play_file("clients.txt", "clients", report).await
}
