//! Runs the `helm` program against the copy, to render a chart and to read its installed release.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Error, Result, anyhow, ensure};
use itertools::Itertools;
use skeg_client::resources::SECRETS;
use skeg_object::{Value, json};
use skeg_schema::Bytes;
use skeg_schema::api::core::v1::Secret;
use skeg_schema::yaml::{self, AliasBudget};
use tokio::io::AsyncWriteExt;

use crate::check::apply::Applier;
use crate::isolation::isolated;
use crate::manifests::{self, Document};
use crate::report::{Code, Finding, Location, shell_quoted};
use crate::world::World;
use crate::{Manifest, Replica, foreign_text};

/// A chart to install or upgrade, as the command line names it.
pub struct Chart {
    /// The chart, and Helm's flags that say where it is.
    pub reference: Vec<String>,
    /// Helm's flags for values.
    pub values: Vec<String>,
    /// Helm's other flags for rendering.
    pub flags: Vec<String>,
    /// The release to upgrade. Without one, an install is checked.
    pub release: Option<String>,
    /// Whether the installed release's values count. As in Helm, they do by default if no other
    /// values are given.
    pub reuses_values: Option<bool>,
    /// Helm's `--create-namespace`.
    pub creates_namespace: bool,
}

/// A rendered chart, with what Helm knows of its installed revision.
pub(in crate::check) struct Release {
    pub name: String,
    /// See [`Chart::reference`].
    pub reference: Vec<String>,
    pub is_upgrade: bool,
    pub applier: Applier,
    pub creates_namespace: bool,
    pub manifests: Vec<Manifest>,
    /// The manifests of the installed revision.
    pub previous: Vec<Manifest>,
    /// Why Helm would not even begin.
    pub obstacle: Option<Finding>,
}

impl Chart {
    /// Renders the chart as Helm would for this cluster.
    pub(in crate::check) async fn render(
        &self,
        replica: &mut Replica,
        world: &World,
    ) -> Result<Release> {
        let name = self.release.as_deref().unwrap_or("release-name");
        let namespace = replica.source.namespace.clone();
        let record = latest_record(world, &namespace, name);
        let may_be_installed =
            record.is_some() || !world.knows(SECRETS) || replica.source.is_offline;
        let is_upgrade = self.release.is_some() && may_be_installed;
        if self.release.is_some() && record.is_none() {
            replica.notes.push(if is_upgrade {
                format!(
                    "The installed revision of {name} is not known, and neither are its values."
                )
            } else {
                format!("There is no release {name} in {namespace}, so this checks an install.")
            });
        }

        let version = helm(replica, &["version", "--short"], "").await?;
        let is_helm_3 = version.starts_with("v3.");
        let mut previous = Vec::new();
        let mut installed_values = String::new();
        let mut is_server_side = !is_helm_3;
        if record.is_some() {
            // An upgrade keeps to the way in which the release was installed.
            is_server_side = is_server_side && was_applied_on_server(replica, name).await?;
            previous = self.read(&helm(replica, &["get", "manifest", name], "").await?)?;
            if self.reuses_values.unwrap_or(self.values.is_empty()) {
                installed_values =
                    helm(replica, &["get", "values", name, "--output=yaml"], "").await?;
            }
        }

        let mut arguments = vec![
            "template",
            name,
            "--include-crds",
            "--skip-tests",
            "--values=-",
        ];
        for words in [&self.reference, &self.values, &self.flags] {
            arguments.extend(words.iter().map(String::as_str));
        }
        if is_upgrade {
            arguments.push("--is-upgrade");
        }
        let rendered = template(replica, world, is_helm_3, &arguments, &installed_values)
            .await
            .map_err(|error| without_secrets(&error, world, &namespace, &installed_values))?;
        Ok(Release {
            name: name.to_owned(),
            reference: self.reference.clone(),
            is_upgrade,
            applier: if is_server_side {
                Applier::ServerSide("helm".to_owned())
            } else {
                Applier::Helm
            },
            creates_namespace: self.creates_namespace,
            manifests: self.read(&rendered)?,
            previous,
            obstacle: record.and_then(|record| pending_operation(world, record, name)),
        })
    }

