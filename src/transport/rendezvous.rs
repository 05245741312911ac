//! A transport's part in the rendezvous: the sender exposes a buffer, and the receiver fetches it by a descriptor.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use super::end::End;
use crate::gpu::Path;
use crate::memory::{Content, Extent};
use crate::wire::Malformed;
use crate::wire::frame::{Descriptor, Envelope, Notice};

/// How many spans one copy takes.
pub(crate) const MAX_SPANS: usize = 64;
/// The reason of a refusal that follows [`CopyError::Unreadable`].
pub(crate) const UNREADABLE: u8 = u8::MAX;

/// Keeps a descriptor valid: a registration or a mapping, whose type only its transport knows.
pub(crate) type Lease = Option<Arc<dyn Any + Send + Sync>>;

/// Memory that the peer may fetch for as long as this lives.
pub(crate) struct Exposure {
    pub descriptor: Descriptor,
    #[expect(dead_code, reason = "the field exists to be dropped")]
    pub lease: Lease,
}

/// Memory of the peer's that this process may fetch for as long as this lives.
pub(crate) struct Source {
    /// With the addresses that this process uses.
    pub descriptor: Descriptor,
    pub lease: Lease,
}

/// The receiver's first answer to a request.
pub(crate) enum Admission {
    /// It can be copied to any memory of the host. The message gets that as late as possible.
    Ready(Source),
    /// The answer depends on where the values go, so `plan` is to be asked.
    OncePlaced,
    Refused(u8),
}

/// The receiver's answer once it knows where the values go.
pub(crate) struct FetchPlan {
    /// The error is the reason of a refusal.
    pub source: Result<Source, u8>,
    /// How values that are bound for a GPU get there.
    pub path: Path,
}

pub(crate) trait Rendezvous {
    /// What this end's first frame tells the peer.
    fn features(&self) -> u32 {
        0
    }

    /// Takes in what the peer's first frame has told.
    fn set_peer_features(&self, _features: u32) {}

    /// Lets the peer fetch a large message or its values, or returns `None` to have it sent in frames. `notify` queues
    /// a notice, which reaches the peer before the request.
    fn expose(&self, content: Content<'_>, notify: &dyn Fn(Notice)) -> Option<Exposure>;

    /// Says that the peer has fetched so many bytes of an exposure.
    fn note_completion(&self, _descriptor: &Descriptor, _bytes: usize) {}

    /// Says that the peer has refused so many bytes of an exposure. Returns a remark for the log if that changes how later
    /// messages travel, as the rest of a sentence about the peer.
    fn note_refusal(
        &self,
        _descriptor: &Descriptor,
        _bytes: usize,
        _reason: u8,
    ) -> Result<Option<&'static str>, Malformed> {
        Err(Malformed("a rendezvous of this link cannot be refused".into()))
    }

    /// Makes the peer discard whatever it finishes fetching from now on, unless `halt` has seen to that.
    fn withdraw(&self) {}

    /// Has the peer let go of the GPU memory that the program has freed.
    fn revoke_freed(&self, _notify: &dyn Fn(Notice)) {}

    /// Takes in a notice of the peer's, and returns the answer if it has one.
    fn take_notice(&self, notice: Notice) -> Result<Option<Notice>, Malformed> {
        Err(Malformed(format!("{notice:?} is out of place")))
    }

    /// Checks a request of the peer's.
    fn admit(&self, descriptor: Descriptor, envelope: &Envelope) -> Result<Admission, Malformed>;

    /// Answers a request that was admitted as `OncePlaced`.
    fn plan(&self, descriptor: Descriptor, into: Extent) -> FetchPlan;

    fn fetcher(&self) -> Fetcher<'_>;
}

/// What moves the bytes.
pub(crate) enum Fetcher<'a> {
    /// Any polling thread, outside the link's locks. Several may do so at once.
    Thread(&'a dyn Copier),
    /// An adapter, which the link's reader gives work.
    Adapter(&'a dyn Reader),
}

/// Bytes of a source, and where to put them.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// That of the source's descriptor.
    pub kind: u32,
    pub address: u64,
    pub into: Extent,
}

pub(crate) enum CopyError {
    /// The peer has taken its exposures back. The link is about to end, and will say why.
    Withdrawn,
    /// The peer's memory cannot be read any more, though the peer may live. What is unfinished is refused.
    Unreadable,
    Fatal(End),
}

pub(crate) trait Copier {
    /// # Safety
    /// The sources of the spans live, their destinations are writable, and nothing else uses those during the call.
    unsafe fn copy(&self, spans: &[Span]) -> Result<(), CopyError>;
}

pub(crate) trait Reader {
    /// Starts to read the values of rendezvous `number` from `offset` on, and returns how much. That is 0 while enough
    /// is under way. The reads of one rendezvous finish in order.
    ///
    /// # Safety
    /// `into` is not empty, and is GPU memory only if `plan` has chosen a direct path. Until the read has been reaped or
    /// the transport halted, the source lives, `into` stays writable, and nothing else uses it.
    unsafe fn start_read(&self, number: u64, source: &Source, offset: usize, into: NonNull<[u8]>) -> usize;

    /// Tells `finished` the rendezvous and the length of each read that has finished.
    fn reap(&self, finished: &mut dyn FnMut(u64, usize));

    /// Whether a broken connection has taken the unfinished reads with it since the last call. Their sources are void.
    fn take_loss(&self) -> bool;

    /// The bytes of memory that the adapter cannot use in place, and that wait for a thread to copy them.
    fn uncopied_bytes(&self) -> usize;

    /// Copies some of those, and returns how many. Any polling thread may, outside the link's locks. Reap afterwards.
    fn copy_next(&self) -> usize;
}
