//! What the program tells people, log collectors, shells and systemd.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use skeg_object::{Value, json};
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, Client};
use crate::server::{first_line, signal, skeg, up};

fn json_lines(log: &[u8]) -> Vec<Value> {
    log.split_inclusive(|&byte| byte == b'\n')
        .map(|line| json::parse(line).unwrap())
        .collect()
}

/// What a cluster logs from its start, through one request, to its end.
fn log_of(flags: &[&str]) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let mut child = up(folder.path(), flags)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    first_line(&mut child);
    let kubeconfig = folder.path().join("kubeconfig");
    Client::new(&kubeconfig, Some(&kubeconfig))
        .get(CONFIG_MAPS)
        .expect(200);
    signal(&mut child, Signal::TERM);
    child.wait_with_output().unwrap().stderr
}

#[test]
fn a_cluster_says_only_that_it_is_ready() {
    let log = String::from_utf8(log_of(&["--nodes", "1"])).unwrap();
    assert!(
        log.starts_with("Skeg is ready at https://127.0.0.1:") && log.lines().count() == 1,
        "{log}"
    );
}

#[test]
fn as_json_every_line_is_an_object() {
    let lines = json_lines(&log_of(&[
        "--api-only",
        "--log-format",
        "json",
        "--verbose",
        "--profiling",
    ]));
    for (level, words) in [
        ("WARN", "--profiling has no effect"),
        ("INFO", "Skeg is ready"),
        ("DEBUG", CONFIG_MAPS),
    ] {
        let is_it = |line: &Value| line["level"] == level && line.to_string().contains(words);
        assert!(lines.iter().any(is_it), "{words} is not in {lines:?}");
    }
    let refusal = skeg()
        .args(["apiserver", "--logging-format=json"])
        .output()
        .unwrap()
        .stderr;
    let [refusal] = &json_lines(&refusal)[..] else {
        panic!("{refusal:?}")
    };
    assert!(
        refusal["level"] == "ERROR" && refusal["message"].to_string().contains("--data-dir"),
        "{refusal}"
    );
}

#[test]
fn no_color_wins_in_help_errors_and_reports() {
    for words in [
        &["--help"][..],
        &["up", "--nonsense"],
        &["check", "--offline", "-f", "-"],
    ] {
        let has_color = |variable: &str| {
            let mut manifest = Command::new("echo");
            let manifest = manifest
                .arg("{apiVersion: v1, kind: Nonsense, metadata: {name: a}}")
                .stdout(Stdio::piped());
            let mut command = skeg();
            command
                .args(words)
                .env_clear()
                .env("CLICOLOR_FORCE", "1")
                .env(variable, "1");
            let mut manifest = manifest.spawn().unwrap();
            let output = command
                .stdin(manifest.stdout.take().unwrap())
                .output()
                .unwrap();
            manifest.wait().unwrap();
            [output.stdout, output.stderr].concat().contains(&0x1b)
        };
        assert_eq!(
            [has_color("CLICOLOR"), has_color("NO_COLOR")],
            [true, false],
            "{words:?}"
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(skeg reh) COMP_CWORD=1; _skeg skeg reh skeg; echo "${COMPREPLY[@]}"
        COMP_WORDS=(skeg up --api-o) COMP_CWORD=2; _skeg skeg --api-o up; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash")
        .args(["-c", script])
        .arg(skeg().get_program())
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "rehearse\n--api-only\n"
    );
}

#[test]
fn systemd_is_told_once_requests_are_served() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("notify");
    let data = folder.path().join("data");
    let systemd = UnixDatagram::bind(&socket).unwrap();
    systemd
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut command = up(&data, &["--api-only"]);
    let mut child = command
        .env("NOTIFY_SOCKET", &socket)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let mut message = [0; 64];
    let told = systemd.recv(&mut message).map(|length| &message[..length]);
    let is_ready = told.is_ok()
        && Client::new(&data.join("kubeconfig"), None)
            .try_send("GET", "/readyz", "")
            .is_ok();
    signal(&mut child, Signal::TERM);
    assert_eq!((told.unwrap(), is_ready), (&b"READY=1\n"[..], true));
}
