//! The operators of `skeg rehearse --with`, and the local Services through which the copy calls
//! their webhooks.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};
use skeg_cluster::LocalService;
use skeg_confine::{Confined, Inbound};
use skeg_explain::{CommandRun, OperatorSettings, Rehearsal, Role};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::launch::{Launched, Launcher};
use crate::flags::{CERT_DIR_VARIABLE, ServiceFlags, duration};

/// Where controller-runtime looks for a webhook's certificate by default, within `TMPDIR`.
const DEFAULT_CERT_DIR: &str = "k8s-webhook-server/serving-certs";
/// Nothing tells when another process starts to listen, so its port is tried this often.
const PORT_POLL: Duration = Duration::from_millis(50);
/// How much of a failed operator's output is shown.
const SHOWN_LINES: usize = 20;

#[derive(clap::Args)]
pub(super) struct OperatorFlags {
    /// A shell command that runs an operator against the copy, for the length of the rehearsal; may
    /// be repeated
    #[arg(long, value_name = "COMMAND", group = "change")]
    with: Vec<OsString>,
    /// Give the operators the roles of this user, such as system:serviceaccount:NAMESPACE:NAME
    /// [default: an administrator's]
    #[arg(long, value_name = "USER", requires = "with")]
    with_as: Option<String>,
    /// For how long nothing has to change before the operators count as done
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration)]
    quiet_period: Duration,
    #[command(flatten)]
    services: ServiceFlags,
}

impl OperatorFlags {
    pub(super) fn commands(&self) -> &[OsString] {
        &self.with
    }

    pub(super) fn settings(&self) -> Option<OperatorSettings> {
        (!self.with.is_empty()).then(|| OperatorSettings {
            count: self.with.len(),
            user: self.with_as.clone(),
            quiet_period: self.quiet_period,
        })
    }

    /// Starts the operators one after another, and waits until they are ready for the command. Each
    /// step may take `limit`. `folder` is removed after the rehearsal.
    pub(super) async fn start(
        &self,
        rehearsal: &mut Rehearsal,
        launcher: Launcher<'_>,
        folder: &Path,
        limit: Duration,
    ) -> Result<Operators> {
        let temporary = folder.join("operators");
        fs::create_dir_all(&temporary)?;
        let mut operators = Operators {
            running: Vec::new(),
            inbound: Inbound::default(),
            services: self.services.services()?,
            cert_dir: self.services.cert_dir(&temporary.join(DEFAULT_CERT_DIR))?,
            temporary,
        };
        operators.open_services(rehearsal).await?;
        for line in &self.with {
            operators.start(line, rehearsal, launcher, limit).await?;
        }
        operators.wait_for_services(limit).await?;
        if !self.with.is_empty() {
            rehearsal.let_operators_settle(limit).await;
        }
        Ok(operators)
    }
}

/// The running operators. Dropping this kills them.
pub(super) struct Operators {
    running: Vec<Operator>,
    inbound: Inbound,
    services: Vec<LocalService>,
    cert_dir: PathBuf,
    /// Their `TMPDIR`, which also holds their output.
    temporary: PathBuf,
}

struct Operator {
    role: Role,
    /// The first word of its command.
    program: String,
    launched: Launched,
    output: PathBuf,
    /// What it has failed to do at its start.
    failure: Option<String>,
}

impl Operators {
    async fn open_services(&mut self, rehearsal: &Rehearsal) -> Result<()> {
        if self.services.is_empty() {
            return Ok(());
        }
        let mut exposed = self.services.clone();
        for service in &mut exposed {
            service.address = self.inbound.expose(service.address).await?;
        }
        rehearsal.open_services(exposed, &self.cert_dir)
    }

    /// Starts one operator, and waits for its first sign of life.
    async fn start(
        &mut self,
        line: &OsString,
        rehearsal: &Rehearsal,
        launcher: Launcher<'_>,
        limit: Duration,
    ) -> Result<()> {
        let index = self.running.len();
        let role = Role::Operator(index);
        let output = self.temporary.join(format!("{index}.log"));
        let stdout = File::create(&output)?;
        let stderr = stdout.try_clone()?;
        let prepare = |command: &mut Command| {
            command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            command.env("TMPDIR", &self.temporary);
            command.env(CERT_DIR_VARIABLE, &self.cert_dir);
            command.process_group(0);
        };
        let silent_services = self.silent_services().await.len();
        let words = ["sh".into(), "-c".into(), line.clone()];
        let launched = launcher.launch(rehearsal, role, &words, prepare);
        let mut operator = Operator {
            role,
            program: program_of(&line.to_string_lossy()),
            launched: launched.await?,
            output,
            failure: None,
        };
        if let Some(confined) = &operator.launched.confined {
            self.inbound.add(confined);
        }

        // A program that only serves webhooks sends no request.
        let starts_to_listen = async {
            while self.silent_services().await.len() >= silent_services {
                sleep(PORT_POLL).await;
            }
        };
        let sign_of_life = async {
            tokio::select! {
                () = rehearsal.operator_started(index) => {}
                () = starts_to_listen => {}
                _ = operator.launched.child.wait() => {}
            }
        };
        if timeout(limit, sign_of_life).await.is_err() {
            operator.failure = Some(format!(
                "It asked the copy for no objects within {limit:?}; --timeout gives it longer."
            ));
        }
        self.running.push(operator);
        Ok(())
    }

    /// The local Services at whose address nothing listens.
    async fn silent_services(&self) -> Vec<&LocalService> {
        let mut silent = Vec::new();
        for service in &self.services {
            if !self.inbound.is_listening(service.address).await {
                silent.push(service);
            }
        }
        silent
    }

    async fn wait_for_services(&mut self, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        loop {
            // An operator that has failed is a finding, which explains its silence.
            if self.running.iter_mut().any(Operator::has_failed) {
                return Ok(());
            }
            let Some(service) = self.silent_services().await.pop() else {
                return Ok(());
            };
            if self.running.is_empty() || Instant::now() >= deadline {
                bail!("--service {service}: nothing listens at that address");
            }
            sleep(PORT_POLL).await;
        }
    }

    /// Ends the operators, and says how each went.
    pub(super) fn end(mut self) -> Result<Vec<CommandRun>> {
        self.running.iter_mut().map(Operator::conclude).collect()
    }
}

impl Operator {
    fn has_failed(&mut self) -> bool {
        if let Ok(Some(status)) = self.launched.child.try_wait() {
            self.failure = Some(format!(
                "It ended with {status}, before the rehearsal was over."
            ));
        }
        self.failure.is_some()
    }

    fn conclude(&mut self) -> Result<CommandRun> {
        if self.has_failed() {
            self.show_output()?;
        }
        let confined = self.launched.confined.take();
        Ok(CommandRun {
            role: self.role,
            program: self.program.clone(),
            failure: self.failure.clone(),
            has_left_processes: false,
            blocked: confined.map(Confined::close).transpose()?,
        })
    }

    /// The output stays out of the report, as it may hold Secrets.
    fn show_output(&self) -> Result<()> {
        let output = fs::read(&self.output)?;
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<_> = output.lines().collect();
        let mut stderr = std::io::stderr();
        for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            let line = format!("{}: {line}", self.program);
            writeln!(stderr, "{}", skeg_object::printable(&line))?;
        }
        Ok(())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.launched.kill_group();
    }
}

/// The program in a shell command. Variables may be set before it, and those may hold secrets.
fn program_of(line: &str) -> String {
    let words = shlex::split(line).unwrap_or_default();
    let program = words.into_iter().find(|word| !word.contains('='));
    program.unwrap_or_else(|| "sh".to_owned())
}
