//! The table of members, and the messages on their way to them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;
use std::time::Duration;

use super::census::Census;
use super::peer::{Peer, Standing};
use crate::backend::Output;
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::postoffice::state::contact::Contact;
use crate::wire::control::{Answer, ToMember};

/// A member that is to be given up.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss {
    since: Duration,
    pub who: ConnectionId,
    /// It calls the member "it".
    pub why: String,
}

pub(super) struct Members {
    peers: BTreeMap<ConnectionId, Peer>,
    census: Census,
    roll_calls: u64,
    outputs: VecDeque<Output>,
}

impl Index<ConnectionId> for Members {
    type Output = Peer;

    fn index(&self, who: ConnectionId) -> &Peer {
        &self.peers[&who]
    }
}

impl Members {
    pub fn new() -> Self {
        let outputs = VecDeque::with_capacity(64);
        Self { peers: BTreeMap::new(), census: Census::default(), roll_calls: 0, outputs }
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn count(&self) -> usize {
        self.peers.len()
    }

    pub fn get(&self, who: ConnectionId) -> Option<&Peer> {
        self.peers.get(&who)
    }

    /// Slots and standing must be changed through [`Self::amend`] instead, since the census counts them.
    pub fn get_mut(&mut self, who: ConnectionId) -> Option<&mut Peer> {
        self.peers.get_mut(&who)
    }

    pub fn is_present(&self, who: ConnectionId) -> bool {
        self.get(who).is_some_and(Peer::is_present)
    }

    /// Every member, those that have left or died included, in the order of joining.
    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Peer)> {
        self.starting_at(LOCAL)
    }

    pub fn starting_at(&self, first: ConnectionId) -> impl Iterator<Item = (ConnectionId, &Peer)> {
        self.peers.range(first..).map(|(&who, peer)| (who, peer))
    }

    /// Slots and standing must be changed through [`Self::amend`] instead, since the census counts them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Peer)> {
        self.peers.iter_mut().map(|(&who, peer)| (who, peer))
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    pub fn present(&self) -> impl Iterator<Item = (ConnectionId, &Peer)> {
        self.iter().filter(|(_, peer)| peer.is_present())
    }

    pub fn of_role(&self, role: Role) -> impl Iterator<Item = (ConnectionId, &Peer)> {
        self.iter().filter(move |(_, peer)| peer.role() == role)
    }

    /// The members that a barrier of this group needs. A dead one counts, since it may be replaced.
    pub fn of_group(&self, group: Group) -> impl Iterator<Item = (ConnectionId, &Peer)> {
        self.iter().filter(move |(_, peer)| !peer.has_left() && group.contains(peer.role()))
    }

    /// The member that goes by this id, if it is present.
    pub fn find(&self, id: NodeId) -> Option<ConnectionId> {
        self.present().find(|(_, peer)| peer.id == id).map(|(who, _)| who)
    }

    pub fn insert(&mut self, who: ConnectionId, peer: Peer) {
        self.census.add(who, &peer);
        self.peers.insert(who, peer);
    }

    pub fn remove(&mut self, who: ConnectionId) -> Peer {
        let peer = self.peers.remove(&who).expect("it is a member");
        self.census.remove(who, &peer);
        peer
    }

    /// Changes a member's slots or standing, and the census with them.
    pub fn amend(&mut self, who: ConnectionId, change: impl FnOnce(&mut Peer)) {
        let peer = self.peers.get_mut(&who).expect("it is a member");
        self.census.remove(who, peer);
        change(peer);
        self.census.add(who, peer);
    }

    pub fn mark_left(&mut self, who: ConnectionId) {
        self.amend(who, |peer| peer.standing = Standing::Left);
    }

    /// The members whose limits have passed. The earliest comes first, since it is the first cause.
    pub fn find_losses(&mut self, config: &Config, now: Duration, pause: Duration) -> Vec<Loss> {
        let mut losses = Vec::new();
        for (who, peer) in self.iter_mut().filter(|(who, peer)| *who != LOCAL && peer.is_watched()) {
            let contact = &mut peer.contact;
            contact.discount(pause, now);
            if let Some(why) = contact.overdue_verdict(config, now) {
                let since = contact.closed.as_ref().map_or(contact.last_heard, |closed| closed.since);
                losses.push(Loss { since, who, why });
            }
        }
        losses.sort();
        losses
    }

    /// When the connection of any member next needs a look.
    pub fn due(&self, config: &Config, now: Duration) -> Option<Duration> {
        let due = |peer: &Peer| match &peer.overdue {
            Some(_) => peer.contact.closed.as_ref().map(|closed| closed.next_check(now)),
            None => peer.contact.due(config, now),
        };
        self.present().filter(|&(who, _)| who != LOCAL).filter_map(|(_, peer)| due(peer)).min()
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Answers a connection outside any session. It need not be a member's.
    pub fn answer(&mut self, to: ConnectionId, answer: Answer) {
        self.outputs.push_back(Output::Send(to, answer));
    }

    pub fn hang_up(&mut self, connection: ConnectionId) {
        self.outputs.push_back(Output::HangUp(connection));
    }

    /// Gives a connection its last answer.
    pub fn dismiss(&mut self, connection: ConnectionId, answer: Answer) {
        self.answer(connection, answer);
        self.hang_up(connection);
    }

    /// Turns away a node that has dialled again. `reason` calls it "it".
    pub fn refuse_return(&mut self, connection: ConnectionId, reason: String) {
        self.warn(format!("refused a node that dialled again: {reason}"));
        self.dismiss(connection, Answer::Refused { reason });
    }

    /// Sends a message in a member's session, unless the member is dead.
    pub fn send(&mut self, to: ConnectionId, message: ToMember) {
        if let Some(peer) = self.peers.get_mut(&to).filter(|peer| !peer.is_dead()) {
            let message = peer.session.write(message);
            self.answer(to, Answer::ControlMessage(message));
        }
    }

    /// Sends a message to every member that is present.
    pub fn broadcast(&mut self, message: &ToMember) {
        for (&to, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.is_present()) {
            let message = peer.session.write(message.clone());
            self.outputs.push_back(Output::Send(to, Answer::ControlMessage(message)));
        }
    }

    /// Has the scheduler's own node log a warning.
    pub fn warn(&mut self, text: String) {
        self.send(LOCAL, ToMember::Warning { text });
    }

    /// Asks these members to show that they live. Returns the number that [`Peer::answered`] will then reach.
    pub fn call_roll(&mut self, called: &[ConnectionId]) -> u64 {
        self.roll_calls += 1;
        for &who in called {
            if self.is_present(who) {
                self.send(who, ToMember::RollCall { call: self.roll_calls });
            }
        }
        self.roll_calls
    }

    /// Lets a member go, and tells it that its last message has arrived.
    pub fn confirm_leave(&mut self, leaver: ConnectionId) {
        self.mark_left(leaver);
        self.send(leaver, ToMember::Ack);
        self.hang_up(leaver);
    }

    /// Continues a member's session on a new connection.
    pub fn reconnect(&mut self, member: ConnectionId, new: ConnectionId, now: Duration) {
        let peer = self.peers.get_mut(&member).expect("it is a member");
        peer.contact = Contact::new(now);
        self.outputs.push_back(Output::Rebind { new, member });
        for message in peer.session.unconfirmed() {
            self.outputs.push_back(Output::Send(member, Answer::ControlMessage(message)));
        }
        self.send(member, ToMember::Ack);
        if self[member].has_left() {
            self.hang_up(member);
        }
    }
}
