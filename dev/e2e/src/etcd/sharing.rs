//! Tests of kube-apiserver and two Skeg replicas on one etcd, with a key prefix and encryption at
//! rest.

use std::fs;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_store::etcd::client::messages::{KeyValue, Range};
use skeg_testbed::client::Client;
use skeg_testbed::corpus;
use skeg_testbed::etcd::Etcd;
use skeg_testbed::server::{Program, Server};
use tempfile::NamedTempFile;

use super::objects::{connect, every_kind, in_turns, same_bytes};
use super::watching::Watch;
use super::{
    CONFIG_MAPS, CRDS, Report, Setting, allocation, create, delete, eventually, expect, named,
    version,
};

const PREFIX: &str = "/shared/cluster";
const ENCRYPTION: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: k, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]
";
/// An object with more writes than this is one that the servers keep overwriting for each other.
const MAX_WRITES: u64 = 15;

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let etcd = Etcd::start(1).await?;
    let encryption = NamedTempFile::new()?;
    fs::write(&encryption, ENCRYPTION)?;
    let flags = vec![
        etcd.flag(),
        format!("--etcd-prefix={PREFIX}"),
        format!(
            "--encryption-provider-config={}",
            encryption.path().display()
        ),
        "--service-cluster-ip-range=10.96.0.0/12,fd00::/108".to_owned(),
    ];
    // Start all servers at once, so that they race to store the default objects.
    let programs = [&Program::Upstream, &setting.program, &setting.program];
    let servers =
        try_join_all(programs.map(|program| Server::start_with(program, None, flags.clone())))
            .await?;
    let clients = &try_join_all(servers.iter().map(Server::connect)).await?;

    let name = |what| format!("etcd: beside upstream, {what}");
    report
        .test(
            &name("a read shows what another server has just written"),
            reads_are_consistent(clients),
        )
        .await;
    report
        .test(
            &name("each watch has every server's writes, in one order"),
            watches_agree(clients),
        )
        .await;
    report
        .test(
            &name("roles, definitions and webhooks hold on all"),
            rules_hold_everywhere(clients),
        )
        .await;
    report
        .test(
            &name("no address or port is given out twice"),
            allocation::none_is_given_out_twice(clients),
        )
        .await;
    report
        .test(
            &name("what one takes another frees"),
            allocation::what_one_takes_another_frees(clients),
        )
        .await;
    report
        .test(
            &name("every built-in kind that it writes reads the same through all"),
            every_kind(clients),
        )
        .await;
    let mut servers = servers
        .into_iter()
        .map(|server| corpus::Cluster::new(server, setting.clients.join("kubectl")))
        .collect::<Result<Vec<_>>>()?;
    match &setting.corpus {
        None => report.missing_prerequisite(
            &name("the corpus reads the same through all"),
            crate::Prerequisite::Corpus,
            "no --corpus",
        ),
        Some(corpus) => {
            report
                .test(
                    &name("the corpus reads the same through all"),
                    in_turns(&mut servers, corpus),
                )
                .await
        }
    }
    let clients = &connect(&servers).await?;
    report
        .test(
            &name("Skeg writes every object whole, in the very bytes that upstream would"),
            same_bytes(clients),
        )
        .await;
    report
        .test(
            &name("secrets are encrypted, and no object is fought over"),
            check_stored_values(&etcd),
        )
        .await;
    Ok(())
}

async fn reads_are_consistent(clients: &[Client]) -> Result<()> {
    let path = format!("{CONFIG_MAPS}/counter");
    create(&clients[0], CONFIG_MAPS, named("counter")).await?;
    for round in 0..60 {
        let writer = &clients[round % 3];
        let reader = &clients[(round + 1 + round / 3 % 2) % 3];
        let patch = json!({"data": {"round": round.to_string()}});
        let answer = writer.patch(&path, patch.to_string()).await?;
        let written: Value = serde_json::from_slice(&answer)?;
        let read = if round < 30 {
            reader.get_json(&path).await?
        } else {
            let list = format!("{CONFIG_MAPS}?fieldSelector=metadata.name=counter");
            reader.get_json(&list).await?["items"][0].take()
        };
        ensure!(
            read["metadata"] == written["metadata"],
            "after {written} came {read}"
        );
    }
    delete(&clients[1], &path).await
}

