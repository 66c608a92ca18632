//! The system calls that only Linux has.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, socket_with};
use rustix::process::{getegid, geteuid};

/// Keeps a file descriptor that is received from the programs that Skeg starts later.
pub(crate) const CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// The address of a Unix socket that has no file.
pub(crate) fn abstract_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// Without root, this takes a user namespace too. The command keeps its user and group in it.
pub(crate) fn leave_network() -> io::Result<()> {
    if unshare(CloneFlags::CLONE_NEWNET).is_ok() {
        return Ok(());
    }
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
    // The kernel takes a map of groups from an ordinary user only after this.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Does what `ip link set lo up` does. See rtnetlink(7) for the message.
pub(crate) fn bring_up_loopback() -> io::Result<()> {
    const MESSAGE_BYTES: u32 = 32;
    const RTM_NEWLINK: u16 = 16;
    const NLM_F_REQUEST_AND_ACK: u16 = 5;
    const LOOPBACK_INDEX: u32 = 1;
    const IFF_UP: u32 = 1;

    let mut request = Vec::new();
    request.extend(MESSAGE_BYTES.to_ne_bytes());
    request.extend(RTM_NEWLINK.to_ne_bytes());
    request.extend(NLM_F_REQUEST_AND_ACK.to_ne_bytes());
    // The sequence number, the sender, the address family and the device's type.
    request.extend([0; 12]);
    request.extend(LOOPBACK_INDEX.to_ne_bytes());
    // The flags, and the mask of those to change.
    request.extend(IFF_UP.to_ne_bytes());
    request.extend(IFF_UP.to_ne_bytes());

    let flags = SocketFlags::CLOEXEC;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    rustix::io::write(&socket, &request)?;
    // The answer is a header of 16 bytes, and then 0 or a negated error number.
    let mut answer = [0; 20];
    rustix::io::read(&socket, &mut answer)?;
    let [.., first, second, third, fourth] = answer;
    match i32::from_ne_bytes([first, second, third, fourth]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
