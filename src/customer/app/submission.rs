//! A push or pull, as its caller states it.

use bytemuck::Pod;

use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::customer::request::OutputRegion;
use crate::customer::request::replies::Shape;
use crate::customer::request::slice::{Share, Slice};
use crate::gpu::ReadyToken;
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{Meta, TargetDevice};

/// What a request asks of the servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends values.
    Push,
    /// Asks for values.
    Pull,
    /// Sends values, and gets values in reply.
    PushPull,
}

impl Operation {
    pub(crate) fn pushes(self) -> bool {
        self != Self::Pull
    }

    pub(crate) fn pulls(self) -> bool {
        self != Self::Push
    }
}

/// What a request may say besides its data. The default is 0 for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Any number, for the server's handler.
    pub cmd: i32,
    /// A higher one overtakes lower ones that are still queued, and so does its reply.
    pub priority: i32,
}

impl Options {
    /// These options with another `cmd`.
    pub fn cmd(self, cmd: i32) -> Self {
        Self { cmd, ..self }
    }

    /// These options with another priority.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Submission<'a> {
    pub operation: Operation,
    pub options: Options,
    /// A pull has keys only.
    pub pairs: Share<'a>,
    pub value_type: ValueType,
    /// The type and number of the device that the program names for the receiver.
    pub target_device: TargetDevice,
    /// What a program's own slicer has made of the pairs.
    pub slices: Option<&'a [Slice<'a>]>,
    /// The output as it is now, if it is not empty.
    pub output: Option<OutputRegion>,
    /// The size of the output for lengths, if there is one. 0 if it is to grow.
    pub lens_capacity: Option<usize>,
    pub has_callback: bool,
}

impl<'a> Submission<'a> {
    /// One for values of type `T`, without an output or a callback.
    #[inline]
    pub fn of<T: Pod>(operation: Operation, options: Options, pairs: Share<'a>) -> Self {
        Self {
            operation,
            options,
            pairs: if operation.pushes() { pairs } else { Share::of_keys(pairs.keys) },
            value_type: ValueType::of::<T>(),
            target_device: TargetDevice::default(),
            slices: None,
            output: None,
            lens_capacity: None,
            has_callback: false,
        }
    }

    /// Has the arrays that are on a GPU and have no event wait for its default streams. A slicer's are left alone.
    #[inline(always)]
    pub(super) fn follow_default_streams(&mut self) -> Result<()> {
        let (input, has_event) = (self.pairs.content().gpu, self.pairs.ready.is_some());
        self.pairs.ready = ReadyToken::of_array(self.pairs.ready, input)?;
        if let Some(output) = &mut self.output {
            // An event speaks of its array's memory, and the default streams of a whole GPU.
            let is_covered = output.gpu().zip(input).is_some_and(|(own, other)| match has_event {
                true => other.start <= own.start && own.addresses().end <= other.addresses().end,
                false => own.gpu == other.gpu,
            });
            let known = output.ready.or(self.pairs.ready.filter(|_| is_covered));
            output.ready = ReadyToken::of_array(known, output.gpu())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn output_bytes(&self) -> usize {
        self.output.map_or(0, OutputRegion::len)
    }

    #[inline(always)]
    pub(super) fn output_start(&self) -> *const u8 {
        self.output.map_or(std::ptr::null(), OutputRegion::start)
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        Shape {
            value_type: self.value_type,
            output_bytes: self.output_bytes(),
            lens_capacity: self.lens_capacity,
        }
    }

    /// That of the message with this share, which may be the only one.
    #[inline(always)]
    pub(super) fn meta(&self, share: Share<'_>, is_only: bool) -> Meta {
        Meta {
            head: self.options.cmd,
            priority: self.options.priority,
            push: self.operation.pushes(),
            pull: self.operation.pulls(),
            arrays: share.arrays(),
            types: self.value_type.tags(),
            target_device: self.target_device,
            output_bytes: if is_only { self.output_bytes() as u64 } else { 0 },
            ..Meta::default()
        }
    }

    #[inline(always)]
    pub(super) fn check(&self, role: Role) -> Result<()> {
        if role != Role::Worker {
            return Err(Error::misuse(format_args!(
                "only a worker can push or pull, and this node is a {role}"
            )));
        }
        if self.value_type.bytes == 0 {
            return Err(Error::misuse("a value cannot have a size of 0 bytes"));
        }
        let keys = self.pairs.keys.len();
        if self.operation.pulls() && keys > 0 && self.slices.is_some_and(<[_]>::is_empty) {
            return Err(Error::misuse(format_args!(
                "the slicer has given none of a pull's {keys} keys to a server"
            )));
        }
        match self.lens_capacity {
            Some(count @ 1..) if count != keys => {
                Err(Error::misuse(format_args!("the output for lens has {count} elements for {keys} keys")))
            }
            _ => Ok(()),
        }
    }
}
