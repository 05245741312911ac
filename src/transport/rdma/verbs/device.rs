//! An open device, its ports and their addresses.

use std::ffi::{CStr, c_char};
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::PathBuf;

use bytemuck::Zeroable;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::abi::*;
use super::{Library, Object, check, failure};
use crate::base::sys::{Guarded, kernel_text};
use crate::wire::control::GidKind;

/// Its vendor id. It claims on-demand paging, and then misplaces the bytes of a transfer that begins within a page.
const SOFT_ROCE: u32 = 0xff_ffff;

/// One of a port's addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub kind: GidKind,
    /// The network interface that a RoCE address belongs to.
    pub interface: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Port {
    pub number: u8,
    pub is_active: bool,
    pub mtu: u32,
    pub lid: u16,
    /// The LID of the subnet's manager.
    pub subnet_manager: u16,
    /// The partition keys by their indices. An unused one is 0.
    pub partition_keys: Vec<u16>,
    /// Whether packets need a global header even within an InfiniBand subnet.
    pub needs_header: bool,
    pub max_message_bytes: u32,
    pub gids: Vec<Gid>,
    /// Its IP-over-InfiniBand interfaces.
    pub interfaces: Vec<String>,
}

/// An error that no completion need show.
pub(crate) struct Incident {
    /// `None` if it concerns the whole device.
    pub queue_pair: Option<u32>,
    pub text: String,
}

/// A descriptor of the library's, which is only marked so that a forked child closes it.
pub(super) struct Foreign(RawFd);

impl Foreign {
    /// # Safety
    /// The descriptor stays open until the result is dropped.
    pub unsafe fn new(descriptor: RawFd) -> Guarded<Self> {
        Guarded::new(Self(descriptor))
    }

