//! The `protobuf` suite, which makes two checks for each fixture in `tools/parity/objects`:
//!
//! - Upstream's protobuf response must decode to the same object as its JSON response.
//! - When the object is sent as protobuf, both servers must give the same response.

use std::fs;

use anyhow::{Context, Result, ensure};
use http::Method;
use regex::Regex;
use skeg_object::{Value, json, value};
use skeg_schema::builtin::{self, Resource};
use skeg_schema::{protobuf, yaml};
use skeg_testbed::client::{Client, JSON, PROTOBUF};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Program, Server};

use super::{Report, Setting};

/// Matches the values that each server generates itself: UIDs, times, token volume names, cluster
/// IPs and node ports.
const GENERATED_VALUES: &str =
    r#"[0-9a-f-]{36}|\d{4}-\d\d-\d\dT[\d:.]+Z|kube-api-access-\w+|"10\.[\d.]+"|odePort":\d+"#;

/// A fixture, filled in for a namespace of its own.
pub(super) struct Case {
    resource: &'static Resource,
    namespace: String,
    object: Value,
    status: Value,
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let servers = [
        Server::start(&Program::Upstream).await?,
        Server::start(&setting.program).await?,
    ];
    let clients = [servers[0].connect().await?, servers[1].connect().await?];
    let generated = Regex::new(GENERATED_VALUES)?;
    // Skip the fixtures that need another object. They are actions on that object, and return none
    // of their own.
    let mut fixtures = fixtures()?;
    fixtures.retain(|(_, fixture)| fixture["needs"].is_null());
    for (number, (title, fixture)) in fixtures.iter().enumerate() {
        let case = Case::new(title, fixture, format!("case{number}"))?;
        for client in &clients {
            client.create_namespace(&case.namespace).await?;
        }
        // Skip reviews and certificate requests, whose responses depend on the requesting user.
        if case.resource.storage.is_some() && case.resource.group != "certificates.k8s.io" {
            report
                .test(
                    &format!("protobuf: {title} is answered alike"),
                    compare_servers(&clients, &case, &generated),
                )
                .await;
        }
        report
            .test(
                &format!("protobuf: {title} reads as its JSON does"),
                compare_formats(&clients[0], &case),
            )
            .await;
        if case.resource.storage.is_some() && !makes_the_server_dial(&case.object) {
            // Upstream has stored the object, which may affect later cases, so store it here too.
            clients[1]
                .create(&case.collection(), case.object.to_string())
                .await?;
        }
    }
    Ok(())
}

/// Reads all fixtures, each with its title, which is `apiVersion Kind variant`.
pub(super) fn fixtures() -> Result<Vec<(String, Value)>> {
    let mut fixtures = Vec::new();
    for entry in fs::read_dir(project_path("tools/parity/objects"))? {
        let path = entry?.path();
        let file = yaml::parse(&fs::read(&path)?).with_context(|| path.display().to_string())?;
        fixtures.extend(
            file.entries()
                .map(|(title, fixture)| (title.to_owned(), fixture.clone())),
        );
    }
    // Only parity plays the fixtures that need another release, or an alpha or beta API.
    fixtures.retain(|(title, fixture)| {
        fixture.get("when").is_none() && !title.contains("alpha") && !title.contains("beta")
    });
    // ServiceCIDRs go last. Once upstream has one that is not ready, its dry runs of Services fail
    // at random.
    fixtures.sort_by_cached_key(|(title, _)| (title.contains("ServiceCIDR"), title.clone()));
    Ok(fixtures)
}

impl Case {
    pub(super) fn new(title: &str, fixture: &Value, id: String) -> Result<Self> {
        let is_titled = |resource: &&Resource| {
            title.starts_with(&format!("{} {} ", resource.api_version, resource.kind))
        };
        let resource = builtin::resources()
            .iter()
            .find(is_titled)
            .context("no such kind is built in")?;
        let text = fixture
            .to_string()
            .replace("$NS", &id)
            .replace("$ID", &id)
            .replace("$GROUP", &format!("{id}.example.com"));
        let mut fixture = json::parse(text.as_bytes())?;
        let mut object = fixture.entry("object").take();
        object.make_map().extend([
            ("apiVersion", resource.api_version),
            ("kind", resource.kind),
        ]);
        if object.name().is_empty() && resource.storage.is_some() {
            object.entry("metadata").set("name", format!("named-{id}"));
        }
        Ok(Self {
            resource,
            namespace: id,
            object,
            status: fixture.entry("status").take(),
        })
    }

