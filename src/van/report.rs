//! What the links can say about themselves.

use std::sync::atomic::Ordering::Relaxed;

use super::link::Link;
use super::{Route, Van};
use crate::id::NodeId;
use crate::log;
use crate::sys::interfaces;

/// A node's totals since it started. Bytes are those of keys, values, lengths and bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Requests and replies given to links.
    pub messages_sent: u64,
    /// Requests and replies that have arrived whole.
    pub messages_received: u64,
    /// The bytes of the messages sent.
    pub bytes_sent: u64,
    /// The bytes of the messages received.
    pub bytes_received: u64,
    /// The address space of the node's pool, in use or not.
    pub pool_bytes: u64,
    /// How often a pool, queue or table has grown. It stands still once the node is warm.
    pub growths: u64,
}

/// One data link.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The node at the other end.
    pub peer: NodeId,
    /// The peer's host name, as it reports it.
    pub peer_host: String,
    /// The peer's process id, as it reports it.
    pub peer_pid: u32,
    /// The transport.
    pub route: Route,
    /// The network interface that has this end's address.
    pub interface: Option<String>,
    /// That interface's speed in Mbit/s, if its driver reports one.
    pub rated_mbps: Option<u32>,
    /// As in [`Statistics`].
    pub bytes_sent: u64,
    /// As in [`Statistics`].
    pub bytes_received: u64,
}

impl Link {
    fn route(&self) -> Option<Route> {
        Some(self.pipe()?.route(self.lends.load(Relaxed)))
    }
}

fn interface_of(route: Route) -> Option<String> {
    match route {
        Route::Tcp { local, .. } => interfaces::name_of(local.ip()),
        Route::Shm { .. } => None,
    }
}

fn name_of(route: Route) -> String {
    match route {
        Route::Tcp { local, .. } => {
            format!("tcp on {}", interface_of(route).unwrap_or_else(|| local.ip().to_string()))
        }
        Route::Shm { direct: true } => "shm (direct)".into(),
        Route::Shm { direct: false } => "shm (ring)".into(),
    }
}

impl Van {
    pub fn statistics(&self) -> Statistics {
        let sum = |of: fn(&Link) -> u64| self.all_links().map(of).sum();
        Statistics {
            messages_sent: sum(|link| link.sent.messages.load(Relaxed)),
            messages_received: sum(|link| link.received.messages.load(Relaxed)),
            bytes_sent: sum(|link| link.sent.bytes.load(Relaxed)),
            bytes_received: sum(|link| link.received.bytes.load(Relaxed)),
            pool_bytes: self.pool.mapped_bytes() as u64,
            growths: self.pool.growths(),
        }
    }

    /// The connected links by peer. `process_of` gives a peer's host and pid.
    pub fn links(&self, process_of: impl Fn(NodeId) -> (String, u32)) -> Vec<LinkInfo> {
        let described = self.all_links().filter_map(|link| {
            let route = link.route()?;
            let (interface, (peer_host, peer_pid)) = (interface_of(route), process_of(link.peer));
            Some(LinkInfo {
                peer: link.peer,
                peer_host,
                peer_pid,
                route,
                rated_mbps: interface.as_deref().and_then(interfaces::rated_mbps),
                interface,
                bytes_sent: link.sent.bytes.load(Relaxed),
                bytes_received: link.received.bytes.load(Relaxed),
            })
        });
        let mut links: Vec<_> = described.collect();
        links.sort_by_key(|link| link.peer);
        links
    }

    /// Changes whenever a link moves bytes.
    pub fn movement(&self) -> u64 {
        self.all_links().map(|link| link.sender.bytes.load(Relaxed) + link.bytes_read.load(Relaxed)).sum()
    }

    /// The transports in use with their peers, such as "shm (direct) to server 0; tcp on eth0 to server 1".
    pub fn summary(&self) -> String {
        let mut routes: Vec<_> =
            self.all_links().filter_map(|link| Some((name_of(link.route()?), link.peer))).collect();
        routes.sort();
        let groups = routes.chunk_by(|one, other| one.0 == other.0);
        let texts = groups
            .map(|group| format!("{} to {}", group[0].0, log::list(group.iter().map(|(_, peer)| peer))));
        texts.collect::<Vec<_>>().join("; ")
    }

    /// Where this node's messages to a peer are, for a report about a stall.
    pub fn whereabouts(&self, peer: NodeId) -> String {
        let Some((link, route)) = self.link(peer.index()).and_then(|link| Some((link, link.route()?))) else {
            return "The link to it is still being set up".into();
        };
        let route = name_of(route);
        match link.sender.with_outbox(|outbox| (outbox.backlog(), outbox.lacks_credit())) {
            Some((backlog, true)) => {
                format!("{backlog} messages wait here ({route}) for its handler to get through earlier ones")
            }
            Some((backlog, _)) if backlog > 0 || link.sender.has_output() => {
                format!(
                    "It has not yet taken all that was sent ({route}), so check the link and whether it runs"
                )
            }
            _ => format!("Everything has been sent ({route})"),
        }
    }
}
