//! Tests of the typed views.

use skeg_object::{Value, value};

use crate::View;
use crate::api::core::v1::{Container, Pod, PodMut};

fn pod() -> Value {
    value!({"spec": {
        "containers": [{"name": "", "resources": {"limits": {"memory": "1Ki"}}, "livenessProbe": {"httpGet": {"port": 80}}}],
        "ephemeralContainers": [{"name": "debug"}],
        "priority": 0
    }})
}

#[test]
fn an_absent_parent_gives_absent_children_that_know_their_path() {
    let value = pod();
    let term = Pod::of(&value)
        .spec()
        .affinity()
        .pod_affinity()
        .required_during_scheduling_ignored_during_execution();
    assert_eq!(
        term.at(70_000)
            .label_selector()
            .match_labels()
            .get("a.b")
            .invalid("no")
            .to_string(),
        "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[70000].labelSelector.matchLabels[a.b]: \
         Invalid value: \"\": no"
    );
}

#[test]
fn zero_is_unset_unless_the_field_is_a_pointer() {
    let value = pod();
    let spec = Pod::of(&value).spec();
    assert_eq!(spec.containers().at(0).name().opt(), None);
    assert_eq!(spec.priority().opt(), Some(0));
}

#[test]
fn inlined_structs_and_casts_keep_the_path() {
    let value = pod();
    let spec = Pod::of(&value).spec();
    let port = spec
        .containers()
        .at(0)
        .liveness_probe()
        .probe_handler()
        .http_get()
        .port();
    assert_eq!(
        (port.int(), port.path().as_str()),
        (Some(80), "spec.containers[0].livenessProbe.httpGet.port")
    );
    let name = spec
        .ephemeral_containers()
        .at(0)
        .cast::<Container<'_>>()
        .name();
    assert_eq!(
        (name.get(), name.path().as_str()),
        ("debug", "spec.ephemeralContainers[0].name")
    );
}

#[test]
fn sameness_ignores_spelling_and_empty_lists_but_not_a_set_pointer() {
    let old = pod();
    let mut new = pod();
    for mut container in PodMut::of(&mut new).spec().containers().iter() {
        container.resources().limits().insert("memory", "1024");
        container.args().edit();
    }
    assert_ne!(old, new);
    assert!(Pod::of(&old).spec().same(Pod::of(&new).spec()));
    PodMut::of(&mut new).spec().priority().clear();
    assert!(!Pod::of(&old).spec().same(Pod::of(&new).spec()));
}

#[test]
fn a_default_fills_only_what_is_unset_and_looking_creates_nothing() {
    let mut value = value!({"spec": {"priority": 0, "dnsPolicy": ""}});
    let mut pod = PodMut::of(&mut value);
    let mut spec = pod.spec();
    spec.priority().set_if_unset(5);
    spec.dns_policy().set_if_unset("Default");
    assert_eq!(spec.volumes().iter().count(), 0);
    assert!(spec.affinity().existing().is_none());
    spec.tolerations().push(Value::map()).key().set("a");
    spec.tolerations().push(value!({"key": "b"}));
    spec.tolerations()
        .retain(|toleration| toleration.key() == "a");
    assert_eq!(
        value,
        value!({"spec": {"priority": 0, "dnsPolicy": "Default", "tolerations": [{"key": "a"}]}})
    );
}
