//! Tests of Skeg while etcd is killed, paused, compacted, wiped or holds unreadable values.

use std::fs;

use anyhow::{Result, bail, ensure};
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use skeg_testbed::client::Client;
use skeg_testbed::etcd::Etcd;
use skeg_testbed::server::{Program, Server};
use tempfile::NamedTempFile;

use super::watching::Watch;
use super::{CONFIG_MAPS, Report, Setting, create, delete, eventually, expect, named, version};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const GUARD: &str = "/registry/validatingwebhookconfigurations/guard";

struct Cluster {
    etcd: Etcd,
    /// The first replica prefers the first etcd member, and the second prefers the last.
    servers: [Server; 2],
    clients: [Client; 2],
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let name = |what| format!("etcd: {what}");
    let mut cluster = Cluster::start(&setting.program).await?;
    report
        .test(
            &name("a server moves on from a member that is silent or dead"),
            cluster.fail_over(),
        )
        .await;
    report
        .test(
            &name("without a quorum requests and /readyz fail, and both recover"),
            cluster.outage(),
        )
        .await;
    report
        .test(
            &name("a server that has missed compacted changes ends its watches with 410"),
            cluster.missed_compaction(),
        )
        .await;
    report
        .test(
            &name("a value that cannot be read is reported, and kept"),
            cluster.unreadable_value(),
        )
        .await;
    drop(cluster);
    report
        .test(
            &name("history is compacted, and a server refuses an etcd that has gone back"),
            compaction_and_rollback(setting),
        )
        .await;
    report
        .test(
            &name("an update that changes nothing moves a value to the newest key"),
            rotation(setting),
        )
        .await;
    Ok(())
}

