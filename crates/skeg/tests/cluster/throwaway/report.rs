//! `--rbac-report`.

use std::fs;

use skeg_object::value;
use skeg_schema::yaml;
use tempfile::NamedTempFile;

use super::{Run, named};
use crate::client::{CONFIG_MAPS, Client, holds};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ACCOUNT: &str = "system:serviceaccount:default:operator";

fn operate(operator: &Client) {
    holds(|| operator.get("/api/v1/nodes").code == 200).unwrap();
    holds(|| {
        operator
            .send("POST", CONFIG_MAPS, named("a").to_string())
            .code
            == 201
    })
    .unwrap();
    operator.get("/version").expect(200);
    // It reads neither Secrets nor pods, but must be allowed to in order to grant that.
    let rule = value!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]});
    let role = value!({"metadata": {"name": "helper"}, "rules": [rule]});
    operator.create(&format!("{RBAC}/namespaces/default/roles"), role);
    let binding = value!({
        "metadata": {"name": "helper"}, "subjects": [{"kind": "User", "name": "helper"}],
        "roleRef": {"kind": "ClusterRole", "name": "system:heapster"},
    });
    operator.create(&format!("{RBAC}/namespaces/default/rolebindings"), binding);
    for _ in 0..3 {
        operator.merge(&format!("{CONFIG_MAPS}/a"), value!({"data": {"a": "b"}}));
    }
}

#[test]
fn the_written_roles_suffice_and_grant_no_more() {
    let file = NamedTempFile::new().unwrap();
    let run = Run::start(&["--api-only", "--rbac-report", file.path().to_str().unwrap()]);
    let rule = value!({
        "apiGroups": [""], "resources": ["configmaps", "nodes"], "verbs": ["create", "list", "patch"],
    });
    let to_grant =
        value!({"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    let role = value!({"metadata": {"name": "wide"}, "rules": [rule, to_grant]});
    run.tester().create(&format!("{RBAC}/clusterroles"), role);
    let binding = value!({
        "metadata": {"name": "wide"}, "roleRef": {"kind": "ClusterRole", "name": "wide"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "operator"}],
    });
    run.tester()
        .create(&format!("{RBAC}/clusterrolebindings"), binding);
    operate(&run.operator().with("Impersonate-User", ACCOUNT));
    let printed = run.finish(0);
    for remark in [
        "did not need this of the ClusterRole wide: list on configmaps.",
        "did not need this of the ClusterRole wide: create, patch on nodes.",
        "changed nothing in 2 of 3 writes: patch configmaps.",
    ] {
        assert!(
            printed.contains(&format!("{ACCOUNT} {remark}")),
            "{printed}"
        );
    }
    assert!(!printed.contains("hot loop"), "{printed}");

    let run = Run::start(&["--api-only"]);
    let report = fs::read_to_string(&file).unwrap();
    for document in report.split("---\n").skip(1) {
        let object = yaml::parse(document.as_bytes()).unwrap();
        let plural = format!("{}s", object["kind"].text().to_lowercase());
        let path = match object.namespace() {
            "" => format!("{RBAC}/{plural}"),
            namespace => format!("{RBAC}/namespaces/{namespace}/{plural}"),
        };
        run.tester().create(&path, object);
    }
    let operator = run.operator().with("Impersonate-User", ACCOUNT);
    operate(&operator);
    assert_eq!(operator.get(CONFIG_MAPS).code, 403);
    let elsewhere = "/api/v1/namespaces/kube-system/configmaps";
    assert_eq!(
        operator
            .send("POST", elsewhere, named("a").to_string())
            .code,
        403
    );
}

#[test]
fn a_hot_loop_in_a_fork_is_named() {
    let file = NamedTempFile::new().unwrap();
    let run = Run::start(&["--api-only", "--rbac-report", file.path().to_str().unwrap()]);
    let fork = run.tester().send("POST", "/skeg/v1/fork", "").expect(200);
    let kubeconfig = fork["kubeconfig"].text().as_ref();
    let operator = Client::new(kubeconfig, Some(kubeconfig));
    operator.create(CONFIG_MAPS, named("a"));
    for round in 0..100 {
        let patch = value!({"data": {"round": (round.to_string())}});
        operator.merge(&format!("{CONFIG_MAPS}/a"), patch);
    }
    let printed = run.finish(0);
    assert!(
        printed.contains("skeg-admin is in a hot loop: patch configmaps default/a"),
        "{printed}"
    );
}
