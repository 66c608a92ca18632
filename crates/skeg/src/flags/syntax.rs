//! Makes clap accept flags as Go programs do, which is how scripts written for kube-apiserver spell
//! them.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command, Parser};

/// Parses a command line. The last of a repeated flag wins, `--x=false` turns `--x` off, `_` stands
/// for `-`, and an empty text or path counts as none.
pub(crate) fn parse<T: Parser>(
    words: impl IntoIterator<Item = OsString>,
) -> Result<T, clap::Error> {
    parse_as(T::command(), words)
}

/// As [`parse`], where `command` is that of `T` with more help added.
pub(crate) fn parse_as<T: Parser>(
    command: Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<T, clap::Error> {
    let command = with_go_booleans(command.args_override_self(true));
    let mut words = words.into_iter().peekable();
    // What follows `--` is another program's command line, and is left alone.
    let flags = std::iter::from_fn(|| words.next_if(|word| word != "--"));
    let flags: Vec<_> = flags.filter_map(|word| respell(&command, word)).collect();
    T::from_arg_matches(&command.try_get_matches_from(flags.into_iter().chain(words))?)
}

/// Lets each flag of type `Option<bool>`, in every subcommand, be written as Go's booleans are.
fn with_go_booleans(command: Command) -> Command {
    let command = command.mut_args(|flag| {
        if !has_type::<bool>(&flag) || !matches!(flag.get_action(), ArgAction::Set) {
            return flag;
        }
        let parse = |text: &str| skeg_cluster::parse_bool(text).ok_or("give true or false");
        boolean(flag).value_parser(parse)
    });
    command.mut_subcommands(with_go_booleans)
}

/// Makes a flag take its value only after `=`, and mean true without one.
pub(super) fn boolean(flag: Arg) -> Arg {
    flag.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("false")
        .hide_possible_values(true)
}

fn has_type<T: 'static>(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<T>()
}

/// Replaces `_` with `-` in a flag's name. Drops a flag for a text or a path whose value is empty.
fn respell(command: &Command, word: OsString) -> Option<OsString> {
    let Some(flag) = word.to_str().and_then(|word| word.strip_prefix("--")) else {
        return Some(word);
    };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    let name = name.replace('_', "-");
    let mut flags = command
        .get_subcommands()
        .chain([command])
        .flat_map(Command::get_arguments);
    let takes_text = |flag: &Arg| {
        flag.get_long() == Some(&name) && (has_type::<String>(flag) || has_type::<PathBuf>(flag))
    };
    // These stay, and are refused: an unset variable in a script must not put the data elsewhere.
    let places_data = ["data-dir", "etcd-servers", "etcd-prefix"].contains(&name.as_str());
    let is_unset = value == "=" && !places_data && flags.any(takes_text);
    (!is_unset).then(|| format!("--{name}{value}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    #[command(no_binary_name = true)]
    struct Sample {
        #[arg(long)]
        is_on: Option<bool>,
        #[arg(long)]
        file: Option<PathBuf>,
        #[arg(long, value_delimiter = ',')]
        names: Vec<String>,
        #[arg(long)]
        data_dir: Option<PathBuf>,
        #[arg(last = true)]
        rest: Vec<String>,
    }

    #[test]
    fn flags_are_spelt_as_in_go() {
        for (line, expected) in [
            (
                "--is-on --file a_b",
                Some(r#"Some(true) Some("a_b") [] []"#),
            ),
            (
                "--is_on=False --file=a --file=b_c",
                Some(r#"Some(false) Some("b_c") [] []"#),
            ),
            (
                "--is-on=0 --is-on=T --file= --names=",
                Some("Some(true) None [] []"),
            ),
            (
                "--names=a,b --names c -- --a_b --file=",
                Some(r#"None None ["a", "b", "c"] ["--a_b", "--file="]"#),
            ),
            ("--is-on false", None),
            ("--is-on=", None),
            ("--unknown=", None),
            ("--data-dir=", None),
        ] {
            let parsed = parse::<Sample>(line.split(' ').map(OsString::from)).ok();
            let shown = parsed.map(
                |Sample {
                     is_on,
                     file,
                     names,
                     rest,
                     ..
                 }| format!("{is_on:?} {file:?} {names:?} {rest:?}"),
            );
            assert_eq!(shown.as_deref(), expected, "{line}");
        }
    }
}
