//! Passes notes from the threads that make them to the one that writes them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::note::{Gap, Kind, Note, Step};
use crate::base::id::NodeId;
use crate::base::sync::{Condvar, Mutex};
use crate::wire::frame::Meta;

/// The notes that may wait for the writer. It has as many again in hand.
pub(super) const MOST_NOTES: usize = 1 << 16;
/// How long the writer lets notes gather, and so how much of its timeline a killed node loses.
const GATHERING: Duration = Duration::from_millis(100);

/// Notes in the order of their times, and the gap that follows them.
pub(super) struct Page {
    pub notes: Vec<Note>,
    pub gap: Option<Gap>,
}

impl Page {
    pub fn new() -> Self {
        Self { notes: Vec::with_capacity(MOST_NOTES), gap: None }
    }
}

struct State {
    page: Page,
    /// Whether the writer has a page in hand, or has yet to begin the file.
    is_writing: bool,
    is_hurried: bool,
    is_closed: bool,
}

/// The notes that wait for the writer.
pub(crate) struct Trace {
    state: Mutex<State>,
    changed: Condvar,
}

fn wall_clock() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Trace {
    pub fn new() -> Self {
        let state = State { page: Page::new(), is_writing: true, is_hurried: false, is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::default() }
    }

    /// Never waits for the file, and never allocates.
    #[cold]
    pub fn note(&self, step: Step, peer: NodeId, meta: &Meta) {
        let mut state = self.state.lock();
        if meta.fence || state.is_closed {
            return;
        }
        let (page, time) = (&mut state.page, wall_clock());
        if page.notes.len() == MOST_NOTES {
            let gap = page.gap.get_or_insert(Gap { notes: 0, from: time, until: time });
            (gap.notes, gap.until) = (gap.notes + 1, time);
            return;
        }
        let Meta { stream, timestamp, priority, incarnation, request: is_request, .. } = *meta;
        let (incarnation, kind) = (incarnation.max(1), Kind::of(meta));
        page.notes.push(Note {
            time,
            step,
            peer,
            stream,
            timestamp,
            priority,
            incarnation,
            is_request,
            kind,
        });
        let (is_first, is_filling) = (page.notes.len() == 1, page.notes.len() == MOST_NOTES / 8);
        state.is_hurried |= is_filling;
        drop(state);
        if is_first || is_filling {
            self.changed.notify_all();
        }
    }

    /// Hurries the writer, and returns whether it has nothing left to write.
    pub fn flush(&self) -> bool {
        let mut state = self.state.lock();
        state.is_hurried = !state.page.notes.is_empty();
        self.changed.notify_all();
        !state.is_hurried && !state.is_writing
    }

    /// Takes no more notes. The writer ends once it has written those that it has.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Sleeps until there are notes, and exchanges this page for theirs. Returns false once there will be no more.
    pub(super) fn turn(&self, page: &mut Page) -> bool {
        page.notes.clear();
        page.gap = None;
        let mut state = self.state.lock();
        state.is_writing = false;
        while state.page.notes.is_empty() && !state.is_closed {
            state = self.changed.wait(state);
        }
        if !state.is_hurried && !state.is_closed {
            state = self.changed.wait_for(state, GATHERING);
        }
        std::mem::swap(&mut state.page, page);
        (state.is_writing, state.is_hurried) = (!page.notes.is_empty(), false);
        state.is_writing
    }

    /// Closes the trace, and forgets what has not been written.
    pub(super) fn abandon(&self) {
        let page = Page { notes: Vec::new(), gap: None };
        *self.state.lock() = State { page, is_writing: false, is_hurried: false, is_closed: true };
    }
}
