//! Keys that are not grouped by server are sent as a copy that is, and pulled values are put back in the caller's
//! order.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::owners::{Key, Owners};
use super::slice::Share;
use crate::base::error::Result;
use crate::gpu::Path;
use crate::memory::{Buffer, Pool, Values};
use crate::message::NodeMemory;

fn buffer_of<T: Pod>(pool: &Arc<Pool>, count: usize) -> Result<Buffer> {
    pool.buffer(count.saturating_mul(size_of::<T>()))
}

/// Replaces each number by the sum of those before it.
fn sum_up(numbers: &mut [usize]) {
    let mut sum = 0;
    for number in numbers {
        sum += std::mem::replace(number, sum);
    }
}

/// Which bytes of the caller's values belong to each of its keys.
pub(super) enum Rows {
    /// Each key has this many bytes.
    Equal(usize),
    /// The offset of each key's values, and their end.
    Ragged(Buffer),
}

impl Rows {
    /// `sizes` has the index and the bytes of each of `keys` keys, in any order.
    pub fn ragged(
        pool: &Arc<Pool>,
        keys: usize,
        sizes: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let mut buffer = buffer_of::<usize>(pool, keys + 1)?;
        let offsets: &mut [usize] = cast_slice_mut(&mut buffer);
        for (index, bytes) in sizes.chain([(keys, 0)]) {
            offsets[index] = bytes;
        }
        sum_up(offsets);
        Ok(Self::Ragged(buffer))
    }

    #[inline]
    fn of(&self, index: usize) -> Range<usize> {
        match self {
            Self::Equal(bytes) => index * bytes..(index + 1) * bytes,
            Self::Ragged(offsets) => {
                let offsets: &[usize] = cast_slice(offsets);
                offsets[index]..offsets[index + 1]
            }
        }
    }

    /// Copies the rows with these indices to `packed`, one after another.
    fn gather(&self, indices: &[usize], rows: &[u8], mut packed: &mut [u8]) {
        for &index in indices {
            let row = &rows[self.of(index)];
            packed.split_off_mut(..row.len()).expect("the copy has room for all").copy_from_slice(row);
        }
    }

    /// Copies `packed` to the rows with these indices.
    pub fn scatter(&self, indices: &[usize], mut packed: &[u8], rows: &mut [u8]) {
        for &index in indices {
            let row = &mut rows[self.of(index)];
            row.copy_from_slice(packed.split_off(..row.len()).expect("the reply has been measured"));
        }
    }
}

/// A request's keys in the order of their servers. Those of one server keep their order.
pub(crate) struct Permutation {
    keys: Buffer,
    indices: Buffer,
}

impl Permutation {
    pub fn new(pool: &Arc<Pool>, keys: &[Key], owners: Owners) -> Result<Self> {
        let mut next = buffer_of::<usize>(pool, owners.servers as usize)?;
        let next: &mut [usize] = cast_slice_mut(&mut next);
        next.fill(0);
        for &key in keys {
            next[owners.of(key) as usize] += 1;
        }
        sum_up(next);

        let mut this = Self {
            keys: buffer_of::<Key>(pool, keys.len())?,
            indices: buffer_of::<usize>(pool, keys.len())?,
        };
        let (sorted, indices): (&mut [Key], &mut [usize]) =
            (cast_slice_mut(&mut this.keys), cast_slice_mut(&mut this.indices));
        for (index, &key) in keys.iter().enumerate() {
            let position = &mut next[owners.of(key) as usize];
            (sorted[*position], indices[*position]) = (key, index);
            *position += 1;
        }
        Ok(this)
    }

    pub fn keys(&self) -> &[Key] {
        cast_slice(&self.keys)
    }

    /// The index that each key of [`keys`](Self::keys) has among the caller's keys.
    pub fn indices(&self) -> &[usize] {
        cast_slice(&self.indices)
    }
}

/// A request's values and lengths in the order of a permutation. The values are in host memory.
pub(crate) struct Permuted {
    vals: Buffer,
    lens: Buffer,
}

impl Permuted {
    /// The values of `all` may not be ready yet, so they are copied only when the second result is run.
    ///
    /// # Safety
    /// `all`, `permutation` and the first result stay valid for as long as the second may be run, and nothing reads the
    /// copied values before that has succeeded.
    pub unsafe fn new(
        pool: &Arc<Pool>,
        all: Share<'static>,
        value_bytes: usize,
        permutation: &Permutation,
    ) -> Result<(Self, ValueCopy)> {
        let (keys, indices) = (all.keys.len(), permutation.indices());
        let mut lens = buffer_of::<i32>(pool, all.lens.len())?;
        for (len, &index) in cast_slice_mut::<_, i32>(&mut lens).iter_mut().zip(indices) {
            *len = all.lens[index];
        }
        let rows = if all.lens.is_empty() {
            Rows::Equal(all.vals.len() / value_bytes / keys * value_bytes)
        } else {
            Rows::ragged(pool, keys, all.lens.iter().map(|&len| len as usize * value_bytes).enumerate())?
        };
        let bytes = rows.of(keys - 1).end;
        let vals = pool.buffer(bytes)?;
        let into = NonNull::slice_from_raw_parts(vals.as_raw(), bytes);
        Ok((
            Self { vals, lens },
            ValueCopy { from: all.vals.part(0..bytes), into, rows, indices: indices.into() },
        ))
    }

    pub fn share<'a>(&'a self, permutation: &'a Permutation) -> Share<'a> {
        Share {
            keys: permutation.keys(),
            vals: Values::Host(&self.vals),
            lens: cast_slice(&self.lens),
            ready: None,
        }
    }
}

/// Fills the values of a [`Permuted`].
pub(crate) struct ValueCopy {
    from: Values<'static>,
    into: NonNull<[u8]>,
    rows: Rows,
    indices: NonNull<[usize]>,
}

// SAFETY: the promise made to `Permuted::new` does not depend on the thread.
unsafe impl Send for ValueCopy {}

impl ValueCopy {
    pub fn run(&mut self, memory: &NodeMemory) -> Result<()> {
        // SAFETY: as the caller of `Permuted::new` has promised.
        let (indices, into) = unsafe { (self.indices.as_ref(), self.into.as_mut()) };
        match self.from {
            Values::Host(from) => self.rows.gather(indices, from, into),
            Values::Gpu(span) if span.len == 0 => {}
            Values::Gpu(span) => {
                // One download costs far less than one for each key.
                let mut downloaded = memory.pool.buffer(span.len)?;
                crate::gpu::read(self.from, &mut downloaded)?;
                memory.gpu.tally.count(Path::Copied, span.len);
                self.rows.gather(indices, &downloaded, into);
            }
        }
        Ok(())
    }
}
