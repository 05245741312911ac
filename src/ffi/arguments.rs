//! Checks and conversions of what C passes: pointers, texts and ids.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use crate::base::error::{Error, Result};
use crate::base::id::{Group, NodeId, Target};

#[cold]
pub(super) fn null_argument(name: &str) -> Error {
    Error::misuse(format_args!("the argument `{name}` is null"))
}

/// # Safety
/// The pointer is null, or valid for `'a`.
pub(super) unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller promises that a pointer which is not null is valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| null_argument(name))
}

/// An output that the call must write, since it hands over something to be freed.
pub(super) fn required_output<T>(pointer: *mut T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| null_argument(name))
}

/// # Safety
/// The pointer is null, or a C string that is valid for `'a`.
pub(super) unsafe fn required_text<'a>(pointer: *const c_char, name: &str) -> Result<Cow<'a, str>> {
    if pointer.is_null() {
        return Err(null_argument(name));
    }
    // SAFETY: the pointer is not null, so the caller promises a C string.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

/// # Safety
/// The pointer is null, or valid for `len` elements during `'a`.
#[inline(always)]
pub(super) unsafe fn array<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(pointer, len, name)?;
    // SAFETY: the pointer is aligned and not null, so the caller promises that the elements are valid.
    Ok(unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// An array to write to, which is not borrowed.
#[inline(always)]
pub(super) fn writable<T>(pointer: *mut T, len: usize, name: &str) -> Result<NonNull<[T]>> {
    if len == 0 {
        return Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
    }
    check_array(pointer, len, name)?;
    Ok(NonNull::slice_from_raw_parts(required_output(pointer, name)?, len))
}

#[inline(always)]
pub(super) fn check_array<T>(pointer: *const T, len: usize, name: &str) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() || len > isize::MAX as usize / size_of::<T>() {
        return Err(no_array(pointer.cast(), len, name));
    }
    Ok(())
}

#[cold]
fn no_array(pointer: *const (), len: usize, name: &str) -> Error {
    Error::misuse(format_args!("`{name}` cannot be an array of {len} elements at {pointer:p}"))
}

/// Stores a result, unless the program does not want it.
///
/// # Safety
/// The pointer is null or writable.
pub(super) unsafe fn store<T>(into: *mut T, value: T) {
    if !into.is_null() {
        // SAFETY: the pointer is not null, so the caller promises that it is writable.
        unsafe { into.write(value) };
    }
}

/// Stores as many ids as fit, and the number of all.
///
/// # Safety
/// `into` is null or has room for `capacity` ids, and `count` is null or writable.
pub(super) unsafe fn store_ids(ids: &[i32], into: *mut i32, capacity: usize, count: *mut usize) {
    // SAFETY: the caller promises both outputs, and no more than `capacity` ids are written.
    unsafe {
        if !into.is_null() {
            into.copy_from_nonoverlapping(ids.as_ptr(), ids.len().min(capacity));
        }
        store(count, ids.len());
    }
}

pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

#[inline(always)]
pub(super) fn node_of(number: i32) -> Result<NodeId> {
    NodeId::from_number(number).ok_or_else(move || no_node(number))
}

#[cold]
fn no_node(number: i32) -> Error {
    Error::misuse(format_args!("{number} is not a node's id"))
}

pub(super) fn group_of(number: i32) -> Result<Group> {
    Group::from_number(number).ok_or_else(|| {
        Error::misuse(format_args!(
            "{number} is not a group: a sum of kScheduler, kServerGroup and kWorkerGroup"
        ))
    })
}

pub(super) fn target_of(number: i32) -> Result<Target> {
    Target::from_number(number)
        .ok_or_else(|| Error::misuse(format_args!("{number} is neither a node's id nor a group")))
}

pub(super) fn numbers_of(ids: &[NodeId]) -> Vec<i32> {
    ids.iter().map(|id| id.number()).collect()
}
