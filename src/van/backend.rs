//! The van as a backend: its links, the threads that poll them, and the control connections that set them up.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use super::bootstrap::connect::Connector;
use super::bootstrap::{Acceptor, Linker, UPLINK, Uplink};
use super::link_table::LinkTable;
use super::polling::extra_io_threads;
use super::progress::ProgressEngine;
use crate::backend::{
    Backend, ControlSink, Event, Greeter, Handled, LinkStatus, NodeContext, Output, Placement, Pressure,
    SchedulerDial, Sink, SmallLink, Urgency,
};
use crate::base::config::{Config, Role};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::{Ready, huge_pages};
use crate::message::Payload;
use crate::transport::Break;
use crate::wire::control::{ControlMessage, Holder, ToScheduler};
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

pub(crate) struct Van {
    node: Arc<NodeContext>,
    links: Arc<LinkTable>,
    engine: ProgressEngine,
    uplink: Uplink,
    acceptor: Arc<Mutex<Acceptor>>,
    /// Set once the node has its place.
    linker: OnceLock<Arc<Linker>>,
}

impl Van {
    /// Starts to listen.
    pub fn open(node: Arc<NodeContext>) -> Result<Self> {
        let acceptor = Arc::new(Mutex::new(Acceptor::open(node.clone())?));
        let config = &node.config;
        let ranks = config.most_ranks();
        let links = LinkTable::new(node.memory.clone(), node.peers.clone(), ranks, config.max_message_bytes);
        let links = Arc::new(links.map_err(|cause| Error::system("start the node", cause))?);
        if let Some(trace) = &node.trace {
            links.start_trace(trace.clone());
        }
        Ok(Self {
            engine: ProgressEngine::new(links.clone()),
            uplink: Uplink::new(node.clone(), acceptor.clone()),
            linker: OnceLock::new(),
            node,
            links,
            acceptor,
        })
    }

    fn start_promoter(&self) {
        let (config, context) = (&self.node.config, self.links.context.clone());
        if !config.huge_pages || config.role == Role::Scheduler || !huge_pages::are_allowed() {
            return;
        }
        match self.node.spawn("ps-pages", move || context.promoter.run()) {
            Ok(()) => self.links.context.promoter.start(),
            Err(error) => self.node.log.warn(format_args!("going on without huge pages: {error}")),
        }
    }

    /// The scheduler may have gone before it asked the peers with higher ids to dial this node.
    fn ask_for_links_again(&self) {
        let Some(placement) = self.node.placement() else { return };
        let peers = placement.roster.all_slots().map(|slot| slot.owner);
        for peer in peers.filter(|&peer| peer > placement.me.id && self.links.is_wanted(peer)) {
            self.node.events.push(Event::NeedsLink(peer));
        }
    }

    fn new_linker(&self, placement: &Arc<Placement>) -> io::Result<Linker> {
        let (node, links, same_host) = (&self.node, &self.links, self.acceptor.lock().listeners().same_host);
        // Links are sized for all the workers that the job may get.
        let (num_workers, job) = (placement.roster.workers.len() as u32, placement.roster.job);
        let config = Config { num_workers, ..node.config.clone() };
        let connector =
            Connector::new(links.clone(), config, job, placement.me, same_host, node.fixed_address)?;
        let acceptor = self.acceptor.clone();
        Ok(Linker::new(
            node.clone(),
            placement.clone(),
            links.clone(),
            connector,
            acceptor,
            self.uplink.root(),
        ))
    }
}

