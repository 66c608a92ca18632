//! Stops a cluster after each commit of a scenario in turn. After a restart it must settle as if it
//! had never stopped.

use std::thread;

use skeg_object::Value;

use super::etcd::Etcd;
use super::workload::{self, Baseline};
use super::{Home, Running, eventually};

#[test]
fn a_cluster_settles_after_a_stop_at_any_commit() {
    stop_in_all_scenarios(|_| Vec::new());
}

#[test]
#[ignore = "needs etcd"]
fn a_cluster_on_etcd_settles_after_a_stop_at_any_commit() {
    let etcd = Etcd::start();
    // A store that has stopped cannot give up its leases, and each restart would wait for them.
    stop_in_all_scenarios(|name| {
        vec![
            etcd.flag(),
            format!("--etcd-prefix=/{name}"),
            "--leader-elect=false".to_owned(),
        ]
    });
}

/// Each scenario has a cluster of its own, with the flags for its name.
fn stop_in_all_scenarios(flags: impl Fn(&str) -> Vec<String>) {
    thread::scope(|scope| {
        for (name, steps) in workload::scenarios() {
            let home = Home::new(&flags(&name));
            thread::Builder::new()
                .name(name)
                .spawn_scoped(scope, move || stop_after_each_commit(&home, &steps))
                .unwrap();
        }
    });
}

/// Whether a commit to this key counts toward a stop. Events and Leases do not: they are written at
/// their own pace, and nothing depends on them.
fn counts(key: &str) -> bool {
    !key.contains("/events/") && !key.contains("/leases/")
}

fn stop_after_each_commit(home: &Home, steps: &[Value]) {
    let mut running = home.start();
    let baseline = Baseline::of(&running);
    for commits in 1.. {
        running
            .cluster
            .registry()
            .store()
            .stop_after(commits, counts);
        let mut has_restarted = false;
        for (index, step) in steps.iter().enumerate() {
            let mut is_answered = false;
            while !settles(
                &running,
                &baseline,
                step,
                &mut is_answered,
                &format!("step {index}, stop {commits}"),
            ) {
                running.stop();
                running = home.start();
                has_restarted = true;
            }
        }
        if !has_restarted {
            assert!(commits > steps.len(), "the store was not stopped");
            println!(
                "{}: stopped after each of {} commits",
                thread::current().name().unwrap_or_default(),
                commits - 1
            );
            return running.stop();
        }
    }
}

/// Makes the step's request unless that has been answered, and waits for its outcome. Returns false
/// if the store stops first.
fn settles(
    running: &Running,
    baseline: &Baseline,
    step: &Value,
    is_answered: &mut bool,
    story: &str,
) -> bool {
    let registry = running.cluster.registry();
    if !*is_answered {
        let outcome = running.runtime.block_on(workload::perform(registry, step));
        assert!(
            outcome.is_ok() || registry.store().has_stopped(),
            "{story}: {outcome:?}"
        );
        *is_answered = outcome.is_ok();
    }
    eventually(|| {
        if registry.store().has_stopped() {
            return Ok(());
        }
        baseline
            .check(running, step)
            .map_err(|error| error.context(story.to_owned()))
    });
    !registry.store().has_stopped()
}
