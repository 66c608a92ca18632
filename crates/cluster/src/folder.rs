//! Keeps the keys and Secrets in a data folder from other users, and out of Git.

use std::path::Path;

use skeg_pki::{FileError, ignore_in_git, make_private};

/// Everything that Skeg writes there, with the temporary files that a killed process may leave.
const OWN_FILES: [&str; 5] = ["/pki/", "/services/", "/kubeconfig", "/store.*", "/.tmp*"];

/// Makes Skeg's files private, and has Git ignore them. The folder itself may be one that the user
/// shares, so it keeps its mode. The `pki` crate protects `pki/` when it opens that.
pub(crate) fn protect(folder: &Path) -> Result<(), FileError> {
    ignore_in_git(folder, &OWN_FILES);
    let unreadable = |error| FileError::new(folder, error);
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name();
        if name == "kubeconfig" || name.to_string_lossy().starts_with(skeg_store::DATA_FILE) {
            make_private(&entry.path())?;
        }
    }
    Ok(())
}