/// Returns a webhook configuration that rejects every new Secret, because its Service does not
/// exist.
fn guard() -> Value {
    json!({"metadata": {"name": "guard"}, "webhooks": [{
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [
            {
                "operations": ["CREATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["secrets"],
            },
        ],
    }]})
}

async fn readiness(client: &Client, code: u16, words: &str) -> Result<()> {
    eventually(async || expect(client, (Method::GET, "/readyz"), None, code, words).await).await
}

/// Creates the ConfigMap `name`, retrying until it exists, and checks that its creation is the
/// watch's next event.
async fn write_and_see(writer: &Client, watch: &mut Watch, name: &str) -> Result<()> {
    eventually(async || {
        drop(create(writer, CONFIG_MAPS, named(name)).await);
        writer.get_json(&format!("{CONFIG_MAPS}/{name}")).await
    })
    .await?;
    let event = &watch.take(1).await?[0];
    ensure!(
        event["type"] == "ADDED" && event["object"]["metadata"]["name"] == name,
        "the watch brought {event}"
    );
    Ok(())
}

impl Cluster {
    async fn start(program: &Program) -> Result<Self> {
        let etcd = Etcd::start(3).await?;
        let start = |order: [usize; 3]| {
            let urls = order.map(|member| etcd.url(member)).join(",");
            Server::start_with(program, None, vec![format!("--etcd-servers={urls}")])
        };
        let servers = <[_; 2]>::from(tokio::try_join!(start([0, 1, 2]), start([2, 1, 0]))?);
        Ok(Self {
            etcd,
            clients: [servers[0].connect().await?, servers[1].connect().await?],
            servers,
        })
    }

    async fn fail_over(&mut self) -> Result<()> {
        let mut watch = Watch::open(&self.clients[0], CONFIG_MAPS).await?;
        self.etcd.signal(0, Signal::STOP)?;
        let outcome = write_and_see(&self.clients[1], &mut watch, "while-silent").await;
        self.etcd.signal(0, Signal::CONT)?;
        outcome?;
        self.etcd.kill(1).await?;
        let outcome = write_and_see(&self.clients[0], &mut watch, "while-dead").await;
        self.etcd.revive().await.and(outcome)
    }

    async fn outage(&mut self) -> Result<()> {
        let client = &self.clients[0];
        let mut watch = Watch::open(client, CONFIG_MAPS).await?;
        for member in 0..2 {
            self.etcd.kill(member).await?;
        }
        let checks = async {
            readiness(client, 500, "[-]etcd failed: reason withheld").await?;
            let status = (Method::GET, "/api/v1/componentstatuses/etcd-0");
            expect(client, status, None, 200, r#""status":"False""#).await?;
            expect(
                client,
                (Method::POST, CONFIG_MAPS),
                Some(named("refused")),
                503,
                r#""retryAfterSeconds":1"#,
            )
            .await?;
            expect(
                client,
                (Method::GET, CONFIG_MAPS),
                None,
                503,
                "etcd is unavailable",
            )
            .await?;
            expect(
                client,
                (Method::GET, &format!("{CONFIG_MAPS}?resourceVersion=0")),
                None,
                200,
                "items",
            )
            .await
        };
        let outcome = checks.await;
        self.etcd.revive().await.and(outcome)?;
        readiness(client, 200, "ok").await?;
        write_and_see(&self.clients[1], &mut watch, "recovered").await
    }

    async fn missed_compaction(&mut self) -> Result<()> {
        let [behind, other] = &self.clients;
        readiness(behind, 200, "ok").await?;
        eventually(async || create(other, CONFIG_MAPS, named("doomed")).await).await?;
        create(other, WEBHOOKS, guard()).await?;
        let mut watch = Watch::open(behind, CONFIG_MAPS).await?;
        // Pause the replica, and restart etcd so that the replica's watch breaks.
        self.servers[0].signal(Signal::STOP)?;
        let meanwhile = async {
            for member in 0..3 {
                self.etcd.kill(member).await?;
            }
            self.etcd.revive().await?;
            eventually(async || other.get_json(CONFIG_MAPS).await).await?;
            delete(other, &format!("{CONFIG_MAPS}/doomed")).await?;
            self.etcd.etcdctl(&["put", GUARD, "rubbish"]).await?;
            let last = version(&create(other, CONFIG_MAPS, named("missed")).await?)?;
            self.etcd.etcdctl(&["compact", &last.to_string()]).await?;
            // Waiting for the members makes a linearizable read on each, so all have applied the
            // compaction.
            self.etcd.revive().await
        };
        let outcome = meanwhile.await;
        self.servers[0].signal(Signal::CONT).and(outcome)?;
        let event = &watch.take(1).await?[0];
        ensure!(
            event["type"] == "ERROR" && event["object"]["code"] == 410,
            "the watch brought {event}"
        );
        let list = eventually(async || behind.get_json(CONFIG_MAPS).await).await?;
        ensure!(
            list["items"] == other.get_json(CONFIG_MAPS).await?["items"],
            "it lists {list}"
        );
        // The webhook configuration that has become unreadable must stay in force.
        expect(
            behind,
            (Method::POST, "/api/v1/namespaces/default/secrets"),
            Some(named("a")),
            500,
            "webhook",
        )
        .await?;
        self.etcd.etcdctl(&["del", GUARD]).await?;
        let mut watch = Watch::open(behind, CONFIG_MAPS).await?;
        write_and_see(other, &mut watch, "caught-up").await
    }

    async fn unreadable_value(&mut self) -> Result<()> {
        const KEY: &str = "/registry/configmaps/default/spoilt";
        let client = &self.clients[0];
        let path = &format!("{CONFIG_MAPS}/spoilt");
        create(client, CONFIG_MAPS, named("spoilt")).await?;
        let mut watch = Watch::open(client, CONFIG_MAPS).await?;
        self.etcd.etcdctl(&["put", KEY, "rubbish"]).await?;
        // Keys that belong to another program must be ignored.
        self.etcd
            .etcdctl(&["put", "/registry/other.example.com/things/a", "rubbish"])
            .await?;
        ensure!(
            watch.take(1).await?[0]["object"]["code"] == 410,
            "the watch went on"
        );
        for (request, body) in [
            ((Method::GET, &**path), None),
            ((Method::GET, CONFIG_MAPS), None),
            ((Method::POST, CONFIG_MAPS), Some(named("spoilt"))),
            ((Method::PUT, path), Some(named("spoilt"))),
            ((Method::DELETE, path), None),
        ] {
            expect(client, request, body, 500, KEY).await?;
        }
        client
            .get_json("/api/v1/namespaces/kube-system/configmaps")
            .await?;
        let refusal = refused_restart(&mut self.servers[1]).await?;
        ensure!(refusal.contains(KEY), "a start ended with {refusal:?}");
        ensure!(
            self.etcd.etcdctl(&["get", KEY]).await?.contains("rubbish"),
            "the value has changed"
        );

        let unsafely =
            |path| format!("{path}?ignoreStoreReadErrorWithClusterBreakingPotential=true");
        let dry_run = unsafely(path) + "&dryRun=All";
        if client.get_json("/version").await?["minor"] == "37" {
            expect(client, (Method::DELETE, &dry_run), None, 200, "Success").await?;
            expect(client, (Method::GET, path), None, 500, KEY).await?;
            expect(
                client,
                (Method::DELETE, &unsafely(path)),
                None,
                200,
                "Success",
            )
            .await?;
        } else {
            expect(client, (Method::DELETE, &unsafely(path)), None, 500, KEY).await?;
            self.etcd.etcdctl(&["del", KEY]).await?;
        }
        expect(client, (Method::GET, path), None, 404, "").await?;
        self.servers[1].restart().await
    }
}

/// Restarts a server that must fail to start, and returns the error's text.
async fn refused_restart(server: &mut Server) -> Result<String> {
    match server.restart().await {
        Ok(()) => bail!("the server started"),
        Err(error) => Ok(format!("{error:#}")),
    }
}

async fn compaction_and_rollback(setting: &Setting) -> Result<()> {
    let mut etcd = Etcd::start(1).await?;
    let flags = vec![etcd.flag(), "--etcd-compaction-interval=200ms".to_owned()];
    let server = Server::start_with(&setting.program, None, flags).await?;
    let client = server.connect().await?;
    let written = version(&create(&client, CONFIG_MAPS, named("a")).await?)?;
    eventually(async || {
        let published = etcd
            .etcdctl(&["get", "compact_rev_key", "--print-value-only"])
            .await?;
        let is_gone = etcd
            .etcdctl(&["get", "a", "--rev", &written.to_string()])
            .await
            .is_err();
        ensure!(
            published.trim().parse::<u64>()? > written && is_gone,
            "it has compacted to {published}"
        );
        Ok(())
    })
    .await?;

    etcd.kill(0).await?;
    etcd.wipe(0)?;
    etcd.revive().await?;
    eventually(async || {
        expect(
            &client,
            (Method::GET, "/readyz/etcd"),
            None,
            500,
            "restored or replaced",
        )
        .await
    })
    .await?;
    expect(
        &client,
        (Method::POST, CONFIG_MAPS),
        Some(named("b")),
        503,
        "etcd is unavailable",
    )
    .await
}

async fn rotation(setting: &Setting) -> Result<()> {
    let etcd = Etcd::start(1).await?;
    let file = NamedTempFile::new()?;
    let configure = |names: &[&str]| {
        let keys = Vec::from_iter(
            names
                .iter()
                .map(|name| json!({"name": name, "secret": format!("{name:A<32}")})),
        );
        let resources =
            json!([{"resources": ["secrets"], "providers": [{"aesgcm": {"keys": keys}}]}]);
        let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration";
        fs::write(&file, format!("{head}\nresources: {resources}"))
    };
    configure(&["old"])?;
    let flags = vec![
        etcd.flag(),
        format!("--encryption-provider-config={}", file.path().display()),
    ];
    let mut server = Server::start_with(&setting.program, None, flags).await?;
    let client = server.connect().await?;
    let secret = create(&client, "/api/v1/namespaces/default/secrets", named("a")).await?;
    let first = version(&secret)?;
    drop(client);

    configure(&["new"])?;
    let refusal = refused_restart(&mut server).await?;
    ensure!(
        refusal.contains(r#"needs the aesgcm key "old""#),
        "a start ended with {refusal:?}"
    );
    configure(&["new", "old"])?;
    server.restart().await?;
    let client = server.connect().await?;
    let mut versions = vec![first];
    for _ in 0..2 {
        let answer = client
            .patch("/api/v1/namespaces/default/secrets/a", "{}".into())
            .await?;
        versions.push(version(&serde_json::from_slice::<Value>(&answer)?)?);
    }
    ensure!(
        versions[0] < versions[1] && versions[1] == versions[2],
        "it had the versions {versions:?}"
    );
    configure(&["new"])?;
    server.restart().await
}
