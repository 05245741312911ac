//! What the end of a job means for the process, and the reverse. The C++ API, whose callbacks and `Finalize`
//! cannot carry an error, asks for these rules for its nodes: one, or two in the joint role.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::{Duration, Instant};

use nix::unistd::gettid;

use super::Context;
use super::node::{pslite_error_handler, pslite_node};
use super::status::{guard, pslite_status, report};
use crate::api::ending;
use crate::base::sync;
use crate::base::sync::Mutex;
use crate::base::sys::{Birth, exit};
use crate::{Error, ErrorKind, Result, Role};

/// The time that a blocked call has to wake up and take an error.
const WAKING: Duration = Duration::from_millis(250);
/// The time that `exit` has to end the process, before other threads hear that the node has gone.
const EXITING_TIME: Duration = Duration::from_secs(10);

static GOVERNED: Mutex<Vec<Weak<pslite_node>>> = Mutex::new(Vec::new());
static ERROR_HANDLER: Mutex<(pslite_error_handler, Context)> =
    Mutex::new((None, Context(std::ptr::null_mut())));
/// Set in the process whose `Finalize` has swallowed a failure that no call had reported.
static MUST_FAIL: OnceLock<Birth> = OnceLock::new();

#[derive(Default)]
pub(super) struct Fate {
    is_governed: AtomicBool,
    is_failure_taken: AtomicBool,
    errors_taken: AtomicU64,
    /// Whether the program has begun to leave, and so waits for no callback any more.
    is_leaving: AtomicBool,
    is_finalized: AtomicBool,
    is_callback_lost: AtomicBool,
}

impl Fate {
    pub fn note_taken(&self, error: &Error) {
        let_exit_finish();
        let is_failure = error.kind() == ErrorKind::JobFailed;
        self.is_failure_taken.fetch_or(is_failure, SeqCst);
        if is_failure && self.is_governed() && !self.is_finalized.load(SeqCst) {
            // A call on either node of a joint process reports the failure of both.
            let nodes = governed(&GOVERNED.lock());
            nodes.iter().for_each(|handle| handle.fate.is_failure_taken.store(true, SeqCst));
        }
        self.errors_taken.fetch_add(1, SeqCst);
    }

    pub fn note_leaving(&self) {
        self.is_leaving.store(true, SeqCst);
    }

    /// A node whose start has failed has left, and cannot be finalized.
    pub fn note_failed_start(&self) {
        self.is_finalized.store(true, SeqCst);
    }

    pub fn is_governed(&self) -> bool {
        self.is_governed.load(SeqCst)
    }
}

/// Workers come first, since one may have something queued for the server beside it.
fn governed(list: &[Weak<pslite_node>]) -> Vec<Arc<pslite_node>> {
    let live = list.iter().filter_map(Weak::upgrade);
    let mut nodes: Vec<_> = live.filter(|handle| !handle.node.router.birth.is_inherited()).collect();
    nodes.sort_by_key(|handle| !handle.is_worker());
    nodes
}

/// In a forked child, the lock may be held by a thread that does not exist.
fn governed_at_exit() -> Vec<Arc<pslite_node>> {
    GOVERNED.try_lock().map(|list| governed(&list)).unwrap_or_default()
}

/// Gives the error to the program's handler, and returns whether there is one.
fn tell_program(error: &Error) -> bool {
    let (handler, context) = *ERROR_HANDLER.lock();
    // SAFETY: the handler takes its context.
    handler.inspect(|handler| unsafe { handler(context.get(), report(error)) }).is_some()
}

fn has_handler() -> bool {
    ERROR_HANDLER.lock().0.is_some()
}

impl pslite_node {
    fn is_worker(&self) -> bool {
        self.node.config().is_some_and(|config| config.role == Role::Worker)
    }

    fn end_process(&self, why: &str) -> ! {
        self.node.router.log.info(format_args!("ending the process with status 1, since {why}"));
        self.node.router.log.flush();
        exit::fail_now()
    }

    fn in_background(self: &Arc<Self>, job: impl FnOnce(&Self) + Send + 'static) {
        let node = self.clone();
        if let Err(error) = sync::spawn("ps-ending", move || job(&node)) {
            self.end_process(error.message());
        }
    }

    /// Returns false at once if there is no limit.
    fn sleep_for_peer_timeout(&self) -> bool {
        self.node.config().and_then(|config| config.peer_timeout).map(std::thread::sleep).is_some()
    }

