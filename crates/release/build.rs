//! Generates the enum `Feature` and the table of each gate's history from `features.txt`.
//!
//! A row of that file has a gate's name and stage, and then `on` if the gate is on by default,
//! `locked` if it cannot be switched, the gates that it `needs`, and the releases for which the row
//! holds. A gate has a row for each run of releases in which it did not change.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=features.txt");
    let table = fs::read_to_string("features.txt")?;
    let mut histories = BTreeMap::<&str, String>::new();
    for row in table.lines().filter_map(|row| row.strip_prefix("feature ")) {
        let words: Vec<_> = row.split(' ').collect();
        *histories.entry(words[0]).or_default() += &spec(&words);
    }

    let mut variants = String::new();
    let mut gates = String::new();
    for (name, history) in &histories {
        writeln!(variants, "/// The feature gate `{name}`.\n{name},")?;
        writeln!(
            gates,
            "Gate {{ feature: Feature::{name}, name: {name:?}, history: &[{history}] }},"
        )?;
    }
    let count = histories.len();
    let code = format!(
        "/// A feature gate of any release, under upstream's name.\n\
         #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]\n\
         pub enum Feature {{ {variants} }}\n\
         const COUNT: usize = {count};\n\
         static GATES: [Gate; COUNT] = [{gates}];\n"
    );
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("features.rs"),
        code,
    )?;
    Ok(())
}

/// The Rust expression for one row.
fn spec(words: &[&str]) -> String {
    let value_of = |key| words.iter().find_map(|word| word.strip_prefix(key));
    let minor = |key, default: &str| match value_of(key) {
        Some(version) => format!("Minor::V{}", version.replace('.', "_")),
        None => default.to_owned(),
    };
    let stage = match words[1] {
        "alpha" => "Alpha",
        "beta" => "Beta",
        "deprecated" => "Deprecated",
        _ => "Stable",
    };
    let needs: Vec<_> = value_of("needs=")
        .into_iter()
        .flat_map(|names| names.split(','))
        .map(|name| format!("Feature::{name}"))
        .collect();
    format!(
        "Spec {{ since: {}, until: {}, stage: Stage::{stage}, is_on_by_default: {}, \
         is_locked: {}, needs: &[{}] }},",
        minor("since=", "Minor::OLDEST"),
        minor("until=", "Minor::NEWEST"),
        words.contains(&"on"),
        words.contains(&"locked"),
        needs.join(","),
    )
}
