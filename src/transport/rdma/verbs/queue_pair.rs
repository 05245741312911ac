//! A reliable connection.

use std::ffi::c_int;
use std::io;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::abi::*;
use super::{Completions, Object, Receives, Slice, check};

/// For a receiver that is not ready, this count of retries means for ever.
const FOR_EVER: u8 = 7;
/// Soft-RoCE takes 7 to mean for ever for lost packets too.
const MOST_RETRIES: u8 = 6;
/// A sender waits 0.16 ms for a receiver that has no buffer.
const NOT_READY_PAUSE: u8 = 8;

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
}

pub(crate) struct QueuePair {
    pub number: u32,
    post: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    object: Object<ibv_qp>,
    _completions: Arc<Completions>,
    receives: Arc<Receives>,
}

impl QueuePair {
    /// It does not signal all work by itself. If it did, mlx5 would put a short read into its completion, from where
    /// the host would copy it, also to an address on a GPU.
    pub fn new(
        completions: &Arc<Completions>,
        receives: &Arc<Receives>,
        port: u8,
        depth: u32,
    ) -> io::Result<Self> {
        let (domain, library) = (&receives.domain, receives.domain.device.library);
        let post = domain.device.operation("ibv_post_send", |context| context.ops__post_send)?;
        let mut wanted = ibv_qp_init_attr {
            send_cq: completions.queue.raw(),
            recv_cq: completions.queue.raw(),
            srq: receives.queue.raw(),
            cap__max_send_wr: depth,
            cap__max_send_sge: 1,
            qp_type: IBV_QPT_RC,
            ..Zeroable::zeroed()
        };
        // SAFETY: the domain and the queues exist, and are kept for longer.
        let (object, number) = unsafe {
            let raw = (library.ibv_create_qp)(domain.object.raw(), &mut wanted);
            (Object::new("ibv_create_qp", raw, library.ibv_destroy_qp)?, (*raw).qp_num)
        };
        let pair =
            Self { number, post, object, _completions: completions.clone(), receives: receives.clone() };
        let qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        let start = ibv_qp_attr { port_num: port, qp_access_flags, ..Zeroable::zeroed() };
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
            (self.receives.domain.device.library, ibv_qp_attr { qp_state, ..attributes });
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
        let (opcode, address, key) = match work {
            Work::Send => (IBV_WR_SEND, 0, 0),
            Work::Read(address, key) => (IBV_WR_RDMA_READ, address, key),
            Work::Write(address, key) => (IBV_WR_RDMA_WRITE, address, key),
        };
        let mut element = local.element();
        let mut request = ibv_send_wr {
            wr_id: id,
            sg_list: &mut element,
            num_sge: 1,
            opcode,
            send_flags: IBV_SEND_SIGNALED,
            wr__rdma__remote_addr: address,
            wr__rdma__rkey: key,
            ..Zeroable::zeroed()
        };
        // SAFETY: as the caller promises. The request is copied during the call.
        check("ibv_post_send", unsafe { (self.post)(self.object.raw(), &mut request, &mut null_mut()) })
    }
}
