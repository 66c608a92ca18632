//! The values of all flags as text, which `/flagz` shows.

use std::collections::BTreeMap;

use clap::{ArgMatches, Command};

use super::ServerFlags;

/// Each of [`ServerFlags`] that was given or has a default, by name. It adds no flag of its own.
pub(super) struct FlagValues(pub BTreeMap<String, String>);

impl clap::Args for FlagValues {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl clap::FromArgMatches for FlagValues {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // The command that `skeg run` runs is among the matches too, and may hold secrets.
        let own = <ServerFlags as clap::Args>::augment_args(Command::new("skeg"));
        let mut all = BTreeMap::new();
        for flag in own.get_arguments() {
            let values = matches.try_get_raw(flag.get_id().as_str()).ok().flatten();
            if let (Some(name), Some(values)) = (flag.get_long(), values) {
                let values: Vec<_> = values.map(|value| value.to_string_lossy()).collect();
                all.insert(name.to_owned(), values.join(","));
            }
        }
        Ok(Self(all))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
