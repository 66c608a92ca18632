//! The stand-in that envtest starts as etcd.
//!
//! It stores nothing. It passes envtest's health check, and tells the API server to use its data
//! folder, so that the objects last exactly as long as they would in etcd.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::body::Bytes;
use hyper::{Request, Response, StatusCode, Uri, client, server, service};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::stop::StopSignals;

/// The path at which the stand-in answers with its folder.
const FOLDER_PATH: &str = "/skeg/data-dir";
const DEFAULT_CLIENT_URL: &str = "http://localhost:2379";
const MAX_FOLDER_BYTES: usize = 4096;
const ASK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// etcd's flags; only --data-dir and --listen-client-urls are used, as nothing is stored here
    #[arg(allow_hyphen_values = true, value_name = "FLAG")]
    words: Vec<String>,
}

impl Flags {
    /// The value of a flag, read as etcd reads it: after one dash or two, with `=` or a space
    /// before the value, or else from the variable `ETCD_NAME`.
    fn value(&self, name: &str) -> Option<String> {
        let mut last = None;
        let mut words = self.words.iter();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                continue;
            };
            match flag.split_once('=') {
                Some((given, value)) if given == name => last = Some(value.to_owned()),
                None if flag == name => last = words.next().cloned(),
                _ => {}
            }
        }
        let variable = format!("ETCD_{}", name.to_uppercase().replace('-', "_"));
        last.or_else(|| std::env::var(variable).ok())
            .filter(|value| !value.is_empty())
    }

    fn data_dir(&self) -> String {
        let member = self.value("name").unwrap_or_else(|| "default".to_owned());
        self.value("data-dir")
            .unwrap_or_else(|| format!("{member}.etcd"))
    }
}

/// Answers over HTTP until a signal comes.
pub(crate) async fn serve(flags: &Flags) -> Result<ExitCode> {
    if flags
        .words
        .iter()
        .any(|word| word == "--version" || word == "-version")
    {
        writeln!(
            std::io::stdout(),
            "Skeg {}, standing in for etcd",
            env!("CARGO_PKG_VERSION")
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut signals = StopSignals::listen()?;
    let folder = std::path::absolute(flags.data_dir())?.join("skeg");
    let urls = flags
        .value("listen-client-urls")
        .unwrap_or_else(|| DEFAULT_CLIENT_URL.to_owned());
    let address = address(&urls).map_err(|why| anyhow!("--listen-client-urls: {why}"))?;
    let listener = TcpListener::bind(&address)
        .await
        .map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = signals.next() => return Ok(ExitCode::SUCCESS),
        };
        let folder = folder.clone();
        let service = service::service_fn(move |request| {
            std::future::ready(answer(request.uri().path(), &folder))
        });
        tokio::spawn(
            server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn answer(path: &str, folder: &Path) -> hyper::http::Result<Response<Full<Bytes>>> {
    let (status, body) = match path {
        "/health" => (StatusCode::OK, &br#"{"health":"true"}"#[..]),
        FOLDER_PATH => (StatusCode::OK, folder.as_os_str().as_bytes()),
        _ => (
            StatusCode::NOT_IMPLEMENTED,
            &b"This is Skeg's stand-in for etcd. It serves no keys.\n"[..],
        ),
    };
    Response::builder()
        .status(status)
        .body(Full::new(Bytes::copy_from_slice(body)))
}

/// The `host:port` of the first URL in a list.
fn address(urls: &str) -> Result<String> {
    let first = urls.split_once(',').map_or(urls, |(first, _)| first);
    if let Ok(url) = first.parse::<Uri>()
        && url.scheme_str() == Some("http")
        && let Some(authority) = url.authority()
    {
        return Ok(authority.to_string());
    }
    bail!("{urls:?} is not an http URL")
}

/// Asks the stand-in at `urls` where to keep the objects.
pub(crate) async fn data_folder(urls: &[String]) -> Result<PathBuf> {
    let folder = match tokio::time::timeout(ASK_TIMEOUT, ask_for_folder(urls)).await {
        Ok(folder) => folder,
        Err(elapsed) => Err(elapsed.into()),
    };
    folder.map_err(|why| {
        anyhow!(
            "--etcd-servers: --envtest needs the etcd stand-in that `skeg envtest` writes: {why}"
        )
    })
}

async fn ask_for_folder(urls: &[String]) -> Result<PathBuf> {
    let address = address(&urls.join(","))?;
    let stream = TokioIo::new(TcpStream::connect(&address).await?);
    let (mut sender, connection) = client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(FOLDER_PATH)
        .header("host", address)
        .body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await?;
    ensure!(
        response.status().is_success(),
        "another program answers there"
    );
    let body = Limited::new(response.into_body(), MAX_FOLDER_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    Ok(OsStr::from_bytes(&body.to_bytes()).into())
}
