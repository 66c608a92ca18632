//! `skeg snapshot`, and the files of earlier versions.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use skeg_object::{Value, value};
use tempfile::tempdir;

use crate::client::CONFIG_MAPS;
use crate::server::{Server, signal, skeg, up};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const KEYS: &str = "--encryption-provider-config";

/// Returns standard output if the command succeeds, and standard error if it fails.
pub(crate) fn snapshot(
    verb: &str,
    file: &Path,
    folder: &Path,
    flags: &[&str],
) -> Result<String, String> {
    let output = skeg()
        .args(["snapshot", verb])
        .arg(file)
        .arg("--data-dir")
        .arg(folder)
        .args(flags)
        .output()
        .unwrap();
    let [said, complaint] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        Ok(said)
    } else {
        Err(complaint)
    }
}

fn revision(object: &Value) -> u64 {
    object.resource_version().parse().unwrap()
}

pub(crate) fn format_1(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/format-1")
        .join(name)
}

pub(crate) fn unpack(name: &str, folder: &Path) -> PathBuf {
    let mut packed = flate2::read::GzDecoder::new(
        File::open(format_1(name).with_added_extension("gz")).unwrap(),
    );
    std::io::copy(&mut packed, &mut File::create(folder.join(name)).unwrap()).unwrap();
    folder.join(name)
}

#[test]
fn a_restore_brings_back_the_objects_and_sends_running_clients_to_list_again() {
    let mut server = Server::start();
    let folder = tempdir().unwrap();
    let file = folder.path().join("backup");
    let mut kept = server.admin().create(
        CONFIG_MAPS,
        value!({"metadata": {"name": "kept"}, "data": {"a": "1"}}),
    );
    assert!(
        snapshot("save", &file, server.data_dir(), &[])
            .unwrap()
            .ends_with(&format!(" {}.\n", revision(&kept)))
    );
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    server
        .admin()
        .create(CONFIG_MAPS, value!({"metadata": {"name": "later"}}));
    let seen = revision(
        &server
            .admin()
            .merge(&format!("{CONFIG_MAPS}/kept"), value!({"data": {"a": "2"}})),
    );

    assert!(
        snapshot("restore", &file, server.data_dir(), &["--replace"])
            .unwrap_err()
            .contains("in use")
    );
    server.stop(Signal::KILL);
    assert!(
        snapshot("restore", &file, server.data_dir(), &[])
            .unwrap_err()
            .contains("--replace")
    );
    snapshot("restore", &file, server.data_dir(), &["--replace"]).unwrap();
    server.resume();

    server
        .admin()
        .get(&format!("{CONFIG_MAPS}/later"))
        .expect(404);
    let found = server
        .admin()
        .get(&format!("{CONFIG_MAPS}/kept"))
        .expect(200);
    assert!(revision(&found) > seen);
    kept.entry("metadata")
        .set("resourceVersion", found.resource_version());
    assert_eq!(found, kept);
    let event = server
        .admin()
        .watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={seen}"))
        .next()
        .unwrap();
    assert_eq!(event["object"]["code"].as_int(), Some(410));
}

#[test]
fn the_restored_file_belongs_to_the_folders_owner_and_no_link_there_is_followed() {
    let folder = tempdir().unwrap();
    let target = tempdir().unwrap();
    let file = unpack("snapshot", folder.path());
    let keys = format_1("encryption.yaml");
    if rustix::process::geteuid().is_root() {
        chown(&target, Some(4321), Some(4321)).unwrap();
    }
    let bystander = folder.path().join("bystander");
    fs::write(&bystander, "untouched").unwrap();
    symlink(&bystander, target.path().join("store.redb.new")).unwrap();

    snapshot(
        "restore",
        &file,
        target.path(),
        &[KEYS, keys.to_str().unwrap()],
    )
    .unwrap();
    let owner = |path: &Path| path.metadata().unwrap().uid();
    assert_eq!(
        owner(&target.path().join("store.redb")),
        owner(target.path())
    );
    assert_eq!(fs::read_to_string(bystander).unwrap(), "untouched");
}

