//! Input and flags with which none of the commands can run.

use super::{DUMP, Outcome, folder_with, run};
use crate::server::skeg;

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
fn a_program_that_cannot_start_is_named_with_the_cause() {
    // The two programs are there, and are not executable.
    let folder = folder_with(&[
        ("helm", ""),
        ("kubectl", ""),
        ("kustomization.yaml", "resources: []"),
        ("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
    ]);
    for (flags, program) in [("-k .", "kubectl"), ("--chart . --release web", "helm")] {
        let mut check = skeg();
        check.current_dir(folder.path()).env("PATH", folder.path());
        check.args(["check", "--offline"]).args(flags.split(' '));
        let Outcome { status, stderr, .. } = Outcome::of(&mut check);
        assert_eq!(status, 2, "{stderr}");
        assert!(
            stderr.contains(&format!("cannot run {program}")),
            "{stderr}"
        );
        assert!(stderr.contains("Permission denied"), "{stderr}");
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
