//! `skeg doctor`, which examines a whole cluster, from a dump, a snapshot or a running server.

use std::fs;

use skeg_object::value;

use super::{DUMP, Outcome, folder_with, run};
use crate::client::CONFIG_MAPS;
use crate::server::{Server, skeg};

#[test]
fn a_malformed_object_in_a_dump_is_named_with_its_file_and_line() {
    let dump = "apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: key}, data: {a: not-base64}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    replicas: three
- {apiVersion: example.com/v1, kind: Teapot, metadata: {name: pot}}
";
    let other = "{apiVersion: v1, kind: Secret, metadata: {name: pin}, data: {b: not-base64}}";
    let folder = folder_with(&[
        ("good.yaml", DUMP),
        ("odd.yaml", dump),
        ("other.yaml", other),
    ]);
    let output = run(
        folder.path(),
        "doctor --from good.yaml --from odd.yaml --from other.yaml",
    )
    .output;
    for sentence in [
        "The Secret pin could not be copied: other.yaml:1: it is malformed.",
        "The Secret key could not be copied: odd.yaml:4: it is malformed.",
        "The Deployment web could not be copied: odd.yaml:9: json: cannot unmarshal string into \
         Go struct field",
        "The Teapot pot could not be copied: odd.yaml:10: no definition serves it",
    ] {
        assert!(output.contains(sentence), "{output}");
    }
}

#[test]
fn a_running_cluster_is_found_as_kubectl_finds_it_and_its_snapshot_reads_alike() {
    let folder = folder_with(&[
        ("tokens", "secret,ann,1,system:masters"),
        ("first", "current-context: mine"),
    ]);
    let server = Server::with(&[
        "--token-auth-file",
        folder.path().join("tokens").to_str().unwrap(),
    ]);
    let admin = server.admin();
    admin.create(
        CONFIG_MAPS,
        value!({"metadata": {"name": "held", "finalizers": ["example.com/a"]}}),
    );
    admin
        .send("DELETE", &format!("{CONFIG_MAPS}/held"), "")
        .expect(200);

    let mut config = skeg_schema::yaml::parse(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    let plugin = value!({
        "command": "sh",
        "args": ["-c", "echo $ANSWER"],
        "env": [{"name": "ANSWER", "value": r#"{"status": {"token": "secret"}}"#}],
    });
    config.set("users", value!([{"name": "ann", "user": {"exec": plugin}}]));
    config.set(
        "contexts",
        value!([{
            "name": "mine",
            "context": {"user": "ann", "cluster": (&config["clusters"][0]["name"])},
        }]),
    );
    fs::write(folder.path().join("second"), config.to_string()).unwrap();
    let live = Outcome::of(
        skeg()
            .current_dir(folder.path())
            .env("KUBECONFIG", "first:absent:second")
            .args(["doctor", "-o=json"]),
    );
    assert_eq!(live.findings(), ["deletion-stuck held"]);
    assert!(live.output.contains(r#""partial":false"#));

    Outcome::of(
        skeg()
            .current_dir(folder.path())
            .args(["snapshot", "save", "saved", "--kubeconfig"])
            .arg(server.kubeconfig()),
    );
    assert_eq!(
        run(folder.path(), "doctor -o=json --from saved").findings(),
        live.findings()
    );
}

#[test]
fn control_characters_from_a_cluster_never_reach_the_terminal() {
    let metadata = value!({
        "name": "a\u{1b}[2J\u{9b}",
        "deletionTimestamp": "2020-01-01T00:00:00Z",
        "finalizers": ["x\r\u{202e}\u{7}"],
    });
    let folder = folder_with(&[(
        "dump.json",
        &value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string(),
    )]);
    for format in ["text", "json"] {
        let output = run(
            folder.path(),
            &format!("doctor --from dump.json -o {format}"),
        )
        .output;
        assert!(
            output.contains(r"a\u001b[2J\u009b")
                && output
                    .replace('\n', "")
                    .bytes()
                    .all(|it| (b' '..=b'~').contains(&it)),
            "{output:?}"
        );
    }
}

#[test]
fn doctor_reports_each_unhealthy_workload_by_its_cause_and_errors_first() {
    let folder = folder_with(&[(
        "dump.yaml",
        &DUMP.replace("name: gated,", "name: gated, uid: old,"),
    )]);
    assert_eq!(
        run(folder.path(), "doctor --from dump.yaml -o json").findings(),
        [
            "pod-unschedulable picky",
            "pod-not-ready web-abc-1",
            "pod-waiting gated",
            "budget-blocks-drain db",
            "deletion-stuck leaving",
        ]
    );
    // Without a uid, the gated pod is taken to have been created just now.
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let findings = run(folder.path(), "doctor --from dump.yaml -o json").findings();
    assert!(
        !findings.contains(&"pod-waiting gated".to_owned()),
        "{findings:?}"
    );
}

#[test]
fn lesser_signs_of_trouble_are_reported_too() {
    let folder = folder_with(&[("dump.yaml", include_str!("latent.yaml"))]);
    assert_eq!(
        run(folder.path(), "doctor --from dump.yaml -o json").findings(),
        [
            "pod-not-ready new-on-lost-node",
            "claim-unbound long-unbound",
            "condition-failed failed-backup",
            "condition-failed unseen-change",
            "condition-failed warned-of",
        ]
    );
}
