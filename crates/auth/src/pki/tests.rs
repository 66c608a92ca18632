use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::ClientCas;
use crate::client_certificate::certificates;

const FILES: [&str; 6] = [FRONT_PROXY_CA, CA_KEY, SERVICE_ACCOUNT_KEY, CA_CERTIFICATE, SERVING, ADMIN];

fn filled_folder() -> TempDir {
    let folder = tempdir().unwrap();
    Pki::open(folder.path(), &[]).unwrap();
    folder
}

/// The files that opening the folder again rewrites.
fn rewritten(folder: &Path, names: &[&str], days_later: i64) -> Vec<&'static str> {
    let contents = || FILES.map(|name| fs::read(folder.join(name)).ok());
    let before = contents();
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    Pki::open_at(folder, &names, Time::now().plus_seconds(days_later * 86_400)).unwrap();
    let changed = before.into_iter().zip(contents()).map(|(before, after)| before != after);
    FILES.into_iter().zip(changed).filter_map(|(name, changed)| changed.then_some(name)).collect()
}

#[test]
fn a_first_start_leaves_private_files_and_nothing_else() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("pki");
    let pki = Pki::open(&folder, &[]).unwrap();
    pki.write_kubeconfig(&folder.join("kubeconfig"), "https://[::1]:6443", false).unwrap();
    let mode = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(fs::read_dir(&folder).unwrap().map(mode).collect::<Vec<_>>(), [0o600; 7]);
    assert!(fs::read_to_string(folder.join("kubeconfig")).unwrap().contains("server: \"https://[::1]:6443\"\n"));
}

#[test]
fn certificates_are_issued_again_only_when_names_change_or_expiry_nears() {
    let folder = filled_folder();
    let names = ["api.example.com", "fd00:0::1", "192.0.2.1", "localhost"];
    assert_eq!(rewritten(folder.path(), &[], 30), [""; 0]);
    assert_eq!(rewritten(folder.path(), &names, 0), [SERVING]);
    assert_eq!(rewritten(folder.path(), &names, 0), [""; 0]);
    assert_eq!(rewritten(folder.path(), &names, 100), [SERVING, ADMIN]);
}

#[test]
fn a_lost_ca_certificate_is_replaced_without_cutting_off_clients() {
    let folder = filled_folder();
    let admin = Pki::open(folder.path(), &[]).unwrap().admin;
    fs::write(folder.path().join(CA_CERTIFICATE), "").unwrap();
    assert_eq!(rewritten(folder.path(), &[], 0), [CA_CERTIFICATE]);
    let cas = ClientCas::from_pem(&Pki::open(folder.path(), &[]).unwrap().ca_certificate).unwrap();
    assert!(cas.prove(&certificates(&admin.certificate).unwrap(), Time::now()).user_at(Time::now()).unwrap().is_some());
}

#[test]
fn a_damaged_file_is_named_and_left_alone() {
    for name in FILES {
        let folder = filled_folder();
        let path = folder.path().join(name);
        let whole = fs::read_to_string(&path).unwrap();
        for damaged in ["rubbish", &whole[..whole.len() - 40]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(Pki::open(folder.path(), &[]).err().unwrap().path, path);
            assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
        }
    }
}

#[test]
fn the_ca_key_is_never_replaced() {
    let (folder, other) = (filled_folder(), filled_folder());
    let key = folder.path().join(CA_KEY);
    let culprit = || Pki::open(folder.path(), &[]).err().unwrap().path;
    fs::write(&key, "").unwrap();
    assert_eq!(culprit(), key);
    fs::remove_file(&key).unwrap();
    assert_eq!(culprit(), key);
    assert!(!key.exists());
    fs::copy(other.path().join(CA_KEY), &key).unwrap();
    assert_eq!(culprit(), folder.path().join(CA_CERTIFICATE));
}

#[test]
fn a_bad_name_is_refused_before_anything_is_written() {
    let folder = tempdir().unwrap();
    let error = Pki::open(folder.path(), &["not a name".into()]).err().unwrap();
    assert!(error.problem.contains("\"not a name\""), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
