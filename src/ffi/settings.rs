//! Settings as a program supplies them, and those that it needs before it has a node.

use std::ffi::{CStr, c_char, c_void};

use super::arguments::{c_text, required_text, writable};
use super::context::Context;
use super::status::{guard, pslite_status};
use crate::base::config::Config;
use crate::base::error::{Error, Result};

/// Gives the value of a setting, or null if it is unset. The text must last until the next call.
pub type pslite_lookup =
    Option<unsafe extern "C" fn(context: *mut c_void, name: *const c_char) -> *const c_char>;

/// A program's source of settings.
pub(super) struct Lookup {
    function: unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_char,
    context: Context,
}

impl Lookup {
    /// # Safety
    /// For as long as the result lives, the function takes the context and returns null or a C string.
    pub unsafe fn new(function: pslite_lookup, context: *mut c_void) -> Option<Self> {
        Some(Self { function: function?, context: Context(context) })
    }

    pub fn find(&self, name: &str) -> Option<String> {
        // SAFETY: the constructor's caller has promised that the function takes this context.
        let value = unsafe { (self.function)(self.context.get(), c_text(name).as_ptr()) };
        if value.is_null() {
            return None;
        }
        // SAFETY: the function has returned a C string, which lasts until its next call.
        Some(unsafe { CStr::from_ptr(value) }.to_string_lossy().into_owned())
    }
}

/// The plain spelling of one setting's value. It is empty if the value counts as unset.
pub(super) fn canonical(name: &str, value: &str) -> Result<String> {
    let lookup = |asked: &str| if asked == name { Some(value.to_owned()) } else { None };
    Ok(Config::canonical(name, lookup)?.unwrap_or_default())
}

/// Writes the plain spelling of a value of `DMLC_ROLE`, `DMLC_NUM_*`, `DMLC_GROUP_SIZE` or `PS_VERBOSE`, as a node would read it:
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
        // SAFETY: the name and the value are C strings.
        let plain = unsafe { canonical(&required_text(name, "name")?, &required_text(value, "value")?) }?;
        let plain = c_text(&plain).into_bytes_with_nul();
        let output = writable(text.cast::<u8>(), capacity, "text")?;
        if plain.len() > capacity {
            return Err(Error::misuse(format_args!("`text` needs room for {} bytes", plain.len())));
        }
        // SAFETY: the output has `capacity` bytes, which are enough.
        unsafe { output.cast::<u8>().as_ptr().copy_from_nonoverlapping(plain.as_ptr(), plain.len()) };
        Ok(())
    })
}
