//! A push or pull that one server answers, and that was copied when it was sent. No link ever holds its memory, so all
//! that must be known of it fits its slot.

use super::in_flight::{Part, Purpose, Task, join_parts};
use super::owners::Key;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sys::{LINE_BYTES, prefetch_to_write};
use crate::memory::{PoolBox, Sections};
use crate::message::{Message, NodeMemory, Payload, SmallMessage};
use crate::wire::frame::{KEYS, SmallHeader, VALS};

pub(crate) struct Single {
    pub server: NodeId,
    pub pushes: bool,
    pub pulls: bool,
    pub has_callback: bool,
    pub key_count: u16,
    pub first_key: Key,
    /// `None` for a push whose caller has left nothing behind.
    pub task: Option<PoolBox<dyn Task>>,
}

impl Single {
    pub fn purpose(&self) -> Purpose {
        let (first_key, keys) = (Some(self.first_key), self.key_count.into());
        Purpose::Data { push: self.pushes, pull: self.pulls, first_key, keys }
    }

    /// Its one part, with this reply.
    pub fn answered_by(&self, reply: Message) -> Part {
        let mut part = Part::new(self.server, Payload::EMPTY.content());
        part.input[KEYS] = 0..usize::from(self.key_count) * size_of::<Key>();
        Part { reply_bytes: Some(reply.size(VALS)), is_answered: true, reply: Some(reply), ..part }
    }

    /// Starts to bring the task and its block's header from the core that has made the request.
    #[inline(always)]
    pub fn prefetch_task(&self) {
        if let Some(task) = &self.task {
            let start = std::ptr::from_ref(&**task).cast::<u8>().wrapping_sub(LINE_BYTES);
            (0..3).for_each(|line| prefetch_to_write(start.wrapping_add(line * LINE_BYTES)));
        }
    }

    /// Starts to bring a pull's output from the core that has last read it.
    #[inline(always)]
    pub fn prefetch_output(&self) {
        if let Some(task) = &self.task {
            let start = task.output_start();
            (0..2).for_each(|line| prefetch_to_write(start.wrapping_add(line * (LINE_BYTES - 1))));
        }
    }

    /// Copies the reply to a pull to its output, if it fits that exactly. Returns whether it has.
    #[inline(always)]
    pub fn take_exact(&mut self, reply: &SmallHeader, sections: Sections<'_>) -> bool {
        self.task.as_mut().is_some_and(|task| task.take_exact(reply, sections))
    }

    /// Builds a pull's output from its reply. It may run the program's code.
    #[inline(always)]
    pub fn join_small(&mut self, memory: &NodeMemory, reply: SmallMessage) -> Result<()> {
        if self.take_exact(reply.header(), reply.sections()) {
            return Ok(());
        }
        self.join(memory, &mut self.answered_by(reply.into()))
    }

    #[inline(always)]
    pub fn call_back(&mut self, result: Result<()>) {
        self.task.as_mut().expect("it has a callback").call_back(result);
    }

    /// It may run the program's code.
    pub fn join(&mut self, memory: &NodeMemory, part: &mut Part) -> Result<()> {
        let (purpose, parts) = (self.purpose(), std::slice::from_mut(part));
        match &mut self.task {
            Some(task) => join_parts(&mut **task, purpose, memory, parts),
            None => join_parts(&mut (), purpose, memory, parts),
        }
    }
}
