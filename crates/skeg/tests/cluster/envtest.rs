//! The stand-ins of `skeg envtest`, started as envtest starts them.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::Signal;
use skeg_object::value;

use crate::apiserver::{Files, Running};
use crate::client::{CONFIG_MAPS, eventually};
use crate::commands::assert_refused;
use crate::server::{signal, skeg};

struct Plane {
    files: Files,
    etcd: Child,
    address: String,
}

fn fill(folder: &Path) -> Command {
    let mut command = skeg();
    command.arg("envtest").arg(folder);
    command
}

impl Plane {
    fn start() -> Self {
        let files = Files::new();
        assert!(
            fill(&files.path("my assets"))
                .output()
                .unwrap()
                .status
                .success()
        );
        // Below the ports that the system hands out, so that no other test takes it meanwhile.
        let free = || {
            TcpListener::bind(("127.0.0.1", fastrand::u16(20_000..30_000)))
                .and_then(|it| it.local_addr())
                .ok()
        };
        let address = std::iter::repeat_with(free)
            .flatten()
            .next()
            .unwrap()
            .to_string();
        let mut etcd = Command::new(files.path("my assets/etcd"));
        etcd.arg("--listen-peer-urls=http://127.0.0.1:0")
            .arg("--listen-client-urls")
            .arg(format!("http://{address}"));
        let etcd = etcd
            .args(["--unsafe-no-fsync", "-data-dir", "etcd"])
            .current_dir(files.path(""))
            .spawn()
            .unwrap();
        let health = || {
            let mut stream = TcpStream::connect(&address)?;
            let mut answer = String::new();
            stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
            stream
                .read_to_string(&mut answer)
                .map(|_| assert!(answer.ends_with(r#"{"health":"true"}"#), "{answer}"))
        };
        eventually(|| health().map_err(|error| error.to_string())).unwrap();
        Self {
            files,
            etcd,
            address,
        }
    }

    fn apiserver(&self, variables: &[(&str, &str)]) -> Command {
        let mut program = Command::new(self.files.path("my assets/kube-apiserver"));
        program.envs(variables.iter().copied());
        self.files.configure(
            program,
            &format!(
                "--etcd-servers=http://{} --authorization-mode=RBAC",
                self.address
            ),
        )
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        self.etcd.kill().and_then(|()| self.etcd.wait()).unwrap();
    }
}

#[test]
fn the_exports_name_the_stand_ins_and_a_kubectl_if_there_is_one() {
    let files = Files::new();
    let exported = |folder: &str| {
        let lines = String::from_utf8(
            fill(&files.path(folder))
                .env("PATH", files.path(""))
                .output()
                .unwrap()
                .stdout,
        );
        let script = lines.unwrap()
            + "cd \"$KUBEBUILDER_ASSETS\" && \"$TEST_ASSET_ETCD\" --help >/dev/null && \
               \"$TEST_ASSET_KUBE_APISERVER\" --help >/dev/null && cat \"${TEST_ASSET_KUBECTL:-/dev/null}\" && ls";
        String::from_utf8(
            Command::new("sh")
                .args(["-c", &script])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    assert_eq!(exported("it's here"), "etcd\nkube-apiserver\n");
    fs::write(files.path("kubectl"), "real\n").unwrap();
    assert_eq!(
        exported("it's here"),
        "real\netcd\nkube-apiserver\nkubectl\n"
    );
}

#[test]
fn a_real_program_is_never_overwritten() {
    let files = Files::new();
    fs::write(files.path("etcd"), "\x7fELF").unwrap();
    assert_refused(
        fill(&files.path("")),
        &files.path(""),
        "etcd: it is not a stand-in",
    );
}

#[test]
fn objects_lie_in_the_folder_of_etcd_and_outlast_the_api_server() {
    let mut plane = Plane::start();
    let mut server = Running::start(&plane.files, plane.apiserver(&[]));
    let created = server
        .admin
        .create(CONFIG_MAPS, value!({"metadata": {"name": "a"}}));
    assert!(signal(&mut server.child, Signal::TERM).success());
    let server = Running::start(&plane.files, plane.apiserver(&[]));
    assert_eq!(
        server.admin.get(&format!("{CONFIG_MAPS}/a")).expect(200),
        created
    );
    assert!(plane.files.path("etcd/skeg/store.redb").exists());
    assert!(signal(&mut plane.etcd, Signal::TERM).success());
    assert_refused(
        plane.apiserver(&[]),
        &plane.files.path("my assets"),
        "needs the etcd stand-in",
    );
}

#[test]
fn variables_bring_controllers_and_nodes() {
    let plane = Plane::start();
    for (variables, cause) in [
        (&[("SKEG_NODES", "many")][..], "SKEG_NODES: give a number"),
        (
            &[("SKEG_CONTROLLERS", "nonsense")],
            "SKEG_CONTROLLERS: there is no controller",
        ),
        (
            &[("SKEG_CONTROLLERS", "false"), ("SKEG_NODES", "1")],
            "need the controllers",
        ),
    ] {
        assert_refused(plane.apiserver(variables), &plane.files.path(""), cause);
    }
    let server = Running::start(&plane.files, plane.apiserver(&[("SKEG_NODES", "1")]));
    let template = value!({
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    });
    let spec = value!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    server.admin.create(
        deployments,
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );
    let is_ready = || {
        let status = &server.admin.get(&format!("{deployments}/a")).expect(200)["status"];
        (status["readyReplicas"] == value!(1))
            .then_some(())
            .ok_or_else(|| status.to_string())
    };
    eventually(is_ready).unwrap();
}