#[test]
fn a_damaged_snapshot_is_refused_by_name_and_no_other_file_is_overwritten() {
    let folder = tempdir().unwrap();
    let sound = unpack("snapshot", folder.path());
    let whole = fs::read(&sound).unwrap();
    let file = folder.path().join("backup");
    let target = folder.path().join("data");
    let keys = format_1("encryption.yaml");
    let flags = ["--replace", KEYS, keys.to_str().unwrap()];
    let refuse_all = || {
        for damaged in [
            &whole[..whole.len() - 1],
            &whole[1..],
            &[&whole[..500], b"?", &whole[501..]].concat(),
            b"",
        ] {
            fs::write(&file, damaged).unwrap();
            let refusal = snapshot("restore", &file, &target, &flags).unwrap_err();
            assert!(
                refusal.contains(&format!("{file:?}: it is damaged"))
                    && refusal.lines().count() == 1,
                "{refusal}"
            );
        }
        let refusal = snapshot("restore", &sound, &target, &["--replace"]).unwrap_err();
        assert!(
            refusal.contains("/registry/secrets/default/") && refusal.contains("aesgcm key"),
            "{refusal}"
        );
    };
    refuse_all();
    assert!(
        snapshot("save", &file, &target, &[])
            .unwrap_err()
            .contains("No such file")
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    snapshot("restore", &sound, &target, &flags).unwrap();
    let store = target.join("store.redb");
    let before = fs::read(&store).unwrap();
    refuse_all();
    assert!(
        snapshot("save", &store, &target, &[])
            .unwrap_err()
            .contains("other than a snapshot")
    );
    assert!(fs::read(&store).unwrap() == before);
}

#[test]
fn only_an_administrator_gets_a_snapshot_and_what_is_encrypted_at_rest_is_so_in_it() {
    let keys = format_1("encryption.yaml");
    let server = Server::with(&[KEYS, keys.to_str().unwrap()]);
    let admin = server.admin();
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    admin.create(
        SECRETS,
        value!({"metadata": {"name": "a"}, "stringData": {"a": "hunter2"}}),
    );
    let paths = value!({"nonResourceURLs": ["*"], "verbs": ["*"]});
    let reading =
        value!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    admin.create(
        &format!("{rbac}/clusterroles"),
        value!({"metadata": {"name": "monitor"}, "rules": [paths, reading]}),
    );
    for role in ["monitor", "cluster-admin"] {
        let binding = value!({
            "metadata": {"generateName": "test-"}, "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": role}],
        });
        admin.create(&format!("{rbac}/clusterrolebindings"), binding);
    }
    server.stranger().get("/snapshot").expect(403);
    for user in ["nobody", "monitor"] {
        admin
            .with("Impersonate-User", user)
            .get("/snapshot")
            .expect(403);
    }
    let answer = admin
        .with("Impersonate-User", "cluster-admin")
        .get("/snapshot");
    assert_eq!(answer.code, 200);
    assert!(
        answer
            .text()
            .contains("/registry/secrets/default/ak8s:enc:aesgcm:v1:")
    );
    assert!(!answer.text().contains(&BASE64_STANDARD.encode("hunter2")));
}

#[test]
fn a_write_that_is_damaged_after_a_kill_stops_the_start_and_a_salvage_saves_the_rest() {
    let mut server = Server::start();
    let folder = tempdir().unwrap();
    server
        .admin()
        .create(CONFIG_MAPS, value!({"metadata": {"name": "kept"}}));
    server.admin().create(
        CONFIG_MAPS,
        value!({"metadata": {"name": "last"}, "data": {"a": "the last words"}}),
    );
    server.stop(Signal::KILL);
    let store = server.data_dir().join("store.redb");
    let mut bytes = fs::read(&store).unwrap();
    let words = bytes
        .windows(14)
        .position(|found| found == b"the last words")
        .unwrap();
    bytes[words] ^= 1;
    fs::write(&store, bytes).unwrap();

    let refusal = String::from_utf8(up(server.data_dir(), &[]).output().unwrap().stderr).unwrap();
    assert!(
        refusal.contains("was acknowledged") && refusal.contains("skeg snapshot salvage"),
        "{refusal}"
    );
    let file = folder.path().join("salvaged");
    let report = snapshot("salvage", &file, server.data_dir(), &[]).unwrap();
    assert!(
        report.starts_with("Not whole: \"/registry/configmaps/default/last\" is damaged"),
        "{report}"
    );
    assert_eq!(report.lines().count(), 2, "{report}");
    snapshot("restore", &file, server.data_dir(), &["--replace"]).unwrap();
    server.resume();
    assert_eq!(
        ["kept", "last"].map(|name| server.admin().get(&format!("{CONFIG_MAPS}/{name}")).code),
        [200, 404]
    );
}

#[test]
fn a_save_that_is_killed_leaves_no_file() {
    let server = Server::start();
    let folder = tempdir().unwrap();
    // The listener takes the connection and never answers, so the save has begun and cannot end.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = skeg_schema::yaml::parse(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    let cluster = config.entry("clusters").as_list_mut().unwrap()[0].entry("cluster");
    cluster.set(
        "server",
        format!("https://{}", silent.local_addr().unwrap()),
    );
    let kubeconfig = server.data_dir().join("silent");
    fs::write(&kubeconfig, config.to_string()).unwrap();

    let mut save = skeg();
    save.args(["snapshot", "save"])
        .arg(folder.path().join("backup"))
        .arg("--kubeconfig")
        .arg(kubeconfig);
    let mut save = save.spawn().unwrap();
    let _connection = silent.accept().unwrap();
    signal(&mut save, Signal::KILL);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

/// These files are never regenerated: they stand for the ones that users have.
#[test]
fn the_data_file_and_the_snapshot_of_format_1_open() {
    let keys = format_1("encryption.yaml");
    let flags = [KEYS, keys.to_str().unwrap()];
    let mut server = Server::with(&flags);
    for is_snapshot in [false, true] {
        server.stop(Signal::TERM);
        fs::remove_file(server.data_dir().join("store.redb")).unwrap();
        if is_snapshot {
            snapshot(
                "restore",
                &unpack("snapshot", server.data_dir()),
                server.data_dir(),
                &flags,
            )
            .unwrap();
        } else {
            unpack("store.redb", server.data_dir());
        }
        server.resume();
        let read = |path: &str| server.admin().get(path).expect(200);
        assert_eq!(
            read(&format!("{CONFIG_MAPS}/greeting"))["data"],
            value!({"text": "hallo, verden"})
        );
        assert_eq!(
            read(&format!("{SECRETS}/password"))["data"]["text"].text(),
            BASE64_STANDARD.encode("hunter2")
        );
        assert_eq!(
            read("/apis/example.com/v1/widgets/small")["spec"],
            value!({"size": 3})
        );
        server
            .admin()
            .get(&format!("{CONFIG_MAPS}/deleted"))
            .expect(404);
    }
}
