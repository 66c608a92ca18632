//! Faults by rule and by seed.

use skeg_object::value;

use super::{Run, config_maps, named};
use crate::client::{CONFIG_MAPS, holds};

#[test]
fn a_rule_strikes_only_the_requests_that_it_names() {
    let run = Run::start(&["--api-only"]);
    let operator = run.operator();
    let create = |name| operator.send("POST", CONFIG_MAPS, named(name).to_string());
    let creates = ["--verb=create", "--resource=configmaps"];

    run.succeeds(&[&["fault", "internal-error", "--count=2"], &creates[..]].concat());
    run.tester().create(CONFIG_MAPS, named("spared"));
    operator.create("/api/v1/namespaces/default/secrets", named("other"));
    let pending = run.tester().get("/skeg/v1/faults").expect(200);
    assert_eq!(pending["pending"].as_int(), Some(2));
    assert_eq!(
        ["a", "a", "a"].map(|name| create(name).code),
        [500, 500, 201]
    );

    run.succeeds(&[&["fault", "lost-answer"], &creates[..]].concat());
    assert_eq!(create("lost").code, 504);
    run.succeeds(&[&["fault", "too-many-requests"], &creates[..]].concat());
    let refusal = create("refused");
    assert_eq!(
        (refusal.code, refusal.header("Retry-After")),
        (429, "1".into())
    );
    assert_eq!(config_maps(&operator), ["a", "lost", "spared"]);

    run.succeeds(&["fault", "conflict", "--user=jane"]);
    operator.merge(&format!("{CONFIG_MAPS}/a"), value!({}));
    run.succeeds(&["fault", "conflict", "--user=skeg-admin"]);
    let conflict = operator.send("DELETE", &format!("{CONFIG_MAPS}/a"), "");
    assert_eq!(conflict.expect(409)["reason"], "Conflict");

    let printed = run.finish(1);
    assert!(
        printed.contains("lost-answer        create configmaps default"),
        "{printed}"
    );
}

#[test]
fn a_rule_that_could_never_strike_is_refused() {
    let run = Run::start(&["--api-only"]);
    for (words, why) in [
        (
            ["fault", "conflict", "--verb=get"],
            "a get cannot have the fault conflict",
        ),
        (["fault", "conflict", "--verb=post"], "is not a verb"),
        (
            ["fault", "conflict", "--resource=deployment"],
            "serves no such resource",
        ),
        (
            ["fault", "conflict", "--resource=pods/state"],
            "serves no such resource",
        ),
        (["fault", "conflict", "--count=0"], "at least 1"),
        (
            ["fault", "conflict", "--user=skeg:test"],
            "never gets a fault",
        ),
        (["fault", "fire", "--count=1"], "unknown variant `fire`"),
    ] {
        let errors = String::from_utf8(run.command(&words).stderr).unwrap();
        assert!(errors.contains(why), "{errors}");
    }
}

#[test]
fn watches_break_without_losing_an_event_in_silence() {
    let run = Run::start(&["--api-only"]);
    let start = run.tester().create(CONFIG_MAPS, named("start"));
    let start = start["metadata"]["resourceVersion"].text();
    let watch = || {
        run.operator()
            .watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={start}"))
    };

    let mut dropped = watch();
    run.succeeds(&["fault", "dropped-watch"]);
    run.tester().create(CONFIG_MAPS, named("a"));
    assert_eq!(dropped.next(), None);

    run.succeeds(&["fault", "expired-watch"]);
    assert_eq!(
        watch().next().unwrap()["object"]["code"].as_int(),
        Some(410)
    );
    run.succeeds(&["fault", "late-watch"]);
    let mut open = watch();
    assert_eq!(open.next().unwrap()["object"].name(), "a");

    run.succeeds(&["fault", "restart"]);
    assert_eq!(run.operator().get(CONFIG_MAPS).code, 503);
    assert_eq!(open.next(), None);
    holds(|| run.operator().get(CONFIG_MAPS).code == 200).unwrap();
    assert_eq!(
        watch().next().unwrap()["object"]["code"].as_int(),
        Some(410)
    );
}

#[test]
fn a_seed_repeats_and_a_failed_run_says_how() {
    let play = |seed: &str| {
        let run = Run::start(&["--api-only", "--faults", seed]);
        let operator = run.operator();
        let mut codes = Vec::new();
        for number in 0..20 {
            let body = named(&format!("a{number}")).to_string();
            let mut code = 503;
            // The time that a restart takes is not part of the seed.
            while code == 503 {
                code = operator.send("POST", CONFIG_MAPS, &body).code;
            }
            let stored = run.tester().get(&format!("{CONFIG_MAPS}/a{number}"));
            assert_eq!(stored.code == 200, matches!(code, 201 | 504), "{code}");
            codes.push(code);
        }
        (codes, run.finish(3))
    };
    let (codes, printed) = play("2");
    assert!(codes.iter().any(|&code| code != 201), "{codes:?}");
    assert_eq!(play("2").0, codes);
    assert_ne!(play("3").0, codes);
    assert!(printed.contains("These faults were injected"), "{printed}");
    assert!(
        printed.contains("run --api-only --faults 2 -- sh -c"),
        "{printed}"
    );
    assert_eq!(Run::start(&["--api-only", "--faults=2"]).finish(0), "");
}
