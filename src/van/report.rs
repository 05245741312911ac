//! What the links can say about themselves.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Van;
use super::link::Link;
use crate::base::id::NodeId;
use crate::base::sys::interfaces;
use crate::base::sys::interfaces::Interface;
use crate::diag::log;
use crate::transport::pipe::Pipe;
use crate::wire::control::Roster;
use crate::wire::status::{LinkInfo, Route, Statistics};

impl Link {
    fn route(&self) -> Option<Route> {
        Some(self.pipe()?.route(self.lends.load(Relaxed)))
    }

    fn flows(&self) -> u8 {
        self.connection().map_or(1, |connection| connection.flows)
    }

    fn devices(&self) -> Vec<String> {
        self.pipe().and_then(Pipe::as_rdma).map(|pipe| pipe.ports()).unwrap_or_default()
    }
}

fn interface_of(route: Route, own: &[Interface]) -> Option<&str> {
    match route {
        Route::Tcp { local, .. } => interfaces::name_of(local.ip(), own),
        Route::Rdma { .. } | Route::Shm { .. } | Route::Zmq => None,
    }
}

fn name_of(link: &Link, own: &[Interface]) -> Option<String> {
    let route = link.route()?;
    let name = match (route, interface_of(route, own)) {
        (Route::Rdma { .. }, _) => format!("rdma on {}", link.devices().join(" and ")),
        (Route::Tcp { .. }, Some(interface)) => format!("tcp on {interface}"),
        (Route::Tcp { local, .. }, None) => format!("tcp on {}", local.ip()),
        (Route::Zmq, _) => "zmq".into(),
        (Route::Shm { direct: true }, _) => "shm (direct)".into(),
        (Route::Shm { direct: false }, _) => "shm (ring)".into(),
    };
    Some(if link.flows() > 1 { format!("{name} ({} flows)", link.flows()) } else { name })
}

impl Van {
    /// All but the counts of requests.
    pub fn statistics(&self) -> Statistics {
        let sum = |of: fn(&Link) -> u64| self.all_links().map(of).sum();
        Statistics {
            messages_sent: self.messages_sent(),
            messages_received: sum(|link| link.received.messages.load(Relaxed)),
            bytes_sent: sum(|link| link.sent.bytes.load(Relaxed)),
            bytes_received: sum(|link| link.received.bytes.load(Relaxed)),
            reconnections: sum(|link| link.reconnections.load(Relaxed)),
            registered_bytes: self.memory.registry.registered_bytes()
                + self.fabric().map_or(0, |fabric| fabric.staging_bytes()),
            registrations: self.memory.registry.registrations(),
            rdma_staged_bytes: sum(|link| {
                link.pipe().and_then(Pipe::as_rdma).map_or(0, |pipe| pipe.copied.load(Relaxed))
            }),
            ..self.memory.statistics()
        }
    }

    /// The connected links by peer.
    pub fn links(&self, roster: &Roster) -> Vec<LinkInfo> {
        let (own, mut speeds) = (interfaces::usable().unwrap_or_default(), HashMap::new());
        let described = self.all_links().filter_map(|link| {
            let route = link.route()?;
            let (interface, (peer_host, peer_pid)) =
                (interface_of(route, &own), roster.host_and_pid(link.peer.id));
            Some(LinkInfo {
                peer: link.peer.id,
                peer_host,
                peer_pid,
                route,
                flows: link.flows(),
                devices: link.devices(),
                rated_mbps: interface
                    .and_then(|name| *speeds.entry(name).or_insert_with(|| interfaces::rated_mbps(name))),
                interface: interface.map(Into::into),
                bytes_sent: link.sent.bytes.load(Relaxed),
                bytes_received: link.received.bytes.load(Relaxed),
                backlog: link.sender.with_outbox(|outbox| outbox.backlog() as u64).unwrap_or(0),
                reconnections: link.reconnections.load(Relaxed),
                is_broken: link.is_broken.load(Relaxed) && !link.has_ended.load(Relaxed),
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

    pub fn messages_sent(&self) -> u64 {
        self.all_links().map(|link| link.sent.messages.load(Relaxed)).sum()
    }

    /// The transports in use with their peers, such as "shm (direct) to server 0; tcp on eth0 to server 1".
    pub fn summary(&self) -> String {
        let own = interfaces::usable().unwrap_or_default();
        let mut routes: Vec<_> =
            self.all_links().filter_map(|link| Some((name_of(link, &own)?, link.peer.id))).collect();
        routes.sort();
        let groups = routes.chunk_by(|one, other| one.0 == other.0);
        let texts = groups
            .map(|group| format!("{} to {}", group[0].0, log::list(group.iter().map(|(_, peer)| peer))));
        texts.collect::<Vec<_>>().join("; ")
    }

    /// Where this node's messages to a peer are, for a report about a stall.
    pub fn whereabouts(&self, peer: NodeId) -> String {
        let own = interfaces::usable().unwrap_or_default();
        let Some((link, route)) = self.link(peer.index()).and_then(|link| Some((link, name_of(link, &own)?)))
        else {
            return "The link to it is still being set up".into();
        };
        if link.is_broken.load(Relaxed) {
            return format!("The link to it ({route}) has broken, and is being made again");
        }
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
