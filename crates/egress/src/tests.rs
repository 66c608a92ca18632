//! Tests of pooling, retries, redirects, certificate checks and Service resolution, against an
//! HTTPS server on loopback.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use skeg_object::{Value, value};
use skeg_registry::{Encoded, StoreWrite, collection_of};
use skeg_schema::api::admissionregistration::v1::WebhookClientConfig;
use skeg_schema::api::core::v1::Service;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;

const LIMITS: Limits = Limits {
    time: Duration::from_secs(30),
    max_response_bytes: 1000,
};

struct Peer {
    port: u16,
    bundle: Value,
    connections: Arc<AtomicUsize>,
}

/// Serves on loopback with a self-signed certificate that calls itself a CA.
async fn serve(adjust: impl FnOnce(&mut CertificateParams)) -> Peer {
    let mut params =
        CertificateParams::new(["localhost".to_owned(), "hook.shop.svc".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    adjust(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = tls
        .with_single_cert(
            vec![certificate.der().clone()],
            key.serialize_der().try_into().unwrap(),
        )
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::Relaxed);
            if let Ok(stream) = acceptor.accept(stream).await {
                tokio::spawn(
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service_fn(answer)),
                );
            }
        }
    });
    Peer {
        port,
        bundle: skeg_schema::Bytes::encode(certificate.pem().as_bytes()),
        connections,
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = Full::new(body.collect().await.unwrap().to_bytes());
    static BUSY: AtomicUsize = AtomicUsize::new(0);
    let retry = |status: u16, seconds| {
        Response::builder()
            .status(status)
            .header("retry-after", seconds)
    };
    let response = match head.uri.path() {
        "/hang" => std::future::pending().await,
        "/large" => Response::builder().body(vec![0; 1001].into()),
        "/moved" => Response::builder()
            .status(307)
            .header("location", "/")
            .body(body),
        "/seen" => Response::builder()
            .status(303)
            .header("location", "/")
            .body(body),
        "/circle" => Response::builder()
            .status(308)
            .header("location", "circle")
            .body(body),
        "/plain" => Response::builder()
            .status(307)
            .header("location", "http://localhost/")
            .body(body),
        "/busy" if BUSY.fetch_add(1, Ordering::Relaxed) < 2 => retry(503, "0").body(body),
        "/overrun" => retry(429, "0").body(body),
        "/later" => retry(429, "3600").body(body),
        "/headers" => (0..500)
            .fold(Response::builder(), |head, number| {
                head.header("x-a", number)
            })
            .body(body),
        "/close" => Response::builder().header("connection", "close").body(body),
        _ => Response::builder().body(body),
    };
    Ok(response.unwrap())
}

impl Peer {
    fn at(&self, host: &str, path: &str) -> Value {
        value!({"url": (format!("https://{host}:{}{path}", self.port)), "caBundle": (&self.bundle)})
    }
}

async fn post(egress: &Egress, config: &Value, limits: Limits) -> Result<Bytes, String> {
    let destination = Destination::of(WebhookClientConfig::of(config));
    egress
        .post(&destination, "hello".into(), limits)
        .await
        .map_err(|error| error.to_string())
}

fn store() -> Store {
    Store::in_memory(Default::default())
}

#[tokio::test]
async fn a_connection_is_reused_until_the_other_side_closes_it() {
    let peer = serve(|_| {}).await;
    let egress = Egress::new(&store());
    for (path, connections) in [("", 1), ("/echo", 1), ("/close", 1), ("/echo", 2)] {
        assert_eq!(
            post(&egress, &peer.at("localhost", path), LIMITS)
                .await
                .unwrap(),
            "hello"
        );
        assert_eq!(
            peer.connections.load(Ordering::Relaxed),
            connections,
            "after {path}"
        );
    }
}

