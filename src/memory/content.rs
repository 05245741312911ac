//! What a message carries, and where its values go. GPU memory never becomes a slice, so the host cannot touch it.

use std::ops::Range;
use std::ptr::NonNull;

use crate::wire::frame::{SECTIONS, VALS};

pub(crate) type Sections<'a> = [&'a [u8]; SECTIONS];

pub(crate) fn addresses_of<T>(values: NonNull<[T]>) -> Range<usize> {
    let start = values.as_ptr().expose_provenance();
    start..start + values.len() * size_of::<T>()
}

/// Bytes in GPU memory. Their addresses are only ever numbers on the host.
#[derive(Clone, Copy)]
pub(crate) struct GpuSpan {
    /// The GPU's number in this process.
    pub gpu: u32,
    pub start: usize,
    pub len: usize,
}

impl GpuSpan {
    pub fn addresses(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start + range.start, len: range.len(), ..self }
    }
}

/// Bytes to read.
#[derive(Clone, Copy)]
pub(crate) enum Values<'a> {
    Host(&'a [u8]),
    Gpu(GpuSpan),
}

impl Values<'_> {
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Gpu(span) => span.len,
        }
    }

    /// No two kinds of memory share an address.
    pub fn addresses(self) -> Range<usize> {
        match self {
            Self::Host(bytes) => addresses_of(bytes.into()),
            Self::Gpu(span) => span.addresses(),
        }
    }

    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Host(bytes) => Self::Host(&bytes[range]),
            Self::Gpu(span) => Self::Gpu(span.part(range)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    /// Without the values, if those are on a GPU.
    pub host: Sections<'a>,
    /// Never empty.
    pub gpu: Option<GpuSpan>,
}

impl<'a> From<Sections<'a>> for Content<'a> {
    fn from(host: Sections<'a>) -> Self {
        Self { host, gpu: None }
    }
}

impl<'a> Content<'a> {
    #[inline(always)]
    pub fn new(keys: &'a [u8], vals: Values<'a>, lens: &'a [u8], body: &'a [u8]) -> Self {
        match vals {
            Values::Host(vals) => [keys, vals, lens, body].into(),
            Values::Gpu(span) => {
                Self { host: [keys, &[], lens, body], gpu: Some(span).filter(|span| span.len > 0) }
            }
        }
    }

    pub fn section(&self, section: usize) -> Values<'a> {
        self.gpu.filter(|_| section == VALS).map_or(Values::Host(self.host[section]), Values::Gpu)
    }

    pub fn sizes(&self) -> [usize; SECTIONS] {
        let mut sizes = self.host.map(<[u8]>::len);
        sizes[VALS] += self.gpu.map_or(0, |span| span.len);
        sizes
    }

    #[inline(always)]
    pub fn total(&self) -> usize {
        let [keys, vals, lens, body] = self.host;
        keys.len() + vals.len() + lens.len() + body.len() + self.gpu.map_or(0, |span| span.len)
    }
}

/// Bytes to write. They are not borrowed.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Host(NonNull<[u8]>),
    Gpu(GpuSpan),
}

impl Extent {
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Gpu(span) => span.len,
        }
    }

    pub fn addresses(self) -> Range<usize> {
        match self {
            Self::Host(bytes) => addresses_of(bytes),
            Self::Gpu(span) => span.addresses(),
        }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        match self {
            Self::Host(bytes) => {
                let start = bytes.cast::<u8>().map_addr(|start| start.saturating_add(range.start));
                Self::Host(NonNull::slice_from_raw_parts(start, range.len()))
            }
            Self::Gpu(span) => Self::Gpu(span.part(range)),
        }
    }

    pub fn gpu(self) -> Option<GpuSpan> {
        if let Self::Gpu(span) = self { Some(span) } else { None }
    }

    /// For the program, or for an adapter. The host may use it only if it is the host's.
    pub fn as_raw(self) -> NonNull<[u8]> {
        match self {
            Self::Host(bytes) => bytes,
            Self::Gpu(GpuSpan { start, len, .. }) => {
                let start = NonNull::new(std::ptr::without_provenance_mut(start));
                NonNull::slice_from_raw_parts(start.expect("an allocation is not null"), len)
            }
        }
    }
}
