//! The C ABI. `include/ps/c_api.h` is generated from this module, comments included, and the rules that the
//! header's introduction (in `cbindgen.toml`) sets for pointers are what every function here relies on.

#![expect(non_camel_case_types, reason = "these are the names in the C header")]

mod customer;
mod gpu;
mod last_error;
mod memory;
mod message;
mod node;
mod process;
mod report;
mod request;
mod settings;
mod statistics;
mod status;
mod tensor;

use std::ffi::{CString, c_void};
use std::ptr::NonNull;

use crate::base::error::{Error, Result};

/// A program's pointer, which the library only hands back.
#[derive(Clone, Copy)]
struct Context(*mut c_void);

// SAFETY: the header says that functions are called back on any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// A method, so that a closure captures the whole wrapper.
    fn get(self) -> *mut c_void {
        self.0
    }
}

fn null_argument(name: &str) -> Error {
    Error::misuse(format_args!("the argument `{name}` is null"))
}

/// # Safety
/// The pointer is null, or valid for `'a`.
unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: as the caller promises.
    unsafe { pointer.as_ref() }.ok_or_else(|| null_argument(name))
}

/// # Safety
/// The pointer is null, or valid for `len` elements during `'a`.
unsafe fn array<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(pointer, len, name)?;
    // SAFETY: as the caller promises, and as just checked.
    Ok(unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// An array to write to, which is not borrowed.
fn writable<T>(pointer: *mut T, len: usize, name: &str) -> Result<NonNull<[T]>> {
    if len > 0 {
        check_array(pointer, len, name)?;
    }
    Ok(NonNull::slice_from_raw_parts(
        NonNull::new(pointer).filter(|_| len > 0).unwrap_or(NonNull::dangling()),
        len,
    ))
}

fn check_array<T>(pointer: *const T, len: usize, name: &str) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() || len > isize::MAX as usize / size_of::<T>() {
        return Err(Error::misuse(format_args!(
            "`{name}` cannot be an array of {len} elements at {pointer:p}"
        )));
    }
    Ok(())
}

/// Stores a result, unless the caller does not want it.
///
/// # Safety
/// The pointer is null or writable.
unsafe fn store<T>(into: *mut T, value: T) {
    if !into.is_null() {
        // SAFETY: as the caller promises.
        unsafe { into.write(value) };
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}
