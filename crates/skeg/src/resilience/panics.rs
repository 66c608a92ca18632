//! Plants a panic in each long-lived task. The panic must be counted and fail the task's health
//! check, and the task must then go on with its work.

use std::fs;

use anyhow::ensure;
use skeg_egress::Remote;
use skeg_object::value;
use skeg_supervisor::Report;

use super::etcd::Etcd;
use super::workload::{self, Baseline};
use super::{Home, Running, eventually};

/// The tasks that every cluster must supervise, besides one for each controller. Any other task
/// that is supervised gets a panic too.
const ALWAYS: &[&str] = &[
    "api-services",
    "audit-writer",
    "certificate-renewal",
    "cluster-authentication-trust",
    "custom-resource-definitions",
    "default-objects",
    "event-writers",
    "flow-control-defaults",
    "informers",
    "interrupted-deletions",
    "legacy-token-tracking",
    "listener",
    "scheduler",
    "simulated-default-class",
    "simulated-leases",
    "simulated-load-balancers",
    "simulated-nodes",
    "simulated-pods",
    "simulated-provisioner",
    "simulated-reclaimer",
    "simulated-storage-class",
];
const ON_ETCD: &[&str] = &[
    "endpoint-lease",
    "etcd-compactor",
    "etcd-follower",
    "leader-election",
    "service-allocation-repair",
];

#[test]
fn every_task_comes_back_after_a_panic() {
    plant_in_every_task(&[], &["store-committer"]);
}

#[test]
#[ignore = "needs etcd"]
fn every_task_on_etcd_comes_back_after_a_panic() {
    let etcd = Etcd::start();
    // An API server keeps no endpoint lease for a loopback address. This one is only stored, and
    // nothing connects to it.
    plant_in_every_task(
        &[etcd.flag(), "--advertise-address=192.0.2.10".to_owned()],
        ON_ETCD,
    );
}

fn get(running: &Running, path: &str) -> anyhow::Result<String> {
    let mut body = Vec::new();
    running.runtime.block_on(Remote::download(
        running.cluster.kubeconfig(),
        path,
        &mut body,
    ))?;
    Ok(String::from_utf8(body)?)
}

fn plant_in_every_task(flags: &[String], of_this_store: &[&str]) {
    let mut home = Home::new(flags);
    let policy = home.folder.path().join("policy.yaml");
    let log = home.folder.path().join("audit.log");
    fs::write(
        &policy,
        "{apiVersion: audit.k8s.io/v1, kind: Policy, \
         rules: [{level: Metadata, namespaces: [default]}]}",
    )
    .unwrap();
    home.flags
        .push(format!("--audit-policy-file={}", policy.display()));
    home.flags.extend([
        format!("--audit-log-path={}", log.display()),
        "--audit-log-mode=batch".to_owned(),
    ]);
    let running = home.start();
    let baseline = Baseline::of(&running);
    let registry = running.cluster.registry();
    let supervisor = registry.store().supervisor();

    eventually(|| {
        let names: Vec<_> = supervisor.reports().iter().map(|task| task.name).collect();
        for expected in ALWAYS.iter().chain(of_this_store) {
            ensure!(names.contains(expected), "{expected} is not supervised");
        }
        let controllers = names
            .iter()
            .filter(|name| name.ends_with("-controller"))
            .count();
        ensure!(
            controllers > 30,
            "only {controllers} controllers are supervised"
        );
        Ok(())
    });
    get(&running, "/readyz").unwrap();

    let mut tasks = supervisor.reports();
    // The election comes last, as its panic ends the term and with it all tasks of the leader.
    tasks.sort_by_key(|task| task.name == "leader-election");
    for Report { name, panics, .. } in tasks {
        assert_eq!(panics, 0, "{name} has panicked with another task");
        eventually(|| {
            if supervisor
                .reports()
                .iter()
                .any(|task| task.name == name && task.panics > 0)
            {
                return Ok(());
            }
            supervisor.plant_panic(name);
            if ["store-committer", "audit-writer"].contains(&name) {
                give_threads_work(&running);
            }
            anyhow::bail!("the panic of {name} is not counted")
        });
        assert!(
            get(&running, &format!("/readyz/task/{name}")).is_err(),
            "the check of {name} passes"
        );
    }
    assert!(get(&running, "/readyz").is_err() && get(&running, "/healthz").is_err());
    let metrics = get(&running, "/metrics").unwrap();
    for task in supervisor.reports() {
        let series = format!("skeg_task_panics_total{{task=\"{}\"}} ", task.name);
        assert!(
            metrics
                .lines()
                .any(|line| line.strip_prefix(&series).is_some_and(|count| count != "0")),
            "{series}"
        );
    }

    eventually(|| get(&running, "/readyz").map(drop));
    let audited = fs::metadata(&log).unwrap().len();
    for (name, steps) in workload::scenarios() {
        for step in steps {
            running
                .runtime
                .block_on(workload::perform(registry, &step))
                .unwrap();
            eventually(|| {
                baseline
                    .check(&running, &step)
                    .map_err(|error| error.context(name.clone()))
            });
        }
    }
    assert!(
        get(&running, "/api/v1/namespaces/default/events")
            .unwrap()
            .contains("SuccessfulCreate")
    );
    running.stop();
    assert!(
        fs::metadata(&log).unwrap().len() > audited,
        "nothing is audited any more"
    );
}

/// A thread meets its panic only when it has something to do.
fn give_threads_work(running: &Running) {
    let now = skeg_object::Time::now().to_micro_string();
    let lease = value!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "a"}, "spec": {"renewTime": now},
    });
    // The commit that the panic hits is not acknowledged.
    drop(running.runtime.block_on(workload::perform(
        running.cluster.registry(),
        &value!({"apply": lease}),
    )));
    drop(get(running, "/api/v1/namespaces/default/pods"));
}