    fn on_job_failure(self: &Arc<Self>, error: &Error) {
        if tell_program(error) || self.node.config().is_none_or(|config| config.role == Role::Worker) {
            return;
        }
        self.in_background(|node| {
            if node.sleep_for_peer_timeout() && !node.fate.is_finalized.load(SeqCst) && !has_handler() {
                node.end_process("the job has failed and the program has not called Finalize");
            }
        });
    }

    /// A request has failed, and its callback must not run as if it had not.
    pub(super) fn lose_callback(self: &Arc<Self>, error: Error) {
        let is_job_failure = error.kind() == ErrorKind::JobFailed;
        let is_told = || if is_job_failure { has_handler() } else { tell_program(&error) };
        let is_moot =
            error.kind() == ErrorKind::Abandoned || !is_job_failure && self.fate.is_leaving.load(SeqCst);
        if is_moot || is_told() || self.fate.is_callback_lost.swap(true, SeqCst) {
            return;
        }
        let errors_taken = self.fate.errors_taken.load(SeqCst);
        self.in_background(move |node| {
            std::thread::sleep(WAKING);
            if node.node.failure().is_none() {
                if node.fate.errors_taken.load(SeqCst) != errors_taken || node.fate.is_leaving.load(SeqCst) {
                    return node.fate.is_callback_lost.store(false, SeqCst);
                }
                node.node.die(error.message());
            }
            if !node.fate.is_failure_taken.load(SeqCst) || node.sleep_for_peer_timeout() {
                node.end_process("a callback that the program may be waiting for can never run");
            }
        });
    }

    pub(super) fn note_finalized(&self, result: &Result<()>) {
        self.fate.is_finalized.store(true, SeqCst);
        let has_failed = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::JobFailed);
        if has_failed && self.fate.is_governed() && !self.fate.is_failure_taken.load(SeqCst) && !has_handler()
        {
            MUST_FAIL.get_or_init(Birth::now);
        }
    }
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

/// Whether `exit` has made a node leave. Errors are then no news.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_process_is_exiting() -> bool {
    ending::exiting_thread().is_some()
}

/// These nodes leave before the program's destructors run, which may free what they have queued.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let mut nodes = governed_at_exit();
    nodes.retain(|handle| !handle.fate.is_finalized.load(SeqCst));
    if !nodes.is_empty() {
        ending::begin_exit(status);
    }
    let mut must_fail = MUST_FAIL.get().is_some_and(|birth| !birth.is_inherited());
    for handle in nodes {
        let is_lost = handle.fate.is_callback_lost.load(SeqCst) && !handle.fate.is_failure_taken.load(SeqCst);
        // If the job fails from now on, a worker's last pushes may not arrive, and no call is left to say so.
        let is_sending = handle.is_worker() && handle.node.router.closed().is_none() && !has_handler();
        handle.fate.note_leaving();
        guard(|| {
            handle.node.leave_at_exit();
            Ok(())
        });
        must_fail |= (is_lost || is_sending) && handle.node.failure().is_some();
    }
    if status & 0xff == 0 && must_fail {
        exit::change_to_failure();
    }
}

/// Ties the process to this node, as the C++ API does. Call it before the start.
///
/// At an exit, it then leaves before the hooks and destructors that were set up earlier run. A callback runs only if
/// its request has succeeded. Unless `pslite_set_process_error_handler` has set a handler, a failure ends the process
/// where the program could not otherwise notice it; `docs/failures.md` has the table.
///
/// It replaces the handler of `pslite_node_on_failure`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_govern_process(node: *mut pslite_node) -> pslite_status {
    static HOOK: Once = Once::new();
    guard(|| {
        // SAFETY: the handle is live.
        let handle = unsafe { pslite_node::share(node) }?;
        handle.node.router.birth.check()?;
        HOOK.call_once(|| exit::hook(at_exit));
        handle.fate.is_governed.store(true, SeqCst);
        let weak = Arc::downgrade(&handle);
        let mut list = GOVERNED.lock();
        list.retain(|earlier| earlier.strong_count() > 0 && !earlier.ptr_eq(&weak));
        list.push(weak.clone());
        drop(list);
        handle
            .node
            .on_failure(move |error| drop(weak.upgrade().inspect(|handle| handle.on_job_failure(error))));
        Ok(())
    })
}

/// Sets, or with null removes, what hears of the errors of each node that governs the process: once of the
/// job's failure, and of each other failed request that has a callback. It runs on a thread of the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_set_process_error_handler(
    handler: pslite_error_handler,
    context: *mut c_void,
) {
    *ERROR_HANDLER.lock() = (handler, Context(context));
}
