//! What a job that may fall back to a checkpoint needs once all its servers have been lost. It is a file beside the checkpoints.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::table::checkpoint::{Folder, cannot};
use crate::table::layout::Layout;
use crate::table::spec::Spec;
use crate::{Job, Result};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entries {
    pub layout: Option<Layout>,
    /// By the number that requests name.
    pub tables: Vec<(String, Spec)>,
    /// The one that the job has last saved or loaded.
    pub checkpoint: Option<String>,
    /// The checkpoint of each fall-back so far.
    pub fallbacks: Vec<String>,
}

pub(super) struct Journal {
    path: PathBuf,
    job: Job,
}

impl Journal {
    pub fn new(folder: &Folder, id: u64, job: Job) -> Self {
        Self { path: folder.hidden_file(&format!("job-{id:016x}.json")), job }
    }

    pub fn read(&self) -> Result<Entries> {
        fs::read(&self.path)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .map_err(cannot("read", &self.path))
    }

    /// For the job's first coordinator. A replacement that finds no file then knows that it has the wrong folder.
    pub fn create(&self) -> Result<()> {
        self.write(&Entries::default()).map_err(cannot("write", &self.path))
    }

    pub fn change(&self, change: impl FnOnce(&mut Entries)) -> Result<()> {
        let before = self.read()?;
        let mut entries = before.clone();
        change(&mut entries);
        if entries == before { Ok(()) } else { self.write(&entries).map_err(cannot("write", &self.path)) }
    }

    fn write(&self, entries: &Entries) -> io::Result<()> {
        let partial = self.path.with_extension("partial");
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create(&partial)?;
        file.write_all(&serde_json::to_vec(entries)?)?;
        file.sync_all()?;
        fs::rename(partial, &self.path)
    }
}

impl Drop for Journal {
    /// A replacement of this server needs the file unless the job is over.
    fn drop(&mut self) {
        if self.job.is_over() {
            // Nothing is left to tell of a file that stays.
            let _ = fs::remove_file(&self.path);
        }
    }
}
