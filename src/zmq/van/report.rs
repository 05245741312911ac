//! What the lines can say about themselves.

use std::sync::atomic::Ordering::Relaxed;

use super::{Make, Peer, Van};
use crate::base::id::NodeId;
use crate::diag::log::list;
use crate::wire::control::Roster;
use crate::wire::status::{LinkInfo, Route, Statistics};

impl Van {
    pub(super) fn totals(&self) -> Statistics {
        let sum = |of: fn(&Peer) -> u64| self.peers.iter().map(of).sum();
        Statistics {
            messages_sent: sum(|peer| peer.sent.messages.load(Relaxed)),
            messages_received: sum(|peer| peer.received.messages.load(Relaxed)),
            bytes_sent: sum(|peer| peer.sent.bytes.load(Relaxed)),
            bytes_received: sum(|peer| peer.received.bytes.load(Relaxed)),
            reconnections: sum(|peer| peer.link.lock().reconnections),
            ..self.memory.statistics()
        }
    }

    /// A stock scheduler always has a line, which is no data link until it has carried a command.
    fn is_data_link(&self, id: NodeId) -> bool {
        self.link(id).has_been_up
            && (id != NodeId::SCHEDULER || self.peers[id.index()].sent.messages.load(Relaxed) > 0)
    }

    pub(super) fn describe_link(&self, id: NodeId, roster: &Roster) -> Option<LinkInfo> {
        self.is_data_link(id).then_some(())?;
        let (peer, link, (peer_host, peer_pid)) =
            (&self.peers[id.index()], self.link(id), roster.host_and_pid(id));
        Some(LinkInfo {
            peer: id,
            peer_host,
            peer_pid,
            route: Route::Zmq,
            flows: 1,
            interface: None,
            devices: Vec::new(),
            rated_mbps: None,
            bytes_sent: peer.sent.bytes.load(Relaxed),
            bytes_received: peer.received.bytes.load(Relaxed),
            backlog: link.backlog() as u64,
            reconnections: link.reconnections,
            is_broken: !link.is_up(),
        })
    }

    pub(super) fn describe_all(&self) -> String {
        let peers: Vec<_> = self.ids().filter(|&id| self.is_data_link(id)).collect();
        let to = if peers.is_empty() { String::new() } else { format!(" to {}", list(peers)) };
        format!("zmq ({}){to}", self.board.wire)
    }

    pub(super) fn describe_queue(&self, peer: NodeId) -> String {
        let link = self.link(peer);
        let endpoint = link.endpoint.as_deref().unwrap_or("its address");
        let route = if link.make == Make::Stock { "zmq, to a stock node" } else { "zmq" };
        match (link.is_up(), link.backlog(), link.reconnections) {
            (false, ..) => {
                format!("There is no connection to {endpoint} ({route}), so check whether it runs")
            }
            (_, 1.., _) => format!(
                "It has not yet taken all that was sent ({route}), so check the link and whether it runs"
            ),
            (.., 1..) => {
                format!("Its connection ({route}) has broken once, and this protocol sends nothing again")
            }
            _ => format!("Everything has been given to ZeroMQ ({route})"),
        }
    }
}
