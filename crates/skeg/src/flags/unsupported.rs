//! The flags of kube-apiserver that Skeg does not honour. Each is either accepted with a warning,
//! or refused because ignoring it would be unsafe.
//!
//! `unsupported.txt` lists them in paragraphs. The first line of one is `accepted: REASON` or
//! `refused: REASON`, and each other line is a flag's name, with `?` after a boolean's. A refused
//! flag that has `=VALUE` is accepted with that value, which is what Skeg does anyway.

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::syntax;

/// One line of `unsupported.txt`.
#[derive(Clone, Copy)]
pub(super) struct UnsupportedFlag {
    pub name: &'static str,
    is_boolean: bool,
    pub is_refused: bool,
    /// The one value with which a refused flag is accepted.
    pub unless: Option<&'static str>,
    pub reason: &'static str,
}

/// Every unsupported flag.
pub(super) fn table() -> impl Iterator<Item = UnsupportedFlag> {
    include_str!("unsupported.txt")
        .split("\n\n")
        .flat_map(|paragraph| {
            let mut lines = paragraph.lines();
            let heading = lines.next().unwrap_or_default();
            lines.map(move |line| UnsupportedFlag::parse(heading, line))
        })
}

impl UnsupportedFlag {
    fn parse(heading: &'static str, line: &'static str) -> Self {
        let (verdict, reason) = heading.split_once(": ").unwrap_or_default();
        let (name, unless) = match line.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (line, None),
        };
        Self {
            name: name.trim_end_matches('?'),
            is_boolean: name.ends_with('?'),
            is_refused: verdict != "accepted",
            unless,
            reason,
        }
    }

    fn refuses(&self, value: &str) -> bool {
        let is_harmless = match self.unless {
            Some(harmless) if self.is_boolean => {
                skeg_cluster::parse_bool(harmless) == skeg_cluster::parse_bool(value)
            }
            Some(harmless) => harmless == value,
            None => false,
        };
        self.is_refused && !is_harmless
    }

    /// The flag for clap, hidden from the help.
    fn to_arg(self) -> Arg {
        let flag = Arg::new(self.name)
            .long(self.name)
            .action(ArgAction::Append)
            .hide(true);
        if self.is_boolean {
            syntax::boolean(flag)
        } else {
            flag.allow_negative_numbers(true)
        }
    }
}

/// The unsupported flags that were given, each with its last value.
pub(super) struct UnsupportedFlags {
    given: Vec<(UnsupportedFlag, String)>,
}

impl UnsupportedFlags {
    /// Fails for a flag that is refused, and warns of each that is accepted.
    pub(super) fn check(&self) -> Result<()> {
        for (flag, value) in &self.given {
            if flag.refuses(value) {
                bail!("--{} is refused: {}", flag.name, flag.reason);
            }
        }
        for (flag, _) in &self.given {
            if !flag.is_refused {
                tracing::warn!("--{} has no effect: {}", flag.name, flag.reason);
            }
        }
        Ok(())
    }
}

impl clap::Args for UnsupportedFlags {
    fn augment_args(command: Command) -> Command {
        command.args(table().map(UnsupportedFlag::to_arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for UnsupportedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = table().filter_map(|flag| {
            let value = matches.get_many::<String>(flag.name)?.next_back()?;
            Some((flag, value.clone()))
        });
        Ok(Self {
            given: given.collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
