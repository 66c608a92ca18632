//! `skeg run`: starts a throwaway cluster, runs one command against it, and ends as that command
//! did.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use skeg_cluster::{Config, RbacReport, Testing};
use tokio::process::Command;

use crate::child::{exit_code, forwarded_signals, supervise};
use crate::flags::{CERT_DIR_VARIABLE, ClusterFlags};
use crate::log::Log;

/// The exit codes that a shell gives for a command that it cannot find, or cannot execute.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Give clients the faults of a real cluster, chosen by this number: conflicts, 429s, 500s,
    /// lost answers, broken watches and restarts
    #[arg(long, value_name = "SEED")]
    faults: Option<u64>,
    /// Write the least roles for the clients' requests to this file, and name unused permissions,
    /// hot loops and writes that change nothing
    #[arg(long, value_name = "FILE")]
    rbac_report: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// The command and its arguments
    #[arg(last = true, required = true, help_heading = None)]
    command: Vec<OsString>,
}

pub(crate) async fn run(flags: &Flags, log: Log) -> Result<ExitCode> {
    // From here on a signal goes to the command, and cannot leave the temporary folder behind.
    let signals = forwarded_signals()?;
    let (mut config, _folder) = flags.cluster.throwaway()?;
    flags.set_up_testing(&mut config)?;
    let testing = config.testing.clone();
    // A path that cannot be written shows before the tests run, and an old report stays until then.
    let report_file = flags.rbac_report.as_ref().map(|path| {
        let file = File::options().append(true).create(true).open(path);
        file.map_err(|error| anyhow!("--rbac-report: cannot write {}: {error}", path.display()))
    });
    let report_file = report_file.transpose()?;
    let has_services = !config.local_services.is_empty();
    let cert_dir = has_services.then(|| (CERT_DIR_VARIABLE, config.service_cert_dir.clone()));
    let cluster = flags.cluster.start(config).await?;

    let program = &flags.command[0];
    let mut command = Command::new(program);
    command.args(&flags.command[1..]).envs(cert_dir);
    command.env("KUBECONFIG", cluster.kubeconfig());
    match cluster.test_kubeconfig() {
        Some(path) => command.env("SKEG_TEST_KUBECONFIG", path),
        None => command.env_remove("SKEG_TEST_KUBECONFIG"),
    };
    let outcome = match command.spawn() {
        Ok(mut child) => supervise(&mut child, signals).await,
        Err(error) => Err(error),
    };
    cluster.stop().await;

    let code = match outcome {
        Ok(status) => exit_code(status),
        Err(error) => {
            log.fail(&format!("cannot run {program:?}: {error}"));
            let is_missing = error.kind() == ErrorKind::NotFound;
            return Ok(if is_missing {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            }
            .into());
        }
    };
    if let Some(testing) = testing {
        if let Some((report, file)) = testing.rbac_report.as_ref().zip(report_file) {
            write_report(report, file)?;
        }
        if code != 0 {
            print_faults(&testing);
        }
    }
    Ok(code.into())
}

impl Flags {
    fn set_up_testing(&self, config: &mut Config) -> Result<()> {
        let Some(testing) = &mut config.testing else {
            ensure!(
                self.faults.is_none() && self.rbac_report.is_none(),
                "--faults and --rbac-report are only for a cluster without --data-dir and \
                 --etcd-servers"
            );
            return Ok(());
        };
        testing.seed = self.faults;
        testing.rbac_report = self.rbac_report.as_ref().map(|_| Arc::default());
        Ok(())
    }
}

fn write_report(report: &RbacReport, mut file: File) -> Result<()> {
    // This fails for what is no regular file, such as a terminal, which has nothing to remove.
    file.set_len(0).unwrap_or_default();
    file.write_all(&report.to_yaml())
        .map_err(|error| anyhow!("--rbac-report: {error}"))?;
    print_lines(&report.remarks());
    Ok(())
}

/// Says what was injected, and how to get the same again.
fn print_faults(testing: &Testing) {
    let count = testing.fault_log.count();
    if count == 0 && testing.seed.is_none() {
        return;
    }
    let latest = testing.fault_log.lines();
    let mut lines = vec![match count {
        0 => "The command failed, though no fault was injected.".to_owned(),
        _ if count > latest.len() => format!("{count} faults were injected, and these last:"),
        _ => "These faults were injected:".to_owned(),
    }];
    lines.extend(latest);
    if testing.seed.is_some() {
        let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let words: Vec<_> = words.collect();
        let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        lines.push(format!(
            "To repeat this run: {}",
            skeg_object::printable(&line)
        ));
    }
    print_lines(&lines);
}

/// The command has ended, and its exit status counts even if nobody reads this.
fn print_lines(lines: &[String]) {
    for line in lines {
        writeln!(std::io::stderr(), "skeg: {line}").unwrap_or_default();
    }
}
