//! What a push or pull keeps of its caller while it is in flight.

use crate::base::error::Result;
use crate::customer::request::join::{Answered, Exact, Join, Slicing};
use crate::customer::request::owners::Key;
use crate::customer::request::replies::Shape;
use crate::customer::request::{Part, Task};
use crate::memory::Sections;
use crate::message::{Hold, NodeMemory};
use crate::wire::frame::SmallHeader;

/// The side of a request that its API provides: the output, the callback, and what owns the arrays.
pub(crate) trait Caller: Send + 'static {
    /// Takes the replies to a pull.
    fn join(&mut self, _replies: Join<'_>) -> Result<()> {
        Ok(())
    }

    /// Called once, if the submission has a callback.
    fn call_back(&mut self, _result: Result<()>) {}

    /// What keeps the submission's arrays valid, if it may be dropped once they have been delivered. A pull reads its
    /// keys again after that.
    fn take_inputs(&mut self) -> Option<Hold> {
        None
    }

    /// Whether a push must keep it until the answer comes, although its arrays have been copied and it has no callback.
    fn must_be_kept(&self) -> bool {
        true
    }

    /// Whether the program keeps the values anyway, so that they cost no memory while they are queued.
    fn sends_view(&self) -> bool {
        false
    }
}

impl Caller for () {
    fn must_be_kept(&self) -> bool {
        false
    }
}

/// The keys as the caller gave them. Only a pull may use them, and only until it has finished.
pub(super) enum AskedKeys {
    /// A copy, so that the caller need not keep it.
    One(Key),
    Many(*const [Key]),
}

impl AskedKeys {
    #[inline]
    pub fn of(keys: &[Key]) -> Self {
        if let [key] = *keys { Self::One(key) } else { Self::Many(keys) }
    }

    /// # Safety
    /// They are those of a pull that has not finished.
    #[inline]
    unsafe fn get(&self) -> &[Key] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            // SAFETY: as the caller promises.
            Self::Many(keys) => unsafe { &**keys },
        }
    }
}

/// All that is left of a push once it has been sent.
pub(super) struct PushTask<C>(pub C);

impl<C: Caller> Task for PushTask<C> {
    fn call_back(&mut self, result: Result<()>) {
        self.0.call_back(result);
    }
}

pub(super) struct DataTask<C> {
    pub keys: AskedKeys,
    pub slicing: Slicing,
    pub shape: Shape,
    pub output_start: *const u8,
    pub caller: C,
}

// SAFETY: the keys are only read, and the start of the output is only prefetched.
unsafe impl<C: Send> Send for DataTask<C> {}

impl<C: Caller> Task for DataTask<C> {
    fn join(&mut self, memory: &NodeMemory, parts: &mut [Part]) -> Result<()> {
        // SAFETY: only a pull is joined, before it finishes.
        let keys = unsafe { self.keys.get() };
        self.caller.join(Join::Parts(Answered {
            memory,
            parts,
            keys,
            slicing: &self.slicing,
            shape: self.shape,
        }))
    }

    fn output_start(&self) -> *const u8 {
        self.output_start
    }

    fn take_exact(&mut self, reply: &SmallHeader, sections: Sections<'_>) -> bool {
        // SAFETY: only a pull takes a reply, before it finishes.
        let keys = unsafe { self.keys.get() };
        Exact::of(&reply.meta(), sections, keys, self.shape)
            .is_some_and(|exact| self.caller.join(Join::Exact(exact)).is_ok())
    }

    fn call_back(&mut self, result: Result<()>) {
        self.caller.call_back(result);
    }
}
