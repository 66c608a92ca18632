//! `skeg why`, `check`, `doctor` and `rehearse` on dumps and on Skeg. `cargo xtask e2e explain`
//! sets them beside upstream.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use skeg_object::{Value, json, value};
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, holds};
use crate::commands::assert_refused;
use crate::server::{Server, skeg, up};

/// A partial dump from Kubernetes 1.24. It has a pod that crashes, a running Job and a CronJob that
/// is due, and no ReplicaSet or ControllerRevision.
const DUMP: &str = include_str!("explain/dump.yaml");

struct Outcome {
    status: i32,
    output: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        let [output, stderr] =
            [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: done.status.code().unwrap(),
            output,
            stderr,
        }
    }

    /// Each finding as its code and the name of its object, with the line if it has one.
    #[track_caller]
    fn findings(&self) -> Vec<String> {
        let report = json::parse(self.output.as_bytes()).expect(&self.stderr);
        assert_eq!(
            self.status,
            i32::from(!report["findings"].items().is_empty())
        );
        let show = |it: &Value| {
            let line = it["place"]["line"]
                .as_int()
                .map(|line| format!(":{line}"))
                .unwrap_or_default();
            format!(
                "{} {}{line}",
                it["code"].text(),
                it["object"]["name"].text()
            )
        };
        report["findings"].items().iter().map(show).collect()
    }
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files.iter() {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn run(folder: &Path, words: &str) -> Outcome {
    Outcome::of(skeg().current_dir(folder).args(words.split(' ')))
}

#[test]
fn why_follows_an_object_of_a_dump_to_its_cause() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    for (target, expected, words) in [
        (
            "deploy/web",
            "pod-not-ready web-abc-1",
            "exits with 3, and has been restarted 7 times",
        ),
        (
            "Service/web",
            "no-endpoints web, pod-not-ready web-abc-1",
            "It selects 1 pod, and none is ready",
        ),
        (
            "po/picky",
            "pod-unschedulable picky",
            "take disk=ssd out of its nodeSelector, or give that node this label",
        ),
        (
            "pod/gated",
            "pod-waiting gated",
            "scheduling gates example.com/quota",
        ),
        (
            "pvc/data",
            "claim-unbound data",
            "The volume small: it is too small",
        ),
        (
            "pvc/leaving",
            "deletion-stuck leaving",
            "It waits for its users: Pod shop/db-0",
        ),
        (
            "statefulsets.apps/db",
            "budget-blocks-drain db",
            "It holds db-0 on a",
        ),
        (
            "node/a",
            "budget-blocks-drain db, nowhere-to-go db-0",
            "needs 1 of its 1 pod",
        ),
        ("ds/agent", "", "Nothing is wrong"),
    ] {
        let outcome = run(
            folder.path(),
            &format!("why --from dump.yaml -n shop -o json {target}"),
        );
        assert_eq!(outcome.findings().join(", "), expected, "{target}");
        assert!(
            outcome.output.contains(words) && outcome.output.contains(r#""partial":true"#),
            "{}",
            outcome.output
        );
    }
}

#[test]
fn pods_that_fit_elsewhere_one_by_one_but_not_together_are_named() {
    let node = |name| {
        value!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name},
            "status": {"allocatable": {"cpu": "3", "pods": "9"}},
        })
    };
    let pod = |name| {
        let owner = value!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": name,
            "uid": name,
            "controller": true,
        });
        let spec = value!({
            "nodeName": "a",
            "containers": [{"name": "a", "resources": {"requests": {"cpu": "2"}}}],
        });
        value!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": spec,
        })
    };
    let folder = folder_with(&[(
        "dump.json",
        &format!(
            "{}{}{}{}",
            node("a"),
            node("b"),
            pod("first"),
            pod("second")
        ),
    )]);
    assert_eq!(
        run(folder.path(), "why --from dump.json -o json node/a").findings(),
        ["nowhere-to-go second"]
    );
}

