//! What the kernel shows in `/proc` and `/sys`.

use std::path::Path;

/// The content of one of the kernel's small files, trimmed.
pub(crate) fn kernel_text(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
