//! A Helm install or upgrade. Helm renders it; the order and the rules of what follows are Helm's
//! too.

mod helm;

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use skeg_object::Value;
use skeg_registry::{DeleteOptions, PatchType, WriteOptions};

pub use self::helm::Chart;
use self::helm::Release;
use super::outcome::located;
use super::{Applier, Trial, is_definition, kinds};
use crate::Manifest;
use crate::forecast::foreseen;
use crate::report::{Code, Finding, Subject, quoted};

/// Whether it is in a `crds` folder of the chart or of a subchart.
fn is_install_only(manifest: &Manifest) -> bool {
    is_definition(manifest) && !manifest.place().is_rendered
}

fn hook_events(manifest: &Manifest) -> Option<impl Iterator<Item = &str>> {
    Some(
        manifest
            .object
            .annotation("helm.sh/hook")?
            .split(',')
            .map(str::trim),
    )
}

impl Release {
    /// `time` is `pre` or `post`.
    fn hooks(&self, time: &str) -> Vec<&Manifest> {
        let event = format!(
            "{time}-{}",
            if self.is_upgrade {
                "upgrade"
            } else {
                "install"
            }
        );
        let hooks = self
            .manifests
            .iter()
            .filter(|it| hook_events(it).is_some_and(|mut events| events.contains(&&*event)));
        hooks
            .sorted_by_key(|it| {
                it.object
                    .annotation("helm.sh/hook-weight")
                    .and_then(|weight| weight.parse::<i64>().ok())
                    .unwrap_or(0)
            })
            .collect()
    }

    /// The command that applies a file of a `crds` folder.
    fn applying(&self, definition: &Manifest) -> String {
        let file = definition.place().file;
        let apply = "kubectl apply --server-side --force-conflicts -f";
        match Path::new(&file).is_file() {
            true => format!("{apply} {}", quoted(&file)),
            false => format!(
                "helm show crds {} | {apply} -",
                self.reference.iter().map(|word| quoted(word)).join(" ")
            ),
        }
    }
}

impl<'a> Trial<'a> {
    pub(super) async fn release(&mut self, release: &'a Release) {
        self.findings.extend(release.obstacle.clone());
        let (definitions, rest): (Vec<_>, Vec<_>) =
            release.manifests.iter().partition(|it| is_install_only(it));
        let objects = rest
            .into_iter()
            .filter(|it| hook_events(it).is_none())
            .collect_vec();
        self.install_only(release, &definitions, &objects).await;
        // Helm looks up every kind before it makes the first object.
        let templated = objects
            .iter()
            .copied()
            .filter(|it| is_definition(it))
            .collect_vec();
        for manifest in &objects {
            if let Some(definition) = self.awaited_definition(manifest, templated.iter().copied()) {
                let fix = "Move the CRD to the chart's crds folder, or to a chart that is installed first.";
                self.findings.push(
                    kinds::defined_too_late(manifest, definition, "among the same templates")
                        .fixed_by(fix),
                );
            }
        }
        if release.creates_namespace {
            self.ensure_namespace(&self.replica.source.namespace).await;
        }
        let mut previous = self.previous(release);
        let first_hook = self.applied.len();
        self.run_hooks(release.hooks("pre")).await;
        // Helm waits for these, so they cannot count on anything that the templates bring.
        self.rest().await;
        let world = self.replica.world();
        for (subject, hook) in self.applied.drain(first_hook..) {
            let troubles = world
                .find(&subject)
                .into_iter()
                .flat_map(|object| foreseen(&world, object));
            self.findings.extend(troubles.map(|it| {
                located(it, hook)
                    .shown_by(["It is a hook that runs before the other templates are applied."])
            }));
        }
        for manifest in templated
            .iter()
            .chain(objects.iter().filter(|it| !is_definition(it)))
        {
            let subject = self
                .served(&manifest.object)
                .map(|resource| Subject::of(&self.placed(manifest, &resource)));
            let before = subject
                .as_ref()
                .and_then(|subject| previous.remove(subject));
            if before.is_none() {
                self.check_adoption(release, manifest).await;
            }
            self.apply(manifest, &release.applier, before.map(|it| &it.object))
                .await;
            if is_definition(manifest) {
                self.rest().await;
            }
        }
        for dropped in previous
            .into_values()
            .filter(|it| it.object.annotation("helm.sh/resource-policy") != Some("keep"))
        {
            self.delete(dropped).await;
        }
        self.run_hooks(release.hooks("post")).await;
    }

