//! One request in flight: whom it waits for, and what happens when they have answered.

use std::fmt;
use std::ops::Range;

use super::kept::KeptMessage;
use super::owners::Key;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::gpu::ReadyToken;
use crate::memory::{Content, Extent, Few, GpuSpan, Place, PoolBox, Sections};
use crate::message::{Hold, Message, NodeMemory, overlap};
use crate::wire::frame::{BODY, KEYS, LENS, SECTIONS, SmallHeader, VALS};

/// The share of a request that one node answers.
pub(crate) struct Part {
    pub peer: NodeId,
    /// The addresses of the keys, values and lengths sent to it.
    pub input: [Range<usize>; 3],
    /// The bytes of its values, known once its reply begins to arrive.
    pub reply_bytes: Option<usize>,
    /// The bytes of the output that its reply has been given.
    pub given: Range<usize>,
    pub is_answered: bool,
    /// Kept if the request pulls, or the reply rejects it.
    pub reply: Option<Message>,
    /// What was sent, if a replacement may need it.
    pub kept: Option<PoolBox<KeptMessage>>,
}

impl Part {
    #[inline]
    pub fn new(peer: NodeId, content: Content<'_>) -> Self {
        let input = std::array::from_fn(|section| content.section(section).addresses());
        Self { peer, input, reply_bytes: None, given: 0..0, is_answered: false, reply: None, kept: None }
    }
}

/// What owns a request's arrays and callback. It is dropped when the request is finished.
pub(crate) trait Task: Send + 'static {
    /// Builds the output from the replies, once all are in and no link uses the request's memory.
    fn join(&mut self, _memory: &NodeMemory, _parts: &mut [Part]) -> Result<()> {
        Ok(())
    }

    /// Copies the only reply to the output, if it fits that exactly. Returns whether it has, and runs none of the
    /// program's code.
    fn take_exact(&mut self, _reply: &SmallHeader, _sections: Sections<'_>) -> bool {
        false
    }

    /// Where the output is likely to begin. It is only prefetched.
    fn output_start(&self) -> *const u8 {
        std::ptr::null()
    }

    /// Called once on the callback thread, if the request says that it has a callback.
    fn call_back(&mut self, _result: Result<()>) {}
}

impl Task for () {}

/// Copies a request's values to where its messages are sent from. It runs once the values are ready.
pub(crate) type Gather = dyn FnMut(&NodeMemory) -> Result<()> + Send;

/// What a request is, for messages about it.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Data {
        push: bool,
        pull: bool,
        first_key: Option<u64>,
        keys: usize,
    },
    Command {
        head: i32,
    },
    /// A program's own protocol on a bare customer.
    Other,
}

impl Purpose {
    pub fn first_key(self) -> Option<u64> {
        if let Self::Data { first_key, .. } = self { first_key } else { None }
    }

    /// Whether the replies go to a handler, and are counted afterwards.
    pub fn is_counted(self) -> bool {
        !matches!(self, Self::Data { .. })
    }

    pub fn pulls(self) -> bool {
        matches!(self, Self::Data { pull: true, .. })
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Data { push, pull, first_key, keys } => {
                let verb = if push && pull {
                    "push-pull"
                } else if push {
                    "push"
                } else {
                    "pull"
                };
                match (first_key, keys) {
                    (None, _) => write!(f, "the {verb} without keys"),
                    (Some(key), 1) => write!(f, "the {verb} of key {key}"),
                    (Some(key), _) => write!(f, "the {verb} of {keys} keys from {key}"),
                }
            }
            Self::Command { head } => write!(f, "the command {head}"),
            Self::Other => f.write_str("the request"),
        }
    }
}

/// A caller's output, into which replies may be written while the request lives.
#[derive(Clone, Copy)]
pub(crate) struct OutputRegion {
    bytes: Extent,
    /// The request is not sent before the output is ready.
    pub ready: Option<ReadyToken>,
}

// SAFETY: the constructor's promise does not depend on the thread.
unsafe impl Send for OutputRegion {}

impl OutputRegion {
    /// # Safety
    /// The bytes stay writable, and only the request uses them, until its task is joined or dropped.
    pub unsafe fn new(bytes: Extent, ready: Option<ReadyToken>) -> Self {
        Self { bytes, ready }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn start(self) -> *const u8 {
        self.bytes.as_raw().as_ptr().cast()
    }

    #[inline]
    pub fn gpu(self) -> Option<GpuSpan> {
        self.bytes.gpu()
    }

    /// Whether it is in host memory, and ready.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.bytes.gpu().is_none() && self.ready.is_none()
    }
}

