//! Logs, sessions and proxies, with a mock kubelet. The `nodes` suite of xtask has real ones.

pub(crate) mod kubelet;
mod sessions;

use std::io::Write;
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use skeg_object::{Value, value};
use skeg_pki::Credential;
use tokio_tungstenite::tungstenite::WebSocket;
use tokio_tungstenite::tungstenite::protocol::Role;

use self::kubelet::{Kubelet, PATIENCE, chain_and_key, read_head, roots};
use crate::client::{Client, eventually};
use crate::server::{Server, up};

const PODS: &str = "/api/v1/namespaces/default/pods";
/// The key is the example of RFC 6455.
const WEBSOCKET: &str = "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// A cluster whose node `real` is the mock.
struct Rig {
    server: Server,
    admin: Client,
    kubelet: Kubelet,
    kubeconfig: Value,
}

fn certificate() -> Credential {
    Credential::self_signed(&["127.0.0.1".to_owned()]).unwrap()
}

fn decoded(data: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(data.text()).unwrap()
}

impl Rig {
    fn start(pods: &[&str]) -> Self {
        Self::with(&[], &certificate(), pods)
    }

    fn with(flags: &[&str], serving: &Credential, pods: &[&str]) -> Self {
        let server =
            Server::with(&[&["--disable-admission-plugins=ServiceAccount"], flags].concat());
        let kubeconfig =
            skeg_schema::yaml::parse(&std::fs::read(server.kubeconfig()).unwrap()).unwrap();
        let kubelet = Kubelet::start(
            serving,
            &decoded(&kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]),
        );
        let rig = Self {
            admin: server.admin(),
            server,
            kubelet,
            kubeconfig,
        };
        rig.add_node(value!({"name": "real"}));
        for pod in pods.iter() {
            rig.add_pod(pod, "real");
        }
        rig
    }

    fn add_node(&self, metadata: Value) {
        let status = value!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": (self.kubelet.port)}},
        });
        self.admin.create(
            "/api/v1/nodes",
            value!({"metadata": metadata, "status": status}),
        );
    }

    fn add_pod(&self, name: &str, node: &str) {
        let spec = value!({"nodeName": node, "containers": [{"name": "main", "image": "i"}]});
        self.admin
            .create(PODS, value!({"metadata": {"name": name}, "spec": spec}));
    }

    /// The head of the answer, and the connection after it.
    fn upgrade(&self, method: &str, path: &str, headers: &str) -> (String, Stream) {
        let cluster = &self.kubeconfig["clusters"][0]["cluster"];
        let user = &self.kubeconfig["users"][0]["user"];
        let (chain, key) = chain_and_key(
            &decoded(&user["client-certificate-data"]),
            &decoded(&user["client-key-data"]),
        );
        let tls = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = tls
            .unwrap()
            .with_root_certificates(roots(&decoded(&cluster["certificate-authority-data"])));
        let tls = tls.with_client_auth_cert(chain, key).unwrap().into();
        let socket =
            TcpStream::connect(cluster["server"].text().trim_start_matches("https://")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut stream = Stream::new(
            ClientConnection::new(tls, "127.0.0.1".try_into().unwrap()).unwrap(),
            socket,
        );
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: skeg\r\nConnection: Upgrade, X-Hop\r\n{headers}\r\n\r\n")
            .unwrap();
        (read_head(&mut stream).unwrap(), stream)
    }

    #[track_caller]
    fn websocket(&self, path: &str, protocol: &str, headers: &str) -> WebSocket<Stream> {
        let (head, stream) = self.upgrade(
            "GET",
            path,
            &format!("{headers}{WEBSOCKET}\r\nSec-WebSocket-Protocol: {protocol}, other"),
        );
        assert!(
            head.starts_with("HTTP/1.1 101") && head.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="),
            "{head}"
        );
        assert!(
            head.contains(&format!("sec-websocket-protocol: {protocol}\r\n")),
            "{head}"
        );
        WebSocket::from_raw_socket(stream, Role::Client, None)
    }

    /// Each row is a path, and the code and a part of the message of its Status.
    #[track_caller]
    fn refuses(&self, base: &str, rows: &[(&str, u16, &str)]) {
        for (path, code, message) in rows {
            let status = self.admin.get(&format!("{base}/{path}")).expect(*code);
            assert!(
                status["message"].text().contains(message),
                "{path}: {status}"
            );
        }
    }
}