    /// Helm creates these only in an install, and never changes one that exists.
    async fn install_only(
        &mut self,
        release: &Release,
        definitions: &[&'a Manifest],
        objects: &[&Manifest],
    ) {
        if release.is_upgrade && !self.knows_definitions && !definitions.is_empty() {
            let gap = "The cluster's CRDs are not known, so it is taken to have the chart's; --crds can name them.";
            self.replica.source.gaps.push(gap.to_owned());
        }
        let mut absent = Vec::new();
        for &definition in definitions {
            let (live, is_different) = self.compare(definition).await;
            let awaiting = objects.iter().filter(|it| {
                self.awaited_definition(it, [definition].into_iter())
                    .is_some()
            });
            let awaiting = awaiting.collect_vec();
            let fix = release.applying(definition);
            let stale = |cause: &str| {
                Finding::new(Code::StaleCrd, &definition.object, cause)
                    .at(definition.place())
                    .fixed_by(&fix)
            };
            let is_left_out = live.is_some() || (release.is_upgrade && self.knows_definitions);
            let when = "in a crds folder, which Helm never applies on an upgrade";
            if is_left_out && !awaiting.is_empty() {
                self.findings.extend(
                    awaiting
                        .iter()
                        .map(|it| kinds::defined_too_late(it, definition, when).fixed_by(&fix)),
                );
            } else if is_left_out && live.is_none() {
                self.findings.push(stale(
                    "The cluster lacks it, and Helm never applies a crds folder on an upgrade.",
                ));
            } else if is_different {
                self.findings.push(stale(
                    "The cluster has another version of it, which Helm leaves as it is. New fields would be dropped.",
                ));
            }
            // With it, the objects that would have failed get their other checks.
            absent.extend((live.is_none() || !awaiting.is_empty()).then_some(definition));
        }
        self.define(absent.into_iter()).await;
    }

    /// The object that a manifest names, and whether the manifest would change its spec.
    async fn compare(&self, manifest: &Manifest) -> (Option<Value>, bool) {
        let Some(resource) = self.served(&manifest.object) else {
            return (None, false);
        };
        let object = self.placed(manifest, &resource);
        let Ok(call) =
            self.replica
                .registry()
                .system_to(&resource, object.namespace(), object.name())
        else {
            return (None, false);
        };
        let live = call.find().await.ok().flatten();
        let mut wanted = object.clone();
        // An injector fills in the certificates of a conversion webhook.
        let outline = |object: &Value| {
            ["versions", "names", "scope"].map(|field| object["spec"][field].clone())
        };
        let is_different = call.complete(&mut wanted).is_ok()
            && live
                .as_ref()
                .is_some_and(|live| outline(live) != outline(&wanted));
        (live, is_different)
    }

    fn previous(&mut self, release: &'a Release) -> HashMap<Subject, &'a Manifest> {
        let removed = release
            .previous
            .iter()
            .filter_map(|manifest| kinds::removed(manifest, self.replica.source.minor));
        let stranded = removed.map(|finding| {
            let finding = finding
                .shown_by(["The installed release has it, and Helm cannot upgrade a release that it cannot read."]);
            Finding { place: None, ..finding.fixed_by("Rewrite the release's record, as the mapkubeapis plugin does.") }
        });
        self.findings.extend(stranded.collect_vec());
        let served = release
            .previous
            .iter()
            .filter_map(|manifest| Some((self.served(&manifest.object)?, manifest)));
        served
            .map(|(resource, manifest)| (Subject::of(&self.placed(manifest, &resource)), manifest))
            .collect()
    }

    async fn check_adoption(&mut self, release: &Release, manifest: &Manifest) {
        let Some(live) = self.compare(manifest).await.0 else {
            return;
        };
        let marks = [
            ("meta.helm.sh/release-name", &release.name),
            (
                "meta.helm.sh/release-namespace",
                &self.replica.source.namespace,
            ),
        ];
        let is_own = live.label("app.kubernetes.io/managed-by") == Some("Helm")
            && marks
                .iter()
                .all(|(key, own)| live.annotation(key) == Some(own));
        let owner = live
            .annotation(marks[0].0)
            .map_or("no release".to_owned(), |name| {
                format!("the release {name}")
            });
        let finding = Finding::new(
            Code::OwnershipConflict,
            &live,
            format_args!("It exists already, and belongs to {owner}."),
        );
        let fix = "Give it another name, delete it first, or pass --take-ownership to Helm.";
        self.findings.extend(
            (!is_own).then(|| finding.at(manifest.place_of("metadata.name")).fixed_by(fix)),
        );
    }

    async fn run_hooks(&mut self, hooks: Vec<&'a Manifest>) {
        for hook in hooks {
            self.delete(hook).await;
            self.apply(hook, &Applier::Helm, None).await;
        }
    }

    /// At once, so that its name is free again.
    async fn delete(&self, manifest: &Manifest) {
        let Some(resource) = self
            .served(&manifest.object)
            .filter(|_| !is_definition(manifest))
        else {
            return;
        };
        let object = self.placed(manifest, &resource);
        let Ok(call) =
            self.replica
                .registry()
                .system_to(&resource, object.namespace(), object.name())
        else {
            return;
        };
        let options = DeleteOptions {
            grace_period_seconds: Some(0),
            propagation_policy: Some("Background".to_owned()),
            ..Default::default()
        };
        // Whatever fails here shows when the object is applied, or does not matter.
        if call.delete(&options).await.is_ok() {
            let released = skeg_object::value!({"metadata": {"finalizers": []}});
            drop(
                call.patch(PatchType::Merge, released.into(), &WriteOptions::system())
                    .await,
            );
        }
    }
}
