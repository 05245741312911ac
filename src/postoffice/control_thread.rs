//! The control thread's loop: it reads control connections, keeps time, and handles what other threads have queued.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::coordinator::Coordinator;
use super::failure::Failure;
use super::machines::Machines;
use super::peer_ends::PeerEnds;
use super::reports::{SkewWatch, StallReports, report_copies};
use super::uplink::Redialler;
use super::usage::UsageMeter;
use crate::backend::{ControlSink, Event, TURN};
use crate::base::error::Result;
use crate::base::reclaim::NoProgramCode;
use crate::base::sys::wait_readable;

pub(super) struct ControlThread {
    coordinator: Arc<Coordinator>,
    redialler: Redialler,
    peer_ends: PeerEnds,
    usage: UsageMeter,
    stall_reports: StallReports,
    skew: SkewWatch,
}

impl ControlThread {
    pub fn start(coordinator: &Arc<Coordinator>) -> Result<()> {
        let thread = Self {
            coordinator: coordinator.clone(),
            redialler: Redialler::new(coordinator.clone()),
            peer_ends: PeerEnds::new(coordinator.clone()),
            usage: UsageMeter::default(),
            stall_reports: StallReports::default(),
            skew: SkewWatch::default(),
        };
        // No thread is left to take the news of this one's panic from the queue.
        let heir = coordinator.clone();
        let on_panic =
            move |what| heir.conclude_failure(Failure::OfJob(&format!("{}: {what}", heir.node.own_name())));
        coordinator.node.threads.spawn("ps-control", || thread.run(), on_panic)
    }

    fn run(mut self) {
        let _control = NoProgramCode::on_control_thread();
        let coordinator = self.coordinator.clone();
        let node = &coordinator.node;
        loop {
            // What has arrived or been queued is handled before any limit is judged.
            let is_due = node.now() >= self.due();
            for _ in 0..if is_due { TURN } else { 1 } {
                if !self.poll() && node.events.is_empty() {
                    break;
                }
                while let Some(event) = node.events.pop() {
                    self.handle(event);
                }
            }
            if is_due {
                coordinator.act(|machines| self.tick(machines));
            }
            let held = coordinator.router.deliver_held(Some(Instant::now()));
            if node.threads.is_stopping() && node.events.is_empty() {
                return;
            }
            let due = held.map_or(Duration::MAX, |held| held - node.born).min(self.due());
            let descriptors = [node.events.as_fd(), node.poller.as_fd()];
            if let [true, _] = wait_readable(descriptors, Some(due.saturating_sub(node.now()))) {
                node.events.doorbell.silence();
            }
        }
    }

    fn due(&self) -> Duration {
        let due = self.coordinator.read(Machines::due);
        self.coordinator.backend.due().map_or(due, |backends| backends.min(due))
    }

    /// Gives each control connection that is ready a turn. Returns whether there was one.
    fn poll(&self) -> bool {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        let mut was_any_ready = false;
        for ready in node.poller.ready() {
            was_any_ready = true;
            for _ in 0..TURN {
                if !self.coordinator.act(|machines| backend.poll(router, machines, ready)) {
                    break;
                }
            }
        }
        was_any_ready
    }

    fn tick(&mut self, machines: &mut Machines) {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        let (instant, now) = (Instant::now(), node.now());
        let (mut activity, waits) = router.stalls().scan(instant);
        router.meters.quiet.observe(activity.movement, instant);
        if machines.member.wants_usage() {
            activity.usage =
                self.usage.measure(router.stalls().is_sending(), router.stalls().is_listening(), now);
        } else {
            self.usage.reset();
        }
        if router.stalls().has_sent_request() {
            machines.member.note_request();
        }
        machines.tick(activity, now);
        backend.tick(machines);
        node.memory.pool.tick(instant);
        node.memory.registry.tick();
        router.trim();
        if let Some(job_view) = router.job_view().filter(|_| !node.is_over()) {
            backend.ask_for_acknowledgements(router);
            self.stall_reports.tick(node, router, &mut machines.member, waits, instant);
            report_copies(node);
            self.skew.tick(node, job_view.me, now);
            if node.memory.gpu.is_used() {
                router.need_gpu_thread();
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let coordinator = &*self.coordinator;
        let Coordinator { node, router, backend, .. } = coordinator;
        match event {
            Event::NeedsUplink => self.redialler.start(),
            Event::NeedsLink(peer) => {
                coordinator.act(|machines| backend.provide_link(router, machines, peer))
            }
            Event::DialRequested { peer, broken } => backend.dial_back(router, peer, broken),
            Event::LinkBroke(peer, broken) => self.peer_ends.link_broke(peer, broken),
            Event::LinkEnded(peer, end) => self.peer_ends.link_ended(peer, end),
            Event::PeerLeft(peer) => self.peer_ends.see_off(peer),
            Event::LinkOutlived(peer) if node.peers.is_current(peer) => self.peer_ends.see_off(peer.id),
            Event::LinkOutlived(_) => {}
            Event::PeerChanged(peer, roster) => self.peer_ends.replace(peer, roster),
            Event::Released { ticket, failure } => coordinator.release(ticket, failure),
            Event::NeedsGpuThread => {
                let router = router.clone();
                node.spawn_or_fail("ps-gpu", move || router.run_deferred_sends());
            }
            // It has woken this thread, which delivers the message when that is due.
            Event::HeldBack => {}
            // A thread has panicked, and the scheduler is yet to hear of it.
            Event::JobFailed(cause) if !coordinator.read(|machines| machines.member.has_ended()) => {
                coordinator.act(|machines| machines.member.fail(cause));
            }
            Event::JobFailed(cause) => coordinator.conclude_failure(Failure::OfJob(&cause)),
            Event::NodeFailed(cause) => coordinator.conclude_failure(Failure::OfNode(&cause)),
            input => coordinator.act(|machines| machines.handle(input)),
        }
    }
}
