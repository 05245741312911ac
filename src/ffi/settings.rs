//! Settings that a program needs before it has a node.

use std::ffi::{CStr, c_char};

use super::status::{guard, pslite_status};
use super::{c_text, required, writable};
use crate::{Config, Error};

/// Writes the plain spelling of a value of `DMLC_ROLE`, `DMLC_GROUP_SIZE` or `PS_VERBOSE`, as a node would read it:
/// `worker` for `"Worker" # GPU host`, and `2` for `2.0`. The text is empty if the value counts as unset. It fails if
/// the value is a bad number, or the text and its NUL take more than `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_setting_canonical(
    name: *const c_char,
    value: *const c_char,
    text: *mut c_char,
    capacity: usize,
) -> pslite_status {
    guard(|| {
        // SAFETY: both are C strings.
        let [name, value] = unsafe {
            [CStr::from_ptr(required(name, "name")?), CStr::from_ptr(required(value, "value")?)]
                .map(CStr::to_string_lossy)
        };
        let lookup = |asked: &str| if asked == name { Some(value.to_string()) } else { None };
        let plain = c_text(&Config::canonical(&name, lookup)?.unwrap_or_default());
        let (plain, output) = (plain.as_bytes_with_nul(), writable(text, capacity, "text")?);
        if plain.len() > capacity {
            return Err(Error::misuse(format_args!("`text` needs room for {} bytes", plain.len())));
        }
        // SAFETY: the output has room for these bytes, as just checked.
        unsafe { output.cast::<u8>().as_ptr().copy_from_nonoverlapping(plain.as_ptr(), plain.len()) };
        Ok(())
    })
}
