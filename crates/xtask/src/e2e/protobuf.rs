//! Has upstream encode each object of `tools/parity/objects` in protobuf and in JSON, and compares the two decodings.

use std::fs;

use anyhow::{Context, Result, ensure};
use skeg_object::{Value, json, value};
use skeg_schema::builtin::{self, Resource};
use skeg_schema::{protobuf, yaml};

use super::Report;
use crate::client::{Client, JSON, PROTOBUF};
use crate::programs::project_path;
use crate::server::{Program, Server};

pub(super) async fn run(report: &mut Report) -> Result<()> {
    let server = Server::start(&Program::Upstream).await?;
    let client = server.connect().await?;
    for (number, (title, fixture)) in fixtures()?.iter().enumerate() {
        // Those that need another object are actions on it, and answer with no object of their own.
        if fixture["needs"].is_null() {
            let name = format!("protobuf: {title} reads as its JSON does");
            report.test(&name, compare(&client, title, fixture, &format!("case{number}"))).await;
        }
    }
    Ok(())
}

/// Each entry with its key, which is `apiVersion Kind variant`.
fn fixtures() -> Result<Vec<(String, Value)>> {
    let mut fixtures = Vec::new();
    for entry in fs::read_dir(project_path("tools/parity/objects"))? {
        let path = entry?.path();
        let file = yaml::parse(&fs::read(&path)?).with_context(|| path.display().to_string())?;
        fixtures.extend(file.entries().map(|(title, fixture)| (title.to_owned(), fixture.clone())));
    }
    fixtures.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(fixtures)
}

async fn compare(client: &Client, title: &str, fixture: &Value, id: &str) -> Result<()> {
    let is_titled = |resource: &&Resource| title.starts_with(&format!("{} {} ", resource.api_version, resource.kind));
    let resource = builtin::resources().iter().find(is_titled).context("no such kind is built in")?;
    let fill = |value: &Value| {
        value.to_string().replace("$NS", id).replace("$ID", id).replace("$GROUP", &format!("{id}.example.com"))
    };
    let mut object = fixture["object"].clone();
    object.make_map().extend([("apiVersion", resource.api_version), ("kind", resource.kind)]);
    if object.name().is_empty() && resource.storage.is_some() {
        object.entry("metadata").set("name", format!("named-{id}"));
    }
    client.create_namespace(id).await?;
    let collection = collection(resource, id);

    let [from_json, from_protobuf] = if resource.storage.is_none() || makes_the_server_dial(&object) {
        let path = format!("{collection}?dryRun=All");
        let answer = async |format| {
            let mut answer = decode(resource, &client.create_as(&path, fill(&object), format).await?, format)?;
            // These differ from one request to the next.
            let volatile = ["creationTimestamp", "managedFields", "uid"];
            answer.entry("metadata").make_map().retain(|key, _| !volatile.contains(&key));
            anyhow::Ok(answer)
        };
        [answer(JSON).await?, answer(PROTOBUF).await?]
    } else {
        let created = json::parse(&client.create(&collection, fill(&object)).await?)?;
        let path = format!("{collection}/{}", created.name());
        if !fixture["status"].is_null() {
            client.patch(&format!("{path}/status"), fill(&value!({"status": (&fixture["status"])}))).await?;
        }
        read_in_both_formats(client, resource, &path).await?
    };
    ensure!(from_json == from_protobuf, "--- from JSON\n{from_json}\n--- from protobuf\n{from_protobuf}");
    Ok(())
}

fn collection(resource: &Resource, namespace: &str) -> String {
    let root = if resource.group.is_empty() { "api" } else { "apis" };
    let scope = if resource.namespaced { format!("namespaces/{namespace}/") } else { String::new() };
    format!("/{root}/{}/{scope}{}", resource.api_version, resource.plural)
}

/// Such objects are never stored.
fn makes_the_server_dial(object: &Value) -> bool {
    object.kind().ends_with("WebhookConfiguration")
        || !object["spec"]["service"].is_null()
        || !object["spec"]["conversion"]["webhook"].is_null()
}

/// Reads again if the server itself changed the object in between.
async fn read_in_both_formats(client: &Client, resource: &Resource, path: &str) -> Result<[Value; 2]> {
    let read = async |format| decode(resource, &client.get(path, format).await?, format);
    loop {
        let [from_json, from_protobuf] = [read(JSON).await?, read(PROTOBUF).await?];
        if read(JSON).await?.resource_version() == from_json.resource_version() {
            return Ok([from_json, from_protobuf]);
        }
    }
}

fn decode(resource: &Resource, body: &[u8], format: &str) -> Result<Value> {
    if format == PROTOBUF {
        return Ok(protobuf::decode(resource.schema(), body)?);
    }
    let mut object = json::parse(body)?;
    let unknown = resource.schema().conform(&mut object)?;
    ensure!(unknown.is_empty(), "the schema lacks the fields {unknown:?}");
    // Only an envelope can name a kind in protobuf, so upstream names that of these nested claims in JSON alone.
    let claims = object.get_mut("spec").and_then(|spec| spec.get_mut("volumeClaimTemplates")?.as_list_mut());
    for claim in claims.into_iter().flatten() {
        claim.make_map().retain(|key, _| !["apiVersion", "kind"].contains(&key));
    }
    Ok(object)
}
