//! What Flux's Kustomization and HelmRelease share: their sources, and their inputs from ConfigMaps
//! and Secrets.

mod helm_release;
mod kustomization;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;

use skeg_client::resources::{CONFIG_MAPS, SECRETS};
use skeg_object::Value;
use skeg_schema::Bytes;

pub(crate) use self::helm_release::release_of;
use super::repository::{self, Folder, GitSource};
use super::{Failure, Renderer, is_true, unknown};
use crate::report::ObjectRef;

const SOURCE_GROUP: &str = "source.toolkit.fluxcd.io";
/// `flux bootstrap` gives this name to the source from which it reads the cluster's own folder.
const BOOTSTRAP_SOURCE: &str = "flux-system";
/// Stands for a value that only Flux can decrypt.
const ENCRYPTED: &str = "encrypted-by-sops";

/// The data of a ConfigMap or a Secret, as text.
type Data = BTreeMap<String, String>;

/// Whether a label or an annotation gives kustomize-controller this instruction for an object.
pub(super) fn is_marked(object: &Value, name: &str, value: &str) -> bool {
    let key = format!("kustomize.toolkit.fluxcd.io/{name}");
    let mut marks = [object.annotation(&key), object.label(&key)]
        .into_iter()
        .flatten();
    marks.any(|mark| mark.eq_ignore_ascii_case(value))
}

/// Whether kustomize-controller neither writes nor deletes an object.
pub(super) fn is_ignored(object: &Value) -> bool {
    is_marked(object, "reconcile", "disabled") || is_marked(object, "ssa", "ignore")
}

impl<'a> Renderer<'a> {
    /// The folder `path` of the source that a `sourceRef` names.
    fn folder_in_source(&self, reference: &Value, path: &str) -> Result<Folder, Failure> {
        let name = reference["name"].text();
        match reference.kind() {
            "GitRepository" if name == BOOTSTRAP_SOURCE => {
                repository::folder(self.deployer, None, path)
            }
            "GitRepository" => {
                let spec = &self.source(reference)?["spec"];
                let revision = spec["ref"].entries().next().map(|(_, name)| name.text());
                let source = GitSource {
                    url: spec["url"].text(),
                    revision: revision.unwrap_or_default(),
                };
                repository::folder(self.deployer, Some(source), path)
            }
            "ExternalArtifact" => match self.copied_from(name, path) {
                Some((source, path)) => self.folder_in_source(source, &path),
                None => unknown(format!("Skeg cannot tell what the artifact {name} holds")),
            },
            kind => unknown(format!("its source is the {kind} {name}")),
        }
    }

    /// The source and the folder that an ArtifactGenerator copies whole to `path` of an artifact.
    fn copied_from(&self, artifact: &str, path: &str) -> Option<(&'a Value, String)> {
        let path = Path::new(path.trim_start_matches("./"));
        let objects = self.declared.iter().map(|manifest| &manifest.object);
        let mut generators = objects.filter(|it| it.kind() == "ArtifactGenerator");
        generators.find_map(|generator| {
            let spec = &generator["spec"];
            let mut artifacts = spec["artifacts"].items().iter();
            let rules = &artifacts.find(|it| it["name"] == artifact)?["copy"];
            let mut rules = rules.items().iter();
            rules.find_map(|rule| origin_by_rule(spec, rule, path))
        })
    }

    /// The object that a `sourceRef` or a `chartRef` names, from the change or from the cluster.
    fn source(&self, reference: &Value) -> Result<&'a Value, Failure> {
        let own_namespace = self.deployer.object.namespace();
        let wanted = ObjectRef {
            group: SOURCE_GROUP.into(),
            kind: reference.kind().into(),
            namespace: reference["namespace"]
                .as_str()
                .unwrap_or(own_namespace)
                .into(),
            name: reference["name"].text().into(),
        };
        let mut declared = self.declared.iter().map(|manifest| &manifest.object);
        let found = declared.rfind(|it| ObjectRef::of(it) == wanted);
        let found = found.or_else(|| self.world.find(&wanted));
        found.ok_or(Failure::Missing(wanted))
    }

    /// The data that an entry of `substituteFrom` or `valuesFrom` names. It is `None` if the entry
    /// is optional, and there is no such object.
    fn data_of(&mut self, reference: &Value) -> Result<Option<Data>, Failure> {
        let is_secret = reference.kind() == SECRETS.kind;
        let resource = if is_secret { SECRETS } else { CONFIG_MAPS };
        let name = reference["name"].text();
        let wanted = ObjectRef::named(resource, self.deployer.object.namespace(), name);
        let Some(object) = self.world.find(&wanted) else {
            if self.may_wait || !is_true(&reference["optional"]) {
                return Err(Failure::Missing(wanted));
            }
            return Ok(None);
        };
        let mut data = Data::new();
        for (key, value) in object["data"].entries() {
            let text = match Bytes::decode(value).filter(|_| is_secret) {
                Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                None => value.text().to_owned(),
            };
            if text == ENCRYPTED {
                return unknown(format!("it needs the Secret {name}, which is encrypted"));
            }
            self.remarks.secrets.extend(is_secret.then(|| text.clone()));
            data.insert(key.to_owned(), text);
        }
        Ok(Some(data))
    }
}

/// Follows a rule such as `{from: "@git/apps/**", to: "@artifact/apps/"}` backwards.
fn origin_by_rule<'a>(spec: &'a Value, rule: &Value, path: &Path) -> Option<(&'a Value, String)> {
    let to = rule["to"].text().strip_prefix("@artifact/")?;
    let rest = path.strip_prefix(to).ok()?;
    let from = rule["from"].text().strip_prefix('@')?.strip_suffix("**")?;
    let (alias, folder) = from.split_once('/')?;
    let mut sources = spec["sources"].items().iter();
    let source = sources.find(|it| it["alias"] == alias && it.kind() == "GitRepository")?;
    Some((source, format!("{folder}{}", rest.display())))
}
