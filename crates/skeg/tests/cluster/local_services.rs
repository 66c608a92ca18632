//! `--service`, which leads the calls for a Service to a process on this machine.

use std::fs;
use std::net::TcpListener;

use skeg_object::{Value, value};
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, holds};
use crate::server::{Server, up};
use crate::service::serve;

/// Answers as an admission webhook, a conversion webhook and an aggregated API would.
fn answer(path: &str, review: &Value) -> (u16, Value) {
    let request = &review["request"];
    let mut response = value!({"uid": (&request["uid"]), "result": {"status": "Success"}});
    if path.starts_with("/admit") {
        response.set("status", value!({"message": "not today"}));
    } else if path.starts_with("/convert") {
        let mut objects = request["objects"].items().to_vec();
        for object in &mut objects {
            object.set("apiVersion", &request["desiredAPIVersion"]);
        }
        response.set("convertedObjects", objects);
    } else {
        return (200, value!({"resources": [], "path": path}));
    }
    let mut answer = review.clone();
    answer.set("response", response);
    (200, answer)
}

/// The Service need not exist, and its callers have no `caBundle`.
fn client_config(path: &str) -> Value {
    value!({"service": {"namespace": "shop", "name": "hooks", "path": path}})
}

fn check_all_calls_arrive(flags: &[&str]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--service=shop/hooks={}", listener.local_addr().unwrap());
    let server = Server::whole(&[flags, &[&flag]].concat());
    let folder = server.data_dir().join("services");
    serve(
        listener,
        &folder.join("tls.crt"),
        &folder.join("tls.key"),
        answer,
    );
    let admin = server.admin();

    let rule = value!({
        "operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"],
    });
    let webhook = value!({
        "name": "a.example.com", "clientConfig": (client_config("/admit")), "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    admin.create(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        value!({"metadata": {"name": "a"}, "webhooks": [webhook]}),
    );
    let refusal = admin.send("POST", CONFIG_MAPS, r#"{"metadata": {"name": "a"}}"#);
    assert!(refusal.text().contains("not today"), "{}", refusal.text());

    let version = |name, storage| {
        let schema = value!({"openAPIV3Schema": {"type": "object"}});
        value!({"name": name, "served": true, "storage": storage, "schema": schema})
    };
    let webhook =
        value!({"clientConfig": (client_config("/convert")), "conversionReviewVersions": ["v1"]});
    let spec = value!({
        "group": "example.com", "scope": "Cluster", "names": {"kind": "Dial", "plural": "dials"},
        "versions": [(version("v1", true)), (version("v2", false))],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    admin.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        value!({"metadata": {"name": "dials.example.com"}, "spec": spec}),
    );
    let dial = r#"{"apiVersion": "example.com/v2", "kind": "Dial", "metadata": {"name": "a"}}"#;
    holds(|| admin.send("POST", "/apis/example.com/v2/dials", dial).code == 201).unwrap();

    let spec = value!({
        "group": "zoo.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "shop", "name": "hooks"},
    });
    admin.create(
        "/apis/apiregistration.k8s.io/v1/apiservices",
        value!({"metadata": {"name": "v1.zoo.example.com"}, "spec": spec}),
    );
    let cats = "/apis/zoo.example.com/v1/cats";
    holds(|| admin.get(cats).code == 200).unwrap();
    assert_eq!(admin.get(cats).expect(200)["path"], cats);
}

#[test]
fn webhooks_and_an_aggregated_api_reach_the_process_past_simulated_nodes() {
    check_all_calls_arrive(&["--nodes=1"]);
}

#[test]
fn a_sealed_copy_calls_its_local_services() {
    let folder = TempDir::new().unwrap();
    let dump = folder.path().join("dump.yaml");
    fs::write(
        &dump,
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
    )
    .unwrap();
    check_all_calls_arrive(&["--from", dump.to_str().unwrap()]);
}

#[test]
fn another_machine_is_refused_and_a_users_certificate_is_kept() {
    let data = TempDir::new().unwrap();
    let mut elsewhere = up(data.path(), &["--service=shop/hooks=192.0.2.1:443"]);
    let errors = String::from_utf8(elsewhere.output().unwrap().stderr).unwrap();
    assert!(errors.contains("must be a loopback one"), "{errors}");

    let own = TempDir::new().unwrap();
    let certificate = own.path().join("tls.crt");
    fs::write(&certificate, "mine").unwrap();
    let mut command = up(data.path(), &[]);
    command
        .env("SKEG_SERVICES", "shop/hooks=127.0.0.1:9443")
        .env("SKEG_SERVICE_CERT_DIR", own.path());
    let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(errors.contains("does not overwrite it"), "{errors}");
    assert_eq!(fs::read_to_string(certificate).unwrap(), "mine");
}
