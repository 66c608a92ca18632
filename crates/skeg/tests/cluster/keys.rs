//! Who can get at a cluster's own keys, and what those are good for.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, Issuer, KeyPair};
use rustix::process::Signal;
use skeg_object::users::KUBELET_CLIENTS;
use skeg_object::{Time, value};
use skeg_pki::ClusterPki;
use skeg_schema::Bytes;

use crate::client::{Client, holds};
use crate::server::{Server, first_line, signal, skeg, up};

fn git(folder: &Path, words: &str) -> String {
    let mut command = Command::new("git");
    let output = command
        .current_dir(folder)
        .args(["-c", "core.excludesFile=/dev/null"])
        .args(words.split(' '));
    let output = output.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn git_picks_up_a_projects_files_and_none_of_the_clusters() {
    let project = tempfile::tempdir().unwrap();
    let project = project.path();
    fs::write(project.join(".gitignore"), "*.log").unwrap();
    fs::write(project.join("app.yaml"), "").unwrap();
    git(project, "init");
    for (folder, flags) in [(".skeg", &[][..]), (".", &["--cert-dir", "certs"])] {
        let mut command = up(Path::new(folder), flags);
        let mut child = command
            .current_dir(project)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        first_line(&mut child);
        signal(&mut child, Signal::KILL);
    }
    let snapshots = tempfile::tempdir().unwrap();
    for words in [&["save"][..], &["restore", "--data-dir", "restored"]] {
        let output = skeg()
            .current_dir(project)
            .env("KUBECONFIG", "absent")
            .arg("snapshot")
            .args(words)
            .arg(snapshots.path().join("a"))
            .output();
        assert!(output.unwrap().status.success());
    }
    git(project, "add -A");
    assert_eq!(
        git(project, "ls-files"),
        ".gitignore\napp.yaml\ncerts/apiserver.crt\n"
    );
    assert!(
        fs::read_to_string(project.join(".gitignore"))
            .unwrap()
            .starts_with("*.log\n")
    );
}

#[test]
fn a_start_makes_a_carelessly_copied_folder_private() {
    let mut server = Server::start();
    server.stop(Signal::TERM);
    assert!(
        Command::new("chmod")
            .args(["-R", "a+rwX"])
            .arg(server.data_dir())
            .status()
            .unwrap()
            .success()
    );
    server.resume();
    for name in [
        "kubeconfig",
        "store.redb",
        "pki",
        "pki/ca.key",
        "pki/sa.key",
        "pki/admin.pem",
        "pki/front-proxy-ca.pem",
    ] {
        let mode = fs::metadata(server.data_dir().join(name))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}

#[test]
fn the_certificate_for_kubelets_opens_their_api_and_nothing_else() {
    // Without RBAC, no binding could allow it.
    let server = Server::with(&["--authorization-mode", "Node"]);
    let credential = ClusterPki::open(&server.data_dir().join("pki"), &[])
        .unwrap()
        .kubelet_client;
    let user = value!({
        "client-certificate-data": (Bytes::encode(credential.certificate.as_bytes())),
        "client-key-data": (Bytes::encode(credential.key.as_bytes())),
    });
    let file = server.data_dir().join("kubelet-client");
    fs::write(&file, value!({"users": [{"user": user}]}).to_string()).unwrap();
    let client = Client::new(&server.kubeconfig(), Some(&file));
    assert_eq!(
        ["/api/v1/secrets", "/api/v1/nodes"].map(|path| client.get(path).code),
        [403; 2]
    );
    assert_eq!(client.get("/api/v1/nodes/absent/proxy/healthz").code, 404);

    for (group, subresource, is_allowed) in [
        (KUBELET_CLIENTS, "log", true),
        (KUBELET_CLIENTS, "status", false),
        ("others", "log", false),
    ] {
        let asked = value!({
            "verb": "get",
            "resource": "nodes",
            "subresource": subresource,
            "name": "worker",
        });
        let spec = value!({
            "user": "kube-apiserver-kubelet-client",
            "groups": [group],
            "resourceAttributes": asked,
        });
        let review = server.admin().create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            value!({"spec": spec}),
        );
        assert_eq!(
            review["status"]["allowed"].as_bool(),
            Some(is_allowed),
            "{group} {subresource}"
        );
    }
}

#[test]
fn a_metric_tells_when_each_certificate_expires() {
    let server = Server::start();
    let page = server.admin().get("/metrics").text();
    let series = page
        .lines()
        .filter_map(|line| line.strip_prefix("skeg_certificate_expiration_timestamp_seconds"));
    let mut years_left = Vec::new();
    for line in series {
        let (labels, end) = line.split_once(' ').unwrap();
        let years = (end.parse::<f64>().unwrap() - Time::now().unix() as f64) / (365.0 * 86_400.0);
        years_left.push(format!("{} {years:.0}", labels.split('"').nth(1).unwrap()));
    }
    let expected = "admin.pem 1, ca.crt 10, default-serving 1, front-proxy-ca.pem 10, front-proxy-client 1, \
        kubelet-client 1, serving.pem 1";
    assert_eq!(years_left.join(", "), expected);
}

#[test]
fn a_certificate_that_falls_due_while_the_server_runs_is_replaced() {
    const DAY: Duration = Duration::from_secs(86_400);
    let mut server = Server::start();
    server.stop(Signal::TERM);
    let pki = server.data_dir().join("pki");
    let read = |name| fs::read_to_string(pki.join(name)).unwrap();
    let issuer =
        Issuer::from_ca_cert_pem(&read("ca.crt"), KeyPair::from_pem(&read("ca.key")).unwrap())
            .unwrap();
    let names = "skeg-apiserver localhost 127.0.0.1 ::1 10.96.0.1 kubernetes kubernetes.default kubernetes.default.svc \
        kubernetes.default.svc.cluster.local";
    let mut params =
        CertificateParams::new(Vec::from_iter(names.split(' ').map(str::to_owned))).unwrap();
    params.not_after = (SystemTime::now() + 300 * DAY + Duration::from_secs(4)).into();
    let key = KeyPair::generate().unwrap();
    fs::write(
        pki.join("serving.pem"),
        params.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem(),
    )
    .unwrap();

    server.resume();
    let far_off = Time::now().unix() as f64 + (360 * DAY).as_secs_f64();
    let is_renewed = || {
        let page = server.admin().get("/metrics").text();
        let shown = page
            .lines()
            .find(|line| line.contains("default-serving"))
            .unwrap();
        shown.split_once(' ').unwrap().1.parse::<f64>().unwrap() > far_off
    };
    holds(is_renewed).unwrap();
    assert_eq!(server.admin().get("/api").code, 200);
    assert!(!read("serving.pem").contains(&key.serialize_pem()));
}