#[test]
fn the_options_of_a_log_reach_the_kubelet_over_a_connection_that_is_kept() {
    let rig = Rig::start(&["web"]);
    for (asked, passed) in [
        ("", ""),
        ("?container=main&follow=false&other=1", ""),
        (
            "?previous=1&timestamps=true&sinceSeconds=5",
            "?previous=true&timestamps=true&sinceSeconds=5",
        ),
        ("?tailLines=0&limitBytes=9", "?tailLines=0&limitBytes=9"),
        (
            "?sinceTime=2025-01-02T04:04:05%2B01:00",
            "?sinceTime=2025-01-02T03%3A04%3A05Z",
        ),
    ] {
        let answer = rig
            .admin
            .with("Accept", "text/plain")
            .get(&format!("{PODS}/web/log{asked}"));
        assert_eq!(
            (
                answer.code,
                &*answer.header("content-type"),
                &*answer.text()
            ),
            (200, "text/plain", "line\n")
        );
        let (_, head) = rig.kubelet.next_request();
        assert!(
            head.starts_with(&format!("GET /containerLogs/default/web/main{passed} ")),
            "{head}"
        );
    }
    let connection = || {
        (
            rig.admin.get(&format!("{PODS}/web/log")),
            rig.kubelet.next_request().0,
        )
            .1
    };
    eventually(|| {
        (connection() == connection())
            .then_some(())
            .ok_or("no connection is used twice".into())
    })
    .unwrap();
}

