//! A reliable connection.

use std::ffi::c_int;
use std::io;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::abi::*;
use super::{Completions, Object, Slice, check};

/// Credits see to it that a receiver is ready. If a device finds otherwise for a moment, this count means for ever.
const FOR_EVER: u8 = 7;
/// Soft-RoCE takes 7 to mean for ever for lost packets too.
const MOST_RETRIES: u8 = 6;
/// A sender waits 0.16 ms for a receiver that has no buffer.
const NOT_READY_PAUSE: u8 = 8;

/// A device does not say how many bytes fit into a work request, so these are tried in turn. The first fills the 256 bytes
/// that mlx5 takes for a request anyway.
const INLINE_BYTES: [u32; 3] = [188, 64, 0];

/// How much work may be posted at once.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    pub send: u32,
    pub receive: u32,
}

/// The way to the other end.
pub(crate) struct Path {
    pub port: u8,
    pub mtu: u32,
    pub lid: u16,
    /// The index of this end's GID, and the other end's GID, if packets need a global header.
    pub global: Option<(u8, Ipv6Addr)>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub queue_pair: u32,
    /// Where this end's packets start to count, and the other end's.
    pub first_packets: [u32; 2],
    pub reads: u8,
    /// A packet is sent again after 4.096 µs times 2 to this power.
    pub timeout: u8,
}

/// Remote memory is an address and its key.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Send,
    Read(u64, u32),
    Write(u64, u32),
    Receive,
}

pub(crate) struct QueuePair {
    pub number: u32,
    send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    receive: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    /// Sends up to this size are copied into their requests, which spares the device a fetch.
    inline_bytes: usize,
    object: Object<ibv_qp>,
    completions: Arc<Completions>,
}

impl QueuePair {
    /// It does not signal all work by itself. If it did, mlx5 would put a short read into its completion, from where
    /// the host would copy it, also to an address on a GPU.
    pub fn new(
        completions: &Arc<Completions>,
        port: u8,
        partition_index: u16,
        depths: Depths,
    ) -> io::Result<Self> {
        let (domain, library) = (&completions.domain, completions.domain.device.library);
        let send = domain.device.operation("ibv_post_send", |context| context.ops__post_send)?;
        let receive = domain.device.operation("ibv_post_recv", |context| context.ops__post_recv)?;
        let create = |inline_bytes: u32| {
            let mut wanted = ibv_qp_init_attr {
                send_cq: completions.queue.raw(),
                recv_cq: completions.queue.raw(),
                cap__max_send_wr: depths.send,
                cap__max_recv_wr: depths.receive,
                cap__max_send_sge: 1,
                cap__max_recv_sge: 1,
                cap__max_inline_data: inline_bytes,
                qp_type: IBV_QPT_RC,
                ..Zeroable::zeroed()
            };
            // SAFETY: the domain and the queue exist, and are kept for longer.
            let (object, number) = unsafe {
                let raw = (library.ibv_create_qp)(domain.object.raw(), &mut wanted);
                (Object::new("ibv_create_qp", raw, library.ibv_destroy_qp)?, (*raw).qp_num)
            };
            // Some providers grant less, and do not refuse.
            let (inline_bytes, completions) =
                (inline_bytes.min(wanted.cap__max_inline_data) as usize, completions.clone());
            io::Result::Ok(Self { number, send, receive, inline_bytes, object, completions })
        };
        let [first, others @ ..] = INLINE_BYTES;
        let pair = others.into_iter().fold(create(first), |made, bytes| made.or_else(|_| create(bytes)))?;
        let qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        let start = ibv_qp_attr {
            port_num: port,
            pkey_index: partition_index,
            qp_access_flags,
            ..Zeroable::zeroed()
        };
        pair.modify(
            "ibv_modify_qp to INIT",
            IBV_QPS_INIT,
            start,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(pair)
    }

    fn modify(&self, verb: &str, qp_state: c_int, attributes: ibv_qp_attr, mask: c_int) -> io::Result<()> {
        let (library, mut attributes) =
            (self.completions.domain.device.library, ibv_qp_attr { qp_state, ..attributes });
        // SAFETY: the queue pair exists, and the structure is whole.
        check(verb, unsafe {
            (library.ibv_modify_qp)(self.object.raw(), &mut attributes, IBV_QP_STATE | mask)
        })
    }

    /// On RoCE this resolves the peer's address, and so can take a second.
    pub fn connect(&self, path: &Path) -> io::Result<()> {
        let (index, gid) = path.global.unwrap_or((0, Ipv6Addr::UNSPECIFIED));
        let ah_attr = ibv_ah_attr {
            grh__dgid: bytemuck::cast(gid.octets()),
            grh__sgid_index: index,
            grh__hop_limit: u8::MAX,
            grh__traffic_class: path.traffic_class,
            dlid: path.lid,
            sl: path.service_level,
            is_global: path.global.is_some().into(),
            port_num: path.port,
            ..Zeroable::zeroed()
        };
        let attributes = ibv_qp_attr {
            path_mtu: IBV_MTU_256 + (path.mtu / 256).max(1).ilog2() as c_int,
            dest_qp_num: path.queue_pair,
            sq_psn: path.first_packets[0],
            rq_psn: path.first_packets[1],
            ah_attr,
            max_rd_atomic: path.reads,
            max_dest_rd_atomic: path.reads,
            min_rnr_timer: NOT_READY_PAUSE,
            timeout: path.timeout,
            retry_cnt: MOST_RETRIES,
            rnr_retry: FOR_EVER,
            ..Zeroable::zeroed()
        };
        let receiving = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        self.modify("ibv_modify_qp to RTR", IBV_QPS_RTR, attributes, receiving)?;
        let sending =
            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
        self.modify("ibv_modify_qp to RTS", IBV_QPS_RTS, attributes, sending)
    }

    /// Stops serving the peer, and makes the work that is under way complete with an error.
    pub fn halt(&self) -> io::Result<()> {
        self.modify("ibv_modify_qp to ERR", IBV_QPS_ERR, Zeroable::zeroed(), 0)
    }

    /// # Safety
    /// The bytes are not empty, and are the device's until the completion with this id or until this is dropped.
    pub unsafe fn post(&self, id: u64, work: Work, local: Slice) -> io::Result<()> {
        let mut element = local.element();
        let (opcode, address, key) = match work {
            Work::Send => (IBV_WR_SEND, 0, 0),
            Work::Read(address, key) => (IBV_WR_RDMA_READ, address, key),
            Work::Write(address, key) => (IBV_WR_RDMA_WRITE, address, key),
            Work::Receive => {
                let mut request =
                    ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut element, num_sge: 1 };
                // SAFETY: as the caller promises. The request is copied during the call.
                return check("ibv_post_recv", unsafe {
                    (self.receive)(self.object.raw(), &mut request, &mut null_mut())
                });
            }
        };
        let is_inline = opcode == IBV_WR_SEND && local.0.len() <= self.inline_bytes;
        let mut request = ibv_send_wr {
            wr_id: id,
            sg_list: &mut element,
            num_sge: 1,
            opcode,
            send_flags: IBV_SEND_SIGNALED | if is_inline { IBV_SEND_INLINE } else { 0 },
            wr__rdma__remote_addr: address,
            wr__rdma__rkey: key,
            ..Zeroable::zeroed()
        };
        // SAFETY: as the caller promises. The request is copied during the call.
        check("ibv_post_send", unsafe { (self.send)(self.object.raw(), &mut request, &mut null_mut()) })
    }
}
