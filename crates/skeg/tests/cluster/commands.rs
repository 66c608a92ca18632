//! `skeg up` and `skeg run`: how they start, refuse and stop.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use skeg_object::value;
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, eventually};
use crate::server::{Server, first_line, signal, skeg, up};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path)
            .into_iter()
            .chain([(path, Vec::new())])
            .collect(),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    };
    entries.flat_map(read).collect()
}

#[track_caller]
pub(crate) fn assert_refused(mut command: Command, watched: &Path, cause: &str) {
    let before = contents(watched);
    let output = command.output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), complaint.lines().count()),
        (Some(1), 1),
        "{complaint}"
    );
    assert!(complaint.contains(cause), "{complaint}");
    assert!(before == contents(watched), "the folder was changed");
}

#[test]
fn up_prints_a_line_that_a_shell_can_run_and_keeps_the_kubeconfig_private() {
    let server = Server::start();
    let script = format!("{}printf %s \"$KUBECONFIG\"", server.announcement);
    let exported = Command::new("sh")
        .args(["-c", &script])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        Path::new(&String::from_utf8(exported).unwrap()),
        server.kubeconfig()
    );
    assert_eq!(
        fs::metadata(server.kubeconfig())
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn a_signal_ends_the_watches_and_the_server_cleanly_and_a_restart_changes_no_object() {
    let mut server = Server::start();
    server
        .admin()
        .create(CONFIG_MAPS, value!({"metadata": {"name": "a"}}));
    let everything = |server: &Server| {
        [
            CONFIG_MAPS,
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        ]
        .map(|path| server.admin().get(path).expect(200).remove("items"))
    };
    let before = everything(&server);
    for with in [Signal::INT, Signal::TERM] {
        let mut events = server.admin().watch(&format!("{CONFIG_MAPS}?watch=1"));
        assert_eq!(events.next().unwrap()["type"], "ADDED");
        assert!(server.stop(with).success());
        assert_eq!(events.next(), None);
        server.resume();
        assert_eq!(everything(&server), before);
    }
}

#[test]
fn a_folder_that_is_locked_or_damaged_is_refused_and_left_alone() {
    let mut server = Server::start();
    // This is the last thing that a new server writes.
    let default_range = "/apis/networking.k8s.io/v1/servicecidrs/kubernetes";
    eventually(|| {
        let range = server.admin().get(default_range).expect(200);
        match range["status"]["conditions"].items() {
            [] => Err("the default ServiceCIDR is not ready".to_owned()),
            _ => Ok(()),
        }
    })
    .unwrap();
    assert_refused(
        up(server.data_dir(), &[]),
        server.data_dir(),
        "in use by another process",
    );
    server.stop(Signal::TERM);
    for name in ["ca.key", "sa.key", "ca.crt", "admin.pem"] {
        let file = server.data_dir().join("pki").join(name);
        let whole = fs::read(&file).unwrap();
        fs::write(&file, "junk").unwrap();
        assert_refused(up(server.data_dir(), &[]), server.data_dir(), name);
        fs::write(&file, whole).unwrap();
    }
    let file = server.data_dir().join("store.redb");
    let mut bytes = fs::read(&file).unwrap();
    for byte in bytes.iter_mut().skip(4096).step_by(512) {
        *byte ^= 0xff;
    }
    fs::write(&file, bytes).unwrap();
    assert_refused(up(server.data_dir(), &[]), server.data_dir(), "damaged");
}

#[test]
fn a_start_that_cannot_work_makes_no_folder() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("data");
    let file = parent.path().join("file");
    fs::write(&file, "a token alone\n").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();

    assert_refused(
        up(&file.join("data"), &[]),
        parent.path(),
        "Not a directory",
    );
    let cases: [(&[&str], &str); 5] = [
        (&["--secure-port", &port], "Address already in use"),
        (&["--token-auth-file", file.to_str().unwrap()], "line 1"),
        (
            &["--enable-admission-plugins", "Priority,Nonsense"],
            "no admission plugin \"Nonsense\"",
        ),
        (
            &["--enable-admission-plugins", "EventRateLimit"],
            "needs its settings in --admission-control-config-file",
        ),
        (
            &[
                "--enable-admission-plugins",
                "Priority",
                "--disable-admission-plugins",
                "Priority",
            ],
            "both",
        ),
    ];
    for (flags, cause) in cases {
        assert_refused(up(&folder, flags), parent.path(), cause);
    }
}

#[test]
fn a_disabled_admission_plugin_does_not_run() {
    let pod = value!({
        "metadata": {"name": "a"},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    let server = Server::with(&[
        "--disable-admission-plugins",
        "ServiceAccount,DefaultTolerationSeconds",
    ]);
    let spec = &server
        .admin()
        .create("/api/v1/namespaces/default/pods", pod)["spec"];
    assert_eq!(
        [
            &spec["serviceAccountName"],
            &spec["tolerations"],
            &spec["priority"]
        ],
        [&value!(null), &value!(null), &value!(0)]
    );
}

fn run(temporary: &TempDir, command: &[&str]) -> Command {
    let mut run = skeg();
    run.args(["run", "--"])
        .args(command)
        .env("TMPDIR", temporary.path())
        .current_dir(temporary.path());
    run
}

#[test]
fn run_passes_on_the_exit_status_and_leaves_nothing_behind() {
    let temporary = TempDir::new().unwrap();
    let cases: [(&[&str], i32); 4] = [
        (&["sh", "-c", "grep -q server: \"$KUBECONFIG\""], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["sh", "-c", "kill -KILL $$"], 137),
        (&["no-such-program"], 127),
    ];
    for (command, code) in cases {
        assert_eq!(
            run(&temporary, command).output().unwrap().status.code(),
            Some(code),
            "{command:?}"
        );
        assert_eq!(contents(temporary.path()), BTreeMap::new());
    }
}

#[test]
fn run_passes_on_signals_and_serves_until_the_command_ends() {
    let temporary = TempDir::new().unwrap();
    let script = "trap 'exit 7' TERM; echo \"$KUBECONFIG\"; while :; do sleep 0.01; done";
    let mut child = run(&temporary, &["sh", "-c", script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let kubeconfig = PathBuf::from(first_line(&mut child).trim_end());
    crate::client::Client::new(&kubeconfig, Some(&kubeconfig))
        .create(CONFIG_MAPS, value!({"metadata": {"name": "a"}}));
    assert_eq!(signal(&mut child, Signal::TERM).code(), Some(7));
    assert_eq!(contents(temporary.path()), BTreeMap::new());
}