#[test]
fn a_request_that_cannot_be_served_is_refused_before_a_kubelet_is_asked() {
    let rig = Rig::start(&["web"]);
    rig.add_node(value!({"name": "fake", "annotations": {"sim.skeg.dev/node": "true"}}));
    rig.admin
        .create("/api/v1/nodes", value!({"metadata": {"name": "bare"}}));
    for (pod, node) in [
        ("waiting", ""),
        ("lost", "gone"),
        ("pretend", "fake"),
        ("hidden", "bare"),
    ] {
        rig.add_pod(pod, node);
    }
    let two = value!([{"name": "a", "image": "i"}, {"name": "b", "image": "i"}]);
    rig.admin.create(
        PODS,
        value!({"metadata": {"name": "two"}, "spec": {"containers": two}}),
    );
    rig.refuses(
        PODS,
        &[
            ("absent/log", 404, r#"pods "absent" not found"#),
            ("lost/log", 404, r#"nodes "gone" not found"#),
            ("hidden/log", 500, "no preferred addresses found"),
            (
                "two/log",
                400,
                "a container name must be specified for pod two, choose one of: [a b]",
            ),
            (
                "web/log?container=../x",
                400,
                "container ../x is not valid for pod web",
            ),
            (
                "waiting/attach",
                400,
                "pod waiting does not have a host assigned",
            ),
            (
                "pretend/exec",
                400,
                "pod pretend is on the simulated node fake",
            ),
            (
                "pretend/portforward",
                400,
                "pod pretend is on the simulated node fake",
            ),
            (
                "pretend/proxy/",
                400,
                "pod pretend is on the simulated node fake",
            ),
        ],
    );
    assert_eq!(rig.admin.get(&format!("{PODS}/waiting/log")).code, 204);
    let line = rig
        .admin
        .get(&format!("{PODS}/pretend/log?follow=true"))
        .text();
    assert_eq!(
        line,
        "pod pretend is on the simulated node fake, so container main has no log\n"
    );
    assert_eq!(
        rig.server.stranger().get(&format!("{PODS}/web/log")).code,
        403
    );
    assert!(!rig.kubelet.was_asked());
}

#[test]
fn invalid_options_are_refused_before_a_kubelet_is_asked() {
    let rig = Rig::start(&["web"]);
    rig.refuses(
        PODS,
        &[
            (
                "web/log?tailLines=-1",
                422,
                r#"PodLogOptions "web" is invalid: tailLines: Invalid value: -1"#,
            ),
            (
                "web/log?limitBytes=0",
                422,
                "limitBytes: Invalid value: 0: must be greater than 0",
            ),
            (
                "web/log?sinceSeconds=0",
                422,
                "sinceSeconds: Invalid value: 0",
            ),
            (
                "web/log?sinceSeconds=1&sinceTime=2025-01-02T03:04:05Z",
                422,
                "[]: Forbidden: at most one of",
            ),
            (
                "web/log?stream=Stdout",
                422,
                "stream: Forbidden: may not be specified",
            ),
            (
                "web/log?tailLines=many",
                400,
                "tailLines must be an integer",
            ),
            ("web/log?sinceTime=noon", 400, "noon"),
            ("web/exec?command=ls", 400, "Upgrade request required"),
            ("web/exec?dryRun=All", 400, "dryRun is not supported"),
            (
                "web/portforward?ports=80,http",
                400,
                "ports must be an integer",
            ),
        ],
    );
    assert!(!rig.kubelet.was_asked());
}

#[test]
fn a_proxy_leads_only_to_routable_addresses_and_to_a_services_own_pods() {
    let rig = Rig::start(&["web"]);
    let base = "/api/v1/namespaces/default";
    rig.admin.merge(
        &format!("{PODS}/web/status"),
        value!({"status": {"podIP": "127.0.0.1"}}),
    );
    let service =
        value!({"metadata": {"name": "web"}, "spec": {"ports": [{"name": "http", "port": 80}]}});
    rig.admin.create(&format!("{base}/services"), service);
    let port = rig.kubelet.port;
    rig.refuses(
        "/api/v1",
        &[
            ("nodes/real/proxy/pods", 400, "address not allowed"),
            (
                &format!("nodes/real:0{port}/proxy/"),
                400,
                "address not allowed",
            ),
            ("nodes/real:http/proxy/", 400, "is not the number of a port"),
            (
                "nodes/ftp:real:1/proxy/",
                400,
                r#"invalid node request "ftp:real:1""#,
            ),
            (
                &format!("namespaces/default/pods/https:web:{port}/proxy/"),
                400,
                "address not allowed",
            ),
            (
                "namespaces/default/services/web:81/proxy/",
                503,
                r#"no service port 81 found for service "web""#,
            ),
            (
                "namespaces/default/services/web:80/proxy/",
                404,
                r#"services "web" not found"#,
            ),
        ],
    );
    rig.admin.create(
        &format!("{base}/endpoints"),
        value!({"metadata": {"name": "web"}}),
    );
    rig.refuses(
        base,
        &[(
            "services/web:http/proxy/",
            503,
            r#"no endpoints available for service "web""#,
        )],
    );
    for (method, code) in [("OPTIONS", 400), ("TRACE", 405)] {
        assert_eq!(
            rig.admin
                .send(method, &format!("{PODS}/web:{port}/proxy/"), "")
                .code,
            code
        );
    }
    assert!(!rig.kubelet.was_asked());
}

#[test]
fn a_kubelets_refusal_of_a_log_becomes_a_status() {
    Rig::start(&[
        "answers-400",
        "answers-401",
        "answers-404",
        "answers-500",
        "answers-302",
    ])
    .refuses(
        PODS,
        &[
            ("answers-400/log", 400, "why"),
            (
                "answers-401/log",
                401,
                "to provide credentials ( pods/log answers-401)",
            ),
            (
                "answers-404/log",
                404,
                "could not find the requested resource ( pods/log answers-404)",
            ),
            ("answers-500/log", 500, "Internal error occurred: why"),
            ("answers-302/log", 500, "redirects forbidden"),
        ],
    );
}

#[test]
fn a_kubelet_must_have_a_certificate_of_the_named_authority_as_that_is_now() {
    let folder = tempfile::tempdir().unwrap();
    let own = certificate();
    let path = folder.path().join("ca.crt");
    std::fs::write(&path, certificate().certificate).unwrap();
    let rig = Rig::with(
        &["--kubelet-certificate-authority", path.to_str().unwrap()],
        &own,
        &["web"],
    );
    rig.refuses(PODS, &[("web/log", 500, "invalid peer certificate")]);
    assert!(!rig.kubelet.was_asked());
    assert_eq!(
        rig.admin
            .get(&format!("{PODS}/web/log?insecureSkipTLSVerifyBackend=true"))
            .text(),
        "line\n"
    );
    rig.refuses(PODS, &[("web/log", 500, "invalid peer certificate")]);

    std::fs::write(
        &path,
        format!("\u{feff}{}", own.certificate.replace('\n', "\r\n")),
    )
    .unwrap();
    eventually(|| {
        Some(rig.admin.get(&format!("{PODS}/web/log")).text())
            .filter(|it| it != "line\n")
            .map_or(Ok(()), Err)
    })
    .unwrap();
}

#[test]
fn the_flags_choose_the_address_and_replace_the_client_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate_file, key] = ["crt", "key"].map(|name| folder.path().join(name));
    certificate().save(&certificate_file, &key).unwrap();
    let [certificate_file, key] = [&certificate_file, &key].map(|path| path.to_str().unwrap());
    for (flags, why) in [
        (
            &[
                "--kubelet-client-certificate",
                certificate_file,
                "--kubelet-client-key",
                key,
            ][..],
            "Get \"https://",
        ),
        (
            &["--kubelet-preferred-address-types", "ExternalIP"],
            "known addresses: [{InternalIP 127.0.0.1}]",
        ),
    ] {
        let rig = Rig::with(flags, &certificate(), &["web"]);
        rig.refuses(PODS, &[("web/log", 500, why)]);
        assert!(!rig.kubelet.was_asked());
    }
}

#[test]
fn a_wrong_file_for_kubelets_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        certificate()
            .save(
                &folder.path().join(format!("{name}.crt")),
                &folder.path().join(format!("{name}.key")),
            )
            .unwrap();
    }
    for (flags, complaint) in [
        (
            "certificate-authority=a.key",
            "--kubelet-certificate-authority: a.key: it holds no certificate",
        ),
        (
            "client-certificate=a.crt",
            "--kubelet-client-certificate: it needs --kubelet-client-key",
        ),
        (
            "client-certificate=a.crt client-key=absent",
            "--kubelet-client-key: absent: No such file",
        ),
        (
            "client-certificate=a.crt client-key=b.key",
            "--kubelet-client-certificate: a.crt: with b.key: ",
        ),
    ] {
        let flags = flags.split(' ').map(|flag| format!("--kubelet-{flag}"));
        let output = up("data".as_ref(), &[])
            .args(flags)
            .current_dir(&folder)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(complaint),
            "{said}"
        );
        assert!(!folder.path().join("data").exists());
    }
}
