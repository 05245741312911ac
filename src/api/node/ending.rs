//! How a node ends if its program neither finalizes it nor has it leave: the process exits, or drops the node.
//!
//! The exit status says whether the program has succeeded. A drop does not, since an error that is returned drops a
//! node too. So a dropped node stays in its job for a while, to learn that status.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::unistd::{Pid, gettid};

use crate::backend::is_io_thread;
use crate::base::config::{Config, Role};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::base::reclaim;
use crate::base::sync::{self, Mutex, wait_until};
use crate::base::sys::{decline_signals, exit};
use crate::customer::Router;
use crate::gpu;
use crate::postoffice::{ControlPlane, Haste, is_hearing_change};

/// The time from a drop to the exit, in a program that has nothing more to do.
const PROMPT_EXIT: Duration = Duration::from_secs(1);
const ADVICE: &str = "If its work was done, call `finalize` or `leave` first (in C, `pslite_node_finalize`)";

static STARTED: Mutex<Vec<Weak<StartedNode>>> = Mutex::new(Vec::new());
/// The process that last added to that list. In a forked child, its lock may be held by a thread that does not exist.
static STARTER: AtomicU32 = AtomicU32::new(0);
/// The thread whose `exit` ends a node, by its kernel id, since Rust's own may be gone by then.
static EXITING: OnceLock<Pid> = OnceLock::new();

/// Whether `exit` has been called. Its status then decides, however long the exit takes.
static HAS_EXIT_BEGUN: AtomicBool = AtomicBool::new(false);

/// What the process needs of a node in order to end it.
pub(super) struct StartedNode {
    router: Arc<Router>,
    control_plane: Arc<ControlPlane>,
    is_dropped: AtomicBool,
    /// Whether it ran when the exit began to send queues, ahead of the leaves, and has not been asked to leave since.
    was_running_at_exit: AtomicBool,
    /// Held while the node is being ended here, so that an exit waits until what it has queued is sent.
    ending: Mutex<()>,
}

/// This process's nodes, in the order in which they should leave: a worker may have something queued for a server, and
/// both have a last word for the scheduler.
fn started_nodes() -> Vec<Arc<StartedNode>> {
    if STARTER.load(SeqCst) != std::process::id() {
        return Vec::new();
    }
    let mut nodes: Vec<_> = STARTED.lock().iter().filter_map(Weak::upgrade).collect();
    nodes.retain(|node| !node.router.birth.is_inherited());
    nodes.sort_by_key(|node| (node.role() == Role::Scheduler, node.role() == Role::Server));
    nodes
}

