//! Tests written as shell sessions, in `dev/e2e/sessions`.
//!
//! ```text
//! = a sentence that names the test
//! # a comment
//! $ a command for bash, which runs it with -euo pipefail
//! > more lines of that command
//! each line that it must print, on either output
//! [1]
//! ```
//!
//! The last line gives an exit status other than 0. In expected lines `*` stands for any text, a
//! line of `...` for any lines, `$NS` for the test's own namespace, and `$SKEG_KUBERNETES_VERSION`
//! for the cluster's version. Blank lines and the width of white space do not count. A test starts
//! in a copy of `dev/e2e/sessions/files`, with its namespace as the default. Controllers run only
//! in the suites that start a whole cluster or upstream's controller manager.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use skeg_release::Minor;
use skeg_testbed::programs::{Outcome, project_path, run};
use skeg_testbed::server::Server;
use tempfile::TempDir;
use tokio::process::Command;

use super::Report;

const COMMAND_LIMIT: Duration = Duration::from_secs(90);
const SET_UP: &str = r#"
    cp -R "$FILES/." .
    install -m 600 "$ADMIN_KUBECONFIG" "$KUBECONFIG"
    kubectl config set-context --current --namespace "$NS"
    kubectl create namespace "$NS"
"#;
/// A namespace that is being deleted takes no new pods.
const CLEAN_UP: &str = r#"
    export KUBECONFIG=$ADMIN_KUBECONFIG
    kubectl delete namespace "$NS" --ignore-not-found --wait=false
    kubectl delete --raw "/api/v1/namespaces/$NS/pods?gracePeriodSeconds=0"
"#;

pub(super) struct Test {
    pub(super) name: String,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Step {
    line: usize,
    command: String,
    expected: Vec<String>,
    status: i32,
}

/// Loads the tests in one file of `dev/e2e/sessions`.
pub(super) fn load(file: &str) -> Result<Vec<Test>> {
    let text = fs::read_to_string(project_path("dev/e2e/sessions").join(file))?;
    parse(&text).context(file.to_owned())
}

fn parse(text: &str) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        if line.is_empty() || line.starts_with("# ") {
            continue;
        }
        if let Some(name) = line.strip_prefix("= ") {
            tests.push(Test {
                name: name.to_owned(),
                steps: Vec::new(),
            });
            continue;
        }
        let steps = &mut tests
            .last_mut()
            .with_context(|| format!("line {number} is outside any test"))?
            .steps;
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step {
                line: number,
                command: command.to_owned(),
                ..Step::default()
            });
            continue;
        }
        let step = steps
            .last_mut()
            .with_context(|| format!("line {number} follows no command"))?;
        if let Some(more) = line.strip_prefix("> ") {
            step.command.extend(["\n", more]);
        } else if let Some(status) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']')?.parse().ok())
        {
            step.status = status;
        } else {
            step.expected.push(line.to_owned());
        }
    }
    Ok(tests)
}

/// Normalizes the whitespace in a line.
fn squeeze(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n"
}

/// Whether a command's output matches the expected lines, with their wildcards.
fn matches(expected: &str, actual: &str) -> Result<bool> {
    let pattern: String = expected
        .lines()
        .map(|line| match line {
            "..." => "(?:.*\n)*".to_owned(),
            _ => regex::escape(&squeeze(line)).replace(r"\*", ".*"),
        })
        .collect();
    let actual: String = actual
        .lines()
        .map(squeeze)
        .filter(|line| line != "\n")
        .collect();
    Ok(Regex::new(&format!(r"\A{pattern}\z"))?.is_match(&actual))
}

/// Runs shell sessions against one server.
pub(super) struct Shell {
    folder: TempDir,
    path: OsString,
    kubeconfig: PathBuf,
    variables: Vec<(&'static str, String)>,
    played: Cell<usize>,
}

impl Shell {
    /// Creates a shell for `server`. `helm` names the program in the folder `clients` that the
    /// command `helm` runs.
    pub(super) fn new(server: &Server, clients: &Path, helm: &str) -> Result<Shell> {
        Self::with_kubeconfig(server.kubeconfig(), clients, helm)
    }

    pub(super) fn with_kubeconfig(
        kubeconfig: PathBuf,
        clients: &Path,
        helm: &str,
    ) -> Result<Shell> {
        let folder = TempDir::with_prefix("skeg-e2e-")?;
        symlink(clients.join("kubectl"), folder.path().join("kubectl"))?;
        symlink(clients.join(helm), folder.path().join("helm"))?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(
            [folder.path().to_owned()]
                .into_iter()
                .chain(env::split_paths(&inherited)),
        )?;
        Ok(Shell {
            folder,
            path,
            kubeconfig,
            variables: Vec::new(),
            played: Cell::new(0),
        })
    }

