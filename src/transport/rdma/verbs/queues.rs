//! The completion queue that all of a device's queue pairs share.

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
    /// The error is the status in words.
    pub result: Result<(), String>,
}

fn status_in_words(library: &Library, &ibv_wc { status, vendor_err, .. }: &ibv_wc) -> String {
    let advice = match status {
        IBV_WC_RETRY_EXC_ERR => {
            ", so the peer is gone or the fabric drops packets. Check its host, and the ports' error counters"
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
    pub(super) domain: Arc<Domain>,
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
                    IBV_WC_SUCCESS => Ok(()),
                    _ => Err(status_in_words(self.domain.device.library, entry)),
                };
                take(Completion { id: entry.wr_id, result });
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
