//! Adds examples to `--help`, and generates shell completions and man pages from the commands.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Command;
use clap_complete::Shell;

/// A paragraph for each command: its name, then its examples.
const EXAMPLES: &str = include_str!("examples.txt");
/// The flags of kube-apiserver that `-h` shows too.
const USUAL_FLAGS: [&str; 2] = ["secure_port", "bind_address"];

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXAMPLES
        .split("\n\n")
        .filter_map(|paragraph| paragraph.trim_end().split_once('\n'))
}

/// Ends the help of a command, and of each of its subcommands, with its examples.
pub(crate) fn with_examples(command: Command) -> Command {
    let command = command.mut_subcommands(with_examples);
    let Some((_, lines)) = examples().find(|(name, _)| *name == command.get_name()) else {
        return command;
    };
    let header = *command.get_styles().get_header();
    command.after_help(format!("{header}Examples:{header:#}\n{lines}"))
}

/// Hides kube-apiserver's many flags, which are the ones under headings, from `-h`. `--help` still
/// shows them.
pub(crate) fn with_short_summary(command: Command) -> Command {
    command.mut_args(|flag| {
        let is_rare =
            flag.get_help_heading().is_some() && !USUAL_FLAGS.contains(&flag.get_id().as_str());
        flag.hide_short_help(is_rare)
    })
}

pub(crate) fn print_completions(shell: Shell, mut command: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "skeg", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn write_man_pages(folder: &Path, command: Command) -> Result<ExitCode> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .map_err(|error| anyhow!("{}: {error}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::*;
    use crate::cli::Arguments;

    /// The words of a line that runs `skeg`, up to a comment, pipe or redirection.
    fn invocation(line: &str) -> Option<Vec<String>> {
        let line = line
            .trim_start()
            .trim_start_matches("$ ")
            .trim_start_matches("sudo ");
        let words = shlex::split(line)
            .filter(|_| line.starts_with("skeg ") && !line.starts_with("skeg ="))?;
        Some(
            words
                .into_iter()
                .take_while(|word| !word.starts_with(['|', '>']))
                .collect(),
        )
    }

    /// The Markdown files in `folder` and in all of its subfolders.
    fn markdown_files_under(folder: &Path) -> Vec<PathBuf> {
        let mut pages = Vec::new();
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                pages.extend(markdown_files_under(&path));
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path);
            }
        }
        pages
    }

    /// `--help` and `--version` count as parsed.
    fn assert_parses(words: Vec<String>) {
        let outcome = crate::flags::parse::<Arguments>(words.iter().map(Into::into));
        assert!(
            outcome
                .as_ref()
                .err()
                .is_none_or(|error| !error.use_stderr()),
            "{words:?}"
        );
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let program = crate::cli::program();
        for command in program
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .chain([&program])
        {
            assert!(command.get_after_help().is_some(), "{}", command.get_name());
        }
        let lines = examples().flat_map(|(_, lines)| lines.lines());
        for words in lines.filter_map(invocation) {
            assert_parses(words);
        }
    }

    #[test]
    fn the_commands_in_the_manual_parse() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = markdown_files_under(&root.join("docs"))
            .into_iter()
            .chain([root.join("README.md")])
            .map(|page| fs::read_to_string(page).unwrap());
        let text = pages.collect::<String>().replace("\\\n", "");
        let commands: Vec<_> = text
            .split("```")
            .skip(1)
            .step_by(2)
            .flat_map(str::lines)
            .filter_map(invocation)
            .collect();
        assert!(commands.len() > 10, "{commands:?}");
        for words in commands {
            assert_parses(words);
        }
    }
}