pub(crate) struct Request<T: ?Sized = dyn Task> {
    pub purpose: Purpose,
    pub parts: Few<Part>,
    pub output: Option<OutputRegion>,
    /// Whether the caller asks for no lens. One reply without any then fails the pull, unless all keys are equally wide.
    pub is_without_lens: bool,
    pub has_callback: bool,
    pub timestamp: i32,
    /// Replies still to be counted.
    pub missing: usize,
    /// Sends and output buffers that use the request's memory. It finishes only when there are none.
    pub holds: usize,
    pub error: Option<Error>,
    /// Whether a reply carries an error. That becomes the request's once the other replies are in too.
    is_rejected: bool,
    /// Runs before the first of the request's deferred messages is sent.
    pub gather: Option<PoolBox<Gather>>,
    /// Keeps the arrays that are sent, unless the task does.
    inputs: Option<Hold>,
    pub task: T,
}

impl Request {
    #[inline(always)]
    pub fn new(
        memory: &NodeMemory,
        purpose: Purpose,
        parts: Few<Part>,
        output: Option<OutputRegion>,
        has_callback: bool,
        task: impl Task,
    ) -> Result<PoolBox<Self>> {
        let (place, missing) = (Place::new(&memory.pool)?, parts.len());
        let request = Request {
            purpose,
            parts,
            output,
            is_without_lens: false,
            has_callback,
            timestamp: 0,
            missing,
            holds: 0,
            error: None,
            is_rejected: false,
            gather: None,
            inputs: None,
            task,
        };
        Ok(place.fill(request).unsize(|request| request as &mut Self))
    }

    #[inline]
    pub fn own_inputs(&mut self, inputs: Option<Hold>) {
        self.inputs = inputs;
    }

    /// Has `gather` run before the first message is sent. Each message must then be deferred.
    pub fn gather_later(
        &mut self,
        memory: &NodeMemory,
        gather: impl FnMut(&NodeMemory) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.gather = Some(PoolBox::new(&memory.pool, gather)?.unsize(|gather| gather as &mut Gather));
        Ok(())
    }

    /// Takes the arrays out of a request that has been delivered and still waits for replies, unless a replacement may
    /// need them. Dropping them runs the program's deleters, so the caller first unlocks the table. They count as one
    /// hold, which the caller releases after that.
    #[inline]
    pub fn detach_inputs(&mut self) -> Option<Hold> {
        if self.inputs.is_none() || self.holds > 0 || self.missing == 0 || self.error.is_some() {
            return None;
        }
        // A reply that was written to the output ends its hold under its link's lock, where no deleter may run.
        let is_arriving = |part: &Part| part.reply_bytes.is_some() && !part.is_answered;
        if self.parts.iter().any(|part| part.kept.is_some() || is_arriving(part)) {
            return None;
        }
        self.holds = 1;
        self.inputs.take()
    }

    pub fn is_counted(&self) -> bool {
        self.purpose.is_counted()
    }

    /// Gives a part its reply, and returns whether the reply counts. `is_in_output` says that its values are in the
    /// output already. It runs under the table's lock.
    pub fn take_reply(&mut self, index: usize, reply: Message, is_in_output: bool) -> bool {
        let part = &mut self.parts[index];
        // Offsets were given out by the size of the reply that began to arrive first.
        if !is_in_output && *part.reply_bytes.get_or_insert(reply.size(VALS)) != reply.size(VALS) {
            return false;
        }
        part.is_answered = true;
        self.is_rejected |= reply.meta.error;
        if self.purpose.pulls() || reply.meta.error {
            part.reply = Some(reply);
        }
        true
    }

    /// Whether [`join`](Self::join) has anything to do. It may run the program's code, so no lock is held for it.
    pub fn needs_join(&self) -> bool {
        self.error.is_none() && (self.purpose.pulls() || self.is_rejected)
    }

    pub fn join(&mut self, memory: &NodeMemory) -> Result<()> {
        join_parts(&mut self.task, self.purpose, memory, &mut self.parts)
    }

    pub fn unanswered_part(&self, peer: NodeId) -> Option<usize> {
        let is_wanted = |part: &Part| part.peer == peer && !part.is_answered;
        // A request to every server has them in order.
        let guess = Some(peer.rank() as usize).filter(|&rank| self.parts.get(rank).is_some_and(is_wanted));
        guess.or_else(|| self.parts.iter().position(is_wanted))
    }