    /// Creates the object and sets its status, unless its kind is never stored or it would make the
    /// server dial out.
    pub(super) async fn store(&self, client: &Client) -> Result<()> {
        if self.resource.storage.is_none() || makes_the_server_dial(&self.object) {
            return Ok(());
        }
        client.create_namespace(&self.namespace).await?;
        client
            .create(&self.collection(), self.object.to_string())
            .await?;
        if !self.status.is_null() {
            let path = format!("{}/{}/status", self.collection(), self.object.name());
            client
                .patch(&path, format!(r#"{{"status":{}}}"#, self.status))
                .await?;
        }
        Ok(())
    }

    fn collection(&self) -> String {
        let Resource {
            group,
            api_version,
            plural,
            namespaced,
            ..
        } = self.resource;
        let root = if group.is_empty() { "api" } else { "apis" };
        let scope = if *namespaced {
            format!("namespaces/{}/", self.namespace)
        } else {
            String::new()
        };
        format!("/{root}/{api_version}/{scope}{plural}")
    }
}

async fn compare_servers(clients: &[Client; 2], case: &Case, generated: &Regex) -> Result<()> {
    let schema = case.resource.schema();
    let mut object = case.object.clone();
    schema.conform(&mut object)?;
    let answer = async |client: &Client| {
        let path = format!("{}?dryRun=All", case.collection());
        let body = protobuf::encode(schema, &object);
        let (code, answer) = client
            .exchange(Method::POST, &path, PROTOBUF, Some((PROTOBUF, body.into())))
            .await?;
        let answer = protobuf::decode(schema, &answer)?.to_string();
        ensure!(code == 201, "{code}: {answer}");
        Ok(generated.replace_all(&answer, "*").into_owned())
    };
    let reference = answer(&clients[0]).await?;
    let candidate = answer(&clients[1]).await?;
    ensure!(
        reference == candidate,
        "--- from upstream\n{reference}\n--- from the server under test\n{candidate}"
    );
    Ok(())
}

async fn compare_formats(client: &Client, case: &Case) -> Result<()> {
    let resource = case.resource;
    let collection = case.collection();
    let [from_json, from_protobuf] =
        if resource.storage.is_none() || makes_the_server_dial(&case.object) {
            let path = format!("{collection}?dryRun=All");
            let answer = async |format| {
                let body = client
                    .create_as(&path, case.object.to_string(), format)
                    .await?;
                let mut answer = decode(resource, &body, format)?;
                // These fields differ from one request to the next.
                let volatile = ["creationTimestamp", "managedFields", "uid"];
                answer
                    .entry("metadata")
                    .make_map()
                    .retain(|key, _| !volatile.contains(&key));
                // Upstream lists a user's rules in no fixed order.
                for rules in ["resourceRules", "nonResourceRules"] {
                    let rules = answer
                        .get_mut("status")
                        .and_then(|status| status.get_mut(rules)?.as_list_mut());
                    if let Some(rules) = rules {
                        rules.sort_by_key(Value::to_string);
                    }
                }
                anyhow::Ok(answer)
            };
            [answer(JSON).await?, answer(PROTOBUF).await?]
        } else {
            let created = json::parse(&client.create(&collection, case.object.to_string()).await?)?;
            let path = format!("{collection}/{}", created.name());
            if !case.status.is_null() {
                let patch = value!({"status": (&case.status)}).to_string();
                client.patch(&format!("{path}/status"), patch).await?;
            }
            read_in_both_formats(client, resource, &path).await?
        };
    ensure!(
        from_json == from_protobuf,
        "--- from JSON\n{from_json}\n--- from protobuf\n{from_protobuf}"
    );
    Ok(())
}

/// Whether storing an object would make the server call a webhook or a Service. The tests never
/// store such objects.
fn makes_the_server_dial(object: &Value) -> bool {
    object.kind().ends_with("WebhookConfiguration")
        || !object["spec"]["service"].is_null()
        || !object["spec"]["conversion"]["webhook"].is_null()
}

/// Reads an object as JSON and as protobuf, and tries again if the server changed it in between.
async fn read_in_both_formats(
    client: &Client,
    resource: &Resource,
    path: &str,
) -> Result<[Value; 2]> {
    let read = async |format| decode(resource, &client.get(path, format).await?, format);
    loop {
        let from_json = read(JSON).await?;
        let from_protobuf = read(PROTOBUF).await?;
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
    ensure!(
        unknown.is_empty(),
        "the schema lacks the fields {unknown:?}"
    );
    // In protobuf, only the outer envelope can name a kind. So upstream gives the kind of these
    // nested claims only in JSON.
    let claims = object
        .get_mut("spec")
        .and_then(|spec| spec.get_mut("volumeClaimTemplates")?.as_list_mut());
    for claim in claims.into_iter().flatten() {
        claim
            .make_map()
            .retain(|key, _| !["apiVersion", "kind"].contains(&key));
    }
    Ok(object)
}