    /// Parses Helm's output, and locates each document in the file that its `# Source:` comment
    /// names. Only a file of a `crds` folder has several documents after one comment.
    fn read(&self, output: &str) -> Result<Vec<Manifest>> {
        let mut next = Location {
            file: "Helm's output".to_owned(),
            line: 1,
            is_rendered: true,
        };
        let aliases = AliasBudget::default();
        let mut manifests = Vec::new();
        for Document { mut text, .. } in manifests::split("", output) {
            if let Some(rest) = text.strip_prefix("---\n# Source: ")
                && let Some((source, rest)) = rest.split_once('\n')
            {
                next = Location {
                    file: self.file_of(source),
                    line: 1,
                    is_rendered: source.contains("/templates/"),
                };
                text = rest.to_owned();
            }
            let start = next.clone();
            next.line += text.matches('\n').count();
            manifests.extend(Document { start, text }.objects(&aliases)?);
        }
        Ok(manifests)
    }

    /// The local file that a `# Source:` comment means, if there is one. The comment starts with
    /// the chart's name, which need not be that of its folder.
    fn file_of(&self, source: &str) -> String {
        if let Some((_, path_in_chart)) = source.split_once('/') {
            let file = Path::new(&self.reference[0]).join(path_in_chart);
            if file.is_file() {
                return file.display().to_string();
            }
        }
        source.to_owned()
    }
}

/// The Secret in which Helm keeps the latest revision of a release.
fn latest_record<'a>(world: &'a World, namespace: &'a str, name: &str) -> Option<&'a Value> {
    world
        .within(SECRETS, namespace)
        .filter(|secret| {
            secret.label("owner") == Some("helm") && secret.label("name") == Some(name)
        })
        .max_by_key(|record| record.label("version")?.parse::<u32>().ok())
}

async fn was_applied_on_server(replica: &Replica, name: &str) -> Result<bool> {
    let metadata = helm(replica, &["get", "metadata", name, "-o=json"], "").await?;
    let metadata = json::parse(metadata.as_bytes()).context("cannot read helm get metadata")?;
    Ok(metadata["applyMethod"] == "ssa")
}

/// Hides secrets in an error of Helm. It may quote the installed values, which Helm keeps in a
/// Secret, or a Secret that a template looks up.
fn without_secrets(error: &Error, world: &World, namespace: &str, installed_values: &str) -> Error {
    /// A shorter text is no secret, and would be found all over the message.
    const MIN_SECRET_BYTES: usize = 6;

    let mut secrets = Vec::new();
    if let Ok(values) = yaml::parse(installed_values.as_bytes()) {
        collect_scalars(&values, &mut secrets);
    }
    for secret in world.within(SECRETS, namespace) {
        for (_, encoded) in Secret::of(secret).data().as_slice() {
            secrets.push(encoded.text().to_owned());
            if let Some(Ok(decoded)) = Bytes::decode(encoded).map(String::from_utf8) {
                secrets.push(decoded);
            }
        }
    }
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    // The longest goes first, as one may contain another.
    secrets.sort_by_key(String::len);
    let mut message = format!("{error:#}")
        .lines()
        .map(without_quoted_yaml)
        .join("\n");
    for secret in secrets.iter().rev() {
        message = message.replace(secret, "<hidden>");
    }
    anyhow!(message)
}

/// Cuts a message of Helm's YAML parser where it begins to quote the document. That may be a part
/// of any value, such as a password that starts with `*` and was rendered without quotes.
fn without_quoted_yaml(line: &str) -> String {
    let Some(start) = ["YAML parse error", "error converting YAML"]
        .iter()
        .find_map(|mark| line.find(mark))
    else {
        return line.to_owned();
    };
    let mut rest = &line[start..];
    while let Some(at) = rest.find(['\'', '"', '`', '{']) {
        // One character in quotes is syntax that the parser expected, such as ':'.
        let [b'\'', _, b'\'', ..] = rest.as_bytes()[at..] else {
            return format!("{}<hidden>", &line[..line.len() - rest.len() + at]);
        };
        rest = &rest[at + 3..];
    }
    line.to_owned()
}

