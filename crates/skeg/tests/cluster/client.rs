//! A blocking HTTP/1.1 client.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_object::{Value, json};
use ureq::http::{HeaderMap, Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

pub(crate) const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Client {
    agent: ureq::Agent,
    url: String,
    headers: Vec<(String, String)>,
}

pub(crate) struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    /// A client for the server in `kubeconfig`, with the client certificate in the kubeconfig
    /// `identity`.
    pub(crate) fn new(kubeconfig: &Path, identity: Option<&Path>) -> Self {
        let read = |path: &Path| skeg_schema::yaml::parse(&std::fs::read(path).unwrap()).unwrap();
        let pem = |data: &Value| BASE64_STANDARD.decode(data.text()).unwrap();
        let certificate = |data: &Value| Certificate::from_pem(&pem(data)).unwrap();
        let cluster = &read(kubeconfig)["clusters"][0]["cluster"];
        let identity = identity.map(read).map(|config| {
            let user = &config["users"][0]["user"];
            let key = PrivateKey::from_pem(&pem(&user["client-key-data"])).unwrap();
            ClientCert::new_with_certs(&[certificate(&user["client-certificate-data"])], key)
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ))
            .root_certs(RootCerts::new_with_certs(&[certificate(
                &cluster["certificate-authority-data"],
            )]))
            .client_cert(identity);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false);
        let agent = config.timeout_global(Some(TIMEOUT)).build().into();
        Self {
            agent,
            url: cluster["server"].text().to_owned(),
            headers: Vec::new(),
        }
    }

    pub(crate) fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// The same client, with one more header.
    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    /// The same client, with this bearer token.
    pub(crate) fn bearing(&self, token: &str) -> Self {
        self.with("Authorization", &format!("Bearer {token}"))
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Result<Response<ureq::Body>, ureq::Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        if body.is_empty() {
            self.agent.run(request.body(())?)
        } else {
            self.agent.run(request.body(body)?)
        }
    }

    pub(crate) fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> Result<Answer, ureq::Error> {
        let (head, stream) = self.open(method, path, body.as_ref())?.into_parts();
        let mut body = Vec::new();
        stream.into_reader().read_to_end(&mut body)?;
        Ok(Answer {
            code: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.try_send(method, path, body).unwrap()
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub(crate) fn create(&self, path: &str, object: Value) -> Value {
        self.send("POST", path, object.to_string()).expect(201)
    }

    #[track_caller]
    pub(crate) fn merge(&self, path: &str, patch: Value) -> Value {
        self.with("Content-Type", "application/merge-patch+json")
            .send("PATCH", path, patch.to_string())
            .expect(200)
    }

    /// The events of a watch, as they come.
    pub(crate) fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let lines = BufReader::new(
            self.open("GET", path, b"")
                .unwrap()
                .into_body()
                .into_reader(),
        )
        .lines();
        lines.map(|line| json::parse(line.unwrap().as_bytes()).unwrap())
    }
}

impl Answer {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub(crate) fn header(&self, name: &str) -> String {
        let values: Vec<_> = self
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        values.join("\n")
    }

    /// The JSON of an answer that must have this status.
    #[track_caller]
    pub(crate) fn expect(&self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.text());
        json::parse_trusted(&self.body).unwrap()
    }
}

/// Tries until `check` succeeds, or returns its last error after a timeout.
pub(crate) fn eventually(mut check: impl FnMut() -> Result<(), String>) -> Result<(), String> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match check() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
}

/// Waits until `condition` is true.
pub(crate) fn holds(condition: impl Fn() -> bool) -> Result<(), String> {
    eventually(|| {
        condition()
            .then_some(())
            .ok_or_else(|| "it never held".to_owned())
    })
}
