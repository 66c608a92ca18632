//! A temporary stand-in for a folder of a repository, in which files can be changed or added.
//!
//! It consists of symbolic links to the originals. The folders above it are mirrored too, so a path
//! such as `../base` leads where it does in the repository.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

pub(crate) struct Mirror {
    /// What stands for the repository's root.
    root: PathBuf,
    folder: PathBuf,
    _scratch: TempDir,
}

impl Mirror {
    /// `folder` is within `root`.
    pub(crate) fn of(root: &Path, folder: &Path) -> io::Result<Self> {
        let scratch = TempDir::new()?;
        let own_root = scratch.path().canonicalize()?;
        let mut original = root.to_owned();
        let mut mirrored = own_root.clone();
        link_entries(&original, &mirrored)?;
        for name in folder.strip_prefix(root).map_err(io::Error::other)? {
            original.push(name);
            mirrored.push(name);
            fs::remove_file(&mirrored)?;
            fs::create_dir(&mirrored)?;
            link_entries(&original, &mirrored)?;
        }
        Ok(Self {
            root: own_root,
            folder: mirrored,
            _scratch: scratch,
        })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Puts a file of its own in the folder, and leaves any original as it is.
    pub(crate) fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let file = self.folder.join(name);
        if file.is_symlink() {
            fs::remove_file(&file)?;
        }
        fs::write(file, content)
    }
}

fn link_entries(original: &Path, mirrored: &Path) -> io::Result<()> {
    for entry in fs::read_dir(original)? {
        let entry = entry?;
        symlink(entry.path(), mirrored.join(entry.file_name()))?;
    }
    Ok(())
}
