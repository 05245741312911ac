//! A worker's or server's way to the scheduler, which shows only in its first answer whether it is a stock one.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Office, State};
use crate::base::config::Config;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sys::random;
use crate::postoffice::back_off;
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{ControlMessage, Endpoints, Join, Process, ToScheduler};
use crate::zmq::codec::{Control, Entry, Extension, Header};
use crate::zmq::line::Line;
use crate::zmq::proxy::{Errand, Proxy};

/// The token of its line.
pub(super) const UPLINK: u64 = u64::MAX;

/// One attempt to join.
struct Call {
    number: u64,
    join: Join,
    entry: Entry,
    /// Under a stock scheduler, only until the start. The van's line then takes over, since it has the node's id.
    line: Option<Line>,
    /// `None` once the scheduler has proved to be this library's.
    proxy: Option<Proxy>,
    /// When the request was sent.
    asked: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Uplink {
    call: Option<Call>,
    has_warned: bool,
}

impl Uplink {
    pub fn hang_up(&mut self) {
        self.call = None;
    }

    fn started_proxy(&self) -> Option<&Proxy> {
        self.call.as_ref()?.proxy.as_ref().filter(|proxy| proxy.has_started())
    }

    /// Whether the job runs under a stock scheduler.
    pub fn is_stock(&self) -> bool {
        self.started_proxy().is_some()
    }

    pub fn stock_heartbeat(&self) -> Option<(NodeId, Duration)> {
        self.started_proxy().map(|proxy| (NodeId::SCHEDULER, proxy.last_heartbeat))
    }
}

impl Office {
    pub(super) fn apply(self: &Arc<Self>) -> Result<()> {
        let (began, key) = (Instant::now(), random().map_err(|cause| crate::Error::system("join", cause))?);
        let has_place = || self.router.job_view().is_some();
        let must_dial = |state: &State| {
            state.way.uplink.call.is_none() && state.scheduler.is_none() && state.member.is_joining()
        };
        while !self.wait_for(self.state.lock(), |state| (has_place() || must_dial(state)).then(has_place))? {
            back_off(began);
            match self.call(key) {
                // Its line may be up already.
                Ok(call) => self.act(|state| {
                    state.way.uplink.call = Some(call);
                    self.watch_uplink(state);
                }),
                Err(cause) => self.act(|state| state.member.cannot_connect(&cause.to_string())),
            }
        }
        Ok(())
    }

    fn call(&self, key: u64) -> io::Result<Call> {
        let Config { role, rank, num_workers: workers, num_servers: servers, group_size, .. } = self.config;
        let unresolved = |cause| io::Error::other(format!("the name does not resolve ({cause})"));
        let roots = (&*self.config.root_host, self.config.root_port).to_socket_addrs().map_err(unresolved)?;
        // A stock scheduler has no IPv6.
        let root = roots.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let own = self.own_address(root)?;
        let (address, port, board, number) = (own.ip(), own.port(), &self.way.board, random()?);
        let endpoints = Endpoints { addresses: vec![own], is_fixed: true, same_host: None };
        let process = Process { address: Some(address), endpoints, ..self.own_process() };
        let entry =
            Entry { role, id: None, host: address.to_string(), port, is_recovery: false, customer: 0, rank };
        // To a stock scheduler, an identity that is not "ps" and a number is that of a newcomer.
        let line = board.dial(
            &board.endpoint(&root.ip().to_string(), root.port()),
            &format!("rs{number:x}"),
            UPLINK,
        )?;
        let join = Join { key, role, rank, workers, servers, group_size, process };
        Ok(Call {
            number,
            join,
            proxy: Some(Proxy::new(entry.clone())),
            entry,
            line: Some(line),
            asked: None,
        })
    }

    pub(super) fn watch_uplink(&self, state: &mut State) {
        let now = self.now();
        while let Some(Call { line: Some(line), number, join, entry, asked, proxy }) =
            &mut state.way.uplink.call
        {
            let was_up = line.is_up;
            if !line.advance() {
                return;
            }
            if line.is_up {
                if asked.replace(now).is_none() {
                    let extension = Extension::Join { call: *number, join: Box::new(join.clone()) };
                    line.send(
                        &self.way.board.control(Control::AddNode(vec![entry.clone()]), Some(extension)),
                    );
                }
                state.member.connected(now);
            } else if !state.member.is_joining() {
                was_up.then(|| state.member.lose(CLOSED_WITHOUT_GOODBYE, now));
            } else {
                let is_unanswered = proxy.is_some();
                let waited = asked.map(|asked| now - asked);
                return self.start_over(state, waited.filter(|_| is_unanswered), was_up);
            }
        }
    }

