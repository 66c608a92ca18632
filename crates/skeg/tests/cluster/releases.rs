//! Which Kubernetes a cluster is: `--kubernetes-version`, the flags that shape a release, and the
//! upgrade of a data folder.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;
use skeg_object::{Value, value};
use tempfile::tempdir;

use crate::client::{CONFIG_MAPS, Client};
use crate::server::{Server, first_line, signal, skeg, up};
use crate::snapshots::{format_1, snapshot, unpack};

const VERSION: &str = "--kubernetes-version";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn version_of(client: &Client) -> String {
    let version = client.get("/version").expect(200);
    format!("{}.{}", version["major"].text(), version["minor"].text())
}

#[test]
fn each_version_has_its_own_resources_and_fields() {
    let policies = "/apis/admissionregistration.k8s.io/v1/mutatingadmissionpolicies";
    let pod = value!({
        "metadata": {"name": "a"},
        "spec": {"containers": [{"name": "a", "image": "a"}], "workloadRef": {"name": "a", "podGroup": "a"}},
    });
    for (version, policies_code, pod_code) in [
        ("1.34", 404, 400),
        ("1.35", 404, 201),
        ("1.36", 200, 400),
        ("1.37", 200, 400),
    ] {
        let server = Server::with(&[
            VERSION,
            version,
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let admin = server.admin();
        assert_eq!(version_of(&admin), version);
        assert_eq!(admin.get(policies).code, policies_code, "{version}");
        let strictly = format!("{PODS}?fieldValidation=Strict");
        assert_eq!(
            admin.send("POST", &strictly, pod.to_string()).code,
            pod_code,
            "{version}"
        );
    }
}

#[test]
fn clusters_of_different_versions_run_in_one_process() {
    let clusters =
        ["1.34", "1.37"].map(|version| skeg::Cluster::with_flags([VERSION, version]).unwrap());
    let versions = clusters.each_ref().map(|cluster| {
        version_of(&Client::new(
            cluster.kubeconfig(),
            Some(cluster.kubeconfig()),
        ))
    });
    assert_eq!(versions, ["1.34", "1.37"]);
}

#[test]
fn the_environment_can_name_the_version() {
    let mut command = skeg();
    command.args(["apiserver", "--version"]);
    let output = command
        .env("SKEG_KUBERNETES_VERSION", "1.36")
        .output()
        .unwrap();
    assert!(output.stdout.starts_with(b"Kubernetes v1.36.8+skeg"));
}

#[test]
fn the_environment_does_not_change_an_existing_cluster() {
    let mut server = Server::with(&[VERSION, "1.35"]);
    server.stop(Signal::TERM);
    for value in ["1.34", "1.36", ""] {
        let mut command = up(server.data_dir(), &["--api-only"]);
        command.env("SKEG_KUBERNETES_VERSION", value);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        assert!(first_line(&mut child).starts_with("export "), "{value}");
        assert_eq!(version_of(&server.admin()), "1.35");
        signal(&mut child, Signal::TERM);
    }
}

#[test]
fn a_bad_version_in_the_environment_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = up(folder.path(), &[]);
    let output = command
        .env("SKEG_KUBERNETES_VERSION", "2.0")
        .output()
        .unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        error.contains("SKEG_KUBERNETES_VERSION: ") && error.contains("1.34"),
        "{error}"
    );
}

#[test]
fn an_upgrade_can_be_undone_while_it_emulates_the_older_version() {
    let mut server = Server::with(&[VERSION, "1.36"]);
    let trial = [VERSION, "1.37", "--emulated-version=1.36"];
    server.restart_with(&trial).unwrap();
    assert_eq!(version_of(&server.admin()), "1.37");
    server.restart_with(&[VERSION, "1.35"]).unwrap_err();
    server.restart_with(&[VERSION, "1.36"]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.36");
}

#[test]
fn flags_that_make_no_release_are_refused_before_a_folder_is_made() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("data");
    for (flags, reason) in [
        ("--kubernetes-version=1.33", "1.34, 1.35, 1.36, 1.37"),
        (
            "--kubernetes-version=1.35 --emulated-version=1.36",
            "cannot emulate the later version",
        ),
        ("--feature-gates=Nonsense=true", "unrecognized feature gate"),
        (
            "--feature-gates=SidecarContainers",
            "must be NAME=true or NAME=false",
        ),
        (
            "--kubernetes-version=1.34 --feature-gates=SidecarContainers=false",
            "locked to true",
        ),
        ("--runtime-config=apps/v1=false", "always serves apps/v1/"),
        (
            "--runtime-config=batch/v1/cronjobs=false",
            "always serves batch/v1/cronjobs",
        ),
        ("--runtime-config=api/all=false", "always serves v1/"),
        ("--runtime-config=resource.k8s.io/v1beta9", "has no API"),
    ] {
        let output = up(&folder, &Vec::from_iter(flags.split(' ')))
            .output()
            .unwrap();
        let refusal = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && refusal.contains(reason),
            "{flags}: {refusal}"
        );
        assert!(!folder.exists(), "{flags}");
    }
}

