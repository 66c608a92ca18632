use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Website;

pub async fn serve(listener: TcpListener, tls: TlsAcceptor) -> Result<()> {
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        tokio::spawn(async {
            anyhow::Ok(
                http1::Builder::new()
                    .serve_connection(TokioIo::new(handshake.await?), service_fn(review))
                    .await?,
            )
        });
    }
}

async fn review(request: Request<Incoming>) -> Result<Response<String>> {
    let review: AdmissionReview<Website> =
        serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let request: AdmissionRequest<Website> = review.try_into()?;
    let mut verdict = AdmissionResponse::from(&request);
    if request
        .object
        .is_some_and(|site| site.spec.image.ends_with(":latest"))
    {
        verdict = verdict.deny("pin the image to a version");
    }
    let body = serde_json::to_string(&verdict.into_review())?;
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(body)?)
}
