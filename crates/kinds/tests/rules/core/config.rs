//! Tests of ConfigMaps, Secrets and the other small kinds of the core group.

use crate::harness::Subject;

#[test]
fn a_config_map_has_distinct_keys_and_a_bounded_size() {
    let map = Subject::namespaced("v1 ConfigMap", "data: {a: b}");
    map.creates(&[
        ("data: {a/b: c}", "Invalid data[a/b]"),
        ("binaryData: {a: AA==}", "Invalid data[a]"),
        (
            &format!("data: {{big: {}}}", "a".repeat(1 << 20)),
            "TooLong []",
        ),
    ]);
    map.with("immutable: true").updates(&[
        ("data: {a: c}", "Forbidden data"),
        ("immutable: false", "Forbidden immutable"),
    ]);
}

#[test]
fn a_secret_has_the_keys_of_its_type() {
    let secret = Subject::namespaced("v1 Secret", "stringData: {a: b}");
    secret.becomes(&[("{}", "{type: Opaque, data: {a: Yg==}, stringData: null}")]);
    secret.creates(&[
        (
            "type: kubernetes.io/tls",
            "Required data[tls.crt], Required data[tls.key]",
        ),
        (
            "{type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: a}}",
            "Invalid data[.dockerconfigjson]",
        ),
    ]);
    secret.updates(&[("type: other", "Invalid type")]);
}

#[test]
fn a_service_account_lists_secrets_by_name_alone() {
    Subject::namespaced("v1 ServiceAccount", "{}").becomes(&[(
        "secrets: [{name: a, namespace: b}]",
        "secrets: [{name: a, namespace: null}]",
    )]);
}

#[test]
fn a_namespaces_finalizers_change_only_through_finalize() {
    let namespace = Subject::cluster_wide("v1 Namespace", "{}");
    namespace.becomes(&[(
        "{}",
        "{metadata: {labels: {kubernetes.io/metadata.name: sample}}, status: {phase: Active}}",
    )]);
    namespace.becomes_through(
        "",
        &[("spec: {finalizers: []}", "spec: {finalizers: [kubernetes]}")],
    );
    namespace.becomes_through(
        "finalize",
        &[("spec: {finalizers: []}", "spec: {finalizers: null}")],
    );
    namespace.creates(&[("metadata: {name: a.b}", "Invalid metadata.name")]);
    namespace.updates_through(
        "status",
        &[("status: {phase: Terminating}", "Invalid status.Phase")],
    );
}

#[test]
fn the_newer_form_of_an_event_is_stricter() {
    let old = Subject::namespaced(
        "v1 Event",
        "involvedObject: {kind: Pod, name: a, namespace: shop}",
    );
    old.creates(&[(
        "involvedObject: {namespace: other}",
        "Invalid involvedObject.namespace",
    )]);
    old.updates(&[("{count: 2, message: again}", "")]);
    assert_eq!(old.field("involvedObject.name").as_deref(), Some("a"));

    let new = Subject::namespaced(
        "events.k8s.io/v1 Event",
        "{regarding: {namespace: shop}, type: Normal, reason: a, action: b}",
    );
    let new = new.with(
        "{eventTime: '2024-01-01T00:00:00.000000Z', reportingController: c, reportingInstance: d}",
    );
    new.creates(&[
        ("type: Odd", "Invalid type"),
        ("reportingController: /", "Invalid reportingController"),
    ]);
    new.updates(&[
        ("note: again", "Invalid message"),
        (
            "series: {count: 1}",
            "Invalid series.count, Required series.lastObservedTime",
        ),
    ]);
}
