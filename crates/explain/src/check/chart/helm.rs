//! Runs Helm against the copy, to render a chart and to read its installed release.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Error, Result, anyhow, ensure};
use itertools::Itertools;
use skeg_client::resources::SECRETS;
use skeg_object::Value;
use skeg_schema::Bytes;
use skeg_schema::yaml::{self, AliasBudget};
use tokio::io::AsyncWriteExt;

use crate::manifests::{self, Document};
use crate::rehearse::isolated;
use crate::report::{Code, Finding, Place, quoted};
use crate::source::OWN_MINOR;
use crate::world::World;
use crate::{Applier, Manifest, Replica};

pub struct Chart {
    /// The chart, and the flags that say where it is.
    pub reference: Vec<String>,
    /// Helm's flags for values.
    pub values: Vec<String>,
    /// Its other flags for rendering.
    pub flags: Vec<String>,
    pub release: Option<String>,
    /// Whether the installed values count. Unless this says, they do if there are no others, as in
    /// Helm.
    pub reuses_values: Option<bool>,
    pub creates_namespace: bool,
}

pub(in crate::check) struct Release {
    pub name: String,
    pub reference: Vec<String>,
    pub is_upgrade: bool,
    pub applier: Applier,
    pub creates_namespace: bool,
    pub manifests: Vec<Manifest>,
    /// Those of the installed revision.
    pub previous: Vec<Manifest>,
    /// Why Helm would not even begin.
    pub obstacle: Option<Finding>,
}

impl Chart {
    pub(in crate::check) async fn render(
        &self,
        replica: &mut Replica,
        world: &World,
    ) -> Result<Release> {
        let name = self.release.as_deref().unwrap_or("release-name");
        let namespace = replica.source.namespace.clone();
        let records = world
            .within(SECRETS, &namespace)
            .filter(|it| it.label("owner") == Some("helm") && it.label("name") == Some(name));
        let record = records.max_by_key(|record| {
            record
                .label("version")
                .and_then(|version| version.parse::<u32>().ok())
        });
        let is_upgrade = self.release.is_some()
            && (record.is_some() || !world.knows(SECRETS) || replica.source.is_offline);
        match (&self.release, record) {
            (Some(_), None) if is_upgrade => replica.notes.push(format!(
                "The installed revision of {name} is not known, and neither are its values."
            )),
            (Some(_), None) => replica.notes.push(format!(
                "There is no release {name} in {namespace}, so this checks an install."
            )),
            _ => {}
        }

        let is_helm_3 = helm(replica, &["version", "--short"], "")
            .await?
            .starts_with("v3.");
        let mut previous = Vec::new();
        let mut installed_values = String::new();
        let mut is_server_side = !is_helm_3;
        if record.is_some() {
            // An upgrade keeps to the way in which the release was installed.
            is_server_side = is_server_side
                && helm(replica, &["get", "metadata", name, "-o=json"], "")
                    .await?
                    .contains(r#""applyMethod":"ssa""#);
            previous = self.read(&helm(replica, &["get", "manifest", name], "").await?)?;
            if self.reuses_values.unwrap_or(self.values.is_empty()) {
                installed_values =
                    helm(replica, &["get", "values", name, "--output=yaml"], "").await?;
            }
        }
        let mut words = vec![
            "template",
            name,
            "--include-crds",
            "--skip-tests",
            "--values=-",
        ];
        words.extend(
            [&self.reference, &self.values, &self.flags]
                .into_iter()
                .flatten()
                .map(String::as_str),
        );
        words.extend(is_upgrade.then_some("--is-upgrade"));
        let rendered = template(replica, world, is_helm_3, &words, &installed_values).await;
        let rendered = rendered
            .map_err(|error| without_secrets(&error, world, &namespace, &installed_values))?;
        let manifests = self.read(&rendered)?;

        let reference = self.reference.clone();
        let obstacle = record.and_then(|record| unfinished(record, name));
        Ok(Release {
            name: name.to_owned(),
            reference,
            is_upgrade,
            applier: if is_server_side {
                Applier::ServerSide("helm".to_owned())
            } else {
                Applier::Helm
            },
            creates_namespace: self.creates_namespace,
            manifests,
            previous,
            obstacle,
        })
    }

    /// Places each document in the file that Helm's comment names. Only a `crds` file has several
    /// after one comment.
    fn read(&self, output: &str) -> Result<Vec<Manifest>> {
        let mut next = Place {
            file: "Helm's output".to_owned(),
            line: 1,
            is_rendered: true,
        };
        let documents =
            manifests::split("", output)
                .into_iter()
                .map(|Document { mut text, .. }| {
                    if let Some((source, rest)) = text
                        .strip_prefix("---\n# Source: ")
                        .and_then(|rest| rest.split_once('\n'))
                    {
                        let is_rendered = source.contains("/templates/");
                        next = Place {
                            file: self.file_of(source),
                            line: 1,
                            is_rendered,
                        };
                        text = rest.to_owned();
                    }
                    let start = next.clone();
                    next.line += text.matches('\n').count();
                    Document { start, text }
                });
        let aliases = AliasBudget::default();
        documents
            .map(|document| document.objects(&aliases))
            .flatten_ok()
            .collect()
    }

    /// A source starts with the chart's name, which need not be that of its folder.
    fn file_of(&self, source: &str) -> String {
        let local = source
            .split_once('/')
            .map(|(_, rest)| Path::new(&self.reference[0]).join(rest));
        local
            .filter(|file| file.is_file())
            .map_or(source.to_owned(), |file| file.display().to_string())
    }
}

/// Helm's errors may quote the installed values, which it keeps in a Secret, or a Secret that a
/// template looks up.
fn without_secrets(error: &Error, world: &World, namespace: &str, installed_values: &str) -> Error {
    /// A shorter text is no secret, and would be found all over the message.
    const MIN_SECRET_BYTES: usize = 6;

    let mut secrets = Vec::new();
    collect_scalars(
        &yaml::parse(installed_values.as_bytes()).unwrap_or_default(),
        &mut secrets,
    );
    for (_, encoded) in world
        .within(SECRETS, namespace)
        .flat_map(|secret| secret["data"].entries())
    {
        secrets.push(encoded.text().to_owned());
        secrets.extend(Bytes::decode(encoded).and_then(|bytes| String::from_utf8(bytes).ok()));
    }
    let mut message = format!("{error:#}");
    // The longest first, as one may contain another.
    for secret in secrets
        .iter()
        .filter(|it| it.len() >= MIN_SECRET_BYTES)
        .sorted_by_key(|it| it.len())
        .rev()
    {
        message = message.replace(secret, "<hidden>");
    }
    anyhow!(message)
}

fn collect_scalars(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Str(text) => found.push(text.to_string()),
        Value::Int(number) => found.push(number.to_string()),
        _ => {
            for member in value
                .items()
                .iter()
                .chain(value.entries().map(|(_, member)| member))
            {
                collect_scalars(member, found);
            }
        }
    }
}

