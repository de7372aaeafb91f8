//! A loopback port that stays one test's own, even while nothing listens on it.

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with, sockopt};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

/// A socket that is bound but not listening. The kernel picks its port for nobody else, yet lets a server that sets
/// `SO_REUSEADDR`, as Go's and Rust's do, listen there.
pub struct Port(OwnedFd);

impl Port {
    /// Reserves one until it is dropped.
    pub fn free() -> Self {
        let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        Self(socket)
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        SocketAddrV4::try_from(getsockname(&self.0).unwrap()).unwrap().port()
    }
}
