//! Tests of the mixed version proxy. kube-apiserver and two Skeg replicas share an etcd, and two of
//! them each serve an API that the others lack.

use anyhow::{Result, ensure};
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use skeg_testbed::client::Client;
use skeg_testbed::etcd::Etcd;
use skeg_testbed::server::{Nodes, Program, Server};
use tempfile::TempDir;

use super::{CONFIG_MAPS, Report, Setting, create, delete, eventually, expect};
use crate::transcript::kubernetes_version;

/// Only upstream serves this version.
const DEVICE_CLASSES: &str = "/apis/resource.k8s.io/v1beta2/deviceclasses";
/// Only one replica serves this kind.
const CANDIDATES: &str = "/apis/coordination.k8s.io/v1beta1/namespaces/voters/leasecandidates";
const IDENTITIES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases\
    ?labelSelector=apiserver.kubernetes.io/identity=kube-apiserver";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const OWN_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList;profile=nopeer";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let etcd = Etcd::start(1).await?;
    let keys = TempDir::with_prefix("skeg-peers-")?;
    let mut common = crate::aggregation::front_proxy(keys.path()).await?;
    let pair = keys.path().join("proxy").display().to_string();
    common.extend([
        etcd.flag(),
        "--feature-gates=UnknownVersionInteroperabilityProxy=true".to_owned(),
        format!("--peer-ca-file={pair}.crt"),
        format!("--tls-sni-cert-key={pair}.crt,{pair}.key:kubernetes.default.svc"),
    ]);
    let with = |flag: &str| [&common[..], &[flag.to_owned()]].concat();
    let upstream_flags = with("--runtime-config=resource.k8s.io/v1beta2=true");
    // Before 1.36, upstream's proxy is an alpha that works differently. A third replica stands in.
    let program = match kubernetes_version().as_str() {
        "1.34" | "1.35" => &setting.program,
        _ => &Program::Upstream,
    };
    let upstream = Server::start_without_nodes(program, upstream_flags).await?;
    let newer_flags = with("--runtime-config=coordination.k8s.io/v1beta1=true");
    let newer = Server::start_without_nodes(&setting.program, newer_flags).await?;
    let nodes = Some(Nodes::with_default_grace(0));
    let plain = Server::start_with(&setting.program, nodes, common).await?;
    let through_plain = &plain.connect().await?;
    let through_newer = &newer.connect().await?;
    let clients = [through_plain, through_newer, &upstream.connect().await?];

    let name = |what| format!("etcd: among peers, {what}");
    let test = all_serve_everything(clients);
    report
        .test(&name("each serves and lists the APIs of the others"), test)
        .await;
    let test = keeps_the_user(&plain);
    report.test(&name("a request keeps its user"), test).await;
    let test = owner_is_followed(through_plain);
    report
        .test(
            &name("an owner may be named in a version that only a peer has"),
            test,
        )
        .await;
    let test = namespace_is_emptied(through_plain, through_newer);
    report
        .test(
            &name("a namespace goes with the kinds that only a peer has"),
            test,
        )
        .await;
    let test = async {
        newer.signal(Signal::TERM)?;
        eventually(async || list(through_plain, CANDIDATES, 404).await).await?;
        count_identities(through_plain, 2).await?;
        drop(upstream);
        list(through_plain, DEVICE_CLASSES, 503).await
    };
    report
        .test(
            &name("one that stops is forgotten, and one that dies is missed"),
            test,
        )
        .await;
    Ok(())
}

async fn list(client: &Client, path: &str, code: u16) -> Result<()> {
    expect(client, (Method::GET, path), None, code, "").await
}

async fn count_identities(client: &Client, wanted: usize) -> Result<()> {
    let leases = client.get_json(IDENTITIES).await?;
    let count = leases["items"].as_array().map_or(0, Vec::len);
    ensure!(count == wanted, "the identity Leases are {leases}");
    Ok(())
}

/// The versions of a group in aggregated discovery.
async fn versions(client: &Client, accept: &'static str, group: &str) -> Result<Vec<Value>> {
    let list: Value = serde_json::from_slice(&client.get("/apis", accept).await?)?;
    let mut groups = list["items"].as_array().into_iter().flatten();
    let found = groups.find(|entry| entry["metadata"]["name"] == group);
    let versions = found.and_then(|entry| entry["versions"].as_array());
    Ok(Vec::from_iter(
        versions
            .into_iter()
            .flatten()
            .map(|entry| entry["version"].clone()),
    ))
}

