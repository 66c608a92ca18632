//! The lines that `skeg up` and `skeg envtest` print for a shell to run.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A line such as `export KUBECONFIG=/path`. It is bytes, as a path need not be UTF-8.
pub(crate) fn export(variable: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    let path = shlex::bytes::try_quote(path.as_os_str().as_bytes())?;
    Ok([b"export ", variable.as_bytes(), b"=", &path, b"\n"].concat())
}
