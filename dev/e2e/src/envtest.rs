//! The `envtest` suite: runs controller-runtime's own tests, unmodified, with only the environment
//! variables that point envtest at Skeg.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use regex::Regex;
use skeg_testbed::interop::INTEROP;
use skeg_testbed::programs;
use skeg_testbed::server::Program;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Report, Setting};

const MODULE: &str = "sigs.k8s.io/controller-runtime";
const PACKAGES: [&str; 9] = [
    "builder",
    "cache",
    "client",
    "client/apiutil",
    "controller",
    "controller/controllerutil",
    "envtest",
    "manager",
    "webhook",
];
/// The specs to skip, because they download Kubernetes 1.28 and test that instead.
const OF_ANOTHER_SERVER: &str = "/aggregatedDiscovery=false";
const LIMIT: Duration = Duration::from_secs(600);

fn title(package: &str) -> String {
    format!("envtest: controller-runtime's pkg/{package}")
}

pub(super) async fn build(report: &Report) -> Result<std::path::PathBuf> {
    let wanted = PACKAGES
        .iter()
        .filter(|package| report.selects(&title(package)));
    let paths: Vec<_> = wanted
        .map(|package| format!("{MODULE}/pkg/{package}"))
        .collect();
    INTEROP
        .build(
            "test -c -vet=off",
            &paths.iter().map(String::as_str).collect::<Vec<_>>(),
        )
        .await
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let programs = build(report).await?;
    let assets = TempDir::with_prefix("skeg-envtest-")?;
    let source = INTEROP.folder_of(MODULE).await?;
    let exports = match &setting.program {
        Program::Upstream => {
            r#"export KUBEBUILDER_ASSETS=$CLIENTS TEST_ASSET_ETCD=$(command -v etcd)"#
        }
        Program::Skeg(_) => r#"eval "$(PATH=$CLIENTS "$SKEG" envtest "$ASSETS")""#,
    };
    let passed = Regex::new(r"-- (\d+) Passed|--- PASS: \S+/")?;
    for package in PACKAGES {
        if !report.selects(&title(package)) {
            continue;
        }
        let test_binary = Path::new(package).with_extension("test");
        let program = programs.join(test_binary.file_name().unwrap_or_default());
        let mut command = Command::new("bash");
        command
            .args(["-c", &format!(r#"{exports}; exec "$@""#), "bash"])
            .arg(program);
        command.args([
            "-test.v",
            "-ginkgo.no-color",
            "-test.skip",
            OF_ANOTHER_SERVER,
        ]);
        command
            .env("CLIENTS", &setting.clients)
            .env("SKEG", setting.skeg().await?)
            .env("ASSETS", assets.path());
        command.current_dir(Path::new(&source).join("pkg").join(package));

        let started = Instant::now();
        let log = programs::run(&mut command, LIMIT).await?;
        let mut count: usize = 0;
        for captures in passed.captures_iter(&log.text) {
            // Ginkgo prints a total, and `go test` prints a line for each subtest.
            count += match captures.get(1) {
                Some(total) => total.as_str().parse()?,
                None => 1,
            };
        }
        let outcome = log.success().and_then(|log| {
            ensure!(count > 0, "no spec ran:\n{log}");
            Ok(())
        });
        report.record(
            &format!("{}: {count} specs pass", title(package)),
            started,
            outcome,
        );
    }
    Ok(())
}
