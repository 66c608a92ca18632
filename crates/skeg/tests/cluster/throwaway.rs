//! What a throwaway cluster offers to tests: checkpoints, forks, faults, its clock and its report.

mod checkpoints;
mod clock;
mod faults;
mod report;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Output, Stdio};

use skeg_object::{Value, json, value};

use crate::client::{CONFIG_MAPS, Client};
use crate::server::{Server, first_line, skeg};

/// A `skeg run` whose command waits. It ends when this is dropped, as its input then closes.
struct Run {
    child: Child,
    test_kubeconfig: PathBuf,
}

impl Run {
    fn start(flags: &[&str]) -> Self {
        let script = r#"echo "$SKEG_TEST_KUBECONFIG"; read code; exit "${code:-0}""#;
        let mut command = skeg();
        command
            .arg("run")
            .args(flags)
            .args(["--", "sh", "-c", script]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let test_kubeconfig = first_line(&mut child).trim_end().into();
        Self {
            child,
            test_kubeconfig,
        }
    }

    fn kubeconfig(&self) -> PathBuf {
        self.test_kubeconfig.with_file_name("kubeconfig")
    }

    /// The administrator, who gets faults.
    fn operator(&self) -> Client {
        Client::new(&self.kubeconfig(), Some(&self.kubeconfig()))
    }

    fn tester(&self) -> Client {
        tester(&self.test_kubeconfig)
    }

    /// Runs one of Skeg's commands against the cluster.
    fn command(&self, arguments: &[&str]) -> Output {
        let mut command = skeg();
        command.args(arguments).env("KUBECONFIG", self.kubeconfig());
        command.output().unwrap()
    }

    #[track_caller]
    fn succeeds(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes the command exit with `code`, and returns what Skeg has printed.
    fn finish(mut self, code: i32) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{code}").unwrap();
        let output = self.child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        String::from_utf8(output.stderr).unwrap()
    }
}

fn tester(test_kubeconfig: &Path) -> Client {
    let config = json::parse(&fs::read(test_kubeconfig).unwrap()).unwrap();
    Client::new(test_kubeconfig, None).bearing(config["users"][0]["user"]["token"].text())
}

fn named(name: &str) -> Value {
    value!({"metadata": {"name": name}})
}

fn config_maps(client: &Client) -> Vec<String> {
    let list = client.get(CONFIG_MAPS).expect(200);
    let names = list["items"].items().iter().map(|it| it.name().to_owned());
    names.filter(|name| name != "kube-root-ca.crt").collect()
}

const ROUTES: [(&str, &str); 7] = [
    ("PUT", "/skeg/v1/checkpoints/a"),
    ("POST", "/skeg/v1/checkpoints/a/reset"),
    ("POST", "/skeg/v1/checkpoints/a/fork"),
    ("POST", "/skeg/v1/fork"),
    ("POST", "/skeg/v1/stop"),
    ("POST", "/skeg/v1/clock"),
    ("POST", "/skeg/v1/faults"),
];

#[test]
fn only_an_administrator_may_control_a_cluster() {
    let run = Run::start(&["--api-only"]);
    let anonymous = Client::new(&run.kubeconfig(), None);
    let user = run.operator().with("Impersonate-User", "jane");
    for (method, path) in ROUTES {
        assert_eq!(anonymous.send(method, path, "").code, 403, "{path}");
        assert_eq!(user.send(method, path, "").code, 403, "{path}");
        assert_eq!(anonymous.bearing("guess").send(method, path, "").code, 401);
    }
}

#[test]
fn a_cluster_with_a_data_folder_cannot_be_controlled() {
    let mut server = Server::start();
    for (method, path) in ROUTES {
        let refusal = server.admin().send(method, path, "").expect(404);
        assert!(refusal["message"].text().starts_with("only a throwaway"));
    }
    assert!(!server.data_dir().join("test-kubeconfig").exists());

    server.stop(rustix::process::Signal::TERM);
    let run = |words: &[&str]| {
        let mut command = skeg();
        command.arg("run").arg("--data-dir").arg(server.data_dir());
        let errors = command.args(words).output().unwrap().stderr;
        String::from_utf8(errors).unwrap()
    };
    let program = env!("CARGO_BIN_EXE_skeg");
    assert!(run(&["--", program, "checkpoint", "a"]).contains("only a throwaway"));
    assert!(run(&["--faults=1", "--", "true"]).contains("only for a cluster without"));
}
