//! One HTTP/2 connection to a member, and the framing of gRPC requests on it.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::Request;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::etcd::client::{Endpoint, Error, Replies};

/// A watch that is not being read can fill its own window, and must leave room for the other
/// requests.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

/// A gRPC request that knows its method.
pub trait Call: Message {
    /// The method's path, such as `/etcdserverpb.KV/Range`.
    const PATH: &str;
    /// The message that answers it.
    type Reply: Message + Default;
}

/// A connection to one member. Clones share it, and it closes when the last clone and stream is
/// gone.
#[derive(Clone)]
pub struct Connection {
    sender: http2::SendRequest<Full<Bytes>>,
    origin: Arc<str>,
}

impl Connection {
    /// Connects to a member. An `https` endpoint needs `tls`.
    pub async fn open(endpoint: &Endpoint, tls: Option<&ClientConfig>) -> Result<Self, Error> {
        let stream = TcpStream::connect((endpoint.host(), endpoint.port))
            .await
            .map_err(Error::unsent)?;
        stream.set_nodelay(true).map_err(Error::unsent)?;
        if !endpoint.is_secure {
            return Self::over(stream, &endpoint.to_string()).await;
        }
        let mut tls = tls
            .cloned()
            .ok_or_else(|| Error::Unsent("there are no settings for TLS".into()))?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(endpoint.host().to_owned()).map_err(Error::unsent)?;
        let stream = TlsConnector::from(Arc::new(tls))
            .connect(name, stream)
            .await
            .map_err(Error::unsent)?;
        Self::over(stream, &endpoint.to_string()).await
    }

    /// Speaks gRPC on any stream, to a server whose URL is `origin`.
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: &str,
    ) -> Result<Self, Error> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, driver) = builder
            .handshake(TokioIo::new(stream))
            .await
            .map_err(Error::unsent)?;
        tokio::spawn(driver);
        Ok(Self {
            sender,
            origin: origin.into(),
        })
    }

    /// Sends a request that has one reply.
    pub async fn call<C: Call>(&self, request: &C) -> Result<C::Reply, Error> {
        let mut replies = self.stream(request).await?;
        let reply = replies
            .next()
            .await?
            .ok_or_else(|| Error::Broken("there was no reply".into()))?;
        // The gRPC status comes after the reply, in the trailers.
        replies.next().await.map(|_| reply)
    }

    /// Sends a request that has any number of replies. Dropping them cancels it.
    pub async fn stream<C: Call>(&self, request: &C) -> Result<Replies<C::Reply>, Error> {
        let length = request.encoded_len();
        let mut frame = Vec::with_capacity(5 + length);
        frame.put_u8(0);
        frame.put_u32(length.try_into().map_err(Error::unsent)?);
        request.encode(&mut frame).map_err(Error::unsent)?;
        let request = Request::post([&self.origin, C::PATH].concat())
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(Full::from(frame))
            .map_err(Error::unsent)?;
        match self.sender.clone().try_send_request(request).await {
            Ok(response) => Replies::new(response),
            Err(failure) if failure.message().is_some() => Err(Error::unsent(failure.into_error())),
            Err(failure) => Err(Error::broken(failure.error())),
        }
    }
}
