//! Whether a node has started, whether it has ended, and which of its peers have left.

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use super::view::JobView;
use super::warnings::Warnings;
use crate::backend::{Backend, Event};
use crate::base::config::Role;
use crate::base::error::{Error, ErrorKind, Result, panic_text};
use crate::base::id::NodeId;
use crate::customer::request::Purpose;
use crate::diag::log::Log;
use crate::wire::control::Holder;
use crate::wire::frame::Stream;

pub(crate) struct JobState<S> {
    pub warnings: Warnings,
    view: OnceLock<JobView<S>>,
    /// Why nothing more can be requested.
    closed: OnceLock<Error>,
}

impl<S> JobState<S> {
    pub fn new(log: Arc<Log>) -> Self {
        Self { warnings: Warnings::new(log), view: OnceLock::new(), closed: OnceLock::new() }
    }

    pub fn set_view(&self, view: JobView<S>) -> io::Result<&JobView<S>> {
        self.view.set(view).map_err(|_| io::Error::other("the scheduler sent a second roster"))?;
        Ok(self.view.wait())
    }

    #[inline]
    pub fn view(&self) -> Option<&JobView<S>> {
        self.view.get()
    }

    #[inline]
    pub fn backend(&self) -> Option<&dyn Backend<S>> {
        Some(&*self.view()?.backend)
    }

    /// The job view, if the node can send.
    #[inline]
    pub fn ready(&self) -> Result<&JobView<S>> {
        match self.view() {
            Some(view) if self.closed().is_none() => Ok(view),
            _ => Err(self.why_not_ready()),
        }
    }

    #[cold]
    fn why_not_ready(&self) -> Error {
        match self.closed() {
            Some(error) if error.kind() == ErrorKind::Abandoned => {
                Error::misuse("the node has been finalized")
            }
            Some(error) => error.clone(),
            None => Error::misuse("the node has not been started"),
        }
    }

    #[inline]
    pub fn closed(&self) -> Option<&Error> {
        self.closed.get()
    }

    /// Returns the first reason that was given.
    pub fn close(&self, reason: Error) -> &Error {
        self.closed.get_or_init(|| reason)
    }

    pub fn notify(&self, event: Event) {
        if let Some(view) = self.view() {
            view.events.push(event);
        }
    }

    /// Fails the job, for an error that no caller is there to take.
    pub fn fail(&self, cause: impl Display) {
        self.notify(Event::Fail(cause.to_string()));
    }

    /// Runs code whose panic fails the job, and does not reach the caller, whose arrays may still be in use.
    #[inline]
    pub fn run_guarded(&self, what: &str, code: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(code)) {
            self.fail(format_args!("{what} panicked: {}", panic_text(&*panic)));
        }
    }

    /// Has the I/O thread poll the links while the caller sleeps.
    pub fn while_expecting<R>(&self, sleep: impl FnOnce() -> R) -> R {
        let Some(backend) = self.backend() else { return sleep() };
        backend.expect_more_now();
        let result = sleep();
        backend.expect_less();
        result
    }

    /// The app that handles a stream's requests here. Only workers tell customers apart, and the scheduler has
    /// one instance.
    #[inline]
    pub fn recipient(&self, stream: Stream) -> Stream {
        match self.view().map(|view| view.me.role()) {
            Some(Role::Worker) => stream,
            Some(Role::Scheduler) => Stream { customer: stream.app, instance: 0, ..stream },
            _ => Stream { customer: stream.app, ..stream },
        }
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.view().map(|view| view.describe(id)).unwrap_or_default()
    }

    pub fn note_left(&self, holder: Holder) {
        if let Some(view) = self.view() {
            view.peers.note_left(holder);
        }
    }

    /// Whether the process of this rank has left, and no other has taken its place.
    pub fn has_left(&self, id: NodeId) -> bool {
        self.view().is_some_and(|view| view.peers.has_left(id))
    }

    /// The error of a request that needs a peer which has left.
    pub fn peer_left(&self, purpose: Purpose, peer: NodeId) -> Error {
        let name = self.describe(peer);
        Error::new(ErrorKind::PeerLeft, format_args!("{purpose} needs {name}, which has left the job"))
    }

    /// Whether a request to these peers can be made. Ask under the table's lock, so that no later failure misses it.
    #[inline(always)]
    pub fn check_request(
        &self,
        purpose: impl FnOnce() -> Purpose,
        to: impl IntoIterator<Item = NodeId>,
    ) -> Result<()> {
        let peers = &self.ready()?.peers;
        if peers.has_any_left()
            && let Some(peer) = to.into_iter().find(|&peer| peers.has_left(peer))
        {
            return Err(self.peer_left(purpose(), peer));
        }
        Ok(())
    }
}
