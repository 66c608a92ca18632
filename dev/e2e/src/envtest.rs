//! The `envtest` suite: runs the tests of controller-runtime and of four real operators, unmodified,
//! with only the environment variables that point envtest at Skeg.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use regex::Regex;
use skeg_testbed::interop::{INTEROP, Module, OPERATORS};
use skeg_testbed::programs::{self, project_path};
use skeg_testbed::server::Program;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Report, Setting};

/// Someone else's Go module, with the packages whose tests are run.
struct Project {
    name: &'static str,
    /// The module of ours that pins its version.
    pinned_by: Module,
    module: &'static str,
    packages: &'static [&'static str],
}

const PROJECTS: [Project; 5] = [
    Project {
        name: "controller-runtime",
        pinned_by: INTEROP,
        module: "sigs.k8s.io/controller-runtime",
        packages: &[
            "pkg/builder",
            "pkg/cache",
            "pkg/client",
            "pkg/client/apiutil",
            "pkg/controller",
            "pkg/controller/controllerutil",
            "pkg/envtest",
            "pkg/manager",
            "pkg/webhook",
        ],
    },
    Project {
        name: "LeaderWorkerSet",
        pinned_by: OPERATORS,
        module: "sigs.k8s.io/lws",
        packages: &["test/integration/controllers", "test/integration/webhooks"],
    },
    Project {
        name: "JobSet",
        pinned_by: OPERATORS,
        module: "sigs.k8s.io/jobset",
        packages: &["test/integration/controller", "test/integration/webhook"],
    },
    Project {
        name: "trust-manager",
        pinned_by: OPERATORS,
        module: "github.com/cert-manager/trust-manager",
        packages: &["test/integration/bundle"],
    },
    Project {
        name: "KubeRay",
        pinned_by: OPERATORS,
        module: "github.com/ray-project/kuberay/ray-operator",
        packages: &[WITH_LEAST_ROLES],
    },
];
/// This package also runs with only the roles that `--rbac-report` has written for it.
const WITH_LEAST_ROLES: &str = "controllers/ray";
/// The specs to skip, because they download Kubernetes 1.28 and test that instead.
const OF_ANOTHER_SERVER: &str = "/aggregatedDiscovery=false";
/// A spec of LeaderWorkerSet that reads a StatefulSet without waiting for its controller to write it.
/// It often loses that race on upstream, and always on Skeg.
const RACY: &str = "resize should update the size of the replicas";
/// A spec of JobSet that expects a refusal from a webhook which its suite does not start.
const FAILS_ON_UPSTREAM: &str = "rejects updates to parallelism and completions";
const LIMIT: Duration = Duration::from_secs(1200);

impl Project {
    fn title(&self, package: &str) -> String {
        format!("envtest: {}'s {package}", self.name)
    }

    /// The program that holds a package's tests. Two projects may have packages of one name.
    fn program(&self, package: &str) -> PathBuf {
        let folder = project_path("target/interop/envtest").join(self.name);
        folder.join(package).with_extension("test")
    }

    fn selected(&self, report: &Report) -> Vec<&'static str> {
        let packages = self.packages.iter().copied();
        packages
            .filter(|it| report.selects(&self.title(it)))
            .collect()
    }
}

pub(super) async fn build(report: &Report) -> Result<()> {
    for project in &PROJECTS {
        for package in project.selected(report) {
            let path = format!("{}/{package}", project.module);
            let program = project.program(package);
            project.pinned_by.build_tests(&path, &program).await?;
        }
    }
    Ok(())
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    build(report).await?;
    let with_envtest = match &setting.program {
        Program::Upstream => {
            r#"KUBEBUILDER_ASSETS=$CLIENTS TEST_ASSET_ETCD=$(command -v etcd) exec "$@""#
        }
        Program::Skeg(_) => r#"eval "$(PATH=$CLIENTS "$SKEG" envtest "$FOLDER")"; exec "$@""#,
    };
    for project in &PROJECTS {
        for package in project.selected(report) {
            let source = project.pinned_by.folder_of(project.module).await?;
            let folder = Path::new(&source).join(package);
            let title = project.title(package);
            let program = project.program(package);
            run_tests(setting, report, &title, &folder, &program, with_envtest).await?;
            if package == WITH_LEAST_ROLES && matches!(setting.program, Program::Skeg(_)) {
                let title = format!("{title}, with the least roles");
                let script = include_str!("../sessions/files/least-roles.sh");
                run_tests(setting, report, &title, &folder, &program, script).await?;
            }
        }
    }
    Ok(())
}

/// Runs `program`, the tests of the package in `source`. `script` gets their command line as its arguments.
async fn run_tests(
    setting: &Setting,
    report: &mut Report,
    title: &str,
    source: &Path,
    program: &Path,
    script: &str,
) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-envtest-")?;
    let mut command = Command::new("bash");
    command
        .args(["-c", script, "bash"])
        .arg(program)
        .args([
            "-test.v",
            "-ginkgo.no-color",
            "-test.skip",
            OF_ANOTHER_SERVER,
        ])
        .args(["-ginkgo.skip", RACY, "-ginkgo.skip", FAILS_ON_UPSTREAM])
        .env("CLIENTS", &setting.clients)
        .env("SKEG", setting.skeg().await?)
        .env("FOLDER", folder.path())
        .current_dir(source);

    let started = Instant::now();
    let log = programs::run(&mut command, LIMIT).await?;
    let mut count: usize = 0;
    for captures in Regex::new(r"-- (\d+) Passed|--- PASS: \S+/")?.captures_iter(&log.text) {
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
    report.record(&format!("{title}: {count} specs pass"), started, outcome);
    Ok(())
}
