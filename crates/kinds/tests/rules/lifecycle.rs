//! Tests of the kinds in the `lifecycle.k8s.io` group.

use skeg_object::Time;
use skeg_release::Minor;

use crate::harness::Subject;

const TARGET: &str = "target: {pod: {name: web, uid: 00000000-0000-4000-8000-000000000001}}";

#[test]
fn a_request_can_only_be_withdrawn() {
    let fields = format!("spec: {{{TARGET}, requester: example.com/a, intent: Eviction}}");
    let request = Subject::namespaced("lifecycle.k8s.io/v1alpha1 EvictionRequest", &fields);
    let spec = request.on(Minor::V1_37).at("spec");
    spec.creates(&[
        ("requester: plain", "Invalid .requester"),
        ("requester: drain.k8s.io/a", "Invalid .requester"),
        ("target: {pod: {uid: a}}", "Invalid .target.pod.uid"),
    ]);
    spec.updates(&[
        ("intent: Withdrawn", ""),
        ("target: {pod: {name: db}}", "Invalid .target"),
    ]);
}

#[test]
fn responders_take_turns_by_priority() {
    let eviction = Subject::namespaced(
        "lifecycle.k8s.io/v1alpha1 Eviction",
        &format!("spec: {{{TARGET}}}"),
    );
    let now = Time::now();
    let status = |[first, second]: [&str; 2], [one, two]: [&str; 2]| {
        format!(
            "{{targetResponders: [{{name: a.com/a, priority: 2000, state: {first}}}, \
             {{name: a.com/b, priority: 1000, state: {second}}}], \
             responders: [{{name: a.com/a, {one}}}, {{name: a.com/b, {two}}}]}}"
        )
    };
    let started = &format!("startTime: '{now}'");
    let done = &format!("{started}, completionTime: '{now}'");
    let silent = "message: null";
    let fresh = eviction.on(Minor::V1_37).at("status");
    let begun = status(["Active", "Inactive"], [started, silent]);
    fresh.updates_through(
        "status",
        &[
            (&begun, ""),
            (
                &status(["Active", "Inactive"], [silent, silent]),
                "Required .responders[0].startTime",
            ),
            (
                &status(["Active", "Active"], [started, started]),
                "Invalid .targetResponders[1].state",
            ),
        ],
    );
    fresh.with(&begun).updates_through(
        "status",
        &[
            (&status(["Active", "Inactive"], [done, silent]), ""),
            (
                &status(["Active", "Inactive"], [started, "message: a"]),
                "Invalid .responders[1]",
            ),
            (
                &status(["Interrupted", "Active"], [started, started]),
                "Forbidden .targetResponders[0].state",
            ),
        ],
    );
    let finished = fresh.with(&status(["Active", "Inactive"], [done, silent]));
    finished.updates_through(
        "status",
        &[
            (&status(["Completed", "Active"], [done, started]), ""),
            (
                &status(["Completed", "Inactive"], [done, silent]),
                "Invalid .targetResponders[1].state",
            ),
        ],
    );
}
