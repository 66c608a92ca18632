//! The `snapshots` suite: moves a cluster from the embedded store to etcd and back, with `skeg
//! snapshot save` and `restore`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skeg_store::etcd::client::messages::{KeyValue, Range};
use skeg_testbed::client::JSON;
use skeg_testbed::etcd::Etcd;
use skeg_testbed::process::eventually;
use skeg_testbed::programs;
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, ON_ETCD, Program, Server};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Report, Setting};

const LIMIT: Duration = Duration::from_secs(300);
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const WIDGETS: &str = "/apis/example.com/v1/widgets";
/// The collections whose objects must be the same after each move.
const COMPARED: [&str; 7] = [
    CONFIG_MAPS,
    SERVICES,
    EVENTS,
    "/api/v1/secrets",
    CRDS,
    WIDGETS,
    "/apis/rbac.authorization.k8s.io/v1/roles",
];

/// Keys of other programs under the same etcd prefix, which a restore must leave alone. The last
/// looks like a custom resource, but has no CRD.
const FOREIGN: [(&str, &str); 3] = [
    ("/registry/inventory/last-run", "yesterday"),
    ("/registry/backup.example.com/runs/last", "yesterday"),
    (
        "/registry/other.example.com/things/a",
        r#"{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a","uid":"1"}}"#,
    ),
];

struct Migration<'a> {
    setting: &'a Setting,
    etcd: Etcd,
    folder: TempDir,
    /// The flag that turns on the encryption of Secrets.
    keys: String,
    objects: Vec<Value>,
    /// The highest revision that a client has seen.
    seen: u64,
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    if matches!(setting.program, Program::Upstream) || std::env::var_os(ON_ETCD).is_some() {
        report.skip("snapshots", "it starts on Skeg's embedded store");
        return Ok(());
    }
    let keys = project_path("crates/skeg/tests/format-1/encryption.yaml");
    let keys = format!("--encryption-provider-config={}", keys.display());
    let folder = TempDir::with_prefix("skeg-move-")?;
    let mut migration = Migration {
        setting,
        etcd: Etcd::start(1).await?,
        folder,
        keys,
        objects: Vec::new(),
        seen: 0,
    };
    let moves = async {
        migration.move_to_etcd().await.context("moving to etcd")?;
        migration
            .restore_in_place()
            .await
            .context("restoring etcd in place")?;
        migration.move_back().await.context("moving back")?;
        migration
            .interrupt()
            .await
            .context("interrupting a restore")
    };
    report
        .test(
            "snapshots: a cluster moves to etcd and back, and a refused restore changes nothing",
            moves,
        )
        .await;
    Ok(())
}

fn version(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"]
        .as_str()
        .context("it has no resourceVersion")?
        .parse()?)
}

fn service(name: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]},
    })
}

