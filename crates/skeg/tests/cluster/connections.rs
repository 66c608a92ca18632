//! What clients may do with their connections to the server.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use skeg_object::value;

use crate::client::{CONFIG_MAPS, Client};
use crate::credentials::whoami;
use crate::server::{Server, first_line, signal};

type Link = StreamOwned<ClientConnection, TcpStream>;

/// The HTTP/2 preface, with empty settings.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub(crate) fn address_of(data_dir: &Path) -> String {
    let config = skeg_schema::yaml::parse(&fs::read(data_dir.join("kubeconfig")).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["server"]
        .text()
        .replace("https://", "")
}

/// An anonymous connection that has completed its TLS handshake.
fn connect(data_dir: &Path, protocol: &str) -> Link {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(data_dir.join("pki/ca.crt")).unwrap())
        .unwrap();
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let mut config = builder
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let mut socket = TcpStream::connect(address_of(data_dir)).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut session =
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    session.complete_io(&mut socket).unwrap();
    StreamOwned::new(session, socket)
}

/// Starts the API server after a shell command, with its log in the file `log`.
fn start_after(shell: &str, data_dir: &Path, flags: &str) -> Child {
    let script =
        format!("{shell}; exec \"$0\" up --api-only --secure-port 0 --data-dir . {flags} 2>log");
    let mut command = Command::new("sh");
    command
        .current_dir(data_dir)
        .args(["-c", &script, env!("CARGO_BIN_EXE_skeg")]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    assert!(first_line(&mut child).starts_with("export "));
    child
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_be_bytes()[1..],
        &[kind, flags],
        &stream.to_be_bytes(),
        payload,
    ]
    .concat()
}

#[test]
fn idle_connections_at_the_hard_limit_of_files_cost_the_administrator_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = start_after("ulimit -n 128", folder.path(), "");
    let kubeconfig = folder.path().join("kubeconfig");
    let admin = || Client::new(&kubeconfig, Some(&kubeconfig));
    let mut watch = admin().watch(&format!("{CONFIG_MAPS}?watch=1"));
    let mut idle = Vec::new();
    for _ in 0..200 {
        let mut link = connect(folder.path(), "h2");
        link.write_all(PREFACE).unwrap();
        idle.push(link);
    }
    admin().create(CONFIG_MAPS, value!({"metadata": {"name": "served"}}));
    assert_eq!(watch.next().unwrap()["object"].name(), "served");
    signal(&mut child, Signal::KILL);
    assert!(
        fs::read_to_string(folder.path().join("log"))
            .unwrap()
            .contains("closing idle connections")
    );
}

#[test]
fn a_connection_that_agrees_on_http_2_and_stays_silent_is_closed() {
    let server = Server::start();
    let outcome = connect(server.data_dir(), "h2").read_to_end(&mut Vec::new());
    assert_eq!(
        outcome.unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
}

#[test]
fn cancelling_many_streams_at_once_spares_their_connection() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const GOAWAY: u8 = 7;
    const END_STREAM_AND_HEADERS: u8 = 5;
    const CANCEL: [u8; 4] = [0, 0, 0, 8];
    // GET https /livez, in HPACK.
    let get = |stream| {
        frame(
            HEADERS,
            END_STREAM_AND_HEADERS,
            stream,
            b"\x82\x87\x04\x06/livez\x01\x01a",
        )
    };
    let server = Server::start();
    let mut link = connect(server.data_dir(), "h2");
    let mut burst = PREFACE.to_vec();
    for stream in (1..401).step_by(2) {
        burst.extend(get(stream));
        burst.extend(frame(RST_STREAM, 0, stream, &CANCEL));
    }
    burst.extend(get(401));
    link.write_all(&burst).unwrap();
    loop {
        let mut head = [0; 9];
        link.read_exact(&mut head).unwrap();
        link.read_exact(&mut vec![
            0;
            u32::from_be_bytes([0, head[0], head[1], head[2]])
                as usize
        ])
        .unwrap();
        assert_ne!(head[3], GOAWAY);
        if head[3] == DATA && head[5..] == 401_u32.to_be_bytes() {
            break;
        }
    }
}

#[test]
fn a_proxy_may_send_a_header_for_each_of_a_thousand_groups() {
    let server = Server::start();
    let mut client = server.admin().with("Impersonate-User", "ada");
    for number in 0..1000 {
        client = client.with("Impersonate-Group", &format!("team-{number}"));
    }
    assert_eq!(whoami(&client).unwrap()["groups"].items().len(), 1001);
}

#[test]
fn control_characters_in_a_request_reach_no_log() {
    for format in ["text", "json"] {
        let folder = tempfile::tempdir().unwrap();
        let policy = value!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "rules": [{"level": "Metadata"}],
        });
        fs::write(folder.path().join("policy"), policy.to_string()).unwrap();
        let flags = format!(
            "--verbose --log-format {format} --audit-policy-file policy --audit-log-path audit"
        );
        let mut child = start_after("true", folder.path(), &flags);
        let mut link = connect(folder.path(), "http/1.1");
        link.write_all("GET /a\u{9b}b\u{202e}c HTTP/1.1\r\nHost: a\r\n\r\n".as_bytes())
            .unwrap();
        link.read_exact(&mut [0; 12]).unwrap();
        signal(&mut child, Signal::TERM);
        for name in ["log", "audit"] {
            let log = fs::read_to_string(folder.path().join(name)).unwrap();
            assert!(log.is_ascii() && log.contains(r"/a\u009bb\u202ec"), "{log}");
        }
    }
}
