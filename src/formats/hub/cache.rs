//! One repository's folder in the cache. The user's job reads it too, so nothing doubtful goes in.
//!
//! ```text
//! models--OWNER--NAME/refs/REVISION            the commit
//!                     blobs/ETAG               the contents
//!                     snapshots/COMMIT/FILE    a link to the blob
//!                     .no_exist/COMMIT/FILE    the hub said that there is none
//! .locks/models--OWNER--NAME/ETAG.lock
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::client::{Remote, is_hash};
use super::{Failure, HubName, Settings};
use crate::formats::unfinished::with_temporary;

const COMMIT_DIGITS: usize = 40;

pub struct Cache<'a> {
    root: PathBuf,
    locks: PathBuf,
    revision: &'a str,
    uses_symlinks: bool,
}

impl<'a> Cache<'a> {
    pub fn new(settings: &Settings, name: &'a HubName) -> Self {
        let folder = format!("models--{}", name.repo.replace('/', "--"));
        Self {
            root: settings.cache.join(&folder),
            locks: settings.cache.join(".locks").join(folder),
            revision: name.revision(),
            uses_symlinks: settings.uses_symlinks,
        }
    }

    fn reference(&self) -> PathBuf {
        self.root.join("refs").join(self.revision)
    }

    fn names_commit(&self) -> bool {
        self.revision.len() == COMMIT_DIGITS && is_hash(self.revision)
    }

    /// The commit that the revision stood for when it was last loaded.
    pub fn commit(&self) -> Option<String> {
        if self.names_commit() {
            return self.snapshot(self.revision, "").exists().then(|| self.revision.to_owned());
        }
        let commit = fs::read_to_string(self.reference()).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_hash(commit))
    }

    pub fn snapshot(&self, commit: &str, file: &str) -> PathBuf {
        self.root.join("snapshots").join(commit).join(file)
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.root.join(".no_exist").join(commit).join(file)
    }

    pub fn is_known_absent(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).exists()
    }

    pub fn mark_absent(&self, commit: &str, file: &str) -> Result<(), Failure> {
        write_whole(&self.absence(commit, file), |_| Ok(()))
    }

    /// `download` is called only if no other process has fetched the file meanwhile.
    pub fn store(
        &self,
        remote: &Remote,
        file: &str,
        download: impl FnOnce(&mut File) -> Result<(), Failure>,
    ) -> Result<PathBuf, Failure> {
        let _lock = self.lock(&remote.etag)?;
        let snapshot = self.snapshot(&remote.commit, file);
        if !snapshot.exists() {
            match self.uses_symlinks {
                true => self.link_to_blob(remote, file, &snapshot, download)?,
                false => write_whole(&snapshot, download)?,
            }
        }
        if !self.names_commit() && self.commit().is_none() {
            write_whole(&self.reference(), |out| Ok(out.write_all(remote.commit.as_bytes())?))?;
        }
        Ok(snapshot)
    }

    fn link_to_blob(
        &self,
        remote: &Remote,
        file: &str,
        snapshot: &Path,
        download: impl FnOnce(&mut File) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let blob = self.root.join("blobs").join(&remote.etag);
        if !blob.exists() {
            write_whole(&blob, download)?;
        }
        fs::create_dir_all(snapshot.parent().unwrap_or(snapshot))?;
        // It may be a link to a blob that has been deleted.
        fs::remove_file(snapshot).ok();
        let to_root = "../".repeat(1 + file.split('/').count());
        Ok(std::os::unix::fs::symlink(format!("{to_root}blobs/{}", remote.etag), snapshot)?)
    }

    /// The lock that Python takes for the same file. It ends when the result is dropped.
    fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{etag}.lock"));
        let file = File::options().create(true).append(true).open(path)?;
        match file.lock() {
            // Lustre is often mounted without locks. Files still appear whole or not at all.
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(file),
        }
    }
}

fn write_whole(
    path: &Path,
    fill: impl FnOnce(&mut File) -> Result<(), Failure>,
) -> Result<(), Failure> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    with_temporary(path, |mut file| {
        fill(file.as_file_mut())?;
        file.persist(path)?;
        Ok(())
    })?
}
