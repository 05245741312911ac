//! Links whose dealers have no connection. libzmq dials again by itself, so what is left is to say when to give up.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::address::advice_for;
use super::links::{Change, Library, LinkTable};
use super::uplink::Uplink;
use crate::backend::{ControlSink, Event, NodeContext};
use crate::base::disconnection::{Disconnection, reconnect_limit};
use crate::base::id::NodeId;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;
use crate::transport::CLOSED_WITHOUT_GOODBYE;

/// How long the last messages of a peer that has ended, or news of it, have to arrive.
const GRACE: Duration = Duration::from_secs(1);
/// When a node that has never been reached is first reported.
pub(super) const FIRST_REPORT: Duration = Duration::from_secs(10);

/// Whether a closed connection will stay so. That is also how a stock node ends its job.
fn is_final(node: &NodeContext, control: &dyn ControlSink, closed: &Disconnection) -> bool {
    closed.has_ended() || node.config.zmq_is_local || control.has_passed_finalize()
}

/// Why the node at the end of a closed connection is given up, if that is due.
pub(super) fn verdict_on(
    node: &NodeContext,
    control: &dyn ControlSink,
    closed: &Disconnection,
) -> Option<String> {
    let now = node.now();
    if now - closed.since < GRACE {
        None
    } else if is_final(node, control, closed) {
        Some(closed.verdict())
    } else {
        closed.overdue_verdict(&node.config, now - closed.since, now)
    }
}

struct Outage {
    down: Disconnection,
    /// False if the dealer has never had a connection.
    has_closed: bool,
    is_announced: bool,
    reports: Pacing,
}

pub(super) struct Outages {
    node: Arc<NodeContext>,
    links: Arc<LinkTable>,
    by_peer: BTreeMap<NodeId, Outage>,
    last_tick: Duration,
}

impl Outages {
    pub fn new(node: Arc<NodeContext>, links: Arc<LinkTable>) -> Self {
        Self { node, links, by_peer: BTreeMap::new(), last_tick: Duration::ZERO }
    }

    pub fn due(&self) -> Option<Duration> {
        let closed = self.by_peer.values().filter(|outage| outage.has_closed);
        closed.map(|outage| outage.down.next_check(self.last_tick)).min()
    }

    fn begin(&mut self, peer: NodeId, has_closed: bool) {
        let down = Disconnection::new(CLOSED_WITHOUT_GOODBYE, self.node.now());
        self.by_peer
            .insert(peer, Outage { down, has_closed, is_announced: false, reports: Pacing::default() });
    }

    /// Dials a peer, and watches that a connection comes about.
    pub fn connect(&mut self, peer: NodeId) -> io::Result<()> {
        if !self.links.link(peer).status().is_settled {
            self.begin(peer, false);
        }
        self.links.link(peer).connect()
    }

    /// Takes in what has become of the connection to a peer.
    pub fn watch(&mut self, peer: NodeId) {
        while let Some(change) = self.links.link(peer).next_change() {
            let Change::Up { is_again } = change else {
                self.begin(peer, true);
                continue;
            };
            self.by_peer.remove(&peer);
            if is_again {
                self.node.log.warn(format_args!(
                    "the connection to {} broke, and has been made again. ps-lite's protocol loses what was on its way, so \
                     a request may now stall",
                    self.node.name_of(peer)
                ));
            }
        }
    }

    pub fn tick(&mut self, control: &mut dyn ControlSink, uplink: &mut Uplink) {
        self.last_tick = self.node.now();
        for (peer, mut outage) in std::mem::take(&mut self.by_peer) {
            if !self.links.link(peer).is_down() {
                continue;
            }
            if outage.has_closed {
                self.ask_the_kernel(control, peer, &mut outage);
                if let Some(why) = verdict_on(&self.node, control, &outage.down) {
                    self.give_up(control, uplink, peer, &why);
                    continue;
                }
            } else {
                let waited = self.last_tick - outage.down.since;
                if has_passed(self.node.config.peer_timeout, waited) {
                    let cause = self.describe_unreached(peer, waited);
                    control.handle(Event::PeerUnreachable(self.node.peers.holder(peer), cause));
                    continue;
                }
                if outage.reports.is_due(Some(FIRST_REPORT), waited) {
                    self.node
                        .log
                        .warn(format_args!("still waiting: {}", self.describe_unreached(peer, waited)));
                }
            }
            self.by_peer.insert(peer, outage);
        }
    }

    fn describe_unreached(&self, peer: NodeId, waited: Duration) -> String {
        let endpoint = self.links.link(peer).endpoint();
        format!(
            "{} cannot be reached at {endpoint} from {} since {} ago. {}",
            self.node.name_of(peer),
            self.node.own_name(),
            seconds(waited),
            advice_for(&endpoint)
        )
    }

    /// Learns whether the process of a peer whose connection has closed still runs, and warns once if it may.
    fn ask_the_kernel(&self, control: &mut dyn ControlSink, peer: NodeId, outage: &mut Outage) {
        let (node, down) = (&self.node, &mut outage.down);
        if !down.needs_check(node.now()) {
            return;
        }
        down.is_running = control.is_running(peer);
        if down.has_ended() && self.links.link(peer).library() == Library::Own {
            control.handle(Event::PeerExited(node.peers.holder(peer)));
        } else if !is_final(node, control, down) && !std::mem::replace(&mut outage.is_announced, true) {
            let (name, limit) = (node.name_of(peer), reconnect_limit(&node.config));
            node.log.warn(format_args!("no connection to {name}: {}. Dialling again{limit}", down.symptom));
        }
    }

    /// The connection to a peer has closed, and stays so.
    fn give_up(&self, control: &mut dyn ControlSink, uplink: &mut Uplink, peer: NodeId, why: &str) {
        let cause = format!("{} was lost: {why}", self.node.name_of(peer));
        let unreachable = Event::PeerUnreachable(self.node.peers.holder(peer), cause);
        let has_scheduler = !control.is_orphaned();
        match self.links.link(peer).library() {
            Library::Own => control.handle(unreachable),
            _ if peer == NodeId::SCHEDULER => uplink.lose_stock_scheduler(control),
            // This library's scheduler sees the closed connection too, and tells everyone.
            _ if has_scheduler && !uplink.is_stock() => {}
            _ if has_scheduler && self.node.config.recovers => control.handle(unreachable),
            _ => control.handle(Event::PeerLeft(peer)),
        }
    }
}
