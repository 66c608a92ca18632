//! One release: what the copy has of it, the manifests of its next revision, and the Helm commands
//! that render and install those.

use std::time::Duration;

use anyhow::{Context, Error, Result};
use itertools::Itertools;
use skeg_object::{Access, Value, value};
use skeg_schema::yaml;

use crate::check::apply::Applier;
use crate::check::kinds::is_crd;
use crate::helm::{Chart, helm};
use crate::helm_record::{self, Revision, revision_of, status_of};
use crate::report::{Code, Finding};
use crate::secrets;
use crate::world::World;
use crate::{Manifest, Replica};

pub(super) struct Release<'a> {
    pub chart: &'a Chart,
    pub name: &'a str,
    namespace: String,
    /// Whether Helm will find in the copy what it would in the source. It does for a release without
    /// a name, which is new in both.
    pub is_known: bool,
    pub is_upgrade: bool,
    is_helm_3: bool,
    /// The way in which Helm writes the release's objects.
    pub applier: Applier,
    /// The object that holds the latest record.
    latest: Option<Value>,
    installed: Revision,
    /// The manifests of the installed revision.
    pub previous: Vec<Manifest>,
    /// The revision that Helm has recorded in the copy. It is empty before that.
    new: Revision,
    /// The manifests of the next revision: those that Helm has recorded, or else the preview's.
    pub manifests: Vec<Manifest>,
    /// Whether they were rendered without the cluster.
    pub is_rendered_alone: bool,
}

/// Whether a manifest is in a `crds` folder of the chart or of a subchart.
fn is_in_crds_folder(manifest: &Manifest) -> bool {
    is_crd(manifest) && !manifest.location().is_rendered
}

pub(super) fn is_hook(manifest: &Manifest) -> bool {
    manifest.object.annotation("helm.sh/hook").is_some()
}

/// Whether an annotation that holds a list with commas has this word.
pub(super) fn lists(manifest: &Manifest, annotation: &str, word: &str) -> bool {
    let list = manifest.object.annotation(annotation).unwrap_or_default();
    list.split(',')
        .any(|own| own.trim().eq_ignore_ascii_case(word))
}

/// Helm takes a weight that is not a number as 0.
fn hook_weight(hook: &Manifest) -> i64 {
    let weight = hook.object.annotation("helm.sh/hook-weight");
    weight.and_then(|weight| weight.parse().ok()).unwrap_or(0)
}

impl<'a> Release<'a> {
    /// Reads what the copy has of the chart's release. It has no manifests yet.
    pub(super) async fn find(
        chart: &'a Chart,
        replica: &mut Replica,
        world: &World,
    ) -> Result<Self> {
        let name = chart.release.as_deref().unwrap_or("release-name");
        let source = &replica.source;
        let namespace = source.namespace.clone();
        let history = helm_record::history(world, &namespace, name);
        let has_read_records = (!source.is_offline || source.follows_gitops)
            && helm_record::storage().is_some_and(|storage| source.knows_in_namespace(storage));
        let is_known = has_read_records || chart.release.is_none() || !history.is_empty();

        // An upgrade starts from the last revision that worked, if there is one.
        let latest = history.first().copied();
        let deployed = history
            .iter()
            .copied()
            .find(|it| status_of(it) == "deployed");
        let installed = deployed
            .or(latest)
            .filter(|it| status_of(it) != "uninstalled");
        let is_upgrade = chart.release.is_some() && (installed.is_some() || !is_known);
        if chart.release.is_some() && !is_upgrade && !source.follows_gitops {
            let note =
                format!("There is no release {name} in {namespace}, so this checks an install.");
            replica.source.notes.push(note);
        }
        let installed = installed.map(Revision::read).transpose()?;

        let version = helm(
            replica,
            replica.cluster.kubeconfig(),
            &["version", "--short"],
            "",
        )
        .await?;
        let is_helm_3 = version.starts_with("v3.");
        // An upgrade keeps to the way in which the release was installed.
        let is_server_side = !is_helm_3
            && installed
                .as_ref()
                .is_none_or(Revision::was_applied_on_server);
        let installed = installed.unwrap_or_default();
        Ok(Self {
            chart,
            name,
            is_known,
            is_upgrade,
            is_helm_3,
            applier: match (is_server_side, chart.forces_conflicts) {
                (false, _) => Applier::Helm,
                (true, false) => Applier::ServerSide("helm".to_owned()),
                (true, true) => Applier::Overriding("helm"),
            },
            latest: latest.cloned(),
            previous: chart.read(installed.manifest())?,
            installed,
            new: Revision::default(),
            manifests: Vec::new(),
            is_rendered_alone: false,
            namespace,
        })
    }

    /// Takes the manifests from `helm template`, connected to the copy if that works.
    ///
    /// Only then can a template use `lookup`. But then Helm stops at the first invalid object.
    pub(super) async fn preview(&mut self, replica: &Replica, world: &World) -> Result<()> {
        let mut values = String::new();
        if self.chart.reuses_values() && !self.installed.values().is_null() {
            values = String::from_utf8(yaml::to_vec(self.installed.values()))?;
        }
        let mut arguments = vec![
            "template",
            self.name,
            "--include-crds",
            "--skip-tests",
            "--values=-",
        ];
        arguments.extend(self.chart.rendering_arguments());
        arguments.extend(self.is_upgrade.then_some("--is-upgrade"));
        let kubeconfig = replica.cluster.kubeconfig();

        let mut connected = arguments.clone();
        connected.push("--dry-run=server");
        connected.extend(self.is_helm_3.then_some("--validate"));
        let mut rendered = helm(replica, kubeconfig, &connected, &values).await;
        if rendered.is_err() {
            let capabilities = world.helm_capabilities();
            arguments.extend(capabilities.iter().map(String::as_str));
            rendered = helm(replica, kubeconfig, &arguments, &values).await;
            self.is_rendered_alone = true;
        }
        self.manifests = self.chart.read(&rendered?)?;
        Ok(())
    }

