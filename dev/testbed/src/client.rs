//! A minimal HTTP/2 client for an API server on loopback. It does little work of its own, so that
//! benchmarks measure the server.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// The media type of JSON.
pub const JSON: &str = "application/json";
/// The media type of Kubernetes' protobuf encoding.
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The media type of a JSON merge patch.
pub const MERGE_PATCH: &str = "application/merge-patch+json";

/// The flow control windows and the frame size are those of Go's HTTP/2 client, which most real
/// clients use.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_FRAME: u32 = 1 << 20;

/// A request body, if there is one, with its media type.
type Payload = Option<(&'static str, Bytes)>;

/// One connection to an API server. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    sender: http2::SendRequest<Full<Bytes>>,
    authority: Authority,
    authorization: HeaderValue,
    impersonation: HeaderMap,
}

impl Client {
    /// Connects with a bearer token, trusting the CA that `kubeconfig` names.
    pub async fn connect(kubeconfig: &Path, port: u16, token: &str) -> Result<Client> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let mut tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(kubeconfig)?)
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let stream = TlsConnector::from(Arc::new(tls))
            .connect(ServerName::from(Ipv4Addr::LOCALHOST), stream)
            .await?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        let authority = format!("127.0.0.1:{port}").parse()?;
        Ok(Client {
            sender,
            authority,
            authorization: format!("Bearer {token}").parse()?,
            impersonation: HeaderMap::new(),
        })
    }

    /// Makes this client impersonate a user and a group. Flow control and authorization then apply
    /// to that user.
    pub fn impersonating(mut self, user: &'static str, group: &'static str) -> Client {
        self.impersonation
            .insert("impersonate-user", HeaderValue::from_static(user));
        self.impersonation
            .insert("impersonate-group", HeaderValue::from_static(group));
        self
    }

    /// Gets a path in the media type `accept`, and returns all of the body.
    pub async fn get(&self, path: &str, accept: &'static str) -> Result<Bytes> {
        read_body(self.stream(path, accept).await?).await
    }

    /// Gets a path, and parses the JSON response.
    pub async fn get_json(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.get(path, JSON).await?)?)
    }

    /// Gets a path, and returns the body as a stream.
    pub async fn stream(&self, path: &str, accept: &'static str) -> Result<Incoming> {
        self.send(Method::GET, path, accept, None).await
    }

    /// Creates an object from JSON.
    pub async fn create(&self, path: &str, object: String) -> Result<Bytes> {
        self.create_as(path, object, JSON).await
    }

    /// Creates an object from JSON, and asks for the response in the media type `accept`.
    pub async fn create_as(
        &self,
        path: &str,
        object: String,
        accept: &'static str,
    ) -> Result<Bytes> {
        let body = Some((JSON, object.into()));
        let response = self.send(Method::POST, path, accept, body).await?;
        read_body(response).await
    }

    /// Creates a namespace and the `default` ServiceAccount that its pods need, unless a controller
    /// has created that first.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let named = |name| json!({"metadata": {"name": name}}).to_string();
        self.create("/api/v1/namespaces", named(name)).await?;
        let path = format!("/api/v1/namespaces/{name}/serviceaccounts");
        let account = named("default");
        let (code, _) = self
            .exchange(Method::POST, &path, JSON, Some((JSON, account.into())))
            .await?;
        ensure!(matches!(code, 201 | 409), "POST {path}: {code}");
        Ok(())
    }

    /// Replaces an object with a PUT of JSON.
    pub async fn replace(&self, path: &str, object: String) -> Result<Bytes> {
        let body = Some((JSON, object.into()));
        let response = self.send(Method::PUT, path, JSON, body).await?;
        read_body(response).await
    }

    /// Sends a server-side apply, as the field manager `xtask`.
    pub async fn apply(&self, path: &str, object: String) -> Result<Bytes> {
        let path = format!("{path}?fieldManager=xtask");
        let body = ("application/apply-patch+yaml", object.into());
        read_body(self.send(Method::PATCH, &path, JSON, Some(body)).await?).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: String) -> Result<Bytes> {
        let body = Some((MERGE_PATCH, patch.into()));
        let response = self.send(Method::PATCH, path, JSON, body).await?;
        read_body(response).await
    }

    /// Sends a request, and returns the status code and the body even for an error response.
    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        accept: &'static str,
        body: Payload,
    ) -> Result<(u16, Bytes)> {
        let response = self.request(&method, path, accept, body).await?;
        let code = response.status().as_u16();
        let body = read_body(response.into_body()).await?;
        Ok((code, body))
    }

    /// Sends a request, and turns any status but 2xx into an error that quotes the response.
    async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &'static str,
        body: Payload,
    ) -> Result<Incoming> {
        let response = self.request(&method, path, accept, body).await?;
        let status = response.status();
        if !status.is_success() {
            let body = read_body(response.into_body()).await?;
            let text = String::from_utf8_lossy(&body);
            bail!("{method} {path}: {status}: {text}");
        }
        Ok(response.into_body())
    }

    /// Sends a request, and returns the response with its body unread, whatever its status.
    pub async fn request(
        &self,
        method: &Method,
        path: &str,
        accept: &'static str,
        body: Payload,
    ) -> Result<Response<Incoming>> {
        let uri = Uri::builder()
            .scheme(Scheme::HTTPS)
            .authority(self.authority.clone())
            .path_and_query(path)
            .build()?;
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .header(AUTHORIZATION, &self.authorization)
            .header(USER_AGENT, HeaderValue::from_static("xtask"))
            .header(ACCEPT, HeaderValue::from_static(accept));
        let mut request = match body {
            Some((media_type, body)) => {
                request.header(CONTENT_TYPE, media_type).body(body.into())?
            }
            None => request.body(Full::default())?,
        };
        request.headers_mut().extend(self.impersonation.clone());
        self.sender
            .clone()
            .send_request(request)
            .await
            .with_context(|| format!("{method} {path}"))
    }
}

/// Reads the next chunk of a body, or `None` at its end.
pub async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>> {
    let frame = body.frame().await.transpose()?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

async fn read_body(body: Incoming) -> Result<Bytes> {
    Ok(body.collect().await?.to_bytes())
}

fn roots(kubeconfig: &Path) -> Result<RootCertStore> {
    let config = skeg_schema::yaml::parse(&fs::read(kubeconfig)?)?;
    let cluster = &config["clusters"][0]["cluster"];
    let pem = match (
        cluster["certificate-authority-data"].as_str(),
        cluster["certificate-authority"].as_str(),
    ) {
        (Some(data), _) => BASE64_STANDARD.decode(data)?,
        (None, Some(file)) => fs::read(file)?,
        (None, None) => bail!("{} names no certificate authority", kubeconfig.display()),
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        roots.add(certificate?)?;
    }
    Ok(roots)
}