#[tokio::test]
async fn a_bad_answer_fails_its_own_exchange_and_no_other() {
    let peer = serve(|_| {}).await;
    let egress = Egress::new(&store());
    let brief = Limits {
        time: Duration::from_millis(50),
        ..LIMITS
    };
    for (path, limits, why) in [
        ("/hang", brief, "no answer"),
        ("/large", LIMITS, "1000 bytes"),
        ("/seen", LIMITS, "303"),
        ("/circle", LIMITS, "10 redirects"),
        ("/plain", LIMITS, "is not followed"),
        ("/overrun", LIMITS, "429"),
        ("/later", LIMITS, "429"),
    ] {
        let error = post(&egress, &peer.at("localhost", path), limits)
            .await
            .unwrap_err();
        assert!(error.contains(why), "{error}");
        assert_eq!(
            post(&egress, &peer.at("localhost", "/"), LIMITS)
                .await
                .unwrap(),
            "hello"
        );
    }
}

#[tokio::test]
async fn a_request_is_sent_again_with_its_body_when_the_server_asks() {
    let peer = serve(|_| {}).await;
    let egress = Egress::new(&store());
    for path in ["/busy", "/moved", "/headers"] {
        assert_eq!(
            post(&egress, &peer.at("localhost", path), LIMITS)
                .await
                .unwrap(),
            "hello",
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_certificate_must_be_trusted_current_and_for_the_name() {
    let peer = serve(|_| {}).await;
    let egress = Egress::new(&store());
    let expired = serve(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1)).await;
    let trusting =
        |bundle: &Value| value!({"url": (&peer.at("localhost", "/")["url"]), "caBundle": bundle});
    // A pooled connection must not be reused for a request that trusts other roots.
    post(&egress, &trusting(&peer.bundle), LIMITS)
        .await
        .unwrap();
    for (config, why) in [
        (trusting(&expired.bundle), "invalid peer certificate"),
        (trusting(&Value::Null), "certificate"),
        (trusting(&value!("Cg==")), "holds no certificate"),
        (peer.at("127.0.0.1", "/"), "not valid for name"),
        (expired.at("localhost", "/"), "has expired"),
    ] {
        let error = post(&egress, &config, LIMITS).await.unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn a_service_leads_to_its_external_name_or_its_cluster_ip() {
    let peer = serve(|_| {}).await;
    let store = store();
    let services = collection_of(&store, "", "services");
    for (name, spec) in [
        (
            "hook",
            value!({"type": "ExternalName", "externalName": "localhost"}),
        ),
        (
            "plain",
            value!({"clusterIP": "127.0.0.1", "ports": [{"port": (peer.port)}]}),
        ),
        ("headless", value!({"clusterIP": "None"})),
        ("portless", value!({"clusterIP": "127.0.0.1"})),
    ] {
        let service = value!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"uid": name},
            "spec": spec,
        });
        let key = format!("{}/shop/{name}", services.prefix());
        skeg_registry::bypass_commit(
            &store,
            vec![StoreWrite::create(
                &services,
                key,
                Encoded::new(Service::schema(), &service),
            )],
        )
        .await
        .unwrap();
    }
    let config = |name| {
        value!({
            "service": {"namespace": "shop", "name": name, "port": (peer.port)},
            "caBundle": (&peer.bundle),
        })
    };
    assert_eq!(
        post(&Egress::new(&store), &config("hook"), LIMITS)
            .await
            .unwrap(),
        "hello"
    );
    let host =
        |name| match Destination::of(WebhookClientConfig::of(&config(name))).resolve(&services) {
            Ok((route, _)) => route.host.to_string(),
            Err(error) => error.to_string(),
        };
    for (name, outcome) in [
        ("plain", "127.0.0.1"),
        ("headless", "is headless"),
        ("portless", "no service port"),
        ("absent", "not found"),
    ] {
        assert!(host(name).contains(outcome), "{}", host(name));
    }
}

#[test]
fn a_webhooks_path_is_tidied() {
    assert_eq!(
        ["", "//a", "/a/", "/a/./b/../c", "/.."].map(crate::clean_path),
        ["/", "/a", "/a", "/a/c", "/"]
    );
}
