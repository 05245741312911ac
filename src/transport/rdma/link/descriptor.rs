//! What a rendezvous descriptor means on an RDMA link.

use bytemuck::cast;

use super::rails::{Keys, Paths};
use crate::wire::frame::{BODY, Descriptor, KEYS, LENS, VALS};

/// Set in a descriptor's kind if the values come through blocks. The bits below it are the paths, and those above it the
/// connection.
const THROUGH_BLOCKS: u32 = 1 << 8;
const CONNECTION_SHIFT: u32 = 9;

/// Where the peer finds some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    InPlace {
        address: u64,
        keys: Keys,
    },
    /// It asks for their parts by this number.
    ThroughBlocks(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exposed {
    pub location: Location,
    /// Those over which they are best read.
    pub paths: Paths,
}

impl Exposed {
    pub fn describe(self, connection: u64) -> Descriptor {
        let kind = (connection as u32) << CONNECTION_SHIFT | u32::from(self.paths);
        match self.location {
            Location::ThroughBlocks(exposure) => Descriptor::of_values(kind | THROUGH_BLOCKS, exposure, 0),
            Location::InPlace { address, keys } => {
                // The keys also take the places of the other sections' addresses.
                let [key, others @ ..]: [u64; 4] = cast(keys);
                let mut descriptor = Descriptor::of_values(kind, key, address);
                [descriptor.addresses[KEYS], descriptor.addresses[LENS], descriptor.addresses[BODY]] = others;
                descriptor
            }
        }
    }

    /// `None` if it was made for another connection, whose paths and blocks are gone.
    pub fn read(&Descriptor { kind, key, addresses, .. }: &Descriptor, connection: u64) -> Option<Self> {
        let keys = cast([key, addresses[KEYS], addresses[LENS], addresses[BODY]]);
        let location = match kind & THROUGH_BLOCKS {
            0 => Location::InPlace { address: addresses[VALS], keys },
            _ => Location::ThroughBlocks(key),
        };
        let is_current = (kind ^ (connection as u32) << CONNECTION_SHIFT) >> CONNECTION_SHIFT == 0;
        is_current.then_some(Self { location, paths: kind as Paths })
    }

    /// Keeps the paths that the receiver prefers too, if there are any. A GPU suffers more from a far adapter's reads than
    /// from its writes.
    pub fn preferring(self, paths: Paths) -> Self {
        if self.paths & paths == 0 { self } else { Self { paths: self.paths & paths, ..self } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_is_good_for_its_own_connection_only() {
        let in_place = Location::InPlace { address: 1 << 40, keys: [1, 2, 3, 4, 5, 6, 7, u32::MAX] };
        for exposed in
            [in_place, Location::ThroughBlocks(9)].map(|location| Exposed { location, paths: 0x81 })
        {
            assert_eq!([0xf0, 0x70].map(|paths| exposed.preferring(paths).paths), [0x80, 0x81]);
            let descriptor = exposed.describe(1 << 33 | 5);
            assert_eq!(
                [1 << 33 | 5, 1 << 33 | 6].map(|own| Exposed::read(&descriptor, own)),
                [Some(exposed), None]
            );
        }
    }
}
