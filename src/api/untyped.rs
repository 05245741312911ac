//! The layer under `Worker<T>` and `Server<T>`, whose values are bytes. With [`Node`](super::Node), it is all that the
//! C ABI stands on.

pub(crate) use crate::customer::{
    Caller, Customer, Handle, Handles, Join, Output, OutputRegion, Replier, Share, ShortWay, Submission,
    submit,
};
pub(crate) use crate::gpu::{ReadyToken, ReadyTokens, gpu_at};
pub(crate) use crate::memory::{
    ALIGNMENT, Buffer, Content, Extent, GpuSpan, SCRATCH_BYTES, TensorMemory, Values,
};
pub(crate) use crate::message::{
    Hold, Message, NodeMemory, Payload, ReceiveBuffer, SMALL_BYTES, SmallMessage,
};
