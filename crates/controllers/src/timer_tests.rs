//! Controllers with timers, against a real registry in memory and on paused time.

use std::sync::mpsc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use skeg_aggregation::Aggregator;
use skeg_authn::service_account::Issuer;
use skeg_client::resources::{
    CRON_JOBS, EVENTS, JOBS, NAMESPACES, NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS,
    REPLICA_SETS, STATEFUL_SETS, STORAGE_VERSION_MIGRATIONS, VOLUME_ATTACHMENTS,
};
use skeg_client::{Client, Connection, DeleteOptions, Identity, Key, Operation, Resource};
use skeg_egress::Egress;
use skeg_object::{Access, User, Value, value};
use skeg_pki::{Reloading, RotatingPki};
use skeg_registry::{Authorizer, Plugins, Registry, Store, Verdict};

use super::*;

const HOUR: u64 = 3600;

struct AllowAll;

#[async_trait]
impl Authorizer for AllowAll {
    async fn authorize(&self, _: &User, _: &Access<'_>, _: bool) -> Verdict {
        Verdict::ALLOW
    }
}

struct TestCluster {
    manager: Manager,
    client: Client,
    _tasks: JoinSet<()>,
    /// While this exists, time moves only in [`Self::advance`].
    _no_auto_advance: mpsc::Sender<()>,
}

impl TestCluster {
    async fn running(controller: &str) -> Self {
        // Tokio would skip to the next timer whenever a task waits for the store's thread, but does
        // not while a blocking task runs.
        let (sender, receiver) = mpsc::channel();
        tokio::task::spawn_blocking(move || receiver.recv());

        let store = Store::in_memory(Default::default());
        let plugins = Plugins::new(Arc::new(AllowAll));
        let registry = Arc::new(Registry::new(
            store,
            Default::default(),
            Default::default(),
            plugins,
        ));
        let manager = Manager::new(Connection::local(registry.clone()));
        let client = manager.connection().client(Identity {
            user: User::new("test", &[]),
            field_manager: "test",
        });
        let mut tasks = JoinSet::new();
        let selection = Selection::new(&[controller]).unwrap();
        selection.start(&manager, &Arc::new(settings(&registry)), &mut tasks);
        let cluster = Self {
            manager,
            client,
            _tasks: tasks,
            _no_auto_advance: sender,
        };
        cluster
            .create(NAMESPACES, value!({"metadata": {"name": "test"}}))
            .await;
        cluster
    }

    async fn create(&self, resource: &Resource, object: Value) {
        self.client.create(resource, object).await.unwrap();
        self.manager.idle(Duration::ZERO).await;
    }

    /// Makes requests without yielding, so that no controller runs between them.
    fn without_controllers(requests: impl Future<Output = ()>) {
        let mut requests = std::pin::pin!(tokio::task::unconstrained(requests));
        while requests.as_mut().now_or_never().is_none() {
            std::thread::yield_now();
        }
    }

    async fn advance(&self, seconds: u64) {
        tokio::time::advance(Duration::from_secs(seconds)).await;
        self.manager.idle(Duration::ZERO).await;
    }

    /// The names of the objects that are not being deleted.
    fn names(&self, resource: &Resource) -> Vec<String> {
        let mut objects = self.manager.connection().informer(resource).all();
        objects.retain(|object| !object.is_deleted);
        objects
            .iter()
            .map(|object| object.key.name.to_string())
            .collect()
    }
}

fn settings(registry: &Arc<Registry>) -> Settings {
    let folder = tempfile::tempdir().unwrap();
    let pki = RotatingPki::open(folder.path(), &["localhost".to_owned()], |_| Ok(())).unwrap();
    let signing_key = pki.current().service_account_key.clone();
    let aggregation = skeg_aggregation::Config {
        egress: Egress::new(registry.store()),
        credential: None,
        forwards_redirects: false,
        peers: None,
    };
    let aggregator = Arc::new(Aggregator::new(registry.clone(), aggregation));
    Settings {
        ca_certificate: Reloading::fixed(String::new()),
        pki,
        aggregated: aggregator.connection(),
        aggregator,
        signing_duration: Duration::ZERO,
        issuer: Arc::new(Issuer::new("test", signing_key, Vec::new())),
        pod_ranges: Vec::new(),
        node_grace_period: Duration::from_secs(50),
        has_peers: false,
        unseen: None,
    }
}

fn containers() -> Value {
    value!([{"name": "app", "image": "app"}])
}

#[tokio::test(start_paused = true)]
async fn each_pod_is_evicted_from_a_tainted_node_when_its_toleration_ends() {
    let cluster = TestCluster::running("taint-eviction").await;
    let tolerations = [
        ("forever", value!([{"operator": "Exists"}])),
        ("never", value!([])),
        (
            "some-minutes",
            value!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]),
        ),
    ];
    for (name, tolerations) in tolerations {
        let spec =
            value!({"nodeName": "a", "containers": (containers()), "tolerations": tolerations});
        let pod = value!({"metadata": {"namespace": "test", "name": name}, "spec": spec});
        cluster.create(PODS, pod).await;
    }
    let taint = value!({"key": "broken", "effect": "NoExecute"});
    cluster
        .create(
            NODES,
            value!({"metadata": {"name": "a"}, "spec": {"taints": [taint]}}),
        )
        .await;

    assert_eq!(cluster.names(PODS), ["forever", "some-minutes"]);
    cluster.advance(299).await;
    assert_eq!(cluster.names(PODS), ["forever", "some-minutes"]);
    cluster.advance(2).await;
    assert_eq!(cluster.names(PODS), ["forever"]);
    cluster.advance(1000 * HOUR).await;
    assert_eq!(cluster.names(PODS), ["forever"]);
}

