//! Opens a tunnel through a proxy, by HTTP `CONNECT` or SOCKS5. The proxy resolves the host name.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Route;
use crate::proxy::{Protocol, Proxy};
use crate::stream::Stream;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// The constants of SOCKS5 (RFC 1928) and its password authentication (RFC 1929).
mod socks {
    pub(super) const VERSION: u8 = 5;
    pub(super) const NO_LOGIN: u8 = 0;
    pub(super) const PASSWORD: u8 = 2;
    pub(super) const PASSWORD_VERSION: u8 = 1;
    pub(super) const CONNECT: u8 = 1;
    pub(super) const IPV4: u8 = 1;
    pub(super) const NAME: u8 = 3;
    pub(super) const IPV6: u8 = 4;
    pub(super) const SUCCESS: u8 = 0;
}

impl Proxy {
    /// Turns a connection to this proxy into a tunnel to the route's host.
    pub(crate) async fn tunnel(&self, stream: &mut Stream, route: &Route) -> io::Result<()> {
        match self.protocol {
            Protocol::Http | Protocol::Https => self.http_connect(stream, route).await,
            Protocol::Socks5 => {
                self.socks_log_in(stream).await?;
                socks_connect(stream, route).await
            }
        }
    }

    async fn http_connect(&self, stream: &mut Stream, route: &Route) -> io::Result<()> {
        let target = route.address();
        let mut request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: skeg\r\n");
        if let Some((user, password)) = &self.login {
            let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        send(stream, format!("{request}\r\n").as_bytes()).await?;

        // Read byte by byte, because whatever follows the headers belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD_BYTES {
                return Err(io::Error::other("its answer is too long"));
            }
            head.push(stream.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        let status_line = head.lines().next().unwrap_or_default();
        match status_line.split(' ').nth(1) {
            Some("200") => Ok(()),
            _ => Err(io::Error::other(format!(
                "it answers {status_line:.100} for {target}"
            ))),
        }
    }

    async fn socks_log_in(&self, stream: &mut Stream) -> io::Result<()> {
        let offer: &[u8] = match self.login {
            Some(_) => &[socks::VERSION, 2, socks::NO_LOGIN, socks::PASSWORD],
            None => &[socks::VERSION, 1, socks::NO_LOGIN],
        };
        send(stream, offer).await?;
        match (receive(stream).await?, &self.login) {
            ([socks::VERSION, socks::NO_LOGIN], _) => Ok(()),
            ([socks::VERSION, socks::PASSWORD], Some((user, password))) => {
                let mut login = vec![socks::PASSWORD_VERSION];
                login.extend(with_length(user)?);
                login.extend(with_length(password)?);
                send(stream, &login).await?;
                match receive(stream).await? {
                    [_, socks::SUCCESS] => Ok(()),
                    _ => Err(io::Error::other("it refuses the user name and password")),
                }
            }
            _ => Err(io::Error::other(
                "it does not speak SOCKS5, or wants another kind of login",
            )),
        }
    }
}

async fn socks_connect(stream: &mut Stream, route: &Route) -> io::Result<()> {
    let (kind, host) = match route.host.parse() {
        Ok(IpAddr::V4(address)) => (socks::IPV4, address.octets().to_vec()),
        Ok(IpAddr::V6(address)) => (socks::IPV6, address.octets().to_vec()),
        Err(_) => (socks::NAME, with_length(&route.host)?),
    };
    let mut request = vec![socks::VERSION, socks::CONNECT, 0, kind];
    request.extend(host);
    request.extend(route.port.to_be_bytes());
    send(stream, &request).await?;
    // The reply ends with the proxy's own address and port, which are read and discarded.
    let address_length = match receive(stream).await? {
        [_, socks::SUCCESS, _, socks::IPV4] => 4,
        [_, socks::SUCCESS, _, socks::IPV6] => 16,
        [_, socks::SUCCESS, _, socks::NAME] => usize::from(stream.read_u8().await?),
        [_, code, ..] => {
            return Err(io::Error::other(format!(
                "it cannot reach {} (code {code})",
                route.address()
            )));
        }
    };
    stream.read_exact(&mut vec![0; address_length + 2]).await?;
    Ok(())
}

/// Encodes a string for SOCKS5, with a length byte in front.
fn with_length(text: &str) -> io::Result<Vec<u8>> {
    let length =
        u8::try_from(text.len()).map_err(|_| io::Error::other("a name is too long for SOCKS5"))?;
    Ok([&[length], text.as_bytes()].concat())
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive<const LENGTH: usize>(stream: &mut Stream) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