fn collect_scalars(value: &Value, scalars: &mut Vec<String>) {
    match value {
        Value::Str(text) => scalars.push(text.to_string()),
        Value::Int(number) => scalars.push(number.to_string()),
        _ => {
            let fields = value.entries().map(|(_, field)| field);
            for member in value.items().iter().chain(fields) {
                collect_scalars(member, scalars);
            }
        }
    }
}

/// Reports a release whose last install, upgrade or rollback never finished.
fn pending_operation(world: &World, record: &Value, name: &str) -> Option<Finding> {
    let status = record
        .label("status")
        .filter(|status| status.starts_with("pending"))?;
    let cause = format!(
        "The release {name} is {status}, so Helm assumes that another operation is in progress."
    );
    let fix = format!(
        "If no operation is running: {} rollback {} -n {}",
        world.commands.helm(),
        shell_quoted(name),
        shell_quoted(record.namespace())
    );
    Some(Finding::new(Code::Refused, record, cause).with_fix(fix))
}

/// Runs `helm template`, connected to the copy if that works, and otherwise on its own.
///
/// Only when it is connected does Helm know the cluster's APIs exactly, and can a template use
/// `lookup`. But then it stops at the first invalid object, and sees the copy's version of
/// Kubernetes in place of the source's.
async fn template(
    replica: &mut Replica,
    world: &World,
    is_helm_3: bool,
    arguments: &[&str],
    values: &str,
) -> Result<String> {
    if replica.source.minor == replica.registry().release().minor().number() {
        let mut connected = [arguments, &["--dry-run=server"]].concat();
        if is_helm_3 {
            connected.push("--validate");
        }
        match helm(replica, &connected, values).await {
            // A template has failed, perhaps for what `lookup` found. Without the cluster it might
            // not, though the real command would.
            Err(error) if foreign_text::is_template_failure(&error.to_string()) => {
                return Err(error);
            }
            Err(_) => {}
            rendered => return rendered,
        }
    }
    let gap = "Helm rendered the chart without the cluster, so any lookup in it found nothing.";
    replica.source.gaps.push(gap.to_owned());
    let resources = world.tables.iter().map(|table| &table.resource);
    let apis = resources
        .flat_map(|resource| {
            [
                resource.api_version.to_string(),
                format!("{}/{}", resource.api_version, resource.kind),
            ]
        })
        .unique()
        .join(",");
    let version = format!("--kube-version=1.{}.0", replica.source.minor);
    let alone = [arguments, &[&version, "--api-versions", &apis]].concat();
    helm(replica, &alone, values).await
}

/// Runs Helm with `input` on its standard input, and returns its output.
async fn helm(replica: &Replica, arguments: &[&str], input: &str) -> Result<String> {
    let mut child = isolated("helm".as_ref(), replica.cluster.kubeconfig())
        .args(arguments)
        .arg(format!("--namespace={}", replica.source.namespace))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run helm, which --chart needs on the PATH")?;
    let stdin = child.stdin.take();
    // Helm may end without reading its input, so a failed write is no error.
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let (output, _) = tokio::join!(child.wait_with_output(), feed);
    let output = output?;
    ensure!(
        output.status.success(),
        "helm {} fails: {}",
        arguments[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yaml_error_keeps_its_file_and_cause_and_quotes_no_value() {
        let opening =
            "Error: YAML parse error on app/templates/secret.yaml: error converting YAML to JSON";
        for (cause, shown) in [
            (
                "yaml: unknown anchor 'hunter2' referenced",
                "yaml: unknown anchor <hidden>",
            ),
            (
                r#"yaml: invalid map key: map[interface {}]interface {}{"hunter2":nil}"#,
                "yaml: invalid map key: map[interface <hidden>",
            ),
            (
                "yaml: cannot decode !!str `hunter2` as a !!int",
                "yaml: cannot decode !!str <hidden>",
            ),
            (
                "yaml: line 7: did not find expected ',' or '}'",
                "yaml: line 7: did not find expected ',' or '}'",
            ),
        ] {
            assert_eq!(
                without_quoted_yaml(&format!("{opening}: {cause}")),
                format!("{opening}: {shown}")
            );
        }
    }
}