impl Migration<'_> {
    async fn move_to_etcd(&mut self) -> Result<()> {
        let server = self.start(None).await?;
        let client = server.connect().await?;
        let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [
                {
                    "name": "v1",
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": {"type": "object"}},
                },
            ],
        }});
        let secret = json!({"metadata": {"name": "a"}, "stringData": {"a": "hunter2"}});
        let event = json!({"metadata": {"name": "a"}, "involvedObject": {"namespace": "default"}});
        let widget =
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
        let objects = [
            (CONFIG_MAPS, json!({"metadata": {"name": "a"}})),
            (SERVICES, service("a")),
            (EVENTS, event),
            ("/api/v1/namespaces/default/secrets", secret),
            (CRDS, definition),
            (WIDGETS, widget),
        ];
        for (path, object) in objects {
            eventually(async || client.get(path, JSON).await).await?;
            client.create(path, object.to_string()).await?;
        }
        self.objects = self.read(&server).await?;
        self.save_and_go_on(&server).await?;

        for (key, value) in FOREIGN {
            self.etcd.etcdctl(&["put", key, value]).await?;
        }
        self.restore(&[&self.etcd.flag()]).await?;
        ensure!(
            self.stored("/registry/events/default/a").await?.lease != 0,
            "the Event no longer expires"
        );
        let secret = self.stored("/registry/secrets/default/a").await?.value;
        ensure!(
            secret.starts_with(b"k8s:enc:aesgcm:"),
            "the Secret is not encrypted"
        );
        Ok(())
    }

    async fn restore_in_place(&mut self) -> Result<()> {
        let etcd = self.etcd.flag();
        let server = self.start(Some(self.etcd.flag())).await?;
        self.check(&server).await?;
        self.save_and_go_on(&server).await?;
        drop(server);
        let later = [
            "/registry/example.com/widgets/later",
            "/registry/apiextensions.k8s.io/customresourcedefinitions/gadgets.example.com",
            "/registry/example.com/gadgets/later",
        ];
        for key in later {
            self.etcd.etcdctl(&["put", key, "{}"]).await?;
        }
        self.refused(&[&etcd], "holds a cluster already").await?;
        self.restore(&[&etcd, "--replace"]).await?;
        for (key, _) in FOREIGN {
            ensure!(
                self.stored(key).await?.version == 1,
                "the restore has written {key}"
            );
        }
        for key in later {
            ensure!(
                self.stored(key).await.is_err(),
                "the restore has left {key}"
            );
        }
        let server = self.start(Some(etcd)).await?;
        self.check(&server).await?;
        self.save_and_go_on(&server).await
    }

    async fn move_back(&mut self) -> Result<()> {
        let mut server = self.start(None).await?;
        let data = self.folder.path().join("data");
        self.restore(&["--data-dir", &data.to_string_lossy()])
            .await?;
        std::fs::rename(data.join(skeg_store::DATA_FILE), server.data_file())?;
        server.restart().await?;
        self.check(&server).await?;
        self.save_and_go_on(&server).await?;
        self.refused(&[&self.etcd.flag(), "--replace"], "--bump-revision")
            .await
    }

    async fn interrupt(&mut self) -> Result<()> {
        let etcd = self.etcd.flag();
        let leader = Server::start_with(
            &self.setting.program,
            Some(Nodes::with_default_grace(0)),
            self.flags(Some(etcd.clone())),
        );
        let leader = leader.await?;
        let refusal = self
            .restore(&[&etcd, "--replace", "--seen-revision=0"])
            .await;
        ensure!(
            refusal.is_err_and(|error| error.to_string().contains("are using it")),
            "a running cluster is replaced"
        );
        drop(leader);

        let flags = [&*etcd, "--replace", "--seen-revision=1900000"];
        let guard = "/registry/namespaces/A snapshot is being restored";
        tokio::select! {
            outcome = self.restore(&flags) => bail!("it could not be interrupted: {outcome:?}"),
            begun = eventually(async || self.stored(guard).await) => begun?,
        };
        let refusal = self
            .start(Some(etcd.clone()))
            .await
            .err()
            .context("a server starts on half a cluster")?;
        ensure!(
            format!("{refusal:#}").contains("being restored"),
            "{refusal:#}"
        );
        self.restore(&[&etcd, "--replace", "--seen-revision=0"])
            .await?;
        self.seen = 2;
        self.check(&self.start(Some(etcd)).await?).await
    }

    fn flags(&self, etcd: Option<String>) -> Vec<String> {
        etcd.into_iter().chain([self.keys.clone()]).collect()
    }

    async fn start(&self, etcd: Option<String>) -> Result<Server> {
        Server::start_with(&self.setting.program, None, self.flags(etcd)).await
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("snapshot")
    }

    async fn snapshot(&self, verb: &str, flags: &[&str]) -> Result<()> {
        let mut skeg = Command::new(self.setting.skeg().await?);
        skeg.args(["snapshot", verb]).arg(self.file()).args(flags);
        programs::run(&mut skeg, LIMIT).await?.success()?;
        Ok(())
    }

    /// Saves a snapshot, and then makes a write that the snapshot lacks.
    async fn save_and_go_on(&mut self, server: &Server) -> Result<()> {
        self.snapshot(
            "save",
            &["--kubeconfig", &server.kubeconfig().to_string_lossy()],
        )
        .await?;
        let client = server.connect().await?;
        let later = json!({"metadata": {"name": "later"}});
        let later = client.create(CONFIG_MAPS, later.to_string()).await?;
        self.seen = version(&serde_json::from_slice(&later)?)?;
        Ok(())
    }

    async fn restore(&self, flags: &[&str]) -> Result<()> {
        self.snapshot("restore", &[flags, &[&self.keys]].concat())
            .await
    }

    /// Checks that a restore fails with `words` in its error, and leaves etcd unchanged.
    async fn refused(&self, flags: &[&str], words: &str) -> Result<()> {
        let key = "/registry/configmaps/default/later";
        let before = self.stored(key).await?.mod_revision;
        let Err(refusal) = self.restore(flags).await else {
            bail!("it is not refused");
        };
        ensure!(refusal.to_string().contains(words), "{refusal}");
        let after = self.stored(key).await?.mod_revision;
        ensure!(after == before, "etcd has changed");
        Ok(())
    }

    async fn stored(&self, key: &'static str) -> Result<KeyValue> {
        let range = Range {
            key: key.into(),
            ..Range::default()
        };
        let connection = self.etcd.connect(0).await?;
        let stored = connection.call(&range).await?.kvs.pop();
        stored.with_context(|| format!("etcd has no {key}"))
    }

    /// Reads the compared objects and removes their resourceVersions, which must be higher than any
    /// that a client has seen.
    async fn read(&self, server: &Server) -> Result<Vec<Value>> {
        let client = server.connect().await?;
        let mut objects = Vec::new();
        for path in COMPARED {
            let items = client.get_json(path).await?["items"].take();
            objects.extend(serde_json::from_value::<Vec<Value>>(items)?);
        }
        // Leave out the `kubernetes` Service, whose target port differs for each server.
        objects.retain(|object| object["metadata"]["name"] != "kubernetes");
        for object in &mut objects {
            ensure!(
                version(object)? > self.seen,
                "{object} is not above {}",
                self.seen
            );
            object["metadata"]["resourceVersion"].take();
        }
        Ok(objects)
    }

    /// Checks a restored cluster: it has the saved objects, their node port is still allocated, and
    /// a watch from before the restore gets 410.
    async fn check(&self, server: &Server) -> Result<()> {
        let client = server.connect().await?;
        let found = self.read(server).await?;
        let differences: Vec<_> = self
            .objects
            .iter()
            .zip(&found)
            .filter(|(saved, found)| saved != found)
            .collect();
        ensure!(
            found == self.objects,
            "of {} objects there are {}: {differences:?}",
            self.objects.len(),
            found.len()
        );
        let rival = client.create(SERVICES, service("b").to_string()).await;
        ensure!(
            rival.is_err_and(|error| error.to_string().contains("already allocated")),
            "a node port is free again"
        );
        let watch = format!(
            "{CONFIG_MAPS}?watch=1&timeoutSeconds=5&resourceVersion={}",
            self.seen
        );
        let events = client.get(&watch, JSON).await?;
        ensure!(
            serde_json::from_slice::<Value>(&events)?["object"]["code"] == 410,
            "an old watch gets {events:?}"
        );
        Ok(())
    }
}