fn unfinished(record: &Value, name: &str) -> Option<Finding> {
    let status = record
        .label("status")
        .filter(|status| status.starts_with("pending"))?;
    let cause = format!(
        "The release {name} is {status}, so Helm takes another operation to be in progress."
    );
    let fix = format!(
        "If none is: helm rollback {} -n {}",
        quoted(name),
        quoted(record.namespace())
    );
    Some(Finding::new(Code::Refused, record, cause).fixed_by(fix))
}

/// Only beside a cluster does Helm know its APIs exactly, and look objects up; but there it stops
/// at the first fault, and sees the copy's version.
async fn template(
    replica: &Replica,
    world: &World,
    is_helm_3: bool,
    words: &[&str],
    values: &str,
) -> Result<String> {
    let connected = Vec::from_iter(
        words
            .iter()
            .copied()
            .chain(["--dry-run=server"])
            .chain(is_helm_3.then_some("--validate")),
    );
    if replica.source.minor == OWN_MINOR
        && let Ok(output) = helm(replica, &connected, values).await
    {
        return Ok(output);
    }
    let resources = world.tables.iter().map(|table| &table.resource);
    let apis = resources
        .flat_map(|it| {
            [
                it.api_version.to_string(),
                format!("{}/{}", it.api_version, it.kind),
            ]
        })
        .unique()
        .join(",");
    let version = format!("--kube-version=1.{}.0", replica.source.minor);
    helm(
        replica,
        &[words, &[&version, "--api-versions", &apis]].concat(),
        values,
    )
    .await
}

async fn helm(replica: &Replica, words: &[&str], input: &str) -> Result<String> {
    let mut command = isolated("helm".as_ref(), replica.cluster.kubeconfig());
    command
        .args(words)
        .arg(format!("--namespace={}", replica.source.namespace));
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.context("cannot run helm, which --chart needs on the PATH")?;
    let stdin = child.stdin.take();
    // Helm may end without reading it.
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let output = tokio::join!(child.wait_with_output(), feed).0?;
    ensure!(
        output.status.success(),
        "helm {} fails: {}",
        words[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
