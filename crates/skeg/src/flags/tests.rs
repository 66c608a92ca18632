//! Checks that the manual's tables of flags are those of the program.
//!
//! `UPDATE_MANUAL=1 cargo test -p skeg flags` writes them.

use std::fmt::Write;

use clap::{Arg, Args, Command};

use super::unsupported::{self, UnsupportedFlag};
use super::{CompanionFlags, ServerFlags};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/flags.md");
const FIRST_TABLE: &str = "## Honoured\n";

/// A row of a Markdown table.
fn row(flag: &Arg) -> String {
    let value = flag
        .get_value_names()
        .and_then(<[_]>::first)
        .filter(|_| flag.get_action().takes_values());
    let is_boolean = flag.get_value_parser().type_id() == std::any::TypeId::of::<bool>();
    let value = value
        .filter(|_| !is_boolean)
        .map(|value| format!(" {value}"))
        .unwrap_or_default();
    let default = flag
        .get_default_values()
        .iter()
        .map(|default| format!(" [`{}`]", default.display()));
    let name = flag.get_long().unwrap();
    let help = flag.get_help().unwrap();
    let cells = [
        format!("`--{name}{value}`"),
        format!("{help}{}", default.collect::<String>()),
    ];
    format!(
        "| {} |\n",
        cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
    )
}

/// A table for each heading of a command's help.
fn honoured(command: &Command, first_heading: &str) -> String {
    let flags: Vec<_> = command
        .get_arguments()
        .filter(|flag| !flag.is_hide_set())
        .collect();
    let sections = flags.chunk_by(|one, next| one.get_help_heading() == next.get_help_heading());
    sections.fold(String::new(), |mut text, section| {
        let heading = section[0].get_help_heading().unwrap_or(first_heading);
        write!(
            text,
            "\n### {heading}\n\n| Flag | Meaning [default] |\n| --- | --- |\n"
        )
        .unwrap();
        text + &section.iter().copied().map(row).collect::<String>()
    })
}

/// The table of the refused flags, or of the accepted ones.
fn not_honoured(is_refused: bool) -> String {
    let flags: Vec<_> = unsupported::table()
        .filter(|flag| flag.is_refused == is_refused)
        .collect();
    let name = |UnsupportedFlag { name, unless, .. }: &UnsupportedFlag| match unless {
        Some(value) => format!("`--{name}` (unless `{value}`)"),
        None => format!("`--{name}`"),
    };
    let rows = flags
        .chunk_by(|one, next| one.reason == next.reason)
        .map(|alike| {
            format!(
                "| {} | {} |\n",
                alike.iter().map(name).collect::<Vec<_>>().join(", "),
                alike[0].reason
            )
        });
    format!(
        "\n| Flags | Reason |\n| --- | --- |\n{}",
        rows.collect::<String>()
    )
}

#[test]
fn the_manual_lists_every_flag() {
    let tables = [
        honoured(
            &CompanionFlags::augment_args(Command::new("up")),
            "Only for `up` and `run`",
        ),
        honoured(
            &ServerFlags::augment_args(Command::new("apiserver")),
            "Storage",
        ),
        format!("\n## Accepted\n{}", not_honoured(false)),
        format!("\n## Refused\n{}", not_honoured(true)),
    ];
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let current = format!(
        "{}{FIRST_TABLE}{}",
        manual.split_once(FIRST_TABLE).unwrap().0,
        tables.concat()
    );
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        return std::fs::write(MANUAL, current).unwrap();
    }
    assert!(
        manual == current,
        "docs/reference/flags.md is out of date; run this test with UPDATE_MANUAL=1"
    );
}
