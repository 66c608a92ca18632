use std::convert::Infallible;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;

use super::plugin::*;
use super::*;
use crate::Transformer;
use crate::encryption::Encryption;

const SECRETS: &str = "/registry/secrets";
const KEY: &str = "/registry/secrets/default/a";

/// A plugin that "encrypts" by flipping the bits that are set in the last byte of its key's ID.
struct FakePlugin {
    folder: tempfile::TempDir,
    key_id: Arc<Mutex<&'static str>>,
    _runtime: tokio::runtime::Runtime,
}

fn flip(text: &[u8], key_id: &str) -> Vec<u8> {
    let mask = key_id.bytes().last().unwrap();
    text.iter().map(|byte| byte ^ mask).collect()
}

fn answer(path: &str, message: &[u8], key_id: &str) -> Vec<u8> {
    match path.strip_prefix("/v2.KeyManagementService/").unwrap() {
        "Status" => StatusResponse {
            version: "v2".into(),
            healthz: if key_id.is_empty() { "sealed" } else { "ok" }.into(),
            key_id: key_id.into(),
        }
        .encode_to_vec(),
        "Encrypt" => EncryptResponse {
            ciphertext: flip(&EncryptRequest::decode(message).unwrap().plaintext, key_id),
            key_id: key_id.into(),
            annotations: [("mark.example.com".into(), b"x".to_vec())].into(),
        }
        .encode_to_vec(),
        _ => {
            let request = DecryptRequest::decode(message).unwrap();
            assert_eq!(request.annotations["mark.example.com"], b"x");
            let plaintext = flip(&request.ciphertext, &request.key_id);
            DecryptResponse { plaintext }.encode_to_vec()
        }
    }
}

async fn serve(listener: UnixListener, key_id: Arc<Mutex<&'static str>>) {
    let key_id = &key_id;
    let respond = |request: Request<Incoming>| {
        let key_id = *key_id.lock();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let message = answer(head.uri.path(), &body[5..], key_id);
            let mut frame = vec![0];
            frame.put_u32(message.len() as u32);
            frame.extend(message);
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", 0.into());
            let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
            Ok::<_, Infallible>(Response::new(Box::pin(body)))
        }
    };
    while let Ok((stream, _)) = listener.accept().await {
        let service = hyper::service::service_fn(respond);
        let builder = http2::Builder::new(TokioExecutor::new());
        drop(
            builder
                .serve_connection(TokioIo::new(stream), service)
                .await,
        );
    }
}

impl FakePlugin {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let key_id = Arc::new(Mutex::new("key-1"));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(folder.path().join("socket")) });
        runtime.spawn(serve(listener.unwrap(), key_id.clone()));
        Self {
            folder,
            key_id,
            _runtime: runtime,
        }
    }

    fn encryption(&self) -> Encryption {
        let encryption = encryption_at(&self.folder.path().join("socket"));
        encryption.start_kms().unwrap();
        encryption
    }
}

fn encryption_at(socket: &Path) -> Encryption {
    let file = format!(
        "{{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [\
         {{resources: [secrets], providers: [\
         {{kms: {{apiVersion: v2, name: vault, endpoint: 'unix://{}', timeout: 1m}}}}]}}]}}",
        socket.display()
    );
    Encryption::parse(file.as_bytes()).unwrap()
}

#[test]
fn what_upstream_wrote_opens_and_is_written_in_the_same_layout() {
    let plugin = FakePlugin::start();
    let encryption = plugin.encryption();
    let theirs = include_str!("encrypted-by-upstream.txt").trim();
    let theirs = BASE64_STANDARD.decode(theirs).unwrap();
    let opened = encryption.decrypt(SECRETS, KEY, &theirs).unwrap();
    assert!(opened.plain.starts_with(b"k8s\0") && !opened.is_stale);

    let ours = encryption
        .encrypt(SECRETS, KEY, &opened.plain)
        .unwrap()
        .unwrap();
    assert!(ours.starts_with(b"k8s:enc:kms:v2:vault:"));
    assert_eq!(ours.len(), theirs.len());
    let after_restart = plugin.encryption().decrypt(SECRETS, KEY, &ours).unwrap();
    assert_eq!(after_restart.plain, opened.plain);
    assert!(
        encryption
            .decrypt(SECRETS, "/registry/secrets/default/b", &ours)
            .is_err()
    );
}

#[test]
fn a_new_key_of_the_plugin_makes_older_values_stale() {
    let plugin = FakePlugin::start();
    let encryption = plugin.encryption();
    let encrypt = || encryption.encrypt(SECRETS, KEY, b"{}").unwrap().unwrap();
    let old = encrypt();
    *plugin.key_id.lock() = "key-2";
    encryption
        .kms_providers()
        .next()
        .unwrap()
        .refresh()
        .unwrap();
    let is_stale = |value: &[u8]| encryption.decrypt(SECRETS, KEY, value).unwrap().is_stale;
    assert_eq!([is_stale(&old), is_stale(&encrypt())], [true, false]);
    let rotations = [SECRETS, "/registry/pods"].map(|prefix| encryption.rotations(prefix));
    assert_eq!(rotations, [1, 0]);
}

#[test]
fn a_plugin_that_is_absent_or_unwell_is_named_and_its_seed_expires() {
    let plugin = FakePlugin::start();
    let absent = encryption_at(&plugin.folder.path().join("other"));
    let refusal = absent.start_kms().unwrap_err().to_string();
    assert!(
        refusal.starts_with("the KMS plugin \"vault\" cannot be used: No such file"),
        "{refusal}"
    );

    let encryption = plugin.encryption();
    let stored = encryption.encrypt(SECRETS, KEY, b"{}").unwrap().unwrap();
    let kms = encryption.kms_providers().next().unwrap();
    *plugin.key_id.lock() = "";
    assert!(
        kms.refresh()
            .unwrap_err()
            .to_string()
            .ends_with("it reports \"sealed\"")
    );
    assert!(encryption.encrypt(SECRETS, KEY, b"{}").is_ok());
    kms.state.lock().seed.as_mut().unwrap().expiry = Instant::now();
    assert!(encryption.encrypt(SECRETS, KEY, b"{}").is_err());
    assert_eq!(
        encryption.decrypt(SECRETS, KEY, &stored).unwrap().plain,
        "{}"
    );
}
