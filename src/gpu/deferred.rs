//! Sends that wait until their GPU memory is ready, and those that must not overtake them. Whichever thread polls the
//! links also polls their tokens, and sends them. The thread `ps-gpu` does so on a timer, for when none does.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::cuda::ReadyTokens;
use crate::base::error::{Error, Result};
use crate::base::sync::{Condvar, Mutex};

/// `ps-gpu` polls the tokens after an eighth of the time since the last news, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(10), Duration::from_micros(250)];
/// The least that a thread which polls the links lets pass between two looks at the tokens.
const POLLERS_PAUSE: Duration = Duration::from_micros(2);
/// How often the driver is asked which GPU memory the program has freed.
const SWEEP: Duration = Duration::from_secs(1);
const FIRST_CAPACITY: usize = 1024;

/// The header of a message, which says what it may overtake.
pub(crate) trait Sequenced: Copy {
    /// Whether the message waits for others, and others for it.
    fn is_ordered(&self) -> bool;

    /// Whether this ordered message must be sent after an earlier ordered one. The relation is transitive.
    fn follows(&self, earlier: &Self) -> bool;
}

/// What the thread that polls the tokens calls, with no lock held.
pub(crate) trait DeferredSender<H, M> {
    /// Whether the receiver is still there. If not, the message is dropped.
    fn is_wanted(&self, header: &H) -> bool;

    fn send_ready(&self, header: H, message: M) -> Result<()>;

    fn fail(&self, error: Error);

    fn forget_freed_memory(&self);
}

struct Entry<H, M> {
    header: H,
    /// Valid for as long as the message is kept.
    ready: ReadyTokens,
    /// `None` while a thread looks at it, and after `close`.
    message: Option<M>,
    /// When a scan for stalls first saw it.
    seen: Option<Instant>,
}

struct State<H, M> {
    /// In the order of their calls. Each is removed only once it has been sent.
    entries: VecDeque<Entry<H, M>>,
    /// Room for the headers that hold others back. The one thread that goes through the entries takes it.
    blockers: Option<Vec<H>>,
    /// When a thread that polls the links is to look next.
    next_look: Option<Instant>,
    has_news: bool,
    is_closed: bool,
}

/// Messages `M` with headers `H`. Dropping a message may run the program's code, so none is dropped under the lock.
pub(crate) struct DeferredSends<H, M> {
    state: Mutex<State<H, M>>,
    changed: Condvar,
    /// The number of entries, so that a send need not take the lock while there are none.
    len: AtomicUsize,
    has_thread: AtomicBool,
}

fn is_blocked<'a, H: Sequenced + 'a>(header: &H, mut earlier: impl Iterator<Item = &'a H>) -> bool {
    header.is_ordered() && earlier.any(|earlier| earlier.is_ordered() && header.follows(earlier))
}

impl<H: Sequenced, M> DeferredSends<H, M> {
    pub fn new() -> Self {
        let state = Mutex::new(State {
            entries: VecDeque::new(),
            blockers: Some(Vec::new()),
            next_look: None,
            has_news: false,
            is_closed: false,
        });
        Self { state, changed: Condvar::default(), len: 0.into(), has_thread: false.into() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(Acquire) == 0
    }

    /// Whether a message that is ready must be deferred too, so as not to overtake one that is not.
    pub fn blocks(&self, header: &H) -> bool {
        header.is_ordered()
            && is_blocked(header, self.state.lock().entries.iter().rev().map(|entry| &entry.header))
    }

    /// Defers a message, and returns whether the queue had to grow for it.
    pub fn push(&self, header: H, message: M, ready: ReadyTokens) -> bool {
        let mut state = self.state.lock();
        if state.is_closed {
            drop(state);
            return false;
        }
        let grows = state.entries.len() == state.entries.capacity();
        if grows {
            state.entries.reserve(FIRST_CAPACITY);
            state.blockers.iter_mut().for_each(|blockers| blockers.reserve(FIRST_CAPACITY));
        }
        state.entries.push_back(Entry { header, ready, message: Some(message), seen: None });
        state.has_news = true;
        self.len.store(state.entries.len(), Release);
        drop(state);
        self.changed.notify_all();
        grows
    }

    /// Returns true to the one caller that is to have the thread started.
    #[inline]
    pub fn claim_thread(&self) -> bool {
        !self.has_thread.load(Relaxed) && !self.has_thread.swap(true, Relaxed)
    }

    /// Drops all that waits, now and in future, and ends the thread.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let dropped: Vec<_> = state.entries.iter_mut().filter_map(|entry| entry.message.take()).collect();
        drop(state);
        self.changed.notify_all();
        drop(dropped);
    }

