//! The settings of the RDMA transport.

use super::error::{Parsed, Refusal};
use super::reader::Reader;
use super::{parse, table, tidy};

/// A device's name, and one of its ports or all.
pub(crate) type PortName = (String, Option<u8>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Rdma {
    /// Empty for the ports that fit the node's addresses.
    pub ports: Vec<PortName>,
    pub gid_index: Option<u8>,
    /// Without the bit of membership.
    pub partition: Option<u16>,
    pub mtu: Option<u32>,
    pub traffic_class: u8,
    pub service_level: u8,
    /// At least 1, as is `send_depth`.
    pub receive_depth: u32,
    pub send_depth: u32,
    pub pool_bytes: u64,
    pub cache_bytes: u64,
    pub allows_on_demand: bool,
    pub has_stable_buffers: bool,
}

pub(super) fn read(reader: &mut Reader) -> Rdma {
    Rdma {
        ports: reader.get(table::PS_RDMA_DEVICE, ports).unwrap_or_default(),
        gid_index: reader.get(table::PS_RDMA_GID_INDEX, |text| parse::integer(text, 0..=u8::MAX)),
        partition: reader.get(table::PS_RDMA_PKEY, partition),
        mtu: reader.get(table::PS_RDMA_MTU, mtu),
        traffic_class: reader
            .get(table::PS_RDMA_TRAFFIC_CLASS, |text| parse::integer(text, 0..=u8::MAX))
            .unwrap_or(0),
        service_level: reader
            .get(table::PS_RDMA_SERVICE_LEVEL, |text| parse::integer(text, 0..=15))
            .unwrap_or(0),
        receive_depth: reader.get(table::BYTEPS_RDMA_RX_DEPTH, depth).unwrap_or(1),
        send_depth: reader.get(table::BYTEPS_RDMA_START_DEPTH, depth).unwrap_or(1),
        pool_bytes: reader.get(table::PS_RDMA_POOL_BYTES, parse::bytes_or_none).unwrap_or(0),
        cache_bytes: reader.get(table::PS_RDMA_CACHE_BYTES, parse::bytes_or_none).unwrap_or(0),
        allows_on_demand: reader.get(table::PS_RDMA_ON_DEMAND, parse::boolean).unwrap_or(false),
        has_stable_buffers: reader.get(table::PS_STABLE_BUFFERS, parse::boolean).unwrap_or(false),
    }
}

/// A depth of any size is accepted, since the device lowers it.
fn depth(text: &str) -> Parsed<u32> {
    parse::integer(text, 1..=i64::MAX).map(|depth| depth.try_into().unwrap_or(u32::MAX))
}

/// A key is written with or without the bit of membership.
fn partition(text: &str) -> Parsed<u16> {
    if matches!(text.bytes().take_while(u8::is_ascii_hexdigit).count(), 2..=4) {
        return Err(Refusal::Because("may be decimal or hexadecimal; write it as in 0x8003".into()));
    }
    let key = parse::integer(text, 0..=u16::MAX)?;
    Some(key & 0x7fff).filter(|&partition| partition > 0).ok_or(Refusal::Invalid)
}

fn mtu(text: &str) -> Parsed<u32> {
    match parse::bytes(text)? {
        mtu @ (256 | 512 | 1024 | 2048 | 4096) => Ok(mtu as u32),
        _ => Err(Refusal::Invalid),
    }
}

fn ports(text: &str) -> Parsed<Vec<PortName>> {
    let port = |entry: &str| {
        let (name, number) =
            entry.split_once(':').map_or((entry, None), |(name, number)| (name, Some(number)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        {
            return Err(Refusal::Invalid);
        }
        Ok((name.to_owned(), number.map(|number| parse::integer(number, 1..=u8::MAX)).transpose()?))
    };
    // Space around the colon separates no entries.
    let text = text.split(':').map(str::trim).collect::<Vec<_>>().join(":");
    tidy::entries(&text).map(port).collect()
}
