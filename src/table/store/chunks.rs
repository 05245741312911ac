//! An array of equally long records that grows without moving them, and so without ever needing their memory twice.

/// A chunk has up to this many words, or one record. Each shard has a chunk that is only partly used.
const CHUNK_WORDS: usize = 4096;

pub(super) struct Chunks {
    chunks: Vec<Box<[u32]>>,
    record_words: usize,
    /// The logarithm of the records in a chunk.
    shift: u32,
    len: usize,
}

impl Chunks {
    pub fn new(record_words: usize) -> Self {
        Self { chunks: Vec::new(), record_words, shift: (CHUNK_WORDS / record_words).max(1).ilog2(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn offset(&self, index: usize) -> usize {
        (index & ((1 << self.shift) - 1)) * self.record_words
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u32] {
        &self.chunks[index >> self.shift][self.offset(index)..][..self.record_words]
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut [u32] {
        let offset = self.offset(index);
        &mut self.chunks[index >> self.shift][offset..][..self.record_words]
    }

    /// Adds a record with any content.
    pub fn push(&mut self) -> &mut [u32] {
        if self.len >> self.shift == self.chunks.len() {
            self.chunks.push(vec![0; self.record_words << self.shift].into());
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Moves the last record into the place of this one.
    pub fn swap_remove(&mut self, index: usize) {
        self.len -= 1;
        let (from, to) = (self.offset(self.len), self.offset(index));
        let from = from..from + self.record_words;
        let (last, others) = self.chunks.split_last_mut().expect("the record exists");
        match others.get_mut(index >> self.shift) {
            Some(chunk) => chunk[to..][..self.record_words].copy_from_slice(&last[from]),
            None => last.copy_within(from, to),
        }
        self.chunks.truncate(self.len.div_ceil(1 << self.shift));
    }
}
