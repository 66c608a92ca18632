//! The `operators` suite: has `skeg rehearse --with` predict what two real operators do, and then
//! lets them do it on upstream.

use std::path::PathBuf;

use anyhow::Result;
use skeg_testbed::interop::OPERATORS;
use skeg_testbed::server::{Nodes, Program, Server};

use super::transcript::Shell;
use super::{Report, Setting};

const LWS: &str = "sigs.k8s.io/lws";
const TRUST_MANAGER: &str = "github.com/cert-manager/trust-manager";

/// Returns the folder of the programs, which Go names `cmd` and `trust-manager`.
pub(super) async fn build() -> Result<PathBuf> {
    let lws = format!("{LWS}/cmd");
    let trust_manager = format!("{TRUST_MANAGER}/cmd/trust-manager");
    OPERATORS.build(&[&lws, &trust_manager]).await
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let programs = build().await?.display().to_string();
    let lws = OPERATORS.folder_of(LWS).await?;
    let trust_manager = OPERATORS.folder_of(TRUST_MANAGER).await?;
    let skeg = setting.skeg().await?;
    let nodes = Nodes::with_default_grace(3);
    let server = Server::start_cluster(&Program::Upstream, &skeg, nodes).await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("SKEG", skeg.display().to_string())
        .with_variable("LWS", format!("{programs}/cmd"))
        .with_variable("LWS_CHART", format!("{lws}/charts/lws"))
        .with_variable("TRUST", format!("{programs}/trust-manager"))
        .with_variable(
            "TRUST_CHART",
            format!("{trust_manager}/deploy/charts/trust-manager"),
        );
    shell.play_file("operators.txt", "operators", report).await
}
