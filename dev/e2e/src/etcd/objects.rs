//! Tests that objects written by one server read the same through the others. The first server in
//! each list is upstream.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::corpus;

use super::{CRDS, eventually, version};
use crate::protobuf;

/// Objects by their URL path.
type Objects = BTreeMap<String, Value>;

/// Opens new connections, because upstream closes those that have been idle for long.
pub(super) async fn connect(servers: &[corpus::Cluster]) -> Result<Vec<Client>> {
    try_join_all(servers.iter().map(|cluster| cluster.server.connect())).await
}

/// Stores the corpus, alternating between upstream and Skeg for each stack, and compares reads.
pub(super) async fn in_turns(servers: &mut [corpus::Cluster], corpus: &Path) -> Result<()> {
    for (number, stack) in corpus::stacks(corpus)?.iter().enumerate() {
        servers[number % 2].store(&corpus.join(stack)).await?;
    }
    read_alike(&connect(servers).await?).await?;
    Ok(())
}

pub(super) async fn every_kind(clients: &[Client]) -> Result<()> {
    for (number, (title, fixture)) in protobuf::fixtures()?.iter().enumerate() {
        if fixture["needs"].is_null() {
            let case = protobuf::Case::new(title, fixture, format!("case{number}"))?;
            case.store(&clients[0])
                .await
                .with_context(|| title.clone())?;
        }
    }
    read_alike(clients).await?;
    Ok(())
}

/// Reads every object from all servers, and returns them once all agree. It retries, because some
/// objects are still getting their status.
async fn read_alike(clients: &[Client]) -> Result<Objects> {
    let collections = collections(&clients[1]).await?;
    let read = async |client: &Client| {
        let mut objects = Objects::new();
        for (root, plural) in &collections {
            let list = client.get_json(&format!("{root}/{plural}")).await?;
            for object in list["items"].as_array().into_iter().flatten() {
                let part = |key: &str| object["metadata"][key].as_str();
                let scope = part("namespace")
                    .map(|name| format!("/namespaces/{name}"))
                    .unwrap_or_default();
                let name = part("name").unwrap_or_default();
                objects.insert(format!("{root}{scope}/{plural}/{name}"), object.clone());
            }
        }
        // Upstream keeps renewing a Lease of its own.
        objects.retain(|path, _| !path.contains("/kube-system/leases/"));
        anyhow::Ok(objects)
    };
    let compare = async || {
        let mut by_server = try_join_all(clients.iter().map(read)).await?;
        let upstream = by_server.remove(0);
        for other in &by_server {
            for path in upstream.keys().chain(other.keys()) {
                ensure!(
                    upstream.get(path) == other.get(path),
                    "{path}\n--- upstream\n{}\n--- skeg\n{}",
                    json!(upstream.get(path)),
                    json!(other.get(path))
                );
            }
        }
        Ok(upstream)
    };
    eventually(compare).await
}

/// Lists the path prefix and the plural of every stored resource, in each version that needs no
/// conversion webhook.
async fn collections(client: &Client) -> Result<Vec<(String, String)>> {
    let release = skeg_release::Release::of(crate::transcript::kubernetes_version().parse()?);
    let built_in =
        skeg_schema::builtin::served(release).filter(|resource| resource.storage.is_some());
    let root = |group: &str, version: &str| {
        if group.is_empty() {
            format!("/api/{version}")
        } else {
            format!("/apis/{group}/{version}")
        }
    };
    let mut collections = Vec::new();
    for resource in built_in {
        collections.push((
            root(resource.group, resource.version),
            resource.plural.to_owned(),
        ));
    }
    let crds = skeg_object::json::parse(&client.get(CRDS, JSON).await?)?;
    for definition in crds["items"].items() {
        let spec = &definition["spec"];
        let conditions = definition["status"]["conditions"].items();
        let is_served = conditions
            .iter()
            .any(|condition| condition["type"] == "Established" && condition["status"] == "True");
        let versions = spec["versions"].items().iter().filter(|version| {
            let is_set = |key: &str| version[key].as_bool() == Some(true);
            is_served
                && is_set("served")
                && (is_set("storage") || spec["conversion"]["strategy"] == "None")
        });
        for version in versions {
            let root = root(spec["group"].text(), version["name"].text());
            collections.push((root, spec["names"]["plural"].text().to_owned()));
        }
    }
    Ok(collections)
}

/// Checks that Skeg stores the same bytes as upstream would.
///
/// A server skips an update only if the result equals the stored bytes. So after Skeg has written
/// an object, an empty patch through upstream must not change its resourceVersion.
pub(super) async fn same_bytes(clients: &[Client]) -> Result<()> {
    let before = read_alike(clients).await?;
    let mut by_uid = BTreeMap::<_, &String>::new();
    // A round trip through `autoscaling/v1` changes an autoscaler on either server, so skip that
    // version.
    for (path, object) in before
        .iter()
        .filter(|(path, _)| !path.starts_with("/apis/autoscaling/v1/"))
    {
        by_uid
            .entry(object["metadata"]["uid"].to_string())
            .or_insert(path);
    }
    let try_one = async |path: &String| {
        let patch = async |client: &Client, patch: Value| {
            let answer = client.patch(path, patch.to_string()).await?;
            version(&serde_json::from_slice(&answer)?)
        };
        let finalizer = json!({"metadata": {"finalizers": ["example.com/written-by-skeg"]}});
        let by_skeg = patch(&clients[1], finalizer).await?;
        let by_upstream = patch(&clients[0], json!({})).await?;
        anyhow::Ok((by_upstream != by_skeg).then(|| path.clone()))
    };
    let rewritten: Vec<_> = stream::iter(by_uid.values().copied())
        .map(try_one)
        .buffered(8)
        .try_collect()
        .await?;
    let rewritten = Vec::from_iter(rewritten.into_iter().flatten());
    ensure!(
        rewritten.is_empty(),
        "of {} objects, upstream wrote these anew:\n{}",
        by_uid.len(),
        rewritten.join("\n")
    );
    let content = |mut object: Value| {
        object.as_object_mut()?.remove("metadata");
        Some(object)
    };
    for (path, after) in read_alike(clients).await? {
        if path.contains("/apiservices/") {
            continue;
        }
        let before = before.get(&path).cloned().and_then(content);
        let after = content(after);
        ensure!(
            before.is_none() || before == after,
            "{path}\n--- was\n{}\n--- is\n{}",
            json!(before),
            json!(after)
        );
    }
    Ok(())
}