    /// Adds a variable to the environment of every command.
    pub(super) fn with_variable(mut self, name: &'static str, value: String) -> Shell {
        self.variables.push((name, value));
        self
    }

    /// Runs each test in one file of `dev/e2e/sessions`, and reports it under the suite's title.
    pub(super) async fn play_file(
        &self,
        file: &str,
        suite: &str,
        report: &mut Report,
    ) -> Result<()> {
        for test in load(file)? {
            let name = format!("{suite}: {}", test.name);
            report.test(&name, self.play(&test)).await;
        }
        Ok(())
    }

    /// Runs a test in a new namespace.
    pub(super) async fn play(&self, test: &Test) -> Result<()> {
        self.play_in(&self.next_namespace(), test).await
    }

    /// Runs a test and then deletes its namespace, for a cluster with controllers. The pods are
    /// deleted at once, because they would influence the scheduler in later tests.
    pub(super) async fn play_and_clean_up(&self, test: &Test) -> Result<()> {
        let namespace = self.next_namespace();
        let outcome = self.play_in(&namespace, test).await;
        let cleaned = self
            .bash(CLEAN_UP, &self.folder.path().join(&namespace), &namespace)
            .await;
        outcome?;
        cleaned.and_then(Outcome::success).context("cleaning up")?;
        Ok(())
    }

    fn next_namespace(&self) -> String {
        self.played.update(|played| played + 1);
        format!("test-{}", self.played.get())
    }

    async fn play_in(&self, namespace: &str, test: &Test) -> Result<()> {
        let home = self.folder.path().join(namespace);
        fs::create_dir(&home)?;
        self.bash(SET_UP, &home, namespace)
            .await?
            .success()
            .context("setting up")?;
        for step in &test.steps {
            let outcome = self.bash(&step.command, &home, namespace).await;
            outcome
                .and_then(|outcome| step.check(&outcome, namespace))
                .with_context(|| format!("line {}: $ {}", step.line, step.command))?;
        }
        Ok(())
    }

    async fn bash(&self, script: &str, home: &Path, namespace: &str) -> Result<Outcome> {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script])
            .current_dir(home)
            .env_clear()
            .envs(self.variables.clone());
        bash.env("PATH", &self.path)
            .env("HOME", home)
            .env("TMPDIR", self.folder.path())
            .env("NS", namespace)
            .env("SKEG_KUBERNETES_VERSION", kubernetes_version());
        bash.env("KUBECONFIG", home.join("kubeconfig"))
            .env("ADMIN_KUBECONFIG", &self.kubeconfig)
            .env("FILES", project_path("dev/e2e/sessions/files"));
        run(&mut bash, COMMAND_LIMIT).await
    }
}

/// The version that both Skeg and `tools/upstream` take from the environment.
pub(super) fn kubernetes_version() -> String {
    std::env::var("SKEG_KUBERNETES_VERSION").unwrap_or_else(|_| Minor::DEFAULT.to_string())
}

impl Step {
    fn check(&self, outcome: &Outcome, namespace: &str) -> Result<()> {
        let expected = self
            .expected
            .join("\n")
            .replace("$NS", namespace)
            .replace("$SKEG_KUBERNETES_VERSION", &kubernetes_version());
        ensure!(
            outcome.status.code() == Some(self.status) && matches(&expected, &outcome.text)?,
            "--- expected, with exit status: {}\n{expected}\n--- got, with {}\n{}",
            self.status,
            outcome.status,
            outcome.text,
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_must_match_whole_but_for_wildcards_and_white_space() {
        for (expected, actual, outcome) in [
            ("a b", "  a   b \n\n", true),
            ("a *\n...\nz", "a 1\nb\nc\nz", true),
            ("", "", true),
            ("", "warning", false),
            ("a", "a\nb", false),
            ("a", "ab", false),
            ("a.c", "abc", false),
            ("a*c", "a\nc", false),
            ("b\n...\na", "a\nb", false),
        ] {
            assert_eq!(
                matches(expected, actual).unwrap(),
                outcome,
                "{expected:?} against {actual:?}"
            );
        }
    }

    #[test]
    fn a_step_holds_its_command_output_and_status() {
        let tests = parse("# note\n= it fails\n$ one\n> two\nout\n[3]\n").unwrap();
        let step = &tests[0].steps[0];
        assert_eq!(
            (step.line, step.command.as_str(), step.status),
            (3, "one\ntwo", 3)
        );
        assert_eq!(step.expected, ["out"]);
        assert!(parse("= a test\nstray output").is_err());
    }
}
