//! The queues that all of a device's queue pairs share: completions, and buffers to receive into.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use bytemuck::Zeroable;

use super::abi::*;
use super::device::Foreign;
use super::{Domain, Library, Object, check};
use crate::base::sys::Guarded;

/// Registered bytes, with their local key.
#[derive(Clone, Copy)]
pub(crate) struct Slice(pub NonNull<[u8]>, pub u32);

impl Slice {
    pub(super) fn element(self) -> ibv_sge {
        ibv_sge {
            addr: self.0.as_ptr().expose_provenance() as u64,
            length: self.0.len() as u32,
            lkey: self.1,
        }
    }
}

pub(crate) struct Completion {
    pub id: u64,
    pub queue_pair: u32,
    /// The bytes received, or the status in words.
    pub result: Result<u32, String>,
}

fn status_in_words(library: &Library, &ibv_wc { status, vendor_err, .. }: &ibv_wc) -> String {
    let advice = match status {
        IBV_WC_RETRY_EXC_ERR => {
            ", so it is gone or the fabric drops packets. Check its host, and the ports' error counters"
        }
        IBV_WC_REM_ACCESS_ERR => ", so its memory is no longer registered",
        _ => "",
    };
    let words = Library::words(library.ibv_wc_status_str, status);
    format!("{words} (status {status}, vendor error {vendor_err:#x}){advice}")
}

/// A completion queue, with the channel to sleep on.
pub(crate) struct Completions {
    poll: unsafe extern "C" fn(*mut Opaque, c_int, *mut ibv_wc) -> c_int,
    notify: unsafe extern "C" fn(*mut Opaque, c_int) -> c_int,
    pub(super) queue: Object<Opaque>,
    doorbell: Guarded<Foreign>,
    channel: Object<ibv_comp_channel>,
    domain: Arc<Domain>,
}

impl Completions {
    pub fn new(domain: &Arc<Domain>, capacity: u32) -> io::Result<Self> {
        let (device, library) = (&domain.device, domain.device.library);
        let poll = device.operation("ibv_poll_cq", |context| context.ops__poll_cq)?;
        let notify = device.operation("ibv_req_notify_cq", |context| context.ops__req_notify_cq)?;
        crate::base::sys::reserve_standard_descriptors();
        // SAFETY: the context is open, and the fields are dropped in the reverse of this order.
        unsafe {
            let raw = (library.ibv_create_comp_channel)(device.context.raw());
            let channel = Object::new("ibv_create_comp_channel", raw, library.ibv_destroy_comp_channel)?;
            let doorbell = Foreign::new((*raw).fd);
            doorbell.never_block()?;
            let queue = (library.ibv_create_cq)(device.context.raw(), capacity as c_int, null_mut(), raw, 0);
            let queue = Object::new("ibv_create_cq", queue, library.ibv_destroy_cq)?;
            Ok(Self { poll, notify, queue, doorbell, channel, domain: domain.clone() })
        }
    }

    /// Hands over what has completed, until the queue is empty.
    pub fn drain(&self, mut take: impl FnMut(Completion)) -> io::Result<()> {
        const BATCH: usize = 16;
        let mut entries = [ibv_wc::zeroed(); BATCH];
        loop {
            // SAFETY: the queue exists, and there is room for that many.
            let count = unsafe { (self.poll)(self.queue.raw(), BATCH as c_int, entries.as_mut_ptr()) };
            let count =
                usize::try_from(count).map_err(|_| io::Error::other(format!("ibv_poll_cq gave {count}")))?;
            for entry in &entries[..count] {
                let result = match entry.status {
                    IBV_WC_SUCCESS => Ok(entry.byte_len),
                    _ => Err(status_in_words(self.domain.device.library, entry)),
                };
                take(Completion { id: entry.wr_id, queue_pair: entry.qp_num, result });
            }
            if count < BATCH {
                return Ok(());
            }
        }
    }

    /// Makes the next completion ring the doorbell. Those that are queued already do not, so drain afterwards.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue exists.
        check("ibv_req_notify_cq", unsafe { (self.notify)(self.queue.raw(), 0) })
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    /// Takes one ring off the doorbell.
    pub fn silence(&self) {
        let (library, mut queue, mut context) = (self.domain.device.library, null_mut(), null_mut());
        // SAFETY: the channel exists, and the event is acknowledged so that its queue can be destroyed.
        unsafe {
            if (library.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

/// A shared receive queue.
pub(crate) struct Receives {
    post: unsafe extern "C" fn(*mut Opaque, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    pub(super) queue: Object<Opaque>,
    pub(super) domain: Arc<Domain>,
}

impl Receives {
    pub fn new(domain: &Arc<Domain>, depth: u32) -> io::Result<Self> {
        let post = domain.device.operation("ibv_post_srq_recv", |context| context.ops__post_srq_recv)?;
        let mut wanted = ibv_srq_init_attr { attr__max_wr: depth, attr__max_sge: 1, ..Zeroable::zeroed() };
        let library = domain.device.library;
        // SAFETY: the domain exists, and is kept for longer.
        let queue = unsafe {
            Object::new(
                "ibv_create_srq",
                (library.ibv_create_srq)(domain.object.raw(), &mut wanted),
                library.ibv_destroy_srq,
            )
        }?;
        Ok(Self { post, queue, domain: domain.clone() })
    }

    /// # Safety
    /// Nothing else uses the bytes until the completion with this id.
    pub unsafe fn post(&self, id: u64, into: Slice) -> io::Result<()> {
        let mut element = into.element();
        let mut request = ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut element, num_sge: 1 };
        // SAFETY: as the caller promises. The request is copied during the call.
        check("ibv_post_srq_recv", unsafe { (self.post)(self.queue.raw(), &mut request, &mut null_mut()) })
    }
}
