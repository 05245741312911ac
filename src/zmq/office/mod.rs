//! The control thread's part: joining, the scheduler's members, and what becomes of peers.

mod address;
mod heartbeats;
mod lobby;
mod peers;
mod uplink;

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use self::heartbeats::{HEARTBEATS, HeartbeatLine};
use self::lobby::{FIRST_GUEST, Lobby};
use self::peers::Outages;
use self::uplink::{UPLINK, Uplink};
use super::codec::Control;
use super::line::Switchboard;
use super::van::{Arrival, Inbox, Make, Van};
use crate::backend::Backend;
use crate::backend::listen::Listeners;
use crate::base::config::{Config, Role};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::base::sys::{Poller, Ready};
use crate::customer::{JobView, Router};
use crate::postoffice;
use crate::postoffice::state::Output;
use crate::postoffice::{News, Way};
use crate::wire::control::{ControlMessage, Holder, Roster, Slot, ToScheduler};

type Office = postoffice::Office<Zmq>;
type State = postoffice::State<Zmq>;

/// The office's tokens.
const ARRIVALS: u64 = 0;
const CHANGES: u64 = 1;

pub(crate) struct Zmq {
    board: Arc<Switchboard>,
    van: Arc<Van>,
    inbox: Inbox,
}

#[derive(Default)]
pub(crate) struct Lines {
    /// One socket, of which libzmq gets a copy.
    listeners: Listeners,
    /// On a worker or server.
    uplink: Uplink,
    /// Under a stock scheduler.
    heartbeats: HeartbeatLine,
    /// On the scheduler.
    lobby: Lobby,
    outages: Outages,
}

impl Office {
    /// Under this library's scheduler, the roster shows which library a process runs.
    fn make_of(&self, state: &State, slot: &Slot) -> Make {
        match slot.process.pid {
            1.. => Make::Own,
            0 if slot.owner != NodeId::SCHEDULER && state.way.uplink.is_stock() => Make::Unknown,
            0 => Make::Stock,
        }
    }

    fn hear_arrival(&self, state: &mut State, arrival: Arrival) {
        let (own, sender) = (self.config.zmq_wire, arrival.sender);
        let heard = match &arrival.header.control {
            _ if arrival.wire != own => {
                let (its, who) = (arrival.wire, lobby::applicant_of(&arrival));
                let fault = format!(
                    "it has the encoding {its}, and this node has PS_ZMQ_WIRE={own}. Set PS_ZMQ_WIRE={its} on every \
                     pslite_rs node if that is what the stock nodes use"
                );
                self.turn_away(&arrival);
                Err(who.map_or(fault.clone(), |who| format!("{who} asks to join, but {fault}")))
            }
            Some(Control::Ack(_)) => Ok(()),
            _ if self.config.role == Role::Scheduler => self.hear_guest(state, arrival),
            _ if sender == Some(NodeId::SCHEDULER) => self.hear_scheduler(state, arrival.header),
            _ => Err(format!(
                "it is for a scheduler, and this port belongs to a {}. Check DMLC_PS_ROOT_PORT",
                self.config.role
            )),
        };
        heard.unwrap_or_else(|why| self.way.inbox.complain(&self.router, sender, why));
    }
}

impl Way for Zmq {
    type State = Lines;

    fn open(
        config: &Config,
        fixed_address: Option<IpAddr>,
        router: &Router,
        poller: &Poller,
    ) -> Result<(Self, Lines)> {
        let (wire, most) = (config.zmq_wire, crate::zmq::codec::host_bytes(config.zmq_wire));
        let listeners = match config.role {
            Role::Scheduler if config.root_host.len() > most => {
                let problem = format!(
                    "PS_ZMQ_WIRE={wire} has room for {most} bytes of DMLC_PS_ROOT_URI. Give the address"
                );
                return Err(Error::new(ErrorKind::Config, problem));
            }
            Role::Scheduler => Listeners::for_scheduler(config)?,
            _ => Listeners::open(config, fixed_address, &router.log)?,
        };
        let open = || -> io::Result<_> {
            let (board, inbox) = (Arc::new(Switchboard::new(config)?), Inbox::new()?);
            poller.add(inbox.bell.as_fd(), ARRIVALS)?;
            poller.add(board.changes.as_fd(), CHANGES)?;
            let van = Arc::new(Van::new(board.clone(), router.memory.clone(), config)?);
            Ok((Self { board, van, inbox }, Lines { listeners, ..Lines::default() }))
        };
        open().map_err(|cause| Error::system("start ZeroMQ", cause))
    }

