//! What an office leaves to the protocol that its node speaks.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::state::Output;
use super::{Office, State};
use crate::backend::Backend;
use crate::base::config::Config;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sys::{Poller, Ready};
use crate::customer::{JobView, Router};
use crate::transport::{Break, End};
use crate::wire::control::{ControlMessage, Holder, Roster, ToScheduler};

/// What the control thread learns of a peer, and acts on without the office's lock.
pub(crate) enum News {
    /// It asks to be dialled: for the first time, or because it has found this connection broken.
    Dial {
        peer: NodeId,
        broken: Option<u64>,
    },
    Left(NodeId),
    /// It has died or been replaced, as the new roster says.
    Changed {
        peer: NodeId,
        roster: Arc<Roster>,
    },
    NeedsLink(NodeId),
    LinkBroke(Holder, Break),
    LinkEnded(Holder, End),
}

/// How control messages get between a member and the scheduler, and how peers are linked.
pub(crate) trait Way: Sized + Send + Sync + 'static {
    /// The part that is under the office's lock.
    type State: Send;

    /// Starts to listen. The office hears of the descriptors that are added to `poller`.
    fn open(
        config: &Config,
        fixed_address: Option<IpAddr>,
        router: &Router,
        poller: &Poller,
    ) -> Result<(Self, Self::State)>;

    /// Blocks until the node has a place in the job.
    fn apply(office: &Arc<Office<Self>>) -> Result<()>;

    /// Sends a control message to the scheduler. If that is on this node, it has the control message already.
    fn post(office: &Office<Self>, state: &mut State<Self>, control_message: ControlMessage<ToScheduler>);

    /// Does what this node's scheduler asks for another node.
    fn obey(office: &Office<Self>, state: &mut State<Self>, output: Output);

    fn hang_up(office: &Office<Self>, state: &mut State<Self>);

    fn redial(office: &Arc<Office<Self>>, state: &mut State<Self>);

    /// Makes what will carry the messages of the node with this place.
    fn backend(office: &Office<Self>, own: Holder, roster: &Roster) -> Result<Arc<dyn Backend<Router>>>;

    /// Begins the links that the node has from the start.
    fn link_up(office: &Arc<Office<Self>>, state: &mut State<Self>, job_view: &JobView) -> Result<()>;

    /// Whether `Start` need no longer wait for the link with this peer.
    fn is_settled(&self, peer: NodeId) -> bool;

    fn hear(office: &Arc<Office<Self>>, state: &mut State<Self>, ready: Ready);

    /// When `tick` must be called, if that may be before the next heartbeat.
    fn due(_state: &Self::State) -> Option<Duration> {
        None
    }

    fn tick(office: &Office<Self>, state: &mut State<Self>);

    fn heed(office: &Arc<Office<Self>>, job_view: &JobView, news: News);

    /// Corrects the list of nodes that the state machines have not heard from for `limit`.
    fn amend_silent_nodes(_state: &Self::State, _silent: &mut Vec<NodeId>, _limit: Duration, _now: Duration) {
    }

    /// Makes no more links, and waits for those that are half made.
    fn stop_linking(_office: &Office<Self>) {}

    /// Has the threads end that the backend's own `stop` may not reach, since the node may never have got a place.
    fn stop(&self) {}

    /// Ends the connections, once the node's threads have ended.
    fn close(office: &Office<Self>);
}