impl StartedNode {
    /// From now on, the process's exit ends this node.
    pub fn enrol(router: Arc<Router>, control_plane: Arc<ControlPlane>) -> Arc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            exit::hook(at_exit);
            gpu::before_shutdown(drain_gpu_nodes);
        });
        let (is_dropped, was_running_at_exit) = (false.into(), false.into());
        let node = Arc::new(Self {
            router,
            control_plane,
            is_dropped,
            was_running_at_exit,
            ending: Mutex::default(),
        });
        let mut list = STARTED.lock();
        list.retain(|earlier| earlier.strong_count() > 0);
        list.push(Arc::downgrade(&node));
        STARTER.store(std::process::id(), SeqCst);
        node
    }

    fn role(&self) -> Role {
        self.control_plane.config().role
    }

    fn is_running(&self) -> bool {
        self.router.closed().is_none()
    }

    /// Whether the exit has found it running, so that the program cannot know of a failure.
    fn is_ended_by_exit(&self) -> bool {
        self.is_running() || self.was_running_at_exit.load(SeqCst)
    }

    fn is_in_job_of(&self, other: &Config) -> bool {
        let own = self.control_plane.config();
        (&own.root_host, own.root_port) == (&other.root_host, other.root_port)
    }

    /// The nodes of this one's job that are in this process, itself included.
    fn neighbours(&self) -> impl Iterator<Item = Arc<Self>> {
        started_nodes().into_iter().filter(|node| node.is_in_job_of(self.control_plane.config()))
    }

    /// Whether some server would take this node's leave for the end of its work.
    fn would_pass_for_success(&self) -> bool {
        let Ok(job_view) = self.router.ready() else { return false };
        let dropped = self.neighbours().filter(|node| node.is_dropped.load(SeqCst));
        let dropped: Vec<_> = dropped.filter_map(|node| Some(node.router.job_view()?.me)).collect();
        let mut servers =
            (0..job_view.roster.slots(Role::Server).len() as u32).map(|rank| NodeId::new(Role::Server, rank));
        self.role() == Role::Worker
            && servers.any(|server| !self.router.has_left(server) && !dropped.contains(&server))
    }

    fn leave(&self) {
        let _ending = self.ending.lock();
        // A failure has been logged, and nobody is left to return it to.
        let _ = self.control_plane.leave(Haste::Prompt);
    }

    /// Says that whoever ends it now learns of a failure.
    pub fn note_leaving(&self) {
        self.was_running_at_exit.store(false, SeqCst);
    }

    /// Its handler may have called `exit`, and then a worker of this process must not wait for that.
    fn give_up_calling_handler(&self) {
        if self.router.is_calling() {
            std::mem::forget(self.router.finalizations.enter());
            self.router.stop_expecting_handlers();
        }
    }

    /// Takes a step on a thread `ps-ending`, which no signal handler interrupts.
    fn on_own_thread(self: &Arc<Self>, step: fn(&Self)) -> Result<JoinHandle<()>> {
        let node = self.clone();
        sync::spawn("ps-ending", move || {
            decline_signals();
            step(&node);
        })
    }

    /// Sends its queue from inside `exit`, on another thread for the reason that `leave_at_exit` has.
    fn drain_at_exit(self: &Arc<Self>) {
        match self.on_own_thread(|node| node.control_plane.drain()) {
            Ok(thread) => _ = wait_until(None, || thread.is_finished() || !self.is_running()),
            Err(_) => self.control_plane.drain(),
        }
    }

    /// Leaves from inside `exit`, which a signal handler may have called on top of code that holds a lock of the node's.
    /// So another thread does the work, and once the goodbye is said, only its confirmation is waited for.
    /// Returns whether the exit has found the node running, to the first caller alone.
    pub fn leave_at_exit(self: &Arc<Self>) -> bool {
        let was_running = self.is_ended_by_exit();
        self.note_leaving();
        if !self.is_running() {
            // This may be a thread that an earlier leave is waiting for.
            drop(self.control_plane.leave(Haste::Prompt));
        } else if !self.router.is_calling()
            && !is_hearing_change()
            && let Ok(thread) = self.on_own_thread(Self::leave)
        {
            wait_until(None, || thread.is_finished() || !self.is_running());
            let limit = self.control_plane.config().reconnect_timeout.map(|limit| limit + PROMPT_EXIT);
            wait_until(limit, || thread.is_finished());
        } else {
            self.leave();
        }
        was_running
    }

    /// Ends a dropped node without an exit status.
    fn end_unconfirmed(&self) {
        if self.would_pass_for_success() {
            self.control_plane.die(&format!(
                "it was dropped without being finalized, as after an early return, and its process went on. {ADVICE}"
            ));
        }
        self.leave();
    }

    fn await_exit(&self) {
        std::thread::sleep(PROMPT_EXIT);
        // The process will not exit while it runs other nodes that wait for this one.
        let is_awaited_here =
            self.neighbours().any(|node| node.is_running() && !node.is_dropped.load(SeqCst));
        let is_undecided = || self.would_pass_for_success() && !HAS_EXIT_BEGUN.load(SeqCst);
        if is_undecided() && !is_awaited_here {
            self.router.log.warn(format_args!(
                "this node was dropped without being finalized, and fails the job unless its process exits with 0 \
                 within PS_PEER_TIMEOUT. {ADVICE}"
            ));
            wait_until(self.control_plane.config().peer_timeout, || !is_undecided());
        }
        if HAS_EXIT_BEGUN.load(SeqCst) {
            // The exit finds the node only while this thread keeps it.
            wait_until(None, || !self.is_running());
        } else {
            self.end_unconfirmed();
        }
    }

    /// The node outlasts its handle, and the arrays that a C program has lent to it may not.
    fn await_foreign_loans(&self) {
        let Some(backend) = self.router.backend() else { return };
        wait_until(None, || {
            backend.ask_for_acknowledgements(&self.router);
            Arc::strong_count(&self.router.foreign_loans) == 1 || !self.is_running()
        });
    }

    /// The program has given up its handle of the node.
    pub fn note_dropped(self: Arc<Self>) {
        self.is_dropped.store(true, SeqCst);
        self.await_foreign_loans();
        if !self.is_running() {
            // Its threads may still have to be ended.
            let _ = self.control_plane.leave(Haste::Prompt);
            return;
        }
        if self.on_own_thread(Self::await_exit).is_err() {
            self.end_unconfirmed();
        }
    }
}

