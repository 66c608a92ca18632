//! `skeg why`, `check`, `doctor` and `rehearse` on dumps and on Skeg. `cargo xtask e2e explain`
//! sets them beside upstream.
//!
//! Each command has a module of tests. This file has what they share.

mod check;
mod doctor;
mod gate;
mod refusals;
mod rehearse;
mod scenarios;
mod upgrade;
mod why;

use std::fs;
use std::path::Path;
use std::process::Command;

use skeg_object::{Value, json};
use tempfile::TempDir;

use crate::server::skeg;

/// A partial dump from Kubernetes 1.24. It has a pod that crashes, a running Job and a CronJob that
/// is due, and no ReplicaSet or ControllerRevision.
const DUMP: &str = include_str!("explain/dump.yaml");

struct Outcome {
    status: i32,
    output: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        let [output, stderr] =
            [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: done.status.code().unwrap(),
            output,
            stderr,
        }
    }

    /// Each finding as its code and the name of its object, with the line if it has one.
    #[track_caller]
    fn findings(&self) -> Vec<String> {
        let report = json::parse(self.output.as_bytes()).expect(&self.stderr);
        assert_eq!(
            self.status,
            i32::from(!report["findings"].items().is_empty())
        );
        let show = |it: &Value| {
            let line = it["place"]["line"]
                .as_int()
                .map(|line| format!(":{line}"))
                .unwrap_or_default();
            format!(
                "{} {}{line}",
                it["code"].text(),
                it["object"]["name"].text()
            )
        };
        report["findings"].items().iter().map(show).collect()
    }
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files.iter() {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn run(folder: &Path, words: &str) -> Outcome {
    Outcome::of(skeg().current_dir(folder).args(words.split(' ')))
}
