//! Checkpoints on disk. `docs/tables.md` describes the format, which every later release must open.

mod folder;
mod manifest;
mod rows_file;

pub(super) use folder::{Folder, Name, cannot};
pub(super) use manifest::{Manifest, SavedTable};
pub(super) use rows_file::{read_rows, write_rows};