#[test]
fn what_a_copy_cannot_know_is_no_finding() {
    let folder = folder_with(&[("operator.yaml", include_str!("explain/operator.yaml"))]);
    let offline = run(folder.path(), "check --offline -o json -f operator.yaml");
    assert!(
        offline.findings().is_empty() && offline.output.contains("ranges are not known"),
        "{}",
        offline.output
    );
    let server = Server::whole(&["--nodes", "1"]);
    let live = Outcome::of(
        skeg()
            .current_dir(folder.path())
            .env("KUBECONFIG", server.kubeconfig())
            .args(["check", "-o=json", "-f=operator.yaml"]),
    );
    assert!(
        live.findings().is_empty() && live.output.contains(r#"Pods wait for secret \"tls\""#),
        "{}",
        live.output
    );
}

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
        "The Deployment web could not be copied: odd.yaml:9: json: cannot unmarshal string into Go struct field",
        "The Teapot pot could not be copied: odd.yaml:10: no definition serves it",
    ] {
        assert!(output.contains(sentence), "{output}");
    }
}

#[test]
fn a_copy_of_a_partial_dump_is_at_rest() {
    let folder = folder_with(&[("dump.yaml", DUMP)]);
    let report = run(folder.path(), "rehearse --from dump.yaml -- true");
    assert!(
        report
            .output
            .starts_with("The command changed nothing.\nNo findings. This verdict is partial:"),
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
    let copied = "agent-a Running, db-0 Running, gated Pending, once-1 Running, picky Pending, web-abc-1 Running";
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

#[test]
fn what_cannot_run_ends_with_2_and_one_line() {
    let folder = folder_with(&[
        ("dump.yaml", DUMP),
        ("broken.yaml", "a: b\n---\nc: d\n  e: f\n"),
        ("empty.yaml", "---\n"),
    ]);
    for (words, cause) in [
        (
            "doctor --from broken.yaml",
            "broken.yaml:1: this is no Kubernetes object",
        ),
        ("doctor --from empty.yaml", "there is no object in it"),
        ("doctor --from absent", "absent: No such file"),
        (
            "doctor --kubeconfig absent",
            "cannot use the kubeconfig absent",
        ),
        (
            "check --offline -f empty.yaml",
            "there is no object to check",
        ),
        (
            "why --from dump.yaml pod/db-0",
            "There is one in shop: add -n shop",
        ),
        ("why --from dump.yaml db-0", "is not KIND/NAME"),
        ("why --from dump.yaml teapot/a", "has no kind \"teapot\""),
        (
            "rehearse --from dump.yaml -- kubectl --context=real get pods",
            "--context in the command",
        ),
        (
            "rehearse --from dump.yaml -- no-such-program",
            "cannot run \"no-such-program\"",
        ),
    ] {
        let Outcome { status, stderr, .. } = run(folder.path(), words);
        assert!(
            status == 2 && stderr.lines().count() == 1 && stderr.contains(cause),
            "{words}: {stderr}"
        );
    }
}

#[test]
fn offline_every_problem_comes_with_its_line_however_the_file_was_saved() {
    let manifests = include_str!("explain/manifests.yaml");
    let windows = format!(
        "\u{feff}---\r\n{}",
        manifests.split_once('\n').unwrap().1.replace('\n', "\r\n")
    );
    let folder = folder_with(&[("clean.yaml", manifests), ("windows.yaml", &windows)]);
    for file in ["clean.yaml", "windows.yaml"] {
        let outcome = run(folder.path(), &format!("check --offline -o json -f {file}"));
        let expected = [
            "unknown-field web:11",
            "invalid-field web:14",
            "removed-api old:16",
            "missing-kind thing:21",
            "invalid-field token:27",
            "invalid-field typed:32",
            "budget-blocks-drain all:46",
        ];
        assert_eq!(outcome.findings()[..expected.len()], expected);
        assert!(outcome.findings()[expected.len()].starts_with("returns-after-drain everywhere-"));
        assert!(
            outcome.output.contains("Use networking.k8s.io/v1")
                && !outcome.output.contains("hunter2"),
            "{}",
            outcome.output
        );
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
fn aliases_are_bounded_across_documents_and_files() {
    let level = |number: usize| {
        let item = number
            .checked_sub(1)
            .map_or("x".to_owned(), |below| format!("*l{below}"));
        format!("  l{number}: &l{number} [{}]\n", vec![item; 10].join(", "))
    };
    let levels: String = (0..5).map(level).collect();
    let bomb =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\nextra:\n{levels}---\n");
    let folder = folder_with(&[("one.yaml", &bomb), ("many.yaml", &bomb.repeat(10))]);
    assert_eq!(
        run(folder.path(), "check --offline -o json -f one.yaml").findings(),
        ["unknown-field a:4"]
    );
    for words in [
        "check --offline -f many.yaml".to_owned(),
        format!("check --offline{}", " -f one.yaml".repeat(10)),
        format!("doctor{}", " --from one.yaml".repeat(10)),
    ] {
        let outcome = run(folder.path(), &words);
        assert!(
            outcome.status == 2 && outcome.stderr.contains("excessive aliasing"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_workload_that_is_too_large_for_a_copy_makes_the_verdict_partial() {
    let workload = |(kind, name, spec): (&str, &str, &str)| {
        let (version, restarts) = if kind == "Job" {
            ("batch/v1", "Never")
        } else {
            ("apps/v1", "Always")
        };
        let selector = if kind == "Job" {
            String::new()
        } else {
            format!("selector: {{matchLabels: {{app: {name}}}}},")
        };
        let pod = format!("{{restartPolicy: {restarts}, containers: [{{name: app, image: app}}]}}");
        format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, \
             spec: {{{spec}, {selector} template: {{metadata: {{labels: {{app: {name}}}}}, spec: {pod}}}}}}}\n---\n"
        )
    };
    let workloads = [
        ("Deployment", "web", "replicas: 2000000000"),
        (
            "StatefulSet",
            "db",
            "replicas: 2000000000, podManagementPolicy: Parallel",
        ),
        (
            "Job",
            "batch",
            "completions: 2000000000, parallelism: 2000000000",
        ),
        (
            "Job",
            "indexed",
            "completions: 2000000000, parallelism: 100000, completionMode: Indexed",
        ),
    ];
    let folder = folder_with(&[("huge.yaml", &workloads.map(workload).concat())]);
    let outcome = run(folder.path(), "check --offline -o json -f huge.yaml");
    assert!(
        outcome
            .findings()
            .iter()
            .all(|finding| finding.starts_with("api-warning")),
        "{}",
        outcome.output
    );
    for curtailed in [
        "ReplicaSet default/web-",
        "StatefulSet default/db",
        "Job default/batch",
        "Job default/indexed",
    ] {
        assert!(
            outcome.output.contains(curtailed),
            "{curtailed}: {}",
            outcome.output
        );
    }
    assert!(
        !outcome.output.contains("still changing"),
        "{}",
        outcome.output
    );
}

#[test]
fn a_refusal_is_classified_by_its_cause_and_not_by_its_words() {
    let manifests = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: unfinished}
spec:
  validations: [{expression: 'true'}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: none}
spec: {hard: {pods: '0'}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: web}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: not_immutable}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, immutable: true}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen}, immutable: true, data: {a: b}}
";
    let folder = folder_with(&[("all.yaml", manifests)]);
    assert_eq!(
        run(folder.path(), "check --offline -o json -f all.yaml").findings(),
        [
            "invalid-field unfinished:5",
            "invalid-field not_immutable:19",
            "immutable-field frozen:23",
            "quota-exceeded once:17"
        ]
    );
}

#[test]
fn a_workload_with_large_pods_gets_only_some_of_them() {
    let manifest = value!({
        "apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "large"},
        "spec": {
            "replicas": 4000,
            "template": {
                "metadata": {"labels": {"app": "large"}},
                "spec": {
                    "containers": [{"name": "app", "image": "app", "args": [("x".repeat(1 << 20))]}],
                },
            },
        },
    });
    let folder = folder_with(&[("large.json", &manifest.to_string())]);
    let output = run(
        folder.path(),
        "check --offline --server-side -o json -f large.json",
    )
    .output;
    assert!(
        output.contains("not all those of ReplicationController default/large"),
        "{output}"
    );
    assert!(!output.contains("still changing"), "{output}");
}