impl<S: Sink> Backend<S> for Van {
    fn dial_scheduler(&self, dial: SchedulerDial<'_>) -> Greeter<'_> {
        self.uplink.dial(dial)
    }

    fn post(&self, _: &mut dyn ControlSink, message: ControlMessage<ToScheduler>) {
        self.uplink.post(&message);
    }

    fn hang_up(&self, _: &dyn ControlSink) {
        self.uplink.hang_up();
    }

    fn serve(&self, _: &mut dyn ControlSink, output: Output) {
        self.acceptor.lock().serve(output);
    }

    fn poll(&self, sink: &Arc<S>, control: &mut dyn ControlSink, ready: Ready) -> bool {
        if ready.token == UPLINK {
            return self.uplink.poll(control, ready.writable);
        }
        let has_link_request = self.acceptor.lock().poll(control, ready);
        if has_link_request && let Some(linker) = self.linker.get() {
            linker.accept_links(sink);
        }
        false
    }

    fn tick(&self, _: &mut dyn ControlSink) {
        self.acceptor.lock().tick();
        self.links.trim();
    }

    fn extend(&self) {
        self.links.extend();
    }

    fn link_up(self: Arc<Self>, sink: &Arc<S>, placement: &Arc<Placement>) -> Result<()> {
        let linker = self.new_linker(placement).map_err(|cause| Error::system("set up the links", cause))?;
        let linker = self.linker.get_or_init(|| Arc::new(linker));
        let spawn = |name, run: fn(&ProgressEngine, &S)| {
            let (van, sink) = (self.clone(), sink.clone());
            self.node.spawn_io(name, move || run(&van.engine, &sink))
        };
        spawn("ps-io", ProgressEngine::serve)?;
        linker.dial_servers(sink);
        linker.accept_links(sink);
        for _ in 0..extra_io_threads(&self.node.config) {
            if let Err(error) = spawn("ps-crew", ProgressEngine::assist) {
                self.node.log.warn(format_args!("going on with fewer I/O threads: {error}"));
                break;
            }
        }
        self.start_promoter();
        Ok(())
    }

    fn provide_link(&self, sink: &Arc<S>, control: &mut dyn ControlSink, peer: NodeId) {
        if let Some(linker) = self.linker.get() {
            linker.provide_link(sink, control, peer);
        }
    }

    fn dial_back(&self, sink: &Arc<S>, peer: NodeId, broken: Option<u64>) {
        if let Some(linker) = self.linker.get() {
            linker.dial_back(sink, peer, broken);
        }
    }

    fn mend(&self, sink: &Arc<S>, peer: Holder, broken: &Break) -> bool {
        self.linker.get().is_some_and(|linker| linker.mend(sink, peer, broken))
    }

    fn forget(&self, sink: &Arc<S>, peer: Holder, _: bool) {
        self.links.forget(&**sink, peer);
        if peer.id == NodeId::SCHEDULER {
            self.ask_for_links_again();
        }
    }

    fn cut(&self, sink: &S, peer: Holder) {
        self.links.cut(sink, peer);
    }

    fn renew(&self, sink: &S, peer: Holder) {
        self.links.renew(sink, peer);
    }

    fn relink(&self, sink: &Arc<S>, control: &mut dyn ControlSink, peer: NodeId) -> Result<()> {
        if let Some(linker) = self.linker.get() {
            linker.relink(sink, control, peer);
        }
        if peer == NodeId::SCHEDULER {
            self.ask_for_links_again();
        }
        Ok(())
    }

    fn send(&self, sink: &S, to: NodeId, meta: Meta, payload: Payload<'_>, urgency: Urgency) -> Result<()> {
        self.links.send(sink, to, meta, payload, urgency)
    }

    fn small_link(&self, peer: NodeId) -> Option<&dyn SmallLink<S>> {
        Some(self.links.at(peer.index())?)
    }

    fn queued_bytes(&self) -> Arc<AtomicU64> {
        self.links.context.queued_bytes.clone()
    }

    fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.links.queued_around(priority)
    }

    fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure> {
        self.links.pressure(peer, meta)
    }

    fn count_handled(&self, sink: &S, handled: Handled, urgency: Urgency) {
        self.links.count_handled(sink, handled, urgency);
    }

    fn close_stream(&self, stream: Stream) {
        self.links.close_stream(stream);
    }

    fn reads_in_place(&self, peer: NodeId) -> bool {
        self.links.reads_in_place(peer)
    }

    fn ask_for_acknowledgements(&self, sink: &S) {
        self.links.ask_for_acknowledgements(sink);
    }

    fn forget_freed_gpu_memory(&self, sink: &S) {
        self.links.forget_freed_gpu_memory(sink);
    }

    fn spin(&self, sink: &S, is_done: &dyn Fn() -> bool) -> bool {
        self.engine.spin(sink, is_done)
    }

    fn expect_more(&self) {
        self.engine.expect_more();
    }

    fn expect_more_now(&self) {
        self.engine.expect_more_now();
    }

    fn expect_less(&self) {
        self.engine.expect_less();
    }

    fn rely_on_io_thread(&self) {
        self.engine.rely_on_io_thread();
    }

    fn link_statuses(&self) -> Vec<LinkStatus> {
        self.links.statuses()
    }

    fn movement(&self) -> u64 {
        self.links.movement()
    }

    fn statistics(&self) -> Statistics {
        self.links.statistics()
    }

    fn links(&self) -> Vec<LinkInfo> {
        self.node.placement().map(|placement| self.links.links(&placement.latest())).unwrap_or_default()
    }

    fn summary(&self) -> String {
        self.links.summary()
    }

    fn whereabouts(&self, peer: NodeId) -> String {
        self.links.whereabouts(peer)
    }

    fn send_fences(&self, sink: &S) -> Result<()> {
        self.links.send_fences(sink)
    }

    fn stop_linking(&self) -> Vec<NodeId> {
        self.linker.get().map(|linker| linker.stop()).unwrap_or_default()
    }

    fn say_goodbye(&self, sink: &S, failure: Option<&str>) {
        self.links.say_goodbye(sink, failure);
    }

    fn stop(&self) {
        self.engine.stop();
        self.links.context.promoter.stop();
    }

    fn close(&self) {
        self.acceptor.lock().close();
        self.uplink.hang_up();
    }
}
