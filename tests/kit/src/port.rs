use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A loopback port that the kernel gives to nobody else while this value lives.
///
/// The socket is bound but never listens, so connections are refused until a server that sets
/// `SO_REUSEADDR` (Tokio, Redis, Go, Node, Envoy) listens on it, and again once that server stops.
#[derive(Debug)]
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("open a socket");
        socket.set_reuseaddr(true).expect("set SO_REUSEADDR");
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("bind a loopback port");
        Self(socket)
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().expect("the socket is bound")
    }

    pub fn number(&self) -> u16 {
        self.addr().port()
    }
}
