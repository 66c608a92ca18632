//! The annotations that give a simulated pod a log, answers to `exec`, and a usage of resources.
//!
//! The API server and the autoscaler read these. `skeg-sim` reads the others, and warns of bad ones.

use skeg_object::{Quantity, Value};
use skeg_schema::yaml;

const EXEC_FIELDS: [&str; 5] = ["command", "container", "stdout", "stderr", "exitCode"];

/// Why one of these annotations cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidAnswer {
    /// That of `exec` has another form.
    #[error(
        "give a list of answers, with the texts command, container, stdout and stderr, and an exitCode up to 255"
    )]
    Exec,
    /// That of `usage` has another form.
    #[error("give amounts such as cpu=250m,memory=1Gi")]
    Usage,
}

/// What a command prints, and how it ends.
#[derive(Debug, PartialEq)]
pub struct ExecAnswer {
    /// The first words of the commands that get this answer.
    command: String,
    /// It is empty for any container.
    container: String,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
    /// The exit code.
    pub exit_code: u8,
}

/// Whether a pod's annotations are meant for it. With `indexes`, they are only for some pods of an
/// indexed Job or a StatefulSet.
pub fn is_script_for(pod: &Value) -> bool {
    let Some(indexes) = pod
        .annotation("sim.skeg.dev/indexes")
        .and_then(parse_indexes)
    else {
        return true;
    };
    let in_job = pod.label("batch.kubernetes.io/job-completion-index");
    let index = in_job.or(pod.label("apps.kubernetes.io/pod-index"));
    let index = index.and_then(|index| index.parse().ok());
    index.is_some_and(|index| indexes.contains(&index))
}

/// Reads numbers that are separated by commas.
pub fn parse_indexes(text: &str) -> Option<Vec<u32>> {
    text.split(',').map(|it| it.trim().parse().ok()).collect()
}

fn annotation<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let text = pod.annotation(&format!("sim.skeg.dev/{name}"));
    text.filter(|_| is_script_for(pod))
}

/// A container's own log, or else the one for all of its pod's containers.
pub fn log<'a>(pod: &'a Value, container: &str) -> Option<&'a str> {
    annotation(pod, &format!("log.{container}")).or_else(|| annotation(pod, "log"))
}

/// The first answer that fits a command.
pub fn exec_answer(pod: &Value, container: &str, command: &[&str]) -> Option<ExecAnswer> {
    let line = command.join(" ");
    let words: Vec<_> = line.split_whitespace().collect();
    let answers = parse_exec(annotation(pod, "exec")?).ok()?;
    answers.into_iter().find(|answer| {
        let start: Vec<_> = answer.command.split_whitespace().collect();
        words.starts_with(&start) && ["", container].contains(&answer.container.as_str())
    })
}

/// Reads a list of answers, in JSON or YAML.
pub fn parse_exec(text: &str) -> Result<Vec<ExecAnswer>, InvalidAnswer> {
    let list = yaml::parse(text.as_bytes()).or(Err(InvalidAnswer::Exec))?;
    let answers: Option<Vec<_>> = list.items().iter().map(read_exec_answer).collect();
    let answers = answers.filter(|answers| !answers.is_empty());
    answers.ok_or(InvalidAnswer::Exec)
}

fn read_exec_answer(item: &Value) -> Option<ExecAnswer> {
    let mut fields = item.as_map()?.keys();
    if !fields.all(|field| EXEC_FIELDS.contains(&field)) {
        return None;
    }
    let text = |field: &str| match &item[field] {
        Value::Null => Some(String::new()),
        value => value.as_str().map(str::to_owned),
    };
    let exit_code = match &item["exitCode"] {
        Value::Null => 0,
        code => code.as_int()?.try_into().ok()?,
    };
    Some(ExecAnswer {
        command: text("command")?,
        container: text("container")?,
        stdout: text("stdout")?,
        stderr: text("stderr")?,
        exit_code,
    })
}

/// How much of a resource each container of a pod uses.
pub fn usage(pod: &Value, resource: &str) -> Option<Quantity> {
    let mut amounts = parse_usage(annotation(pod, "usage")?).ok()?.into_iter();
    amounts.find_map(|(name, amount)| (name == resource).then_some(amount))
}

/// Reads the name and the amount of each resource.
pub fn parse_usage(text: &str) -> Result<Vec<(&str, Quantity)>, InvalidAnswer> {
    let amounts = text.split(',').map(|pair| {
        let (name, amount) = pair.split_once('=')?;
        let amount: Quantity = amount.trim().parse().ok()?;
        let is_valid = matches!(name.trim(), "cpu" | "memory") && amount.millis() >= 0;
        is_valid.then_some((name.trim(), amount))
    });
    amounts.collect::<Option<_>>().ok_or(InvalidAnswer::Usage)
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn the_first_answer_whose_words_start_the_command_counts() {
        let answers = "- {command: psql -c, container: db, stdout: rows}\n\
                       - {command: psql, exitCode: 2}";
        let pod = value!({"metadata": {"annotations": {"sim.skeg.dev/exec": answers}}});
        let answer = |container, command: &[&str]| {
            exec_answer(&pod, container, command).map(|it| (it.stdout, it.exit_code))
        };
        assert_eq!(answer("db", &["psql", "-c", "x"]), Some(("rows".into(), 0)));
        assert_eq!(answer("proxy", &["psql", "-c"]), Some((String::new(), 2)));
        assert_eq!(answer("db", &["psqlx"]), None);
    }

    #[test]
    fn other_forms_are_refused() {
        for text in [
            "",
            "ls",
            "[ls]",
            "[{out: a}]",
            "[{stdout: 1}]",
            "[{exitCode: 256}]",
        ] {
            assert_eq!(parse_exec(text), Err(InvalidAnswer::Exec), "{text}");
        }
        for text in ["", "cpu", "cpu=lots", "cpu=-1", "gpu=1"] {
            assert_eq!(parse_usage(text), Err(InvalidAnswer::Usage), "{text}");
        }
    }
}
