//! Makes a sealed copy of a cluster, and shows the progress on a terminal.
//!
//! The commands in `explain` work on such a copy, and `up --from` and `run --from` serve one.

use std::cell::Cell;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use skeg_cluster::{Config, SchedulerProfile};
use skeg_explain::{ClusterSource, Motion, OperatorSettings, Replica};

/// Progress is shown after each so many objects. A smaller cluster is copied before anyone could
/// read about it.
const OBJECTS_PER_UPDATE: usize = 1000;

/// The flags that overrule what a source says of itself.
#[derive(Default)]
pub(crate) struct Overrides<'a> {
    pub namespace: Option<&'a str>,
    pub scheduler_profile: Option<SchedulerProfile>,
    /// Who makes a change. Without this, the copy has only its administrator.
    pub caller: Option<&'a CallerFlags>,
    /// How operators run against the copy, if any do.
    pub operators: Option<OperatorSettings>,
}

/// The flags that say who makes a change.
#[derive(clap::Args)]
pub(crate) struct CallerFlags {
    /// Make the change with this user's permissions [default: your own]
    #[arg(long = "as", value_name = "USER", alias = "kube-as-user")]
    user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long, value_name = "GROUP", alias = "kube-as-group", requires = "user")]
    as_group: Vec<String>,
}

/// Reads the source, and starts a copy of it with `config`.
pub(crate) async fn copy_of(
    source: &ClusterSource,
    config: Config,
    motion: Motion,
    overrides: Overrides<'_>,
) -> Result<Replica> {
    let progress = Progress::new();
    let mut contents = source
        .read(overrides.namespace, &|count| progress.update(count))
        .await?;
    if let Some(profile) = overrides.scheduler_profile {
        contents.profile = profile;
    }
    if let Some(CallerFlags { user, as_group }) = overrides.caller {
        contents.act_as(user.as_deref(), as_group).await?;
    }
    if let Some(settings) = &overrides.operators {
        contents.admit_operators(settings)?;
    }
    Replica::start(contents, config, motion).await
}

/// A line on standard error that is overwritten, and is cleared when this is dropped.
struct Progress {
    is_terminal: bool,
    /// The number of objects on that line.
    shown: Cell<usize>,
}

impl Progress {
    fn new() -> Self {
        Self {
            is_terminal: std::io::stderr().is_terminal(),
            shown: Cell::new(0),
        }
    }

    fn update(&self, count: usize) {
        if self.is_terminal && count >= self.shown.get() + OBJECTS_PER_UPDATE {
            self.shown.set(count);
            overwrite_line(&format!("Copying: {count} objects so far"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.get() > 0 {
            overwrite_line("");
        }
    }
}

/// A terminal that has gone is no reason to stop copying.
fn overwrite_line(line: &str) {
    write!(std::io::stderr(), "\r{line:40}\r").unwrap_or_default();
}