    /// Where the values of a reply with sections of these sizes may go in the output: only if their offset is known, they
    /// fit, and they overlap neither another reply nor input that a server has yet to receive.
    pub fn output_for(&mut self, peer: NodeId, sizes: [usize; SECTIONS]) -> Option<Extent> {
        let len = sizes[VALS];
        let index = self.unanswered_part(peer).filter(|&index| self.parts[index].reply_bytes.is_none())?;
        self.parts[index].reply_bytes = Some(len);
        let output = self.output.filter(|_| self.error.is_none() && !self.is_rejected)?.bytes;
        // A reply that has begun to arrive is as good as there, unless its sender may die and be replaced.
        let is_final = self.parts[index].kept.is_none();
        let settled_bytes = |part: &Part| part.reply_bytes.filter(|_| is_final || part.is_answered);
        let offset = self.parts[..index]
            .iter()
            .try_fold(0, |sum: usize, part| sum.checked_add(settled_bytes(part)?))
            .or_else(|| self.offset_by_width(index, sizes))?;
        let range = offset..offset.checked_add(len).filter(|&end| end <= output.len())?;
        let bytes = output.part(range.clone());
        let mut unsent =
            self.parts.iter().filter(|part| settled_bytes(part).is_none()).flat_map(|part| &part.input);
        let mut others = self.parts[..index].iter().chain(&self.parts[index + 1..]);
        if unsent.any(|input| overlap(input, &bytes.addresses()))
            || others.any(|part| overlap(&part.given, &range))
        {
            return None;
        }
        self.parts[index].given = range;
        Some(bytes)
    }

    /// The offset of a reply that has overtaken earlier ones, if the pull fails unless those have its width.
    fn offset_by_width(&self, index: usize, sizes: [usize; SECTIONS]) -> Option<usize> {
        let count = |part: &Part| part.input[KEYS].len() / size_of::<Key>();
        let (own, earlier) = (&self.parts[index], &self.parts[..index]);
        if !self.is_without_lens || sizes[LENS] > 0 || !sizes[VALS].is_multiple_of(count(own)) {
            return None;
        }
        sizes[VALS].checked_div(count(own))?.checked_mul(earlier.iter().map(count).sum())
    }
}

/// Builds a request's output from its parts, unless a server has rejected it.
pub(super) fn join_parts(
    task: &mut dyn Task,
    purpose: Purpose,
    memory: &NodeMemory,
    parts: &mut [Part],
) -> Result<()> {
    let rejection = parts.iter().find_map(|part| rejection_in(part.reply.as_ref()?));
    let joined = rejection.map_or_else(|| task.join(memory, parts), Err);
    joined.map_err(|error| Error::new(error.kind(), format_args!("{purpose} failed: {error}")))
}

/// The error that a reply carries, if it rejects its request.
fn rejection_in(reply: &Message) -> Option<Error> {
    if !reply.meta.error {
        return None;
    }
    let reason = String::from_utf8_lossy(reply.section(BODY));
    Some(Error::new(ErrorKind::Rejected, format_args!("{} rejected it: {reason}", reply.sender)))
}

#[cfg(test)]
mod tests {
    use std::ptr::NonNull;

    use super::*;
    use crate::base::config::Role;

    /// The offsets that a pull of 1, 2 and 3 keys from three servers gives to replies: a rank, its values' and its lens' bytes.
    fn offsets(is_without_lens: bool, replies: &[(u32, usize, usize)]) -> Vec<Option<usize>> {
        let (memory, keys, mut output) = (NodeMemory::new(), [0; 24], [0u8; 600]);
        let server = |rank| NodeId::new(Role::Server, rank);
        let part = |rank| Part::new(server(rank), [&keys[..8 * (rank as usize + 1)], &[], &[], &[]].into());
        let parts = Few::collect(&memory.pool, 3, (0..3).map(part)).unwrap();
        let start = output.as_ptr().addr();
        // SAFETY: nothing is written to it.
        let output = unsafe { OutputRegion::new(Extent::Host(NonNull::from(&mut output[..])), None) };
        let mut request = Request::new(&memory, Purpose::Other, parts, Some(output), false, ()).unwrap();
        request.is_without_lens = is_without_lens;
        let place = |&(rank, vals, lens): &(u32, usize, usize)| {
            Some(
                request.output_for(server(rank), [8 * (rank as usize + 1), vals, lens, 0])?.addresses().start
                    - start,
            )
        };
        replies.iter().map(place).collect()
    }

    #[test]
    fn a_reply_that_overtakes_others_goes_to_the_output_if_all_keys_must_be_equally_wide() {
        assert_eq!(offsets(true, &[(2, 300, 0), (1, 200, 0), (0, 100, 0)]), [Some(300), Some(100), Some(0)]);
        assert_eq!(offsets(true, &[(2, 30, 0)]), [Some(30)]);
        assert_eq!(offsets(false, &[(2, 300, 0), (0, 100, 0), (1, 200, 0)]), [None, Some(0), Some(100)]);
        for unfit in [(2, 300, 12), (2, 299, 0), (2, 303, 0)] {
            assert_eq!(offsets(true, &[unfit]), [None]);
        }
    }

    #[test]
    fn replies_of_different_widths_never_share_bytes() {
        assert_eq!(offsets(true, &[(1, 200, 0), (0, 101, 0), (2, 150, 0)]), [Some(100), None, Some(301)]);
        assert_eq!(offsets(true, &[(1, 200, 0), (2, 150, 0)]), [Some(100), None]);
    }
}