async fn watches_agree(clients: &[Client]) -> Result<()> {
    const EACH: usize = 20;
    let watches = try_join_all(
        clients
            .iter()
            .map(|client| Watch::open(client, CONFIG_MAPS)),
    )
    .await?;
    let live = async |number: usize| {
        let by = |step: usize| &clients[(number + step) % clients.len()];
        let name = format!("watched-{number}");
        let created = version(&create(by(0), CONFIG_MAPS, named(&name)).await?)?;
        let path = format!("{CONFIG_MAPS}/{name}");
        let patch = json!({"data": {"a": "b"}});
        by(1).patch(&path, patch.to_string()).await?;
        delete(by(2), &path).await?;
        anyhow::Ok(created)
    };
    let created = try_join_all((0..EACH).map(live)).await?;
    let seen = try_join_all(
        watches
            .into_iter()
            .map(async |mut watch| watch.take(3 * EACH).await),
    )
    .await?;
    let versions = seen[0]
        .iter()
        .map(|event| version(&event["object"]))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        versions.is_sorted_by(|one, next| one < next)
            && created.iter().all(|version| versions.contains(version)),
        "{versions:?}"
    );
    ensure!(
        seen.iter().all(|events| *events == seen[0]),
        "the watches differ: {}",
        json!(seen)
    );
    Ok(())
}

fn definition(plural: &str, short_names: &[&str]) -> Value {
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    json!({"metadata": {"name": format!("{plural}.example.com")}, "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        "names": {
            "plural": plural,
            "kind": plural.to_uppercase(),
            "singular": format!("one-{plural}"),
            "shortNames": short_names,
        },
    }})
}

/// Checks that bindings, CRDs and webhooks written through one server apply on a Skeg replica. They
/// must apply there as soon as they are acknowledged, so the checks do not retry.
async fn rules_hold_everywhere(clients: &[Client]) -> Result<()> {
    const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    for (writer, plural) in clients.iter().zip(["gears", "cogs"]) {
        let other = &clients[2];
        let guest = clients[2].clone().impersonating("guest", "guests");
        let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
        let binding = json!({
            "metadata": {"name": "guest"},
            "roleRef": role,
            "subjects": [{"kind": "User", "name": "guest"}],
        });
        create(writer, BINDINGS, binding).await?;
        expect(&guest, (Method::GET, CONFIG_MAPS), None, 200, "").await?;
        delete(writer, &format!("{BINDINGS}/guest")).await?;
        expect(&guest, (Method::GET, CONFIG_MAPS), None, 403, "").await?;

        let path = format!("/apis/example.com/v1/{plural}");
        let kind = plural.to_uppercase();
        let object = json!({
            "apiVersion": "example.com/v1",
            "kind": kind,
            "metadata": {"name": "a"},
            "size": 1.5,
        });
        create(writer, CRDS, definition(plural, &[&plural[..2]])).await?;
        eventually(async || writer.get_json(&path).await).await?;
        let rule = json!({
            "apiGroups": ["example.com"],
            "apiVersions": ["*"],
            "resources": [plural],
            "operations": ["CREATE"],
        });
        let webhook = json!({
            "name": "deaf.example.com",
            "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
            "rules": [rule],
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        });
        let configuration = json!({"metadata": {"name": "deaf"}, "webhooks": [webhook]});
        create(writer, WEBHOOKS, configuration).await?;
        expect(
            other,
            (Method::POST, &path),
            Some(object.clone()),
            500,
            "deaf.example.com",
        )
        .await?;
        delete(writer, &format!("{WEBHOOKS}/deaf")).await?;
        create(other, &path, object).await?;
    }
    // The servers word the conditions of these two broken objects differently. The last test checks
    // that they do not fight over them.
    create(&clients[1], CRDS, definition("rivals", &["ge", "co"])).await?;
    let spec = json!({
        "group": "absent.example.com",
        "version": "v1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
        "service": {"namespace": "default", "name": "absent"},
    });
    let api = json!({"metadata": {"name": "v1.absent.example.com"}, "spec": spec});
    let api_services = "/apis/apiregistration.k8s.io/v1/apiservices";
    create(&clients[1], api_services, api).await?;
    Ok(())
}

/// Checks in etcd that exactly the Secrets are encrypted, and that no object was written too often.
async fn check_stored_values(etcd: &Etcd) -> Result<()> {
    let range = Range {
        key: format!("{PREFIX}/").into(),
        range_end: format!("{PREFIX}0").into(),
        ..Range::default()
    };
    let mut secrets = 0;
    let stored = etcd.connect(0).await?.call(&range).await?;
    for KeyValue {
        key,
        value,
        version,
        ..
    } in stored.kvs
    {
        let key = String::from_utf8_lossy(&key[PREFIX.len()..]);
        let is_busy = ["/ranges/", "/peerserverleases/", "/leases/kube-system/"]
            .iter()
            .any(|start| key.starts_with(start));
        ensure!(
            is_busy || version <= MAX_WRITES,
            "{key} was written {version} times"
        );
        ensure!(
            key.starts_with("/secrets/") == value.starts_with(b"k8s:enc:aesgcm:v1:k:"),
            "{key} is {value:?}"
        );
        secrets += usize::from(key.starts_with("/secrets/"));
    }
    ensure!(secrets > 0, "there is no secret");
    Ok(())
}