async fn all_serve_everything(clients: [&Client; 3]) -> Result<()> {
    for client in clients {
        eventually(async || list(client, DEVICE_CLASSES, 200).await).await?;
        eventually(async || list(client, CANDIDATES, 200).await).await?;
        count_identities(client, 3).await?;
        let listed = versions(client, DISCOVERY, "coordination.k8s.io").await?;
        ensure!(listed == ["v1", "v1beta1"], "discovery has {listed:?}");
    }
    let own = versions(clients[0], OWN_DISCOVERY, "coordination.k8s.io").await?;
    ensure!(own == ["v1"], "without peers, discovery has {own:?}");
    Ok(())
}

/// Only the peer admits a proxied write, so a policy's message shows who the peer takes it from.
async fn keeps_the_user(plain: &Server) -> Result<()> {
    let stranger = plain.connect().await?.impersonating("ann", "guests");
    list(&stranger, DEVICE_CLASSES, 403).await?;

    let admin = plain.connect().await?;
    let policy = json!({
        "metadata": {"name": "echo"},
        "spec": {
            "matchConstraints": {"resourceRules": [{
                "apiGroups": ["resource.k8s.io"],
                "apiVersions": ["*"],
                "resources": ["deviceclasses"],
                "operations": ["CREATE"],
            }]},
            "validations": [{
                "expression": "false",
                "messageExpression": "'sent by ' + request.userInfo.username",
            }],
        },
    });
    let binding = json!({
        "metadata": {"name": "echo"},
        "spec": {"policyName": "echo", "validationActions": ["Deny"]},
    });
    let root = "/apis/admissionregistration.k8s.io/v1";
    create(
        &admin,
        &format!("{root}/validatingadmissionpolicies"),
        policy,
    )
    .await?;
    create(
        &admin,
        &format!("{root}/validatingadmissionpolicybindings"),
        binding,
    )
    .await?;
    let master = admin.impersonating("ann", "system:masters");
    let class = json!({"metadata": {"generateName": "gpu-"}});
    let request = (Method::POST, DEVICE_CLASSES);
    eventually(async || {
        expect(
            &master,
            request.clone(),
            Some(class.clone()),
            422,
            "sent by ann",
        )
        .await
    })
    .await
}

/// `plain` runs the garbage collector.
async fn owner_is_followed(plain: &Client) -> Result<()> {
    let slices = "/apis/resource.k8s.io/v1/resourceslices";
    let pool = json!({"name": "pool", "resourceSliceCount": 1});
    let spec = json!({"driver": "example.com", "allNodes": true, "pool": pool});
    let owner = json!({"metadata": {"name": "owner"}, "spec": spec});
    let owner = create(plain, slices, owner).await?;
    let reference = json!({
        "apiVersion": "resource.k8s.io/v1beta2",
        "kind": "ResourceSlice",
        "name": "owner",
        "uid": owner["metadata"]["uid"],
    });
    let dependent = json!({"metadata": {"name": "dependent", "ownerReferences": [reference]}});
    create(plain, CONFIG_MAPS, dependent).await?;
    delete(plain, &format!("{slices}/owner")).await?;
    eventually(async || list(plain, &format!("{CONFIG_MAPS}/dependent"), 404).await).await
}

/// `plain` runs the namespace controller.
async fn namespace_is_emptied(plain: &Client, newer: &Client) -> Result<()> {
    plain.create_namespace("voters").await?;
    let candidate = json!({
        "metadata": {"name": "one"},
        "spec": {"leaseName": "chair", "binaryVersion": "1.0.0", "strategy": "example.com/own"},
    });
    create(plain, CANDIDATES, candidate).await?;
    let path = format!("{CANDIDATES}/one");
    list(newer, &path, 200).await?;
    delete(plain, "/api/v1/namespaces/voters").await?;
    eventually(async || list(plain, "/api/v1/namespaces/voters", 404).await).await?;
    list(newer, &path, 404).await
}
