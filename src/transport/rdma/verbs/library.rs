//! Loading libibverbs. It stays loaded, since its providers cannot be unloaded.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::abi::*;

const NAME: &str = "libibverbs.so.1";

/// What a fork does with the pages that a device uses, those of its queues too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forks {
    /// The child gets copies, which libibverbs can tell from Linux 5.13 and rdma-core 35 on.
    CopyPages,
    /// The child goes without.
    OmitPages,
    /// The parent may lose them. Another library has registered memory before that could be prevented.
    Unsafe,
}

type RegisterAt = unsafe extern "C" fn(*mut Opaque, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
type RegisterDmaBuf = unsafe extern "C" fn(*mut Opaque, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// From rdma-core 28 on. It leaves out the optional flags that the kernel does not know.
            pub(super) ibv_reg_mr_iova2: Option<RegisterAt>,
            /// From rdma-core 34 on.
            pub(super) ibv_reg_dmabuf_mr: Option<RegisterDmaBuf>,
            pub forks: Forks,
            _handle: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers are harmless, and the signatures are those of its header.
            unsafe {
                let handle = libloading::Library::new(NAME)?;
                let call = |name: &[u8]| handle.get::<unsafe extern "C" fn() -> c_int>(name).map(|call| call());
                let forks = match call(b"ibv_is_fork_initialized") {
                    Ok(IBV_FORK_UNNEEDED) => Forks::CopyPages,
                    _ if call(b"ibv_fork_init")? == 0 => Forks::OmitPages,
                    _ => Forks::Unsafe,
                };
                Ok(Library {
                    $($name: *handle.get(stringify!($name).as_bytes())?,)*
                    ibv_reg_mr_iova2: handle.get(b"ibv_reg_mr_iova2").ok().map(|function| *function),
                    ibv_reg_dmabuf_mr: handle.get(b"ibv_reg_dmabuf_mr").ok().map(|function| *function),
                    forks,
                    _handle: handle,
                })
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_gid(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(c_int) -> *const c_char;
    ibv_wc_status_str(c_int) -> *const c_char;
    ibv_alloc_pd(*mut ibv_context) -> *mut Opaque;
    ibv_dealloc_pd(*mut Opaque) -> c_int;
    ibv_reg_mr(*mut Opaque, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut Opaque;
    ibv_destroy_cq(*mut Opaque) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut Opaque, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut Opaque, u32);
    ibv_create_qp(*mut Opaque, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
}

impl Library {
    pub fn get() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let load =
            || load().map_err(|cause| format!("libibverbs cannot be loaded ({cause}); install rdma-core"));
        LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// `name` is one of the library's functions that give a number's name.
    pub(super) fn words(name: unsafe extern "C" fn(c_int) -> *const c_char, number: c_int) -> String {
        // SAFETY: those functions take any number, and return a static C string.
        unsafe { CStr::from_ptr(name(number)) }.to_string_lossy().into_owned()
    }
}
