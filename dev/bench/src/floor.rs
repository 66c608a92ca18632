//! Measures the costs that no server can avoid, as a baseline for the other figures: a response
//! over TLS and HTTP/2, an append with its fsync, and one pass over a data file.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::Full;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use serde_json::json;
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::ports::free_ports;
use skeg_testbed::process::eventually;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;

use super::clients::{CLIENTS, Clients, READING_TIME, length_of};
use super::pods::{UPDATES, WATCHERS};
use super::table::{Measurement, Rows};
use super::usage::Processes;

/// The approximate size of one of the benchmark's pods as JSON.
const POD_BYTES: usize = 4650;
const LIST_BYTES: usize = 10_000 * POD_BYTES;
const APPENDS: usize = 5000;
const BLOCK_BYTES: usize = 1 << 20;

pub(super) async fn measure(rows: &mut Rows) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-floor-")?;
    let port = free_ports()?;
    let kubeconfig = folder.path().join("kubeconfig");
    let mut server = Command::new(std::env::current_exe()?);
    let server = server
        .args(["bare-server", &port.to_string()])
        .arg(&kubeconfig)
        .kill_on_drop(true)
        .spawn()?;
    let connect = || Client::connect(&kubeconfig, port, "none");
    eventually(async || connect().await).await?;
    let all = try_join_all((0..CLIENTS).map(|_| connect())).await?;
    let clients = Clients {
        all,
        processes: Processes(server.id().into_iter().collect()),
    };

    let get = async |client: &Client, _| {
        let length = length_of(client, &format!("/{POD_BYTES}"), JSON).await?;
        ensure!(length == POD_BYTES, "the reply is cut short");
        Ok(())
    };
    let started = Instant::now();
    let load = clients.run_concurrently(|_| started.elapsed() < READING_TIME, get);
    let replies = clients.processes.measure(load).await?;
    rows.add("floor: a reply of a pod's size", replies, &[]);
    let lists = clients
        .measure_lists(&format!("/{LIST_BYTES}"), JSON, LIST_BYTES)
        .await?;
    rows.add("floor: a reply of 10,000 times that", lists, &[]);
    let receive = clients
        .all
        .iter()
        .cycle()
        .take(WATCHERS)
        .map(async |client| {
            let length = length_of(client, &format!("/{}", UPDATES * POD_BYTES), JSON).await?;
            ensure!(length == UPDATES * POD_BYTES, "the reply is cut short");
            Ok(())
        });
    let deliveries = async { try_join_all(receive).await.map(|_| WATCHERS * UPDATES) };
    rows.add(
        "floor: a pod's size to each of 200 streams",
        clients.processes.measure(deliveries).await?,
        &[],
    );

    let mut file = File::create(folder.path().join("log"))?;
    let appends = async {
        for _ in 0..APPENDS {
            file.write_all(&[1; POD_BYTES])?;
            file.sync_data()?;
        }
        Ok(APPENDS)
    };
    rows.add(
        "floor: an append and its fsync",
        Processes(vec![std::process::id()]).measure(appends).await?,
        &[],
    );
    Ok(())
}

/// Measures the time to write as many bytes as `file` has, in order and with one fsync.
pub(super) fn time_to_write_like(file: &Path) -> Result<Measurement> {
    let blocks = file.metadata()?.len().div_ceil(BLOCK_BYTES as u64);
    let block = vec![1; BLOCK_BYTES];
    let mut scratch = tempfile::tempfile()?;
    let started = Instant::now();
    for _ in 0..blocks {
        scratch.write_all(&block)?;
    }
    scratch.sync_data()?;
    Ok(Measurement::Time(started.elapsed()))
}

/// Measures the time to read `file` from its start to its end.
pub(super) fn time_to_read(file: &Path) -> Result<Measurement> {
    let mut file = File::open(file)?;
    let mut block = vec![0; BLOCK_BYTES];
    let started = Instant::now();
    while file.read(&mut block)? > 0 {}
    Ok(Measurement::Time(started.elapsed()))
}

/// Runs the baseline server on loopback. It answers `/N` with N bytes from a prepared buffer, and
/// writes a `kubeconfig` that names its certificate.
pub async fn serve_bare(port: u16, kubeconfig: &Path) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let file = kubeconfig.with_extension("crt");
    fs::write(&file, identity.cert.pem())?;
    let config = json!({"clusters": [{"cluster": {"certificate-authority": file}}]});
    fs::write(kubeconfig, config.to_string())?;
    let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![identity.cert.der().clone()],
            identity.signing_key.into(),
        )?;
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let bytes = Bytes::from(vec![b' '; LIST_BYTES]);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        let bytes = bytes.clone();
        stream.set_nodelay(true)?;
        let reply = service_fn(move |request| {
            let length = request.uri().path()[1..]
                .parse()
                .unwrap_or(0)
                .min(LIST_BYTES);
            let response = http::Response::new(Full::new(bytes.slice(..length)));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let stream = TokioIo::new(acceptor.accept(stream).await?);
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, reply));
    }
}
