//! The type of an app's values, and which requests and replies fit it.

use std::any::TypeId;

use bytemuck::Pod;

use super::{KEYS, LENS, Meta, SECTIONS, VALS};
use crate::base::error::{Error, Result};

// ps-lite's `DataType`.
pub(crate) const CHAR: u8 = 0;
pub(crate) const INT16: u8 = 2;
pub(crate) const INT32: u8 = 3;
pub(crate) const INT64: u8 = 4;
pub(crate) const UINT16: u8 = 6;
pub(crate) const UINT32: u8 = 7;
pub(crate) const UINT64: u8 = 8;
pub(crate) const FLOAT: u8 = 9;
pub(crate) const DOUBLE: u8 = 10;
const OTHER: u8 = 11;

/// The name of a numeric type in C and in Rust. All other tags stand for bytes, which may hold anything.
fn numeric_name(tag: u8) -> Option<&'static str> {
    Some(match tag {
        INT16 => "int16_t (i16)",
        INT32 => "int32_t (i32)",
        INT64 => "int64_t (i64)",
        UINT16 => "uint16_t (u16)",
        UINT32 => "uint32_t (u32)",
        UINT64 => "uint64_t (u64)",
        FLOAT => "float (f32)",
        DOUBLE => "double (f64)",
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub(crate) struct ValueType {
    /// ps-lite's `DataType`.
    tag: u8,
    /// The size of one value. It is 0 only for a Rust type without a size.
    pub bytes: usize,
}

impl ValueType {
    pub fn new(tag: u8, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Err(Error::misuse("a value cannot have a size of 0 bytes"));
        }
        Ok(Self { tag, bytes })
    }

    #[inline]
    pub fn of<T: Pod>() -> Self {
        let (isize_tag, usize_tag) = if size_of::<usize>() == 8 { (INT64, UINT64) } else { (INT32, UINT32) };
        let tags = [
            (TypeId::of::<f32>(), FLOAT),
            (TypeId::of::<f64>(), DOUBLE),
            (TypeId::of::<i16>(), INT16),
            (TypeId::of::<i32>(), INT32),
            (TypeId::of::<i64>(), INT64),
            (TypeId::of::<isize>(), isize_tag),
            (TypeId::of::<u16>(), UINT16),
            (TypeId::of::<u32>(), UINT32),
            (TypeId::of::<u64>(), UINT64),
            (TypeId::of::<usize>(), usize_tag),
        ];
        let tag = tags.into_iter().find(|&(id, _)| id == TypeId::of::<T>()).map_or(OTHER, |(_, tag)| tag);
        Self { tag, bytes: size_of::<T>() }
    }

    /// The tags of a message's keys, values and lengths.
    pub fn tags(self) -> [u8; 3] {
        [UINT64, self.tag, INT32]
    }

    /// The names of this type and of a message's, if they are different numeric types.
    #[inline]
    pub fn clash_with(self, message: &Meta) -> Option<(&'static str, &'static str)> {
        let tag = message.types[VALS];
        if tag == self.tag {
            return None;
        }
        numeric_name(self.tag).zip(numeric_name(tag))
    }

    /// Whether [`objection_to`](Self::objection_to) is sure to find nothing. Unlike that, it needs no division.
    #[inline(always)]
    pub fn clearly_fits(self, request: &Meta, [keys, vals, lens, _]: [usize; SECTIONS]) -> bool {
        let is_whole = self.bytes.is_power_of_two() && vals & (self.bytes - 1) == 0;
        let has_whole_keys = keys.is_multiple_of(size_of::<u64>());
        request.types[VALS] == self.tag && is_whole && has_whole_keys && (lens == 0 || 2 * lens == keys)
    }

    /// Why a server with values of this type cannot give a request to its handler, if it cannot.
    #[inline]
    pub fn objection_to(self, request: &Meta, size_of_section: impl Fn(usize) -> usize) -> Option<String> {
        let [keys, vals, lens] = [KEYS, VALS, LENS].map(size_of_section);
        // A push without values only signals, and so may come from a worker of any type.
        if let Some((own, other)) = self.clash_with(request).filter(|_| vals > 0 || request.pull) {
            return Some(format!("the worker's values are {other}, and the server's are {own}"));
        }
        for (name, bytes, element) in
            [("keys", keys, size_of::<u64>()), ("values", vals, self.bytes), ("lens", lens, size_of::<i32>())]
        {
            if !bytes.is_multiple_of(element) {
                return Some(format!("its {name} have {bytes} bytes, and the server's have {element} each"));
            }
        }
        let (keys, lens) = (keys / size_of::<u64>(), lens / size_of::<i32>());
        if lens != 0 && lens != keys {
            return Some(format!("it has {lens} lens for {keys} keys"));
        }
        None
    }
}
