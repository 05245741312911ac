//! Files that only their user can read, and that count only while the process that made them lives.
//!
//! The maker holds a lock on its file. The kernel drops that lock however the process ends, so an unlocked file is stale.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::geteuid;

const NAME_PREFIX: &str = "job-";
/// Another process may remove the empty folder, or the file before it is locked. Each attempt needs a new such accident.
const ATTEMPTS: usize = 8;

/// Removes its file when it is dropped, and the folder with the last file.
pub struct HeldFile {
    path: PathBuf,
    file: Flock<File>,
}

impl HeldFile {
    /// Uses the first folder that works. The error has each folder's reason.
    pub fn create(text: &str) -> Result<Self, String> {
        let mut reasons = Vec::new();
        for folder in folders() {
            let attempt = (0..ATTEMPTS).find_map(|_| Self::create_in(&folder, text).transpose());
            match attempt.unwrap_or_else(|| Err(io::Error::other("its files keep being removed"))) {
                Ok(held) => return Ok(held),
                Err(cause) => reasons.push(format!("{}: {cause}", folder.display())),
            }
        }
        Err(reasons.join("; "))
    }

    /// `None` if another process has tidied up in between.
    fn create_in(folder: &Path, text: &str) -> io::Result<Option<Self>> {
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
        let path = folder.join(format!("{NAME_PREFIX}{:016x}", getrandom::u64()?));
        let created = check_folder(folder)
            .and_then(|()| File::options().write(true).create_new(true).mode(0o600).open(&path));
        let file = match created {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut held = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(file) => Self { path, file },
            Err((_, cause)) => {
                remove(&path);
                return if cause == Errno::EWOULDBLOCK { Ok(None) } else { Err(cause.into()) };
            }
        };
        held.file.write_all(text.as_bytes())?;
        Ok((held.file.metadata()?.nlink() > 0).then_some(held))
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// The texts of this user's held files, of which the newest may be incomplete. It removes the stale files.
pub fn read_all() -> Vec<String> {
    let folders = folders().into_iter().filter(|folder| check_folder(folder).is_ok());
    let entries = folders.flat_map(fs::read_dir).flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(NAME_PREFIX));
    ours.filter_map(|entry| read(&entry.path())).collect()
}

fn read(path: &Path) -> Option<String> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    // The folder may have been replaced since it was checked, so each file has to pass by itself.
    file.metadata().ok().filter(|file| file.is_file() && is_private(file))?;
    // The lock is a shared one, so that two readers do not take each other for the maker.
    match Flock::lock(file, FlockArg::LockSharedNonblock) {
        Err((file, Errno::EWOULDBLOCK)) => io::read_to_string(file).ok(),
        Err(_) => None,
        Ok(_stale) => {
            remove(path);
            None
        }
    }
}

/// `/tmp` comes before `TMPDIR`, which often differs between a batch job and the shell that asks about it.
fn folders() -> Vec<PathBuf> {
    let mut parents = match std::env::var_os("PSLITE_TMPDIR").filter(|parent| !parent.is_empty()) {
        Some(parent) => vec![parent.into()],
        None => vec![PathBuf::from("/tmp"), std::env::temp_dir(), "/dev/shm".into()],
    };
    parents.dedup();
    parents.iter().map(|parent| parent.join(format!("pslite-{}", geteuid()))).collect()
}

/// Anyone can make a folder or a symbolic link of that name first.
fn check_folder(folder: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(folder)?;
    if found.is_dir() && is_private(&found) {
        return Ok(());
    }
    Err(io::Error::other("it is not a folder that belongs to this user and is closed to all others"))
}

fn is_private(found: &Metadata) -> bool {
    found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0
}

/// Another process may have removed the file, and may still have one in the folder.
fn remove(path: &Path) {
    let _ = fs::remove_file(path);
    let _ = path.parent().map(fs::remove_dir);
}
