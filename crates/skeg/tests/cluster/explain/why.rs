//! `skeg why`, which follows one object to the cause of its trouble.

use skeg_object::value;

use super::{DUMP, folder_with, run};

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
fn why_explains_routes_autoscalers_and_custom_resources() {
    let folder = folder_with(&[("front.yaml", include_str!("front.yaml"))]);
    for (targets, expected, words) in [
        ("svc/unserved", "no-address unserved", "example.com/absent"),
        ("ingress/sound", "", "Nothing is wrong"),
        (
            "ingress/dangling",
            "route-broken dangling, route-broken dangling, no-address dangling",
            "the port 8080 of the Service default/unserved, which has only 80",
        ),
        (
            "httproute/unwelcome",
            "route-broken unwelcome",
            "Accepted is False (NotAllowedByListeners)",
        ),
        (
            "hpa blind aimless",
            "autoscaler-inactive blind, autoscaler-inactive aimless",
            "missing request for cpu",
        ),
        (
            "database/ready database/refused",
            "condition-failed refused",
            "the vault said no",
        ),
        (
            "database/silent",
            "",
            "Nothing tells whether Database default/silent does its job",
        ),
    ] {
        let outcome = run(
            folder.path(),
            &format!("why --from front.yaml -o json {targets}"),
        );
        assert_eq!(outcome.findings().join(", "), expected, "{targets}");
        assert!(outcome.output.contains(words), "{}", outcome.output);
    }
}

#[test]
fn what_only_looks_healthy_is_not_vouched_for() {
    let now = skeg_object::Time::now();
    let dump = format!(
        "--- {{apiVersion: v1, kind: Node, metadata: {{name: full}},
          status: {{conditions: [{{type: Ready, status: 'True'}}, {{type: DiskPressure, status: 'True'}}]}}}}
--- {{apiVersion: v1, kind: Node, metadata: {{name: well}}, status: {{conditions: [{{type: Ready, status: 'True'}}]}}}}
--- {{apiVersion: v1, kind: Pod, metadata: {{name: hungry}}, spec: {{nodeName: well, containers: [{{name: a, image: a}}]}},
          status: {{phase: Running, conditions: [{{type: Ready, status: 'True'}}], containerStatuses: [{{name: a, ready: true,
          restartCount: 1, lastState: {{terminated: {{reason: OOMKilled, exitCode: 137, finishedAt: '{now}'}}}}}}]}}}}
--- {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default}}}}
--- {{apiVersion: batch/v1, kind: CronJob, metadata: {{name: nightly}}, spec: {{schedule: '@daily', jobTemplate: {{spec: {{template:
          {{spec: {{serviceAccountName: absent, restartPolicy: Never, containers: [{{name: a, image: a}}]}}}}}}}}}}}}"
    );
    let folder = folder_with(&[("dump.yaml", &dump)]);
    for (target, code) in [
        ("node/full", "node-not-ready"),
        ("pod/hungry", "pod-restarting"),
        ("cronjob/nightly", "next-pod-fails"),
    ] {
        let findings = run(
            folder.path(),
            &format!("why {target} --from dump.yaml -o json"),
        )
        .findings();
        assert!(
            findings.iter().any(|it| it.starts_with(code)),
            "{target}: {findings:?}"
        );
    }
}
