//! A node as C handles share it, and what the end of its job means for the process.
//!
//! The C++ API's callbacks and `Finalize` cannot carry an error. So its nodes govern the process: they end it, or change
//! its exit status, where the program could not otherwise notice a failure.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::{Duration, Instant};

use nix::unistd::gettid;

use super::error_handler;
use super::status::guard;
use crate::api::{Identity, Node, ending};
use crate::base::config::{Config, Role};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::{self, Mutex};
use crate::base::sys::{Birth, exit};

/// The version of the functions and structures in this header. A library serves its own and all earlier ones.
pub const PSLITE_ABI_VERSION: u32 = 1;

/// The time that a blocked call has to wake up and report an error.
const WAKING_TIME: Duration = Duration::from_millis(250);
/// The time that `exit` has to end the process, before other threads hear that the node has gone.
const EXITING_TIME: Duration = Duration::from_secs(10);

static GOVERNING: Mutex<Vec<Weak<SharedNode>>> = Mutex::new(Vec::new());
/// Set in the process whose `Finalize` has swallowed a failure that no call had reported.
static MUST_FAIL: OnceLock<Birth> = OnceLock::new();

#[derive(Default)]
pub(super) struct SharedNode {
    pub node: Node,
    is_governing: Arc<AtomicBool>,
    /// Whether a call has returned the job's failure to the program.
    is_failure_reported: AtomicBool,
    errors_reported: AtomicU64,
    /// Whether the program has begun to leave, and so waits for no callback any more.
    is_leaving: AtomicBool,
    is_finalized: AtomicBool,
    is_callback_lost: AtomicBool,
}

impl SharedNode {
    pub fn new(abi_version: u32) -> Result<Arc<Self>> {
        if !(1..=PSLITE_ABI_VERSION).contains(&abi_version) {
            return Err(Error::misuse(format_args!(
                "the program was built with headers of ABI version {abi_version}, and pslite_rs {} has version \
                 {PSLITE_ABI_VERSION}; build it with this library's headers",
                env!("CARGO_PKG_VERSION")
            )));
        }
        Ok(Arc::default())
    }

    /// Runs a call whose error the program gets, and which therefore tells it of a failure.
    #[inline]
    pub fn reporting<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = call();
        if let Err(error) = &result {
            self.note_reported(error);
        }
        result
    }

    #[cold]
    fn note_reported(&self, error: &Error) {
        let_exit_finish();
        if error.kind() == ErrorKind::JobFailed {
            self.is_failure_reported.store(true, SeqCst);
            if self.is_governing() && !self.is_finalized.load(SeqCst) {
                // A call on either node of a joint process reports the failure of both.
                let nodes = own_nodes(&GOVERNING.lock());
                for shared in nodes {
                    shared.is_failure_reported.store(true, SeqCst);
                }
            }
        }
        self.errors_reported.fetch_add(1, SeqCst);
    }

    pub fn start(&self, config: &Config) -> Result<Identity> {
        let started = self.node.start(config);
        if started.is_err() && self.node.closed().is_some() {
            // The node has left, and cannot be finalized.
            self.is_finalized.store(true, SeqCst);
        }
        started
    }

    pub fn finalize(&self, barrier: bool) -> Result<()> {
        self.is_leaving.store(true, SeqCst);
        let left = if barrier { self.node.finalize() } else { self.node.leave() };
        self.is_finalized.store(true, SeqCst);
        let has_failed = left.as_ref().is_err_and(|error| error.kind() == ErrorKind::JobFailed);
        let is_known = self.is_failure_reported.load(SeqCst) || error_handler::is_set();
        if has_failed && self.is_governing() && !is_known {
            MUST_FAIL.get_or_init(Birth::now);
        }
        left
    }

    /// `DMLC_GROUP_SIZE`, or 1 before the start.
    pub fn group_size(&self) -> u8 {
        self.node.config().map_or(1, |config| config.group_size)
    }

    pub fn is_governing(&self) -> bool {
        self.is_governing.load(SeqCst)
    }

    pub fn govern_process(self: &Arc<Self>) -> Result<()> {
        static HOOK: Once = Once::new();
        self.node.birth().check()?;
        HOOK.call_once(|| exit::hook(at_exit));
        self.is_governing.store(true, SeqCst);
        let weak = Arc::downgrade(self);
        let mut list = GOVERNING.lock();
        list.retain(|earlier| earlier.strong_count() > 0 && !earlier.ptr_eq(&weak));
        list.push(weak.clone());
        drop(list);
        self.node.on_failure(move |error| {
            if let Some(shared) = weak.upgrade() {
                shared.on_job_failure(error);
            }
        });
        Ok(())
    }

    fn is_worker(&self) -> bool {
        self.node.config().is_some_and(|config| config.role == Role::Worker)
    }

    fn end_process(&self, why: &str) -> ! {
        let log = self.node.log();
        log.info(format_args!("ending the process with status 1, since {why}"));
        log.flush();
        exit::fail_now()
    }

    fn in_background(self: &Arc<Self>, job: impl FnOnce(&Self) + Send + 'static) {
        let shared = self.clone();
        if let Err(error) = sync::spawn("ps-ending", move || job(&shared)) {
            self.end_process(error.message());
        }
    }

    /// Returns false at once if there is no limit.
    fn sleep_for_peer_timeout(&self) -> bool {
        let Some(timeout) = self.node.config().and_then(|config| config.peer_timeout) else { return false };
        std::thread::sleep(timeout);
        true
    }

    fn on_job_failure(self: &Arc<Self>, error: &Error) {
        if error_handler::tell(error) || self.node.config().is_none() || self.is_worker() {
            return;
        }
        self.in_background(|shared| {
            if shared.sleep_for_peer_timeout()
                && !shared.is_finalized.load(SeqCst)
                && !error_handler::is_set()
            {
                shared.end_process("the job has failed and the program has not called Finalize");
            }
        });
    }

    /// Takes the error of a request if its callback must not run, since the program would take that for success.
    ///
    /// It does not keep the node, since a callback that frees its own customer leaves its thread running.
    pub fn failure_filter(self: &Arc<Self>) -> impl Fn(&Error) -> bool + use<> {
        let (node, is_governing) = (Arc::downgrade(self), self.is_governing.clone());
        move |error| {
            let is_governing = is_governing.load(SeqCst);
            if is_governing && let Some(node) = node.upgrade() {
                node.lose_callback(error.clone());
            }
            is_governing
        }
    }

    fn lose_callback(self: &Arc<Self>, error: Error) {
        let is_settled = match error.kind() {
            ErrorKind::Abandoned => true,
            // The handler has heard of the job's failure already.
            ErrorKind::JobFailed => error_handler::is_set(),
            _ => self.is_leaving.load(SeqCst) || error_handler::tell(&error),
        };
        if is_settled || self.is_callback_lost.swap(true, SeqCst) {
            return;
        }
        let errors_reported = self.errors_reported.load(SeqCst);
        self.in_background(move |shared| {
            std::thread::sleep(WAKING_TIME);
            if shared.node.failure().is_none() {
                if shared.errors_reported.load(SeqCst) != errors_reported || shared.is_leaving.load(SeqCst) {
                    shared.is_callback_lost.store(false, SeqCst);
                    return;
                }
                shared.node.die(error.message());
            }
            if !shared.is_failure_reported.load(SeqCst) || shared.sleep_for_peer_timeout() {
                shared.end_process("a callback that the program may be waiting for can never run");
            }
        });
    }

    /// Leaves from inside `exit`. Returns whether the job has failed in a way that the program cannot know.
    fn leave_at_exit(&self) -> bool {
        let is_lost = self.is_callback_lost.load(SeqCst) && !self.is_failure_reported.load(SeqCst);
        self.is_leaving.store(true, SeqCst);
        let mut was_running = true;
        guard(|| {
            was_running = self.node.leave_at_exit();
            Ok(())
        });
        // If the job has failed during the exit, a worker's last pushes may not have arrived, and no call is left to say so.
        let is_sending = was_running && self.is_worker() && !error_handler::is_set();
        (is_lost || is_sending) && self.node.failure().is_some()
    }
}