    /// Runs the real install or upgrade against the copy, as the caller.
    pub(super) async fn install(&self, replica: &Replica, timeout: Duration) -> Result<String> {
        let mut arguments = match self.chart.release {
            Some(_) => vec!["upgrade", "--install", self.name],
            None => vec!["install", self.name],
        };
        arguments.extend(self.chart.rendering_arguments());
        let is_server_side = !matches!(self.applier, Applier::Helm);
        arguments.extend(self.chart.installing_flags(is_server_side));
        let timeout = format!("--timeout={}ms", timeout.as_millis());
        arguments.push(&timeout);
        helm(replica, replica.callers_kubeconfig(), &arguments, "").await
    }

    /// Takes the manifests from the record that Helm has just written, and returns whether it has.
    /// They may differ from the preview's, as in `.Release.Revision`.
    pub(super) fn read_new_revision(&mut self, world: &World) -> Result<bool> {
        let history = helm_record::history(world, &self.namespace, self.name);
        let known = self.latest.as_ref().and_then(revision_of);
        let Some(record) = history.first().filter(|it| revision_of(it) > known) else {
            return Ok(false);
        };
        self.new = Revision::read(record)?;
        self.manifests.retain(is_in_crds_folder);
        for output in [self.new.manifest(), &self.new.hooks()] {
            let manifests = self
                .chart
                .read(output)
                .context("cannot read what Helm has rendered")?;
            self.manifests.extend(manifests);
        }
        self.is_rendered_alone = false;
        Ok(true)
    }

    pub(super) fn folder_crds(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|it| is_in_crds_folder(it))
    }

    /// The rendered objects that are no hooks.
    pub(super) fn templates(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests
            .iter()
            .filter(|it| !is_hook(it) && !is_in_crds_folder(it))
    }

    /// The hooks of a phase, `pre` or `post`, in the order in which they run.
    pub(super) fn hooks(&self, phase: &str) -> impl Iterator<Item = &Manifest> + use<'_> {
        let operation = if self.is_upgrade {
            "upgrade"
        } else {
            "install"
        };
        let event = format!("{phase}-{operation}");
        self.manifests
            .iter()
            .filter(|manifest| lists(manifest, "helm.sh/hook", &event))
            .sorted_by_key(|hook| (hook_weight(hook), hook.object.name()))
    }

    pub(super) fn hooks_of_both_phases(&self) -> impl Iterator<Item = &Manifest> {
        self.hooks("pre").chain(self.hooks("post"))
    }

    /// Whether Helm has run a hook to its end in the copy.
    pub(super) fn has_run(&self, hook: &Manifest) -> bool {
        self.new.has_run(&hook.object)
    }

    /// Reports a release whose last install, upgrade or rollback never finished.
    pub(super) fn pending_operation(&self, world: &World) -> Option<Finding> {
        let record = self.latest.as_ref()?;
        let status = status_of(record);
        if !status.starts_with("pending") {
            return None;
        }
        let cause = format!(
            "The release {} is {status}, so Helm assumes that another operation is in progress.",
            self.name
        );
        // A rollback would delete what the unfinished revision has added, even a claim.
        let delete = world.commands.on(record, "delete");
        let fix = format!("If no operation is running, delete only this record: {delete}");
        Some(Finding::new(Code::Refused, record, cause).with_fix(fix))
    }

    /// Reports a caller who may not list Helm's records, which is the first thing that Helm does.
    pub(super) async fn unreadable_records(&self, replica: &Replica) -> Option<Finding> {
        let access = Access {
            verb: "list",
            version: "v1",
            resource: &helm_record::storage()?.plural,
            namespace: &self.namespace,
            ..Access::default()
        };
        let error = replica
            .registry()
            .call(replica.caller()?, access)
            .await
            .err()?;
        let cause = format!("Helm cannot read its records: {}", error.explanation());
        Some(
            Finding::new(Code::Forbidden, &self.as_object(), cause)
                .with_fix(Code::Forbidden.usual_fix()),
        )
    }

    /// A template with the label and annotations by which Helm knows the objects of a release.
    pub(super) fn marked(&self, template: &Manifest) -> Manifest {
        let mut manifest = template.clone();
        let metadata = manifest.object.entry("metadata");
        // What is no map is left for the server to refuse.
        let is_map = |field: &str| metadata[field].is_null() || metadata[field].as_map().is_some();
        if is_map("labels") && is_map("annotations") {
            metadata
                .entry("labels")
                .set("app.kubernetes.io/managed-by", "Helm");
            let annotations = metadata.entry("annotations");
            annotations.set("meta.helm.sh/release-name", self.name);
            annotations.set("meta.helm.sh/release-namespace", self.namespace.as_str());
        }
        manifest
    }

    /// What a finding about the release as a whole names.
    pub(super) fn as_object(&self) -> Value {
        let metadata = value!({"namespace": (self.namespace.as_str()), "name": (self.name)});
        value!({"kind": "Release", "metadata": metadata})
    }

    /// An error of Helm, without the secrets that it may quote.
    pub(super) fn without_secrets(&self, error: &Error, world: &World) -> Error {
        let stored = world.all(skeg_client::resources::SECRETS);
        let rendered = self.manifests.iter().map(|manifest| &manifest.object);
        let message = format!("{error:#}");
        Error::msg(secrets::hide(
            &message,
            self.installed.values(),
            stored.chain(rendered),
        ))
    }
}
