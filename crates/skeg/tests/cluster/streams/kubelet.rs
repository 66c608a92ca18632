//! A mock kubelet on loopback. The name of the pod in a path chooses what it does.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use flate2::{Decompress, FlushDecompress};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use skeg_pki::Credential;

pub(super) const PATIENCE: Duration = Duration::from_secs(60);
const SWITCHING: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\
    X-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n";

type Stream = StreamOwned<ServerConnection, TcpStream>;

pub(super) struct Kubelet {
    pub port: u16,
    /// The number of a connection, and the head of a request on it.
    requests: mpsc::Receiver<(usize, String)>,
}

pub(super) fn roots(pem: &[u8]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    roots
}

pub(crate) fn chain_and_key(
    certificate: &[u8],
    key: &[u8],
) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (
        CertificateDer::pem_slice_iter(certificate)
            .flatten()
            .collect(),
        PrivateKeyDer::from_pem_slice(key).unwrap(),
    )
}

pub(crate) fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = String::new();
    let mut byte = [0];
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}

impl Kubelet {
    /// It serves only clients that have a certificate from `client_ca`.
    pub(super) fn start(own: &Credential, client_ca: &[u8]) -> Self {
        let clients = WebPkiClientVerifier::builder_with_provider(
            roots(client_ca).into(),
            default_provider().into(),
        )
        .build()
        .unwrap();
        let (chain, key) = chain_and_key(own.certificate.as_bytes(), own.key.as_bytes());
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = Arc::new(
            tls.unwrap()
                .with_client_cert_verifier(clients)
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (report, requests) = mpsc::channel();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for (number, socket) in listener.incoming().enumerate() {
                let mut stream =
                    Stream::new(ServerConnection::new(tls.clone()).unwrap(), socket.unwrap());
                let report = report.clone();
                std::thread::spawn(move || {
                    while let Ok(head) = read_head(&mut stream)
                        && report.send((number, head.clone())).is_ok()
                        && answer(&head, &mut stream).is_ok()
                    {}
                });
            }
        });
        Self { port, requests }
    }

    pub(super) fn next_request(&self) -> (usize, String) {
        self.requests.recv_timeout(PATIENCE).unwrap()
    }

    pub(super) fn was_asked(&self) -> bool {
        self.requests.try_recv().is_ok()
    }
}

/// An error closes the connection.
fn answer(head: &str, stream: &mut Stream) -> io::Result<()> {
    let path: Vec<_> = head.split(['/', ' ', '?']).skip(2).collect();
    match (path[0], path[2]) {
        (_, pod) if pod.starts_with("answers-") => {
            write!(
                stream,
                "HTTP/1.1 {} X\r\nLocation: /\r\nContent-Length: 3\r\n\r\nwhy",
                &pod["answers-".len()..]
            )
        }
        ("containerLogs", _) if head.contains("follow=true") => {
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nline\n\r\n"
            )
        }
        ("containerLogs", _) => {
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nline\n")
        }
        (_, pod) => {
            stream.write_all(SWITCHING.as_bytes())?;
            match pod {
                "echo" => echo(stream)?,
                _ => run_process(stream, head.matches("=1").count() + 1, pod == "vanishes")?,
            }
            Err(io::ErrorKind::ConnectionAborted.into())
        }
    }
}

fn echo(stream: &mut Stream) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}

/// Over SPDY, a process that names its streams, copies each input to stdout, and fails when stdin
/// ends.
fn run_process(stream: &mut Stream, expected: usize, vanishes: bool) -> io::Result<()> {
    let mut zlib = Decompress::new(true);
    let mut streams = Vec::<(String, u32)>::new();
    let send = |stream: &mut Stream, first: u32, flags: u32, body: &[u8]| {
        stream.write_all(
            &[
                &first.to_be_bytes()[..],
                &(flags << 24 | body.len() as u32).to_be_bytes(),
                body,
            ]
            .concat(),
        )
    };
    loop {
        let mut header = [0; 8];
        stream.read_exact(&mut header)?;
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
        let mut body = vec![0; number(&header[4..]) as usize & 0xff_ffff];
        stream.read_exact(&mut body)?;
        let id = |streams: &[(String, u32)], name| {
            streams.iter().find(|(own, _)| own == name).unwrap().1
        };
        if number(&header) == 0x8003_0001 {
            let mut headers = Vec::with_capacity(100);
            zlib.decompress_vec(&body[10..], &mut headers, FlushDecompress::Sync)?;
            streams.push((
                String::from_utf8_lossy(&headers[22..]).into_owned(),
                number(&body),
            ));
            send(stream, 0x8003_0002, 0, &body[..4])?;
            if streams.len() == expected {
                let names: Vec<_> = streams.iter().map(|(name, _)| name.as_str()).collect();
                send(
                    stream,
                    id(&streams, "stdout"),
                    0,
                    names.join(" ").as_bytes(),
                )?;
            }
        } else if header[4] == 0 {
            send(stream, id(&streams, "stdout"), 0, &body)?;
        } else if vanishes {
            return Ok(());
        } else {
            return send(
                stream,
                id(&streams, "error"),
                1,
                br#"{"reason":"NonZeroExitCode"}"#,
            );
        }
    }
}
