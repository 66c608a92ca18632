//! `skeg rehearse`, which runs a command against a sealed copy of a cluster.

use std::net::TcpListener;

use skeg_object::{Value, value};
use tempfile::TempDir;

use super::{DUMP, Outcome, folder_with, run};
use crate::client::{CONFIG_MAPS, holds};
use crate::commands::assert_refused;
use crate::server::{Server, skeg, up};

#[test]
fn a_copy_of_a_partial_dump_is_at_rest() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let report = run(folder.path(), "rehearse --from dump.yaml -- true");
    assert!(
        report
            .output
            .starts_with("The command changed nothing in the copy.\n")
            && report
                .output
                .ends_with("\nNo findings. This verdict is partial.\n"),
        "{}",
        report.output
    );

    let server = Server::whole(&["--from", folder.path().join("dump.yaml").to_str().unwrap()]);
    let admin = server.admin();
    let pods = "/api/v1/namespaces/shop/pods";
    let states = || {
        let state = |pod: &Value| format!("{} {}", pod.name(), pod["status"]["phase"].text());
        admin.get(pods).expect(200)["items"]
            .items()
            .iter()
            .map(state)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let copied = "agent-a Running, db-0 Running, gated Pending, once-1 Running, picky Pending, \
                  web-abc-1 Running";
    assert_eq!(states(), copied);
    admin
        .send("DELETE", &format!("{pods}/web-abc-1"), "")
        .expect(200);
    holds(|| {
        states() != copied && states().ends_with("Running") && !states().contains("web-abc-1 ")
    })
    .unwrap();
    admin.send("DELETE", "/api/v1/nodes/c", "").expect(200);
    holds(|| !states().contains("once-1")).unwrap();
    assert!(!server.data_dir().join("store.redb").exists());
}

#[test]
fn a_copy_opens_no_connection_whatever_its_objects_or_flags_say() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dump = folder.path().join("dump.yaml");
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = Server::whole(&["--from", dump.to_str().unwrap()]);
    let admin = server.admin();
    let webhook = value!({
        "name": "a.example.com",
        "clientConfig": {"url": (&*url)},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "rules": [{
            "operations": ["*"],
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["configmaps"],
        }],
    });
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    admin.create(
        path,
        value!({"metadata": {"name": "a"}, "webhooks": [webhook]}),
    );
    let answer = admin.send("POST", CONFIG_MAPS, r#"{"metadata": {"name": "a"}}"#);
    assert!(answer.code == 201 && answer.header("Warning").contains("skipped the webhook"));

    let version = |name, storage| {
        value!({
            "name": name,
            "served": true,
            "storage": storage,
            "schema": {"openAPIV3Schema": {"type": "object"}},
        })
    };
    let conversion = value!({
        "strategy": "Webhook",
        "webhook": {"clientConfig": {"url": (&*url)}, "conversionReviewVersions": ["v1"]},
    });
    let spec = value!({
        "group": "example.com", "scope": "Cluster", "names": {"kind": "Dial", "plural": "dials"},
        "versions": [(version("v1", true)), (version("v2", false))], "conversion": conversion,
    });
    admin.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        value!({"metadata": {"name": "dials.example.com"}, "spec": spec}),
    );
    let dial = r#"{"apiVersion": "example.com/v2", "kind": "Dial", "metadata": {"name": "a"}}"#;
    holds(|| {
        admin
            .send("POST", "/apis/example.com/v2/dials", dial)
            .text()
            .contains("opens no connection")
    })
    .unwrap();
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let data = TempDir::new().unwrap();
    for (flag, more) in [
        ("--etcd-servers", "--v=0"),
        ("--oidc-issuer-url", "--oidc-client-id=a"),
    ] {
        assert_refused(
            up(
                data.path(),
                &["--from", dump.to_str().unwrap(), flag, &url, more],
            ),
            data.path(),
            flag,
        );
    }
}

#[test]
fn a_rehearsed_command_can_find_only_the_copy() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let mut command = skeg();
    command
        .current_dir(folder.path())
        .env("HELM_KUBEAPISERVER", "https://real")
        .env("KUBECONFIG", "/real");
    let outcome = Outcome::of(command.args([
        "rehearse",
        "--from=dump.yaml",
        "-o=json",
        "--",
        "sh",
        "-c",
        "env; exit 3",
    ]));
    assert_eq!(outcome.findings(), ["command-failed sh"]);
    assert!(
        outcome.stderr.contains("KUBECONFIG=") && !outcome.stderr.contains("/real\n"),
        "{}",
        outcome.stderr
    );
    let slow = run(
        folder.path(),
        "rehearse --from=dump.yaml --timeout=10ms -o=json -- sleep 100",
    );
    assert_eq!(slow.findings(), ["command-failed sleep"]);
}
