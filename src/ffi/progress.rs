//! How far a job has come, for a node that joins late: its count of barriers, and the values stored with it.

use std::ffi::{c_char, c_void};

use super::arguments::{array, group_of, required_text, store, writable};
use super::node::pslite_node;
use super::status::pslite_status;

/// Asks the scheduler how many barriers of a group have ended, without those of C++'s `Start` and of finalizing. The next one
/// waits for this node if it is in the group, so the count stays true until then. It is an error over ZeroMQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_barriers_passed(
    node: *mut pslite_node,
    group: i32,
    count: *mut u64,
) -> pslite_status {
    // SAFETY: the handle is live, and the output is null or writable.
    unsafe {
        pslite_node::call(node, |shared| {
            shared.node.job()?.barriers_passed(group_of(group)?).map(|passed| store(count, passed))
        })
    }
}

/// Stores a small value with the job, in place of any of this name, and returns once the scheduler has it. Other nodes see it
/// after their next barrier with this one at the latest, and those that join later see it from their start. All values and their
/// names may take 64 KiB. It is an error over ZeroMQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_store(
    node: *mut pslite_node,
    name: *const c_char,
    value: *const c_void,
    size: usize,
) -> pslite_status {
    // SAFETY: the handle is live, the name is a C string, and the value has this size.
    unsafe {
        pslite_node::call(node, |shared| {
            shared.node.job()?.store(&required_text(name, "name")?, array(value.cast(), size, "value")?)
        })
    }
}

/// Reads the value of this name. Writes up to `capacity` of its bytes, and counts all in `size`. If no node has stored one,
/// `was_found` is false and the size is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_stored(
    node: *const pslite_node,
    name: *const c_char,
    value: *mut c_void,
    capacity: usize,
    size: *mut usize,
    was_found: *mut bool,
) -> pslite_status {
    // SAFETY: the handle is live, the name is a C string, `value` has this capacity, and the other outputs are null or writable.
    unsafe {
        pslite_node::call(node, |shared| {
            let output = writable(value.cast::<u8>(), capacity, "value")?.cast::<u8>();
            let stored = shared.node.job()?.stored(&required_text(name, "name")?)?;
            let bytes = stored.as_deref().unwrap_or_default();
            output.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(capacity));
            store(size, bytes.len());
            store(was_found, stored.is_some());
            Ok(())
        })
    }
}