#[tokio::test(start_paused = true)]
async fn a_cron_job_makes_one_job_for_each_time_and_only_the_latest_of_missed_ones() {
    let cluster = TestCluster::running("cronjob").await;
    // The first time is about half an hour from now, whenever the test runs.
    let minute = (skeg_runtime::Clock::now().unix() / 60 + 30) % 60;
    let pod_spec = value!({"restartPolicy": "Never", "containers": (containers())});
    let cron_job = value!({
        "metadata": {"namespace": "test", "name": "hourly"},
        "spec": {
            "schedule": (format!("{minute} * * * *")),
            "timeZone": "UTC",
            "jobTemplate": {"spec": {"template": {"spec": pod_spec}}},
        },
    });
    cluster.create(CRON_JOBS, cron_job).await;

    for (seconds, jobs) in [
        (HOUR / 4, 0),
        (HOUR / 2, 1),
        (HOUR / 2, 1),
        (HOUR / 2, 2),
        (10 * HOUR, 3),
    ] {
        cluster.advance(seconds).await;
        assert_eq!(cluster.names(JOBS).len(), jobs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_stays_attached_for_six_minutes_if_its_node_had_it_in_use_when_it_was_deleted() {
    for (in_use, attachments) in [(value!(["kubernetes.io/csi/disks^1"]), 1), (value!([]), 0)] {
        let cluster = TestCluster::running("attachdetach").await;
        let client = &cluster.client;
        let managed = value!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        cluster
            .create(
                NODES,
                value!({"metadata": {"name": "a", "annotations": managed}}),
            )
            .await;
        let claim = value!({
            "metadata": {"namespace": "test", "name": "data"},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "volumeName": "data",
                "resources": {"requests": {"storage": "1Gi"}},
            },
        });
        let claim = client
            .create(PERSISTENT_VOLUME_CLAIMS, claim)
            .await
            .unwrap();
        let volume = value!({
            "metadata": {"name": "data"},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
                "csi": {"driver": "disks", "volumeHandle": "1"},
                "claimRef": {"namespace": "test", "name": "data", "uid": (claim.uid())},
            },
        });
        cluster.create(PERSISTENT_VOLUMES, volume).await;
        let volumes = value!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let spec = value!({"nodeName": "a", "containers": (containers()), "volumes": volumes});
        let pod = value!({"metadata": {"namespace": "test", "name": "db"}, "spec": spec});
        cluster.create(PODS, pod).await;
        assert_eq!(cluster.names(VOLUME_ATTACHMENTS).len(), 1);

        TestCluster::without_controllers(async {
            let node = Key::new("", "a");
            let patch = value!({"status": {"volumesInUse": in_use}});
            client.merge(NODES, &node, "status", patch).await.unwrap();
            for (resource, key) in [(NODES, node), (PODS, Key::new("test", "db"))] {
                let delete = Operation::Delete(DeleteOptions {
                    grace_period_seconds: Some(0),
                    ..DeleteOptions::default()
                });
                client.submit(resource, &key, "", delete).await.unwrap();
            }
        });
        for (seconds, attachments) in [(0, attachments), (359, attachments), (2, 0)] {
            cluster.advance(seconds).await;
            assert_eq!(cluster.names(VOLUME_ATTACHMENTS).len(), attachments);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_workload_whose_pods_go_on_arrival_backs_off_after_its_burst_and_says_so() {
    for (controller, resource) in [("replicaset", REPLICA_SETS), ("statefulset", STATEFUL_SETS)] {
        let cluster = TestCluster::running(controller).await;
        let events = cluster.manager.connection().informer(EVENTS);
        let labels = value!({"app": "web"});
        let workload = value!({
            "metadata": {"namespace": "test", "name": "web"},
            "spec": {
                "selector": {"matchLabels": (labels.clone())},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": (containers())}},
            },
        });
        cluster.create(resource, workload).await;

        let mut created = 0;
        while let [name] = &cluster.names(PODS)[..] {
            created += 1;
            assert!(created < 100, "{controller} is not slowed down");
            let key = Key::new("test", name);
            let delete = Operation::Delete(DeleteOptions::default());
            cluster.client.submit(PODS, &key, "", delete).await.unwrap();
            cluster.manager.idle(Duration::ZERO).await;
        }
        assert_eq!(created, 32, "{controller}");

        cluster.advance(1).await;
        assert_eq!(cluster.names(PODS).len(), 1, "{controller}");
        let events = events.all();
        assert!(
            events
                .iter()
                .any(|event| event.tree()["reason"] == "BackOff"),
            "{controller}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_migration_waits_a_minute_for_its_resource_before_it_fails() {
    let cluster = TestCluster::running("storage-version-migrator-controller").await;
    let migrations = cluster
        .manager
        .connection()
        .informer(STORAGE_VERSION_MIGRATIONS);
    let resource = value!({"group": "example.com", "resource": "widgets"});
    let migration = value!({"metadata": {"name": "a"}, "spec": {"resource": resource}});
    cluster.create(STORAGE_VERSION_MIGRATIONS, migration).await;
    for (seconds, has_failed) in [(55, false), (10, true)] {
        cluster.advance(seconds).await;
        let migration = migrations.find("", "a").unwrap().tree();
        assert_eq!(
            skeg_kinds::conditions::holds(&migration, "Failed"),
            has_failed
        );
    }
}