    /// The headers of what is still to be sent.
    pub fn headers(&self) -> Vec<H> {
        let state = self.state.lock();
        if state.is_closed { Vec::new() } else { state.entries.iter().map(|entry| entry.header).collect() }
    }

    /// Whether the first message that is sought has tokens of its own, and does not just follow another.
    pub fn has_own_tokens(&self, is_sought: impl Fn(&H) -> bool) -> Option<bool> {
        self.state
            .lock()
            .entries
            .iter()
            .find(|entry| is_sought(&entry.header))
            .map(|entry| !entry.ready.is_empty())
    }

    /// Of the messages that are sought, the one that has been seen to wait longest, and for how long.
    pub fn oldest(&self, now: Instant, is_sought: impl Fn(&H) -> bool) -> Option<(Duration, H)> {
        let mut state = self.state.lock();
        let sought = state.entries.iter_mut().filter(|entry| is_sought(&entry.header));
        sought
            .map(|entry| (now.saturating_duration_since(*entry.seen.get_or_insert(now)), entry.header))
            .max_by_key(|&(waited, _)| waited)
    }

    /// The body of `ps-gpu`. It returns after `close`.
    pub fn run(&self, sender: &impl DeferredSender<H, M>) {
        let (mut last_news, mut last_sweep) = (Instant::now(), Instant::now());
        loop {
            let has_sent = self.look(sender);
            if last_sweep.elapsed() >= SWEEP {
                sender.forget_freed_memory();
                last_sweep = Instant::now();
            }
            let mut state = self.state.lock();
            if state.is_closed {
                return;
            }
            if std::mem::take(&mut state.has_news) || has_sent {
                last_news = Instant::now();
                continue;
            }
            let pause = if state.entries.is_empty() {
                SWEEP.saturating_sub(last_sweep.elapsed())
            } else {
                (last_news.elapsed() / 8).clamp(PAUSES[0], PAUSES[1])
            };
            drop(self.changed.wait_for(state, pause));
        }
    }

    /// For a thread that polls the links: sends what may go, and returns whether anything has. The longer a look in vain
    /// takes, the later is the next, so that many tokens do not slow the links down.
    #[inline(never)]
    pub fn poll(&self, sender: &impl DeferredSender<H, M>) -> bool {
        let began = Instant::now();
        if self.state.try_lock().is_none_or(|state| state.next_look.is_some_and(|next| began < next)) {
            return false;
        }
        let has_sent = self.look(sender);
        let ended = Instant::now();
        let pause = if has_sent { Duration::ZERO } else { POLLERS_PAUSE.max(2 * (ended - began)) };
        self.state.lock().next_look = Some(ended + pause.min(PAUSES[1]));
        has_sent
    }

    /// Sends what may go, unless another thread is doing so. Returns whether anything has gone.
    fn look(&self, sender: &impl DeferredSender<H, M>) -> bool {
        let Some(mut blockers) = self.state.lock().blockers.take() else { return false };
        let has_sent = self.send_all_ready(sender, &mut blockers);
        self.state.lock().blockers = Some(blockers);
        has_sent
    }

    fn send_all_ready(&self, sender: &impl DeferredSender<H, M>, blockers: &mut Vec<H>) -> bool {
        let (mut index, mut has_sent) = (0, false);
        let mut state = self.state.lock();
        blockers.clear();
        while let Some(entry) = state.entries.get_mut(index) {
            let Entry { header, ready, .. } = *entry;
            if is_blocked(&header, blockers.iter()) {
                index += 1;
                continue;
            }
            let Some(message) = entry.message.take() else { break };
            drop(state);
            let unsent = try_send(sender, header, message, ready).unwrap_or_else(|error| {
                sender.fail(error);
                None
            });
            state = self.state.lock();
            if state.is_closed {
                drop(state);
                return has_sent;
            }
            if unsent.is_none() {
                state.entries.remove(index);
                self.len.store(state.entries.len(), Release);
                has_sent = true;
                continue;
            }
            state.entries[index].message = unsent;
            if header.is_ordered() {
                // This entry now blocks its stream, so drop the blockers that it covers.
                blockers.retain(|blocker| !blocker.follows(&header));
                blockers.push(header);
            }
            index += 1;
        }
        has_sent
    }
}

/// Gives the message back if it is not ready yet.
fn try_send<H, M>(
    sender: &impl DeferredSender<H, M>,
    header: H,
    message: M,
    ready: ReadyTokens,
) -> Result<Option<M>> {
    if sender.is_wanted(&header) {
        if !ready.pending()?.is_empty() {
            return Ok(Some(message));
        }
        sender.send_ready(header, message)?;
    }
    Ok(None)
}
