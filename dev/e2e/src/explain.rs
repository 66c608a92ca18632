//! The `explain` suite: runs `skeg why`, `check`, `doctor` and `rehearse` against an upstream
//! cluster. Each session sees the whole cluster, so they run one at a time.

use std::fs;

use anyhow::Result;
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, Program, Server};
use tempfile::TempDir;

use super::transcript::{self, Shell};
use super::{Report, Setting};

/// Audits every request of the user as whom `dev/e2e/sessions/files/skeg` runs.
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, users: ['system:serviceaccount:default:inspector']}]
";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-explain-")?;
    let skeg = setting.skeg().await?;
    let shared = folder.path().display().to_string();
    fs::write(folder.path().join("policy"), AUDIT_POLICY)?;
    let flags = vec![
        format!("--audit-policy-file={shared}/policy"),
        format!("--audit-log-path={shared}/audit"),
    ];
    let server = Server::start_cluster_with(
        &Program::Upstream,
        &skeg,
        Nodes::with_default_grace(3),
        flags,
    )
    .await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?;
    let shell = shell
        .with_variable("SKEG", skeg.display().to_string())
        .with_variable("SHARED", shared);
    let shell = shell.with_variable("CLIENTS", setting.clients.display().to_string());
    let shell = shell.with_variable("EXAMPLES", project_path("examples").display().to_string());
    for area in [
        "doctor",
        "why",
        "check",
        "charts",
        "rehearse",
        "outcomes",
        "reports",
        "fixes",
        "plans",
        "gitops",
        "operators",
        "safety",
    ] {
        for test in transcript::load(&format!("explain/{area}.txt"))? {
            report
                .test(
                    &format!("explain: {area}: {}", test.name),
                    shell.play_and_clean_up(&test),
                )
                .await;
        }
    }
    Ok(())
}
