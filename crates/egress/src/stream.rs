//! The byte stream under an outbound connection. `connection` opens it, and `tunnel` leads it
//! through a proxy.

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A TCP stream, wrapped in TLS for the proxy and for the server if its route needs that.
pub(crate) type Stream = Box<dyn Duplex>;
