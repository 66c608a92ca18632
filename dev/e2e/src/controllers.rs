//! The `controllers` suite: upstream's controller manager and scheduler run against Skeg's API
//! server, each under its own identity.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use skeg_controllers::Selection;
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Program, Server};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Report, Setting, transcript};

/// A running kube-controller-manager or kube-scheduler. Dropping it kills the process.
pub(super) struct Component {
    name: &'static str,
    process: Child,
    log: PathBuf,
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    if let Program::Upstream = setting.program {
        report.skip("controllers", "upstream may dial the made-up node");
        return Ok(());
    }
    let name = "controllers: Skeg has each of upstream's, or the manual says that it lacks it";
    report
        .test(name, compare_controllers(&setting.clients))
        .await;
    let server = Server::start(&setting.program).await?;
    let folder = TempDir::with_prefix("skeg-controllers-")?;
    let start =
        |name, flags| Component::start(name, flags, &setting.clients, &server, folder.path());
    let components = [
        start(
            "kube-controller-manager",
            &["--use-service-account-credentials"],
        )?,
        start("kube-scheduler", &[])?,
    ];

    let shell = transcript::Shell::new(&server, &setting.clients, "helm")?;
    shell
        .play_file("controllers.txt", "controllers", report)
        .await?;
    for mut component in components {
        let name = format!(
            "controllers: {} runs with no failed list or watch, and no refusal",
            component.name
        );
        report.test(&name, async { component.check() }).await;
    }
    Ok(())
}

async fn compare_controllers(programs: &Path) -> Result<()> {
    let mut help = Command::new(programs.join("kube-controller-manager"));
    let help = String::from_utf8(help.arg("--help").output().await?.stdout)?;
    let list = Regex::new("(?s)All controllers:(.*?)Disabled-by-default")?.captures(&help);
    let list = list.context("its --help does not list the controllers")?;
    let manual = fs::read_to_string(project_path("docs/concepts/controllers.md"))?;
    let (_, lacking) = manual
        .split_once("## Controllers that Skeg lacks")
        .context("the manual has no such list")?;
    for name in list[1].split(',').map(str::trim) {
        let is_listed = lacking.contains(&format!("`{}`", name.trim_end_matches("-controller")));
        ensure!(
            Selection::new(&[name]).is_ok() || is_listed,
            "{name} is missing"
        );
        Selection::new(&[format!("-{name}")])?;
    }
    Ok(())
}

impl Component {
    /// Starts the program `name` with the administrator's kubeconfig, impersonating `system:NAME`.
    pub(super) fn start(
        name: &'static str,
        flags: &[&str],
        programs: &Path,
        server: &Server,
        folder: &Path,
    ) -> Result<Self> {
        let kubeconfig = folder.join(name);
        let log = folder.join(format!("{name}.log"));
        let mut config = skeg_schema::yaml::parse(&fs::read(server.kubeconfig())?)?;
        for user in config.entry("users").as_list_mut().into_iter().flatten() {
            user.entry("user").set("as", format!("system:{name}"));
        }
        fs::write(&kubeconfig, config.to_string())?;
        let mut command = Command::new(programs.join(name));
        command
            .args(["--secure-port", "0", "--kubeconfig"])
            .arg(kubeconfig)
            .args(flags);
        let process = command
            .stdin(Stdio::null())
            .stderr(File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { name, process, log })
    }

    /// Checks that the component is running and leads, and has logged no failed or denied request.
    fn check(&mut self) -> Result<()> {
        let log = fs::read_to_string(&self.log)?;
        let failure = Regex::new(concat!(
            "(?i)failed to (list|watch)|watch ended with error|falling back",
            "|unauthorized|User .* cannot",
        ))?;
        let failures: Vec<_> = log.lines().filter(|line| failure.is_match(line)).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        let leads = log.to_lowercase().contains("successfully acquired lease");
        ensure!(
            self.process.try_wait()?.is_none() && leads,
            "it does not run:\n{log}"
        );
        Ok(())
    }
}
