//! What makes a report fail, and its formats for CI.

use skeg_object::json;

use super::{folder_with, run};

/// An error in line 3, and a warning.
const FAULTY: &str = "apiVersion: v1
kind: ConfigMap
metadata: {name: 'Not [a](name) `{0}`'}
---
apiVersion: v1
kind: Endpoints
metadata: {name: legacy}
";
const CHECK: &str = "check --offline -f app.yaml";

#[test]
fn flags_choose_which_findings_count_and_which_fail() {
    let folder = folder_with(&[("app.yaml", FAULTY)]);
    for (flags, status, verdict) in [
        ("--fail-on=error", 1, "1 error and 1 warning."),
        ("--fail-on=never", 0, "1 error and 1 warning."),
        (
            "--ignore=invalid-field",
            1,
            "1 warning, apart from 1 ignored.",
        ),
        (
            "--ignore=invalid-field --fail-on=error",
            0,
            "1 warning, apart from 1 ignored.",
        ),
        (
            "--ignore=invalid-field,api-warning",
            0,
            "No findings, apart from 2 ignored.",
        ),
    ] {
        let outcome = run(folder.path(), &format!("{CHECK} {flags}"));
        assert_eq!(
            (outcome.status, outcome.output.lines().last()),
            (status, Some(verdict)),
            "{flags}"
        );
    }
    for (flags, error) in [
        ("--ignore=typo", "no finding has the code"),
        ("--baseline=app.yaml", "not the output of -o json"),
    ] {
        let outcome = run(folder.path(), &format!("{CHECK} {flags}"));
        assert!(
            outcome.status == 2 && outcome.stderr.contains(error),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn an_annotation_ignores_a_code_for_its_object_and_what_that_owns() {
    let workload = |name: &str, ignored: &str| {
        format!(
            "---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}, annotations: {{skeg.dev/ignore: '{ignored}'}}}},
              spec: {{selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}},
              spec: {{serviceAccountName: absent, containers: [{{name: main, image: web}}]}}}}}}}}\n"
        )
    };
    let folder = folder_with(&[(
        "app.yaml",
        &(workload("one", "paused, refused") + &workload("two", "paused")),
    )]);
    let findings = run(folder.path(), &format!("{CHECK} -o json")).findings();
    assert!(
        matches!(&findings[..], [only] if only.starts_with("refused two-")),
        "{findings:?}"
    );
}

#[test]
fn a_baseline_excuses_only_what_it_has_and_can_be_renewed() {
    let folder = folder_with(&[("app.yaml", FAULTY)]);
    let save = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let with_baseline = format!("{CHECK} -o json --baseline known.json");
    save(
        "known.json",
        &run(folder.path(), &format!("{CHECK} -o json")).output,
    );
    let renewed = run(folder.path(), &with_baseline);
    assert!(renewed.findings().is_empty());

    save("known.json", &format!("\u{feff}{}", renewed.output));
    save(
        "app.yaml",
        &FAULTY.replacen("ConfigMap\n", "ConfigMap\ndata: {'no key': a}\n", 1),
    );
    let findings = run(folder.path(), &with_baseline).findings();
    assert!(
        matches!(&findings[..], [only] if only.ends_with(":3")),
        "{findings:?}"
    );
}

#[test]
fn a_mended_fault_in_the_baseline_excuses_no_other_of_its_object() {
    let service =
        |spec| format!("apiVersion: v1\nkind: Service\nmetadata: {{name: a}}\nspec: {spec}");
    let folder = folder_with(&[(
        "app.yaml",
        &service("{ports: [{port: 70000, targetPort: 1}]}"),
    )]);
    let save = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    save(
        "known.json",
        &run(folder.path(), &format!("{CHECK} -o json")).output,
    );
    let findings = || {
        run(
            folder.path(),
            &format!("{CHECK} -o json --baseline known.json"),
        )
        .findings()
    };
    save(
        "app.yaml",
        &service("{ports: [{port: 70001, targetPort: 1}]}"),
    );
    assert!(findings().is_empty());
    save("app.yaml", &service("{ports: [{port: 80, protocol: UPD}]}"));
    assert_eq!(findings(), ["invalid-field a:4"]);
}

#[test]
fn a_name_stays_text_in_markdown_and_in_sarif() {
    let folder = folder_with(&[("my app.yaml", FAULTY)]);
    let markdown = run(folder.path(), "check --offline -f . -o markdown").output;
    let outside_of_blocks: String = markdown.split("```").step_by(2).collect();
    assert!(
        markdown.contains("[a](name)") && !outside_of_blocks.contains("name"),
        "{markdown}"
    );
    assert!(markdown.starts_with("### Skeg: 1 error and 1 warning.\n"));

    let sarif = run(
        folder.path(),
        "check --offline -f . -o sarif --ignore api-warning",
    )
    .output;
    let sarif = json::parse(sarif.as_bytes()).unwrap();
    let [error, ignored] = sarif["runs"].items()[0]["results"].items() else {
        panic!("{sarif}");
    };
    assert!(
        error["message"]["text"]
            .text()
            .starts_with(r"ConfigMap default/Not \[a\](name) `{{0}}`: ")
    );
    let place = &error["locations"].items()[0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "my%20app.yaml");
    assert_eq!(place["region"]["startLine"].as_int(), Some(3));
    assert_eq!(ignored["suppressions"].items()[0]["kind"], "external");
}
