//! The `webhooks` suite: serves admission and conversion webhooks on loopback, for the sessions in
//! `dev/e2e/sessions/webhooks.txt`.

mod answers;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use skeg_testbed::server::Server;
use tokio::net::TcpListener;
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::transcript::Shell;
use super::{Report, Setting};

/// The names under which the webhook server is called: by URL, and as the Service `default/hooks`.
const NAMES: [&str; 2] = ["localhost", "hooks.default.svc"];

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let (tls, authority) = credentials()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let server = Server::start(&setting.program).await?;
    let shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("PORT", listener.local_addr()?.port().to_string())
        .with_variable("CA", BASE64_STANDARD.encode(authority));
    let mut background = JoinSet::new();
    background.spawn(serve(listener, tls));
    shell.play_file("webhooks.txt", "webhooks", report).await
}

/// Creates the webhook server's TLS acceptor. Also returns its CA certificate in PEM.
fn credentials() -> Result<(TlsAcceptor, String)> {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "webhook authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate =
        CertificateParams::new(NAMES.map(str::to_owned))?.signed_by(&key, &authority)?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.into()],
            key.serialize_der().try_into().map_err(anyhow::Error::msg)?,
        )?;
    Ok((TlsAcceptor::from(Arc::new(config)), authority.pem()))
}

async fn serve(listener: TcpListener, tls: TlsAcceptor) {
    let meeting = Arc::new(Barrier::new(2));
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let tls = tls.clone();
        let meeting = meeting.clone();
        connections.spawn(async move {
            let service = service_fn(|request| respond(request, meeting.clone()));
            let stream = TokioIo::new(tls.accept(stream).await?);
            http1::Builder::new()
                .serve_connection(stream, service)
                .await?;
            anyhow::Ok(())
        });
    }
}

/// Handles a webhook call. The first segment of the path selects the webhook's behaviour, and the
/// rest is its argument.
async fn respond(
    request: Request<Incoming>,
    meeting: Arc<Barrier>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let path = head.uri.path().trim_start_matches('/');
    let (action, argument) = path.split_once('/').unwrap_or((path, ""));
    let body = body
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    match action {
        "hang" => std::future::pending().await,
        // `meet` responds only once a second call has arrived, which proves that calls are
        // parallel.
        "meet" => _ = meeting.wait().await,
        _ => {}
    }
    let text = if action == "rubbish" {
        "<html>".to_owned()
    } else {
        let review = serde_json::from_slice(&body).unwrap_or_default();
        answers::answer(action, argument, &review).to_string()
    };
    let mut response = Response::new(Full::from(text));
    response.headers_mut().insert(
        http::header::CONTENT_TYPE,
        http::HeaderValue::from_static(skeg_testbed::client::JSON),
    );
    if action == "crash" {
        *response.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR;
    }
    Ok(response)
}