    /// `waited` is for how long the request had gone unanswered.
    fn start_over(&self, state: &mut State, waited: Option<Duration>, was_up: bool) {
        /// A crash may first write a core.
        const AT_ONCE: Duration = Duration::from_secs(3);
        let wire = self.config.zmq_wire;
        let suspicion = match waited {
            _ if !was_up => Some(
                "what listens there does not speak ZeroMQ. If it is a pslite_rs scheduler, give it PS_TRANSPORT=zmq too, \
                 or take that from this node"
                    .into(),
            ),
            Some(waited) if waited < AT_ONCE => Some(format!(
                "it has hung up on this node's request to join. A stock scheduler crashes on another encoding than its \
                 own, so check PS_ZMQ_WIRE={wire}: MXNet has dmlc, BytePS from PyPI byteps, and its master byteps-master"
            )),
            _ => None,
        };
        if let Some(why) =
            suspicion.as_ref().filter(|_| !std::mem::replace(&mut state.way.uplink.has_warned, true))
        {
            let Config { root_host, root_port, .. } = &self.config;
            self.router
                .log
                .warn(format_args!("cannot join the scheduler at {root_host}, port {root_port}: {why}"));
        }
        state.member.lose(suspicion.as_deref().unwrap_or("its connection has closed"), self.now());
        state.way.uplink.hang_up();
    }

    pub(super) fn post_to_scheduler(&self, state: &mut State, control_message: ControlMessage<ToScheduler>) {
        match &mut state.way.uplink.call {
            Some(Call { asked: Some(_), proxy: Some(proxy), .. }) => {
                proxy.hear_member(control_message, &self.config, self.now());
                self.run_proxy(state);
            }
            // Those that must arrive are sent again once there is a connection.
            Some(Call { asked: Some(_), line: Some(line), .. }) if line.is_up => {
                line.send(&self.way.board.aside(Extension::ControlMessage(control_message)))
            }
            _ => {}
        }
    }

    /// An error says why the message is dropped.
    pub(super) fn hear_scheduler(
        &self,
        state: &mut State,
        header: Header,
    ) -> std::result::Result<(), String> {
        let (Some(call), now) = (&mut state.way.uplink.call, self.now()) else { return Ok(()) };
        match (header.extension, header.control, &mut call.proxy) {
            (Some(Extension::Answer { call: number, .. }), ..) if number != call.number => {}
            (Some(Extension::Answer { answer, .. }), _, proxy)
                if !proxy.as_ref().is_some_and(Proxy::has_started) =>
            {
                if proxy.take().is_some() {
                    // The scheduler has had none of the control messages so far.
                    state.member.connected(now);
                }
                state.member.receive(answer, now);
            }
            (None, Some(control), Some(proxy)) => {
                proxy.hear_scheduler(control, &self.config, &call.join.process, now)?;
                call.line.take_if(|_| proxy.has_started());
                self.run_proxy(state);
            }
            _ => return Err("it is out of place".into()),
        }
        Ok(())
    }

    pub(super) fn lose_stock_scheduler(&self, state: &mut State) {
        state.way.uplink.call.iter_mut().flat_map(|call| &mut call.proxy).for_each(Proxy::lose_scheduler);
        self.run_proxy(state);
    }

    fn run_proxy(&self, state: &mut State) {
        let Some(Call { proxy: Some(proxy), line, .. }) = &mut state.way.uplink.call else { return };
        while let Some(errand) = proxy.errands.pop_front() {
            match (errand, &mut *line) {
                (Errand::Tell(answer), _) => state.member.receive(answer, self.now()),
                (Errand::Send(control), Some(line)) => {
                    line.send(&self.way.board.control(control, Some(Extension::Slot)))
                }
                (Errand::Send(heartbeat @ Control::Heartbeat(_)), None) => {
                    if let Some(job_view) = self.router.job_view() {
                        let endpoint = self.way.van.endpoint_of(NodeId::SCHEDULER);
                        state.way.heartbeats.send(&self.way.board, &endpoint, job_view.me, heartbeat);
                    }
                }
                (Errand::Send(control), None) => {
                    if let Err(error) =
                        self.way.van.send_control(NodeId::SCHEDULER, &self.way.board.control(control, None))
                    {
                        state.member.die(format!("{}: {error}", self.own_name()));
                    }
                }
            }
        }
    }
}