/// Ends the dropped nodes that may hold a port or a rank which a node with these settings needs.
pub(super) fn make_way_for(config: &Config) {
    for node in started_nodes() {
        let has_port = config.port.is_some() && node.control_plane.config().port == config.port;
        if node.is_dropped.load(SeqCst) && (node.is_in_job_of(config) || has_port) {
            node.end_unconfirmed();
        }
    }
}

/// The thread that is in `exit`, if that ends a node.
pub(crate) fn exiting_thread() -> Option<Pid> {
    EXITING.get().copied()
}

/// Whether the calling thread is in a handler or callback of any node.
pub(crate) fn is_calling() -> bool {
    started_nodes().iter().any(|node| node.router.is_calling())
}

/// A signal handler may call `exit` under a link's lock, or on an I/O thread. No goodbye can be said without either.
fn crash_if_interrupted() {
    if reclaim::is_under_lock() || is_io_thread() {
        for node in started_nodes() {
            node.router.log.error(
                "a signal handler has called exit in the middle of receiving, so the node cannot leave",
            );
            node.router.log.flush();
        }
        exit::fail_now();
    }
}

/// From an exit hook. Any status but 0 is the death of the nodes that still run.
pub(crate) fn begin_exit(status: c_int) {
    crash_if_interrupted();
    for node in started_nodes().iter().filter(|node| node.is_running()) {
        EXITING.get_or_init(gettid);
        if status & 0xff != 0 {
            node.control_plane
                .die(&format!("it exited with status {} without calling Finalize", status & 0xff));
            node.router.log.flush();
        } else {
            node.give_up_calling_handler();
        }
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    HAS_EXIT_BEGUN.store(true, SeqCst);
    crash_if_interrupted();
    if status & 0xff == 0 {
        // The program's own exit hooks and destructors may yet finalize its nodes.
        exit::run_last(finish_exit);
    } else {
        begin_exit(status);
    }
}

/// Sends what needs CUDA's driver while that still works. The nodes stay, since older exit hooks may yet use them.
fn drain_gpu_nodes() {
    let mut nodes = started_nodes();
    nodes.retain(|node| node.is_running());
    if !nodes.iter().any(|node| node.router.may_send_by_cuda()) {
        return;
    }
    HAS_EXIT_BEGUN.store(true, SeqCst);
    crash_if_interrupted();
    for node in &nodes {
        node.was_running_at_exit.store(true, SeqCst);
        node.give_up_calling_handler();
        // The last hook must find even a dropped node whose job has failed by then.
        std::mem::forget(node.clone());
    }
    nodes.iter().filter(|node| node.router.may_send_by_cuda()).for_each(StartedNode::drain_at_exit);
}

fn finish_exit() {
    begin_exit(0);
    let mut has_failed = false;
    for node in started_nodes().iter().filter(|node| node.is_ended_by_exit()) {
        node.leave_at_exit();
        let reason = node.router.closed().map(Error::kind);
        has_failed |= node.role() == Role::Worker && reason == Some(ErrorKind::JobFailed);
    }
    if has_failed {
        // A worker's last pushes may not have arrived, and no call is left to say so.
        exit::change_to_failure();
    }
}
