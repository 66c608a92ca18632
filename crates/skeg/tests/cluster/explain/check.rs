//! `skeg check`, which tries manifests on a copy of a cluster or on an empty one.

use skeg_object::value;

use super::{Outcome, folder_with, run};
use crate::server::{Server, skeg};

#[test]
fn what_a_copy_cannot_know_is_no_finding() {
    let folder = folder_with(&[("operator.yaml", include_str!("operator.yaml"))]);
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
        live.findings().is_empty() && live.output.contains("Pods wait for Secret default/tls"),
        "{}",
        live.output
    );
}

#[test]
fn offline_every_problem_comes_with_its_line_however_the_file_was_saved() {
    let manifests = include_str!("manifests.yaml");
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

#[test]
fn a_change_is_warned_of_what_its_service_or_ingress_would_name_in_vain() {
    let ingress = |more: &str| {
        format!(
            "---\n{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: front}}, spec: {{{more}
              defaultBackend: {{service: {{name: web, port: {{number: 80}}}}}}}}}}\n"
        )
    };
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: web},
        spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}";
    let change = ingress("ingressClassName: typo, tls: [{secretName: absent}],") + service;
    let folder = folder_with(&[
        ("dump.yaml", include_str!("latent.yaml")),
        ("ingress.yaml", &ingress("")),
        ("change.yaml", &change),
    ]);
    let words = "check --from dump.yaml --from ingress.yaml -f change.yaml";
    let output = run(folder.path(), words).output;
    for cause in [
        "It names the IngressClass typo, which does not exist.",
        "It names the Secret default/absent, which does not exist.",
        "Its targetPort 8080 is not among the ports that its pods declare.",
    ] {
        assert!(output.contains(cause), "{output}");
    }
}

#[test]
fn a_claim_that_the_base_had_is_taken_to_hold_data() {
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let folder = folder_with(&[("old.yaml", claim), ("new.yaml", "")]);
    let words = "check --offline --base old.yaml -f new.yaml -o json";
    assert_eq!(run(folder.path(), words).findings(), ["data-loss data"]);
}

#[test]
fn a_manifest_that_is_indented_and_broken_is_not_taken_for_other_yaml() {
    let folder = folder_with(&[
        (
            "a.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        ),
        ("values.yaml", "extra:\n  apiVersion: v1\n"),
        (
            "b.yaml",
            "  apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: b\n",
        ),
    ]);
    let outcome = run(folder.path(), "check --offline -f .");
    assert_eq!(outcome.stderr, "skeg: ./b.yaml:3: unclosed bracket '{'\n");
}

#[test]
fn a_bad_label_is_found_at_its_own_line() {
    let manifest = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: a\n  labels:\n    a: b
    example.com/team: two words\n";
    let folder = folder_with(&[("a.yaml", manifest)]);
    let findings = run(folder.path(), "check --offline -f a.yaml -o json").findings();
    assert_eq!(findings, ["invalid-field a:7"]);
}
