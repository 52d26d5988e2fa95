//! `tcp`: a port on this node accepts a connection. Every connection that a probe makes is made here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use futures::future::BoxFuture;
use readiness_common::api::{Address, Status, TcpCheck};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::watch,
};

use super::{Checker, Context, Outcome};
use crate::watch::Facts;

pub struct Target {
    address: Address,
    port: u16,
    facts: watch::Receiver<Facts>,
}

pub fn checker(check: TcpCheck, context: &Context) -> Box<dyn Checker> {
    Box::new(Target::new(check.address, check.port, context))
}

impl Target {
    pub fn new(address: Address, port: u16, context: &Context) -> Self {
        Self { address, port, facts: context.facts.clone() }
    }

    pub async fn connect(&self) -> Result<(TcpStream, SocketAddr), Outcome> {
        let ips = match self.address {
            Address::Loopback => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Address::NodeIP => self.facts.borrow().ips(),
        };
        let mut failures = Vec::new();
        for ip in ips {
            match connect(ip, self.port).await {
                Err(failure) => failures.push(failure),
                connected => return connected,
            }
        }
        // A refusal says more than an address that this host lacks.
        let first = failures.into_iter().min_by_key(|failure| failure.status != Status::False);
        Err(first.unwrap_or_else(|| Outcome::unknown("NoAddress", "the Node has no IP address")))
    }
}

async fn connect(ip: IpAddr, port: u16) -> Result<(TcpStream, SocketAddr), Outcome> {
    // The Node's status could name any address. Only one of this host's own can be bound.
    let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let socket = socket.and_then(|socket| socket.bind(SocketAddr::new(ip, 0)).map(|()| socket));
    let socket = socket
        .map_err(|error| Outcome::unknown("NoAddress", format!("{ip} is not an address of this host: {error}")))?;
    let address = SocketAddr::new(ip, port);
    let refused = |why: &dyn std::fmt::Display| {
        Outcome::failed("ConnectionFailed", format!("cannot connect to {address}: {why}"))
    };
    // A socket that was given the very port that it dials would connect to itself.
    if socket.local_addr().is_ok_and(|own| own == address) {
        return Err(refused(&"nothing listens there"));
    }
    Ok((socket.connect(address).await.map_err(|error| refused(&error))?, address))
}

impl Checker for Target {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        Box::pin(async {
            Some(self.connect().await.map_or_else(
                |failure| failure,
                |(_, address)| Outcome::passed(format!("{address} accepts connections")),
            ))
        })
    }
}
