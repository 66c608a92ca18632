//! A service on loopback that answers JSON over TLS: an issuer of tokens, or a webhook.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use skeg_object::{Value, json, value};

use crate::apiserver::Files;
use crate::streams::kubelet::{chain_and_key, read_head};

/// A handler: it takes a request's URL and body, and returns a status and a body.
type Answers = dyn Fn(&str, &Value) -> (u16, Value) + Send + Sync;

pub(crate) struct Service {
    pub url: String,
    /// Holds the service's CA certificate, in `ca.crt`.
    pub files: Files,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Service {
    pub(crate) fn start(
        answers: impl Fn(&str, &Value) -> (u16, Value) + Send + Sync + 'static,
    ) -> Self {
        let files = Files::new();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            files,
            bodies: Arc::default(),
        };
        let base = service.url.clone();
        let bodies = service.bodies.clone();
        let record = move |path: &str, body: &Value| {
            bodies.lock().unwrap().push(body.clone());
            answers(&format!("{base}{path}"), body)
        };
        let [certificate, key] =
            ["apiserver.crt", "apiserver.key"].map(|it| service.files.path(it));
        serve(listener, &certificate, &key, record);
        service
    }

    /// Writes a file into the service's folder, and returns its path.
    pub(crate) fn write(&self, name: &str, text: impl ToString) -> String {
        std::fs::write(self.files.path(name), text.to_string()).unwrap();
        self.files.path(name).to_str().unwrap().to_owned()
    }

    /// Writes a kubeconfig that names this service, and returns its path.
    pub(crate) fn kubeconfig(&self) -> String {
        let cluster =
            value!({"server": (format!("{}/review", self.url)), "certificate-authority": "ca.crt"});
        let kubeconfig = value!({
            "clusters": [{"name": "hook", "cluster": cluster}],
            "contexts": [{"name": "hook", "context": {"cluster": "hook"}}],
            "current-context": "hook",
        });
        self.write("webhook.yaml", kubeconfig)
    }

    /// The bodies of the requests that have come since the last call.
    pub(crate) fn received(&self) -> Vec<Value> {
        std::mem::take(&mut self.bodies.lock().unwrap())
    }
}

/// Answers on threads of its own, with the certificate and the key in these files.
pub(crate) fn serve(
    listener: TcpListener,
    certificate: &Path,
    key: &Path,
    answers: impl Fn(&str, &Value) -> (u16, Value) + Send + Sync + 'static,
) {
    let [certificate, key] = [certificate, key].map(|file| std::fs::read(file).unwrap());
    let (chain, key) = chain_and_key(&certificate, &key);
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = Arc::new(
        tls.with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    let answers = Arc::new(answers);
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let connection = ServerConnection::new(tls.clone()).unwrap();
            let mut stream = StreamOwned::new(connection, socket.unwrap());
            let answers = answers.clone();
            std::thread::spawn(move || while exchange(&mut stream, &*answers).is_ok() {});
        }
    });
}

fn exchange(stream: &mut (impl Read + Write), answers: &Answers) -> io::Result<()> {
    let head = read_head(stream)?;
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let (code, answer) = answers(
        head.split([' ', '?']).nth(1).unwrap(),
        &json::parse(&body).unwrap_or_default(),
    );
    let answer = answer.to_string();
    write!(
        stream,
        "HTTP/1.1 {code} X\r\nContent-Length: {}\r\n\r\n{answer}",
        answer.len()
    )
}
