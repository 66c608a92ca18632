//! A Secret's values stay out of what is said about it, whatever mistake it has.

use std::fs;

use skeg_object::value;
use tempfile::TempDir;

use crate::server::{Server, skeg};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const VALUE: &str = "4815162342";

/// The fields of a Secret in YAML, each with a mistake around `VALUE`.
const MISTAKES: [&str; 10] = [
    "stringData: {pin: VALUE}",
    "stringData: VALUE",
    "stringData: pin:VALUE",
    "stringData: {pin:VALUE}",
    "stringData: {PIN=VALUE}",
    "stringData: {'pin:VALUE': 1}",
    "stringData: {pin: *VALUE}",
    "data: {pin: '%VALUE'}",
    "data: [VALUE]",
    "'pin:VALUE': a",
];

fn manifest(mistake: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\n{}\n",
        mistake.replace("VALUE", VALUE)
    )
}

#[test]
fn no_answer_or_audit_event_quotes_a_value() {
    let folder = TempDir::new().unwrap();
    let policy = folder.path().join("policy.yaml");
    let log = folder.path().join("audit.log");
    fs::write(
        &policy,
        "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}",
    )
    .unwrap();
    let mut server = Server::with(&[
        "--audit-policy-file",
        policy.to_str().unwrap(),
        "--audit-log-path",
        log.to_str().unwrap(),
    ]);
    let admin = server.admin();
    let create = admin.with("Content-Type", "application/yaml");
    let apply = admin.with("Content-Type", "application/apply-patch+yaml");
    for mistake in MISTAKES {
        for answer in [
            create.send("POST", &format!("{SECRETS}?dryRun=All"), manifest(mistake)),
            create.send(
                "POST",
                &format!("{SECRETS}?dryRun=All&fieldValidation=Strict"),
                manifest(mistake),
            ),
            apply.send(
                "PATCH",
                &format!("{SECRETS}/login?dryRun=All&fieldManager=a"),
                manifest(mistake),
            ),
        ] {
            let said = answer.text() + &answer.header("warning");
            assert!(
                said.contains("Failure") || said.contains("unknown field"),
                "{mistake}: {said}"
            );
            assert!(!said.contains(VALUE), "{mistake}: {said}");
        }
    }
    admin.create(SECRETS, value!({"metadata": {"name": "login"}}));
    let merge = admin.with("Content-Type", "application/merge-patch+json");
    let answer = merge.send(
        "PATCH",
        &format!("{SECRETS}/login"),
        format!(r#"{{"stringData": {{"pin": {VALUE}}}}}"#),
    );
    assert!(!answer.expect(422).to_string().contains(VALUE));

    server.stop(rustix::process::Signal::TERM);
    let events = fs::read_to_string(log).unwrap();
    assert!(
        events.contains("cannot unmarshal") && !events.contains(VALUE),
        "{events}"
    );
}

#[test]
fn check_does_not_quote_a_value() {
    let folder = TempDir::new().unwrap();
    let (unreadable, readable): (Vec<_>, Vec<_>) = MISTAKES
        .into_iter()
        .partition(|mistake| mistake.contains('*'));
    let split_by_a_comma = "stringData: {url: postgres://admin:first,VALUE@host}";
    for (mistakes, status) in [
        (unreadable, 2),
        ([readable, vec![split_by_a_comma]].concat(), 1),
    ] {
        let file = folder.path().join("secrets.yaml");
        fs::write(
            &file,
            mistakes
                .into_iter()
                .map(manifest)
                .collect::<Vec<_>>()
                .join("---\n"),
        )
        .unwrap();
        let done = skeg()
            .args(["check", "--offline", "-f"])
            .arg(&file)
            .output()
            .unwrap();
        let said = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        assert_eq!(done.status.code(), Some(status), "{said}");
        assert!(!said.contains(VALUE), "{said}");
    }
}
