//! Tests of reading manifests, and of finding the lines of their fields.

use super::*;

const CLEAN: &str = "# a comment
---
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  labels: {example.com/x: y}
data:
  text: |
    one
    ---two
--- # more
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Pod, metadata: {name: b}}
- apiVersion: v1
  kind: Pod
  metadata: {name: c}
  spec:
    containers:
    - name: first
    - name: second
      image: web
---
";

fn objects(bytes: &[u8]) -> Vec<Value> {
    parse("f", bytes, &AliasBudget::default())
        .unwrap()
        .into_iter()
        .map(|manifest| manifest.object)
        .collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = objects(CLEAN.as_bytes());
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    assert_eq!(
        clean.iter().map(Value::name).collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let row = clean
        .iter()
        .join("\n==== START logs for a ====\n---\n{\"a\": 1}\n==== END logs for a ====\n\u{feff}")
        .into_bytes();
    for saved in [
        windows.into(),
        wide,
        row,
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace("--- #", "... #").into(),
    ] {
        assert_eq!(objects(&saved), clean);
    }
}

#[test]
fn an_error_names_a_no_break_space_that_may_have_caused_it() {
    for (clean, spoilt, line) in [
        ("kind: ConfigMap", "kind:\u{a0}ConfigMap", 5),
        ("    one", "\u{a0}   one", 11),
    ] {
        let error = parse(
            "f",
            CLEAN.replace(clean, spoilt).as_bytes(),
            &AliasBudget::default(),
        )
        .err()
        .unwrap()
        .to_string();
        assert!(
            error.contains(&format!("line {line} has a no-break space")),
            "{error}"
        );
    }
    assert_eq!(
        objects(CLEAN.replace("one", "un :\u{a0}deux").as_bytes()).len(),
        3
    );
}

#[test]
fn the_items_of_a_typed_list_get_its_kind() {
    let pods = objects(
        br#"{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}}]}"#,
    );
    assert_eq!((pods[0].api_version(), pods[0].kind()), ("v1", "Pod"));
}

#[test]
fn a_field_is_found_on_its_line_or_else_on_its_parents() {
    let manifests = parse("f", CLEAN.as_bytes(), &AliasBudget::default()).unwrap();
    for (index, field, line) in [
        (0, "kind", 5),
        (0, "metadata.labels[example.com/x]", 8),
        (0, "immutable", 4),
        (1, "spec", 17),
        (2, "spec.containers[1].image", 25),
        (2, "spec.containers[0].image", 23),
        (2, r#".spec.containers[name="second"].image"#, 22),
    ] {
        assert_eq!(manifests[index].location_of(field).line, line, "{field}");
    }
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    for (tail, expected) in [
        (&b"a: b\n c: d\n"[..], "f:28: "),
        (b"a:\n\tc: d\n", "f:28: "),
        (b"\na: caf\xe9\n", "f:28: this is not UTF-8"),
        (b"\nreplicas: 3\n", "f:28: this is no Kubernetes object"),
        (
            b"{\"apiVersion\": \"v1\", \"kind\": \"Pod\"}\n{\"cut",
            "f:28: ",
        ),
        (
            b"{apiVersion: v1, kind: Pod}\n{apiVersion: v1, kind: Pod}",
            "f:28: ",
        ),
        (b"just words", "f:27: this is no Kubernetes object"),
    ] {
        let error = parse(
            "f",
            &[CLEAN.as_bytes(), tail].concat(),
            &AliasBudget::default(),
        )
        .err()
        .unwrap()
        .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
