//! The folder of a job's checkpoints, in which each appears whole or not at all.
//!
//! The servers write into a hidden staging folder. A new checkpoint appears when that is renamed. An existing one is replaced
//! by moving the new files in beside the old, whose names differ, and then renaming the manifest. Both take only `rename`,
//! which network file systems have too.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use crate::table::support::{misuse, refusal};
use crate::{Error, Result};

const MANIFEST: &str = "manifest.json";
const MOST_NAME_BYTES: usize = 200;
const FILE_PREFIX: &str = "table-";
const FILE_SUFFIX: &str = ".safetensors";

/// A checkpoint's name, which cannot lead out of the folder.
#[derive(Clone, Copy)]
pub(in crate::table) struct Name<'a>(&'a str);

impl<'a> Name<'a> {
    pub fn new(name: &'a str) -> Result<Self> {
        if !(1..=MOST_NAME_BYTES).contains(&name.len()) {
            let bytes = name.len();
            return Err(misuse(format_args!(
                "a checkpoint's name has 1 to {MOST_NAME_BYTES} bytes, and not {bytes}"
            )));
        }
        if name.starts_with('.')
            || name.contains(|letter: char| letter.is_control() || "/\\".contains(letter))
        {
            return Err(misuse(format_args!(
                "{name:?} cannot name a checkpoint: a name is no path, so it has no slash, no leading dot and no \
                 control character. The servers' --checkpoints chooses the folder"
            )));
        }
        Ok(Self(name))
    }
}

pub(in crate::table) fn cannot(action: impl fmt::Display, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| refusal(format_args!("cannot {action} {path:?}: {cause}"))
}

fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(cannot("sync", path))
}

#[derive(Clone)]
pub(in crate::table) struct Folder(PathBuf);

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl Folder {
    /// The folder is made by the first save.
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(cannot("keep checkpoints in", path))?;
        if path.exists() && !path.is_dir() {
            return Err(misuse(format_args!("cannot keep checkpoints in {path:?}: it is no folder")));
        }
        Ok(Self(path))
    }

    pub fn checkpoint(&self, name: Name<'_>) -> PathBuf {
        self.0.join(name.0)
    }

    pub fn staging(&self, name: Name<'_>) -> PathBuf {
        self.0.join(format!(".{}.partial", name.0))
    }

    /// A path that no checkpoint can have.
    pub fn hidden_file(&self, name: &str) -> PathBuf {
        self.0.join(format!(".{name}"))
    }

    /// `generation` tells one save's files from another's.
    pub fn file_name(table: usize, rank: usize, generation: u32) -> String {
        format!("{FILE_PREFIX}{table}-server-{rank}-{generation:08x}{FILE_SUFFIX}")
    }

    /// `None` if nothing has this name.
    pub fn read_manifest(&self, name: Name<'_>) -> Result<Option<Manifest>> {
        let (folder, path) = (self.checkpoint(name), self.checkpoint(name).join(MANIFEST));
        if !folder.try_exists().map_err(cannot("read", &folder))? {
            return Ok(None);
        }
        Manifest::parse(&fs::read_to_string(&path).map_err(cannot("read", &path))?, &path).map(Some)
    }

    /// Makes an empty staging folder, in place of any that a killed job has left.
    pub fn begin(&self, name: Name<'_>) -> Result<()> {
        let (target, staging) = (self.checkpoint(name), self.staging(name));
        // A link could lead out of the folder.
        if target.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            return Err(refusal(format_args!("{target:?} is a file or a link, and so is not replaced")));
        }
        // A checkpoint that is damaged may be replaced too.
        let entries: Vec<_> = fs::read_dir(&target).into_iter().flatten().flatten().collect();
        if !(entries.is_empty() || entries.iter().any(is_rows_file) || self.read_manifest(name).is_ok()) {
            return Err(refusal(format_args!("{target:?} holds something other than a checkpoint")));
        }
        fs::create_dir_all(&self.0).map_err(cannot("make", &self.0))?;
        self.discard(name)?;
        fs::create_dir(&staging).map_err(cannot("make", &staging))
    }

    /// Removes the staging folder, if there is one.
    pub fn discard(&self, name: Name<'_>) -> Result<()> {
        let staging = self.staging(name);
        match fs::remove_dir_all(&staging) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cannot("remove", &staging)(cause)),
            _ => Ok(()),
        }
    }

    /// Turns the staging folder, whose files are on disk, into the checkpoint.
    pub fn commit(&self, name: Name<'_>, manifest: &Manifest) -> Result<()> {
        let (target, staging) = (self.checkpoint(name), self.staging(name));
        for path in manifest.files().map(|file| staging.join(&file.name)) {
            path.metadata()
                .map_err(cannot("find another server's file. All must share the folder of", &path))?;
        }
        let (path, text) =
            (staging.join(MANIFEST), serde_json::to_string_pretty(manifest).map_err(refusal)? + "\n");
        let write = |mut file: File| file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        File::create_new(&path).and_then(write).map_err(cannot("write", &path))?;
        if !target.exists() {
            sync_folder(&staging)?;
            fs::rename(&staging, &target).map_err(cannot("make", &target))?;
            return sync_folder(&self.0);
        }

        let move_in =
            |file: &str| fs::rename(staging.join(file), target.join(file)).map_err(cannot("add to", &target));
        manifest.files().try_for_each(|file| move_in(&file.name))?;
        sync_folder(&target)?;
        move_in(MANIFEST)?;
        sync_folder(&target)?;
        for entry in fs::read_dir(&target).into_iter().flatten().flatten().filter(is_rows_file) {
            if manifest.files().all(|file| *file.name != entry.file_name()) {
                // The checkpoint is whole by now, and the next save tries again.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

fn is_rows_file(entry: &fs::DirEntry) -> bool {
    entry
        .file_name()
        .to_str()
        .is_some_and(|name| name.starts_with(FILE_PREFIX) && name.ends_with(FILE_SUFFIX))
}
