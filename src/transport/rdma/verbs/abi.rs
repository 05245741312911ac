//! The parts of `infiniband/verbs.h` that are used. A test compares every offset and constant with that header.

#![expect(non_snake_case, reason = "two underscores stand for a dot in the C header")]

use std::ffi::{c_char, c_int, c_void};

/// A field whose name starts with `_` stands for several that are not used. A `whole` structure is one that is
/// allocated here, and so has at least the header's size.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            // SAFETY: it consists of integers, pointers and optional functions.
            unsafe impl bytemuck::Zeroable for $name {}
        )*

        #[cfg(test)]
        fn layout_claims() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                claims.extend(match stringify!($extent) {
                    "exact" => Some(format!("sizeof(struct {name}) == {}", size_of::<$name>())),
                    "whole" => Some(format!("sizeof(struct {name}) <= {}", size_of::<$name>())),
                    _ => None,
                });
                let fields = [$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*];
                for (field, offset, size) in fields.into_iter().filter(|(field, ..)| !field.starts_with('_')) {
                    let field = field.replace("__", ".");
                    claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
                    claims.push(format!("sizeof(((struct {name}*)0)->{field}) == {size}"));
                }
            )*
            claims
        }
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        fn constant_claims() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

/// Stands for a structure whose fields are not used.
pub type Opaque = c_void;
type Function = *const c_void;

structures! {
    start ibv_device {
        _ops: [Function; 2], _node_type: c_int, transport_type: c_int, name: [c_char; 64], _other_names: [c_char; 320],
        ibdev_path: [c_char; 256],
    }
    // The calls of the data path are inline functions, which go through this table.
    start ibv_context {
        _device_and_ops: [Function; 12],
        ops__poll_cq: Option<unsafe extern "C" fn(*mut Opaque, c_int, *mut ibv_wc) -> c_int>,
        ops__req_notify_cq: Option<unsafe extern "C" fn(*mut Opaque, c_int) -> c_int>,
        _ops_before_send: [Function; 12],
        ops__post_send: Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int>,
        ops__post_recv: Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int>,
        _last_ops: [Function; 5],
        cmd_fd: c_int, async_fd: c_int, _vectors: c_int, _mutex: libc::pthread_mutex_t, abi_compat: usize,
    }
    exact ibv_device_attr {
        _identity: [u64; 10], max_mr_size: u64, _page_size_cap: u64, vendor_id: u32, _part_and_version: [u32; 2], _max_qp: c_int, max_qp_wr: c_int,
        _flags_and_sges: [c_int; 4], max_cqe: c_int, _mr_and_pd: [c_int; 2], max_qp_rd_atom: c_int, _atom: [c_int; 2],
        max_qp_init_rd_atom: c_int, _others: [c_int; 16],
        _pkeys_and_delay: [u8; 3], phys_port_cnt: u8,
    }
    // The provider is told how much of it there is.
    start ibv_device_attr_ex {
        _original: ibv_device_attr, _mask: u32, odp_caps__general_caps: u64, odp_caps__per_transport_caps__rc_odp_caps: u32,
        _other_transports: [u32; 3],
    }
    whole ibv_port_attr {
        state: c_int, _max_mtu: c_int, active_mtu: c_int, gid_tbl_len: c_int, _cap_flags: u32, max_msg_sz: u32,
        _counters: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16, _subnet: [u8; 8], link_layer: u8, flags: u8, _later: [u32; 8],
    }
    whole ibv_async_event { element__qp: *mut ibv_qp, event_type: c_int }
    start ibv_comp_channel { _context: *mut ibv_context, fd: c_int }
    start ibv_mr { _place: [usize; 4], _handle: u32, lkey: u32, rkey: u32 }
    start ibv_qp { _owners: [*mut c_void; 6], _handle: u32, qp_num: u32 }
    whole ibv_qp_init_attr {
        _context: *mut c_void, send_cq: *mut Opaque, recv_cq: *mut Opaque, _srq: *mut Opaque, cap__max_send_wr: u32,
        cap__max_recv_wr: u32, cap__max_send_sge: u32, cap__max_recv_sge: u32, cap__max_inline_data: u32,
        qp_type: c_int, _sq_sig_all: c_int,
    }
    exact ibv_ah_attr {
        grh__dgid: [u64; 2], _flow_label: u32, grh__sgid_index: u8, grh__hop_limit: u8, grh__traffic_class: u8, _padding: u8,
        dlid: u16, sl: u8, _path_bits_and_rate: [u8; 2], is_global: u8, port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: c_int, _cur_qp_state: c_int, path_mtu: c_int, _migration_and_qkey: [u32; 2], rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: c_int, _cap: [u32; 5], ah_attr: ibv_ah_attr, _alt_ah_attr: ibv_ah_attr,
        pkey_index: u16, _alternate_pkey_and_draining: [u16; 2], max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8,
        timeout: u8, retry_cnt: u8, rnr_retry: u8, _alternate: [u8; 2], _rate_limit: u32,
    }
    exact ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    whole ibv_send_wr {
        wr_id: u64, _next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: c_int, send_flags: u32,
        _imm: u32, wr__rdma__remote_addr: u64, wr__rdma__rkey: u32, _other_kinds: [u64; 9],
    }
    exact ibv_wc {
        wr_id: u64, status: c_int, _opcode: c_int, vendor_err: u32, _rest: [u32; 7],
    }
}