    pub fn never_block(&self) -> io::Result<()> {
        Ok(fcntl(self, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
    }
}

impl AsFd for Foreign {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: as the constructor's caller has promised.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

pub(crate) struct Device {
    pub name: String,
    sysfs: PathBuf,
    limits: ibv_device_attr,
    incidents: Guarded<Foreign>,
    _commands: Guarded<Foreign>,
    pub(super) context: Object<ibv_context>,
    pub(super) library: &'static Library,
}

fn text_of(control_messages: &[c_char]) -> String {
    CStr::from_bytes_until_nul(bytemuck::cast_slice(control_messages))
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl Device {
    /// Opens each device whose name `is_wanted`. The results come with the names of all.
    pub fn open_all(
        library: &'static Library,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<(String, Option<io::Result<Self>>)> {
        crate::base::sys::reserve_standard_descriptors();
        let mut count = 0;
        // SAFETY: the list holds `count` devices until it is freed, and one that is open outlasts it.
        unsafe {
            let list = (library.ibv_get_device_list)(&mut count);
            if list.is_null() {
                // The kernel has no RDMA support loaded.
                return Vec::new();
            }
            let open = |&raw: &*mut ibv_device| {
                let name = text_of(&(*raw).name);
                (name.clone(), is_wanted(&name).then(|| Self::open(library, raw, name)))
            };
            let mut devices: Vec<_> =
                std::slice::from_raw_parts(list, count as usize).iter().map(open).collect();
            (library.ibv_free_device_list)(list);
            devices.sort_by(|one, other| one.0.cmp(&other.0));
            devices
        }
    }

    /// # Safety
    /// `raw` is in a list that has not been freed.
    unsafe fn open(library: &'static Library, raw: *mut ibv_device, name: String) -> io::Result<Self> {
        // SAFETY: as the caller promises. The descriptors are dropped before their context.
        unsafe {
            if (*raw).transport_type != IBV_TRANSPORT_IB {
                return Err(io::Error::other("it speaks neither InfiniBand nor RoCE"));
            }
            let context =
                Object::new("ibv_open_device", (library.ibv_open_device)(raw), library.ibv_close_device)?;
            let mut limits = Zeroable::zeroed();
            check("ibv_query_device", (library.ibv_query_device)(context.raw(), &mut limits))?;
            let [incidents, _commands] =
                [(*context.raw()).async_fd, (*context.raw()).cmd_fd].map(|fd| Foreign::new(fd));
            incidents.never_block()?;
            Ok(Self {
                name,
                sysfs: text_of(&(*raw).ibdev_path).into(),
                limits,
                incidents,
                _commands,
                context,
                library,
            })
        }
    }

    pub fn max_queue_depth(&self) -> u32 {
        self.limits.max_qp_wr as u32
    }

    pub fn max_completions(&self) -> u32 {
        self.limits.max_cqe as u32
    }

    pub fn max_region_bytes(&self) -> u64 {
        self.limits.max_mr_size
    }

    /// How many reads a queue pair can have under way, both its own and its peer's.
    pub fn max_reads(&self) -> u32 {
        self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom) as u32
    }

    fn attribute(&self, path: std::fmt::Arguments<'_>) -> Option<String> {
        kernel_text(self.sysfs.join(path.to_string()))
    }

    pub fn ports(&self) -> io::Result<Vec<Port>> {
        (1..=self.limits.phys_port_cnt).map(|number| self.port(number)).collect()
    }

    pub fn port(&self, number: u8) -> io::Result<Port> {
        let mut port = ibv_port_attr::zeroed();
        // SAFETY: the context is open, and the structure is whole.
        check("ibv_query_port", unsafe {
            (self.library.ibv_query_port)(self.context.raw(), number, &mut port)
        })?;
        let is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        // An address handle has one byte for the index.
        let gids = (0..=u8::MAX)
            .take(port.gid_tbl_len as usize)
            .filter_map(|index| self.gid(number, index, is_roce));
        let interfaces = std::fs::read_dir(self.sysfs.join("device/net")).into_iter().flatten().flatten();
        let interfaces =
            interfaces.map(|entry| entry.file_name().to_string_lossy().into_owned()).filter(|name| {
                !is_roce
                    && self.attribute(format_args!("device/net/{name}/dev_port"))
                        == Some((number - 1).to_string())
            });
        Ok(Port {
            number,
            is_active: port.state == IBV_PORT_ACTIVE,
            mtu: 256 << (port.active_mtu - IBV_MTU_256).clamp(0, 4),
            lid: port.lid,
            subnet_manager: port.sm_lid,
            partition_keys: (0..port.pkey_tbl_len).map(|index| self.partition_key(number, index)).collect(),
            needs_header: port.flags & IBV_QPF_GRH_REQUIRED != 0,
            max_message_bytes: port.max_msg_sz,
            gids: gids.collect(),
            interfaces: interfaces.collect(),
        })
    }

    fn partition_key(&self, port: u8, index: u16) -> u16 {
        let mut key = 0;
        // SAFETY: the context is open. A failure leaves the key unused.
        unsafe { (self.library.ibv_query_pkey)(self.context.raw(), port, index.into(), &mut key) };
        u16::from_be(key)
    }

    fn gid(&self, port: u8, index: u8, is_roce: bool) -> Option<Gid> {
        let mut raw = [0; 2];
        // SAFETY: the context is open, and a GID has 16 bytes.
        let status =
            unsafe { (self.library.ibv_query_gid)(self.context.raw(), port, index.into(), &mut raw) };
        let address = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(raw));
        // An unused entry is all zeros, or on InfiniBand a bare prefix.
        if status != 0 || raw[1] == 0 {
            return None;
        }
        let attribute = |name| self.attribute(format_args!("ports/{port}/gid_attrs/{name}/{index}"));
        let kind = match attribute("types").as_deref() {
            _ if !is_roce => GidKind::InfiniBand,
            Some("RoCE v2") => GidKind::RoceV2,
            _ => GidKind::RoceV1,
        };
        Some(Gid { index, address, kind, interface: attribute("ndevs") })
    }

    /// Readable while `next_incident` has something to read.
    pub fn incidents(&self) -> BorrowedFd<'_> {
        self.incidents.as_fd()
    }

    /// Skips events that harm no queue pair.
    pub fn next_incident(&self) -> Option<Incident> {
        let (library, mut event) = (self.library, ibv_async_event::zeroed());
        // SAFETY: the context is open, and an event's queue pair cannot be destroyed until it is acknowledged.
        unsafe {
            while (library.ibv_get_async_event)(self.context.raw(), &mut event) == 0 {
                let queue_pair = match event.event_type {
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Some((*event.element__qp).qp_num))
                    }
                    IBV_EVENT_CQ_ERR | IBV_EVENT_DEVICE_FATAL => Some(None),
                    _ => None,
                };
                (library.ibv_ack_async_event)(&mut event);
                if let Some(queue_pair) = queue_pair {
                    return Some(Incident {
                        queue_pair,
                        text: Library::words(library.ibv_event_type_str, event.event_type),
                    });
                }
            }
        }
        None
    }

    /// Whether reads can use memory that is not pinned, at either end.
    pub fn pages_on_demand(&self) -> bool {
        let mut abilities = ibv_device_attr_ex::zeroed();
        // SAFETY: that is the field's type, the context is open, and the call is given the structure's size.
        let status = unsafe {
            let query = self.extended_operation::<QueryDeviceEx>(WORDS_FROM_QUERY_DEVICE_EX);
            query.map(|query| {
                query(self.context.raw(), std::ptr::null(), &mut abilities, size_of_val(&abilities))
            })
        };
        status == Some(0)
            && self.limits.vendor_id != SOFT_ROCE
            && abilities.odp_caps__general_caps & IBV_ODP_SUPPORT != 0
            && abilities.odp_caps__per_transport_caps__rc_odp_caps & IBV_ODP_SUPPORT_READ != 0
    }

    /// The function that lies so many words before the context, if the library is new enough to have it.
    ///
    /// # Safety
    /// `F` is that function's type.
    pub(super) unsafe fn extended_operation<F: Copy>(&self, words: usize) -> Option<F> {
        let context = self.context.raw();
        // SAFETY: an extended context ends a larger structure, which states its size.
        unsafe {
            let before = |words| context.cast::<usize>().sub(words);
            let has_field = (*context).abi_compat == usize::MAX
                && *before(WORDS_FROM_SIZE) >= words * size_of::<usize>() + size_of::<ibv_context>();
            if has_field { *before(words).cast::<Option<F>>() } else { None }
        }
    }

    /// One of the provider's calls for the data path.
    pub(super) fn operation<F>(
        &self,
        verb: &str,
        pick: impl FnOnce(&ibv_context) -> Option<F>,
    ) -> io::Result<F> {
        // SAFETY: the context is open, and its table was filled then.
        pick(unsafe { &*self.context.raw() }).ok_or_else(|| failure(verb, io::ErrorKind::Unsupported.into()))
    }
}
