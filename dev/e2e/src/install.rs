//! The `install` suite: builds the release archive, and checks that it works outside the checkout.

use anyhow::Result;
use skeg_testbed::server::Server;
use tempfile::TempDir;

use super::transcript::Shell;
use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-archive-")?;
    let archive = skeg_dist::pack(&setting.skeg().await?, None, folder.path()).await?;
    let server = Server::start(&setting.program).await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("ARCHIVE", archive.display().to_string());
    shell.play_file("install.txt", "install", report).await
}
