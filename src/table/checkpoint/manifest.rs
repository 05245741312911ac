//! The file that says what a checkpoint consists of.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::table::spec::Spec;
use crate::table::support::refusal;

const FORMAT: &str = "pslite-checkpoint";
const VERSION: u32 = 1;

/// The fields that every version has.
#[derive(Clone, Serialize, Deserialize)]
struct Kind {
    format: String,
    version: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::table) struct Manifest {
    #[serde(flatten)]
    kind: Kind,
    pub tables: Vec<SavedTable>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::table) struct SavedTable {
    pub name: String,
    pub spec: Spec,
    pub steps: u64,
    /// One for each server that has saved it, by rank.
    pub files: Vec<SavedFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::table) struct SavedFile {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    pub crc32: u32,
}

impl Manifest {
    pub fn new(tables: Vec<SavedTable>) -> Self {
        Self { kind: Kind { format: FORMAT.into(), version: VERSION }, tables }
    }

    /// Adds the files of the next server, which has the same tables.
    pub fn join(mut self, next: Self) -> Self {
        self.tables.iter_mut().zip(next.tables).for_each(|(own, its)| own.files.extend(its.files));
        self
    }

    pub fn files(&self) -> impl Iterator<Item = &SavedFile> {
        self.tables.iter().flat_map(|table| &table.files)
    }

    /// `path` is for the messages.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| refusal(format_args!("{path:?} is damaged: {cause}"));
        let text = text.trim_start_matches('\u{feff}');
        let Kind { format, version } = serde_json::from_str(text).map_err(|cause| damaged(&cause))?;
        if format != FORMAT {
            return Err(damaged(&format_args!("its format is {format:?}, and not {FORMAT:?}")));
        }
        if version != VERSION {
            return Err(refusal(format_args!(
                "{path:?} has format version {version}, and this release reads version {VERSION}"
            )));
        }
        let manifest: Self = serde_json::from_str(text).map_err(|cause| damaged(&cause))?;
        let mut names = HashSet::new();
        for SavedTable { name, spec, files, .. } in &manifest.tables {
            spec.check(name).map_err(|cause| damaged(&cause))?;
            if files.is_empty() || !names.insert(name) {
                return Err(damaged(&format_args!("table {name:?} has no files, or is listed twice")));
            }
        }
        if let Some(file) = manifest.files().find(|file| file.name.contains('/')) {
            return Err(damaged(&format_args!("the file {:?} is outside the checkpoint", file.name)));
        }
        Ok(manifest)
    }
}
