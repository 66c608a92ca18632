//! Stands in for `linux.rs` on other systems, where no command can be confined.

use std::io;
use std::os::unix::net::SocketAddr;

use rustix::net::RecvFlags;

pub(crate) const CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();

pub(crate) fn abstract_address(_name: &str) -> io::Result<SocketAddr> {
    Err(unsupported())
}

pub(crate) fn leave_network() -> io::Result<()> {
    Err(unsupported())
}

pub(crate) fn bring_up_loopback() -> io::Result<()> {
    Err(unsupported())
}

fn unsupported() -> io::Error {
    io::Error::other("only Linux has network namespaces")
}
