//! The flags of kube-apiserver that Skeg does not honour. `others.txt` says what becomes of each,
//! and why.
//!
//! It has paragraphs. The first line is `accepted: REASON` or `refused: REASON`, and each other one
//! is a flag's name, with `?` after a boolean's. A refused flag with `=VALUE` is taken with that
//! value, which is what Skeg does anyway.

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::syntax;

#[derive(Clone, Copy)]
pub(super) struct Other {
    pub name: &'static str,
    is_boolean: bool,
    pub is_refused: bool,
    pub unless: Option<&'static str>,
    pub reason: &'static str,
}

pub(super) fn table() -> impl Iterator<Item = Other> {
    include_str!("others.txt")
        .split("\n\n")
        .flat_map(|paragraph| {
            let mut lines = paragraph.lines();
            let (fate, reason) = lines
                .next()
                .and_then(|line| line.split_once(": "))
                .unwrap_or_default();
            lines.map(move |line| {
                let (name, unless) = line
                    .split_once('=')
                    .map_or((line, None), |(name, value)| (name, Some(value)));
                let is_refused = fate != "accepted";
                Other {
                    name: name.trim_end_matches('?'),
                    is_boolean: name.ends_with('?'),
                    is_refused,
                    unless,
                    reason,
                }
            })
        })
}

/// Those that were given, with their values.
pub(super) struct OtherFlags(Vec<(Other, String)>);

impl OtherFlags {
    pub(super) fn check(&self) -> Result<()> {
        if let Some((Other { name, reason, .. }, _)) =
            self.0.iter().find(|(flag, value)| flag.refuses(value))
        {
            bail!("--{name} is refused: {reason}");
        }
        for (Other { name, reason, .. }, _) in self.0.iter().filter(|(flag, _)| !flag.is_refused) {
            tracing::warn!("--{name} has no effect: {reason}");
        }
        Ok(())
    }
}

impl Other {
    fn refuses(&self, value: &str) -> bool {
        let is_same = |usual: &str| match self.is_boolean {
            true => skeg_cluster::parse_bool(usual) == skeg_cluster::parse_bool(value),
            false => usual == value,
        };
        self.is_refused && !self.unless.is_some_and(is_same)
    }
}

impl clap::Args for OtherFlags {
    fn augment_args(command: Command) -> Command {
        command.args(table().map(
            |Other {
                 name, is_boolean, ..
             }| {
                let flag = Arg::new(name)
                    .long(name)
                    .action(ArgAction::Append)
                    .hide(true);
                if is_boolean {
                    syntax::boolean(flag)
                } else {
                    flag.allow_negative_numbers(true)
                }
            },
        ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for OtherFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: Other| {
            Some((
                flag,
                matches.get_many::<String>(flag.name)?.next_back()?.clone(),
            ))
        };
        Ok(Self(table().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
