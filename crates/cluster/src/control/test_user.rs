//! The user as whom a test sets a throwaway cluster up and checks it, without faults.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use skeg_object::{User, json, users, value};
use skeg_pki::{FileError, read_text};
use skeg_schema::yaml;
use skeg_testkit::TEST_USER;

pub(crate) fn test_user() -> User {
    users::authenticated(User::new(TEST_USER, &[User::MASTERS]))
}

/// Writes their kubeconfig beside the administrator's, and returns its path. It is JSON, so that a
/// test in any language can read the address and the token without a library.
pub(crate) fn write_kubeconfig(administrators: &Path, token: &str) -> Result<PathBuf, FileError> {
    let path = administrators.with_file_name("test-kubeconfig");
    let mut kubeconfig = yaml::parse(read_text(administrators)?.as_bytes())
        .map_err(|error| FileError::new(administrators, error))?;
    let context = value!({"cluster": "skeg", "user": TEST_USER});
    kubeconfig.set("contexts", value!([{"name": "skeg", "context": context}]));
    kubeconfig.set(
        "users",
        value!([{"name": TEST_USER, "user": {"token": token}}]),
    );
    let mut options = fs::File::options();
    let file = options.write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&json::to_vec(&kubeconfig)))
        .map_err(|error| FileError::new(&path, error))?;
    Ok(path)
}