    fn apply(office: &Arc<Office>) -> Result<()> {
        office.settle_listener()?;
        office.act(|state| {
            // The listener is gone if another thread has made the node leave.
            office.check()?;
            let router = office.way.board.listen(&state.way.listeners.sockets[0]);
            let router = router.map_err(|cause| Error::system("start ZeroMQ", cause))?;
            office.spawn(state, "ps-zmq", |office| {
                office.way.van.read(router, &office.router, &office.way.inbox)
            })
        })?;
        office.apply()
    }

    fn post(office: &Office, state: &mut State, control_message: ControlMessage<ToScheduler>) {
        if office.config.role == Role::Scheduler {
            office.note_own_control_message(state, &control_message.message);
        } else {
            office.post_to_scheduler(state, control_message);
        }
    }

    fn obey(office: &Office, state: &mut State, output: Output) {
        office.serve_guest(state, output);
    }

    fn hang_up(_: &Office, state: &mut State) {
        // A running job's line makes its connection again by itself.
        if state.member.is_joining() {
            state.way.uplink.hang_up();
        }
    }

    fn redial(_: &Arc<Office>, _: &mut State) {}

    fn backend(office: &Office, _: Holder, _: &Roster) -> Result<Arc<dyn Backend<Router>>> {
        Ok(office.way.van.clone())
    }

    fn link_up(office: &Arc<Office>, state: &mut State, job_view: &JobView) -> Result<()> {
        let (van, is_stock) = (&office.way.van, state.way.uplink.is_stock());
        let incarnation = if is_stock { 0 } else { van.incarnation(job_view.me) };
        van.take_place(Holder { id: job_view.me, incarnation });
        let mut link_up = || -> io::Result<()> {
            job_view.roster.all_slots().try_for_each(|slot| van.locate(slot, office.make_of(state, slot)))?;
            let mut peers = job_view.partners().into_iter().chain(is_stock.then_some(NodeId::SCHEDULER));
            peers.try_for_each(|peer| office.link_to(state, peer))
        };
        link_up().map_err(|cause| Error::system("set up the links", cause))?;
        van.wake_reader();
        Ok(())
    }

    fn is_settled(&self, peer: NodeId) -> bool {
        self.van.is_settled(peer)
    }

    fn hear(office: &Arc<Office>, state: &mut State, ready: Ready) {
        let way = &office.way;
        if ready.token == ARRIVALS {
            way.inbox.bell.silence();
            let arrivals = std::mem::take(&mut *way.inbox.arrivals.lock());
            for arrival in arrivals {
                office.hear_arrival(state, arrival);
                office.pump(state);
            }
            return;
        }
        for Ready { token, .. } in way.board.changes.ready() {
            match token {
                UPLINK => office.watch_uplink(state),
                HEARTBEATS => state.way.heartbeats.watch(),
                FIRST_GUEST.. => office.watch_guest(state, token),
                _ => NodeId::from_number(token as i32)
                    .into_iter()
                    .for_each(|peer| office.watch_peer(state, peer)),
            }
            office.pump(state);
        }
    }

    fn due(lines: &Lines) -> Option<Duration> {
        lines.outages.due().into_iter().chain(lines.lobby.due()).min()
    }

    fn tick(office: &Office, state: &mut State) {
        // libzmq accepts and dials again on threads of its own, so there is no better moment.
        crate::base::sys::reserve_standard_descriptors();
        office.tick_lobby(state);
        office.judge_outages(state);
    }

    fn heed(office: &Arc<Office>, job_view: &JobView, news: News) {
        match news {
            News::Left(peer) => office.see_off(job_view, peer),
            News::Changed { peer, roster } => office.reseat(job_view, peer, roster),
            News::LinkEnded(peer, end) => office.note_end(job_view, peer, end),
            // Each node dials for itself, and libzmq dials again.
            News::Dial { .. } | News::NeedsLink(_) | News::LinkBroke(..) => {}
        }
    }

    fn amend_silent_nodes(lines: &Lines, silent: &mut Vec<NodeId>, limit: Duration, now: Duration) {
        // A stock node's heartbeats come every whole second at best.
        let is_silent = |&(_, last): &(NodeId, Duration)| now - last > limit + Duration::from_secs(1);
        let stock = lines.lobby.stock_heartbeats().chain(lines.uplink.stock_heartbeat());
        silent.extend(stock.filter(is_silent).map(|(id, _)| id));
        silent.sort();
        silent.dedup();
    }

    fn stop(&self) {
        self.van.stop();
    }

    fn close(office: &Office) {
        let lines = std::mem::take(&mut office.state.lock().way);
        drop(lines);
        office.way.van.close();
        office.way.board.close();
    }
}