/// The listed nodes that this process has made. Workers come first, since one may have something queued for the server
/// beside it.
fn own_nodes(list: &[Weak<SharedNode>]) -> Vec<Arc<SharedNode>> {
    let live = list.iter().filter_map(Weak::upgrade);
    let mut nodes: Vec<_> = live.filter(|shared| !shared.node.birth().is_inherited()).collect();
    nodes.sort_by_key(|shared| !shared.is_worker());
    nodes
}

/// One of the nodes that govern the process, have started and have not been finalized.
pub(super) fn governing_node() -> Option<Arc<SharedNode>> {
    // In a forked child, the lock may be held by a thread that does not exist.
    let nodes = GOVERNING.try_lock().map(|list| own_nodes(&list))?;
    nodes.into_iter().find(|shared| shared.node.config().is_some() && !shared.is_finalized.load(SeqCst))
}

/// Holds an error back while another thread exits: uncaught, it would turn that exit into an abort. It is
/// held only for a time, since a destructor may be waiting for this thread.
fn let_exit_finish() {
    static SINCE: OnceLock<Instant> = OnceLock::new();
    if ending::exiting_thread().is_none_or(|thread| thread == gettid()) {
        return;
    }
    // Handlers and callbacks are what destructors wait for, and C++ catches their errors.
    if !ending::is_calling() {
        std::thread::sleep(EXITING_TIME.saturating_sub(SINCE.get_or_init(Instant::now).elapsed()));
    }
}

/// Makes the governing nodes leave before the program's destructors run, which may free what they have queued.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    // In a forked child, the lock may be held by a thread that does not exist.
    let mut nodes = GOVERNING.try_lock().map(|list| own_nodes(&list)).unwrap_or_default();
    nodes.retain(|shared| !shared.is_finalized.load(SeqCst));
    if !nodes.is_empty() {
        ending::begin_exit(status);
    }
    let mut must_fail = MUST_FAIL.get().is_some_and(|birth| !birth.is_inherited());
    for shared in nodes {
        must_fail |= shared.leave_at_exit();
    }
    if status & 0xff == 0 && must_fail {
        exit::change_to_failure();
    }
}