#[test]
fn a_beta_api_needs_its_gate_and_its_runtime_config_and_leaves_no_api_service_behind() {
    let gate = "--feature-gates=kube:ClusterTrustBundle=True";
    let api = "--runtime-config=certificates.k8s.io/v1beta1";
    let mut server = Server::with(&[VERSION, "1.34"]);
    for (flags, code) in [
        (&[gate][..], 404),
        (&[api], 404),
        (&[gate, api], 200),
        (&[], 404),
    ] {
        server
            .restart_with(&[&["--api-only"], flags].concat())
            .unwrap();
        for path in [
            "/apis/certificates.k8s.io/v1beta1/clustertrustbundles",
            "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.certificates.k8s.io",
        ] {
            assert_eq!(server.admin().get(path).code, code, "{flags:?} {path}");
        }
    }
}

#[test]
fn beta_gates_of_the_server_can_be_switched_off() {
    for is_on in [true, false] {
        let gates = [
            "APIResponseCompression",
            "OpenAPIEnums",
            "StorageVersionHash",
            "WatchList",
        ];
        let gates = gates.map(|gate| format!("{gate}={is_on}")).join(",");
        let server = Server::with(&["--feature-gates", &gates]);
        let admin = server.admin();
        let openapi = "/openapi/v3/api/v1";
        let zipped = admin.with("Accept-Encoding", "gzip").get(openapi);
        let watch_list = format!(
            "{PODS}?watch=1&timeoutSeconds=1&sendInitialEvents=1&resourceVersionMatch=NotOlderThan"
        );
        let effects = [
            zipped.header("content-encoding") == "gzip",
            admin.get(openapi).text().contains(r#""enum":["#),
            admin.get("/api/v1").text().contains("storageVersionHash"),
            admin.get(&watch_list).code == 200,
        ];
        assert_eq!(effects, [is_on; 4]);
    }
}

#[test]
fn a_data_folder_stays_its_version_and_is_upgraded_one_version_at_a_time() {
    let mut server = Server::with(&[VERSION, "1.35"]);
    let kept = server
        .admin()
        .create(CONFIG_MAPS, value!({"metadata": {"name": "kept"}}));
    server.restart_with(&[]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.35");

    let refusal = server.restart_with(&[VERSION, "1.37"]).unwrap_err();
    assert!(
        refusal.contains("cannot skip") && refusal.contains("as 1.36"),
        "{refusal}"
    );
    let refusal = server.restart_with(&[VERSION, "1.34"]).unwrap_err();
    assert!(
        refusal.contains("is Kubernetes 1.35") && refusal.contains("restore a snapshot"),
        "{refusal}"
    );

    // A start that fails upgrades nothing.
    let unfit = "--feature-gates=RemoteRequestHeaderUID=false";
    let flags = [
        VERSION,
        "1.36",
        unfit,
        "--requestheader-uid-headers=X-Remote-Uid",
    ];
    let refusal = server.restart_with(&flags).unwrap_err();
    assert!(refusal.contains("needs the feature gate"), "{refusal}");
    server.restart_with(&[]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.35");

    server.restart_with(&[VERSION, "1.36"]).unwrap();
    server.restart_with(&[]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.36");
    assert_eq!(
        server
            .admin()
            .get(&format!("{CONFIG_MAPS}/kept"))
            .expect(200),
        kept
    );
}

#[test]
fn a_snapshot_brings_back_its_version() {
    let mut server = Server::with(&[VERSION, "1.35"]);
    let folder = tempdir().unwrap();
    let file = folder.path().join("backup");
    snapshot("save", &file, server.data_dir(), &[]).unwrap();
    server.restart_with(&[VERSION, "1.36"]).unwrap();
    server.stop(Signal::KILL);
    snapshot("restore", &file, server.data_dir(), &["--replace"]).unwrap();
    server.restart_with(&[]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.35");
}

#[test]
fn an_upgrade_converts_objects_to_the_new_storage_version() {
    let flags = [
        VERSION,
        "1.35",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1",
    ];
    let bindings = |version| {
        format!("/apis/admissionregistration.k8s.io/{version}/mutatingadmissionpolicybindings")
    };
    let mut server = Server::with(&flags);
    let binding = value!({"metadata": {"name": "a"}, "spec": {"policyName": "a"}});
    let before = server.admin().create(&bindings("v1beta1"), binding);
    server.restart_with(&[VERSION, "1.36"]).unwrap();
    let after = server.admin().get(&(bindings("v1") + "/a")).expect(200);
    assert_eq!(
        (after.uid(), &after["spec"]),
        (before.uid(), &before["spec"])
    );
    let stored = server.admin().get("/snapshot").text();
    let opening = r#"{"kind":"MutatingAdmissionPolicyBinding","apiVersion":"admissionregistration.k8s.io/v1","#;
    assert!(stored.contains(opening));
}

#[test]
fn an_upgrade_that_would_drop_a_field_is_refused_and_changes_nothing() {
    let flags = [
        "--feature-gates=GenericWorkload=true",
        "--disable-admission-plugins=ServiceAccount",
    ];
    let mut server = Server::with(&[&flags[..], &[VERSION, "1.35"]].concat());
    let pod = value!({
        "metadata": {"name": "a"},
        "spec": {"containers": [{"name": "a", "image": "a"}], "workloadRef": {"name": "a", "podGroup": "a"}},
    });
    let pod = server.admin().create(PODS, pod);
    let refusal = server.restart_with(&[VERSION, "1.36"]).unwrap_err();
    assert!(
        refusal.contains(r#""/registry/pods/default/a" would lose spec.workloadRef"#),
        "{refusal}"
    );
    server.restart_with(&["--api-only"]).unwrap();
    assert_eq!(version_of(&server.admin()), "1.35");
    assert_eq!(server.admin().get(&format!("{PODS}/a")).expect(200), pod);
}

#[test]
fn a_data_file_of_format_1_is_1_34_and_is_upgraded_whole() {
    let keys = format_1("encryption.yaml");
    let flags = [
        "--api-only",
        "--encryption-provider-config",
        keys.to_str().unwrap(),
    ];
    let mut server = Server::start();
    server.stop(Signal::TERM);
    fs::remove_file(server.data_dir().join("store.redb")).unwrap();
    unpack("store.redb", server.data_dir());
    let objects = |server: &Server| -> [Value; 3] {
        [
            "/api/v1/namespaces/default/configmaps/greeting",
            "/api/v1/namespaces/default/secrets/password",
            "/apis/example.com/v1/widgets/small",
        ]
        .map(|path| server.admin().get(path).expect(200))
    };

    server.restart_with(&flags).unwrap();
    assert_eq!(version_of(&server.admin()), "1.34");
    let before = objects(&server);
    for version in ["1.35", "1.36", "1.37"] {
        server
            .restart_with(&[&flags[..], &[VERSION, version]].concat())
            .unwrap();
        assert_eq!(version_of(&server.admin()), version);
        assert_eq!(objects(&server), before, "{version}");
    }
}

#[test]
fn statusz_and_flagz_say_what_a_server_is_from_1_36() {
    assert_eq!(
        Server::with(&[VERSION, "1.35"])
            .admin()
            .get("/statusz")
            .code,
        404
    );
    let server = Server::with(&[VERSION, "1.37", "--emulated-version=kube=1.36"]);
    let status = server.admin().get("/statusz").text();
    assert!(
        status.contains("Binary version: 1.37.2\nEmulation version: 1.36\n"),
        "{status}"
    );
    let flags = server.admin().get("/flagz").text();
    assert!(flags.contains("\nemulated-version kube=1.36\n"), "{flags}");
}
