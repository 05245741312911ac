//! Registered memory for the pool's larger blocks. It grows by doubling, so registrations soon stop.

use std::ptr::NonNull;

use memmap2::MmapRaw;

use super::Registry;
use crate::sys::locked::map_for_pinning;

const FIRST_BYTES: usize = 16 << 20;
const LEAST_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Arenas {
    /// Each with the bytes that have been cut from it.
    all: Vec<(MmapRaw, usize)>,
    total: usize,
    /// How far they may grow. 0 without RDMA, and once a device has refused more.
    limit: usize,
}

impl Arenas {
    pub fn open(&mut self, registry: &Registry, limit: usize) {
        self.limit = limit;
        self.grow(registry, 0);
    }

    /// Adds the largest arena that the devices take, if it has room for `needed`.
    fn grow(&mut self, registry: &Registry, needed: usize) -> Option<()> {
        let room = self.limit.saturating_sub(self.total);
        let wanted = self.total.max(FIRST_BYTES).max(needed).min(room);
        let mut refusal = None;
        for len in std::iter::successors(Some(wanted), |len| Some(len / 2))
            .take_while(|&len| len >= needed.max(LEAST_BYTES))
        {
            let arena = map_for_pinning(len).ok()?;
            let start = arena.as_ptr().expose_provenance();
            match registry.adopt(start..start + len) {
                Ok(()) => {
                    self.total += len;
                    self.all.push((arena, 0));
                    return Some(());
                }
                Err(why) => refusal = Some(why),
            }
        }
        registry.complain(refusal?);
        self.limit = 0;
        None
    }

    /// `len` is a multiple of the pool's alignment.
    pub fn cut(&mut self, registry: &Registry, len: usize) -> Option<NonNull<u8>> {
        let fits = |(arena, used): &(MmapRaw, usize)| arena.len() - used >= len;
        let index = self
            .all
            .iter()
            .position(fits)
            .or_else(|| self.grow(registry, len).map(|()| self.all.len() - 1))?;
        let (arena, used) = &mut self.all[index];
        *used += len;
        NonNull::new(arena.as_mut_ptr().wrapping_add(*used - len))
    }

    pub fn hold(&self, address: *const u8) -> bool {
        self.all
            .iter()
            .any(|(arena, used)| (arena.as_ptr()..arena.as_ptr().wrapping_add(*used)).contains(&address))
    }
}