constants! {
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_SEND_SIGNALED: u32 = 2;
    IBV_SEND_INLINE: u32 = 8;
    IBV_PORT_ACTIVE: c_int = 4;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_MTU_256: c_int = 1;
    IBV_FORK_UNNEEDED: c_int = 2;

    IBV_ACCESS_LOCAL_WRITE: c_int = 1;
    IBV_ACCESS_REMOTE_WRITE: c_int = 2;
    IBV_ACCESS_REMOTE_READ: c_int = 4;
    IBV_ACCESS_ON_DEMAND: c_int = 1 << 6;
    IBV_ACCESS_RELAXED_ORDERING: c_int = 1 << 20;

    IBV_ODP_SUPPORT: u64 = 1;
    IBV_ODP_SUPPORT_READ: u32 = 1 << 3;
    IBV_ADVISE_MR_ADVICE_PREFETCH: c_int = 0;
    IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE: c_int = 1;
    IBV_ADVISE_MR_FLAG_FLUSH: u32 = 1;

    IBV_QPT_RC: c_int = 2;
    IBV_QPS_INIT: c_int = 1;
    IBV_QPS_RTR: c_int = 2;
    IBV_QPS_RTS: c_int = 3;
    IBV_QPS_ERR: c_int = 6;

    IBV_QP_STATE: c_int = 1;
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
    IBV_QP_PKEY_INDEX: c_int = 1 << 4;
    IBV_QP_PORT: c_int = 1 << 5;
    IBV_QP_AV: c_int = 1 << 7;
    IBV_QP_PATH_MTU: c_int = 1 << 8;
    IBV_QP_TIMEOUT: c_int = 1 << 9;
    IBV_QP_RETRY_CNT: c_int = 1 << 10;
    IBV_QP_RNR_RETRY: c_int = 1 << 11;
    IBV_QP_RQ_PSN: c_int = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
    IBV_QP_SQ_PSN: c_int = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    IBV_QP_DEST_QPN: c_int = 1 << 20;

    IBV_WR_RDMA_WRITE: c_int = 0;
    IBV_WR_SEND: c_int = 2;
    IBV_WR_RDMA_READ: c_int = 4;

    IBV_WC_SUCCESS: c_int = 0;
    IBV_WC_REM_ACCESS_ERR: c_int = 10;
    IBV_WC_RETRY_EXC_ERR: c_int = 12;

    IBV_EVENT_CQ_ERR: c_int = 0;
    IBV_EVENT_QP_FATAL: c_int = 1;
    IBV_EVENT_QP_REQ_ERR: c_int = 2;
    IBV_EVENT_QP_ACCESS_ERR: c_int = 3;
    IBV_EVENT_DEVICE_FATAL: c_int = 8;
}

/// The later inline functions go through `struct verbs_context`, which grows backwards from the context at its end. These
/// count the words from one of its fields to there.
pub const WORDS_FROM_SIZE: usize = 1;
pub const WORDS_FROM_QUERY_DEVICE_EX: usize = 13;
pub const WORDS_FROM_ADVISE_MR: usize = 39;
pub type QueryDeviceEx =
    unsafe extern "C" fn(*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int;
pub type AdviseMr = unsafe extern "C" fn(*mut Opaque, c_int, u32, *mut ibv_sge, u32) -> c_int;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn everything_is_as_in_the_header() {
        let extended = [
            ("sz", WORDS_FROM_SIZE),
            ("query_device_ex", WORDS_FROM_QUERY_DEVICE_EX),
            ("advise_mr", WORDS_FROM_ADVISE_MR),
        ];
        let extended = extended.map(|(field, words)| {
            format!("offsetof(struct verbs_context, {field}) + {words} * sizeof(void*) == offsetof(struct verbs_context, context)")
        });
        let claims = [layout_claims(), constant_claims(), extended.into()].concat();
        let mut compiler =
            Command::new("gcc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <infiniband/verbs.h>").unwrap();
        claims.iter().for_each(|claim| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap());
        drop(source);
        assert!(compiler.wait().unwrap().success(), "`scripts/setup.sh test` installs the header");
    }
}
