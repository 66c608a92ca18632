//! Lists everything in a running cluster. It needs no discovery, whose form differs between
//! versions.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use skeg_client::Resource;
use skeg_client::resources::CRDS;
use skeg_egress::{Kubeconfig, Remote};
use skeg_object::{Status, Value, join_api_version};
use skeg_scheduler::Profile;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::builtin;

use super::{Contents, minor_of};

const AT_ONCE: usize = 4;
/// The seconds before each further try, when the server asks for patience.
const PAUSES: [u64; 3] = [1, 2, 4];

struct Reader<'a> {
    remote: Remote,
    namespace: String,
    count: Cell<usize>,
    progress: &'a dyn Fn(usize),
}

pub(super) async fn read(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    contents: &mut Contents,
    progress: &dyn Fn(usize),
) -> Result<()> {
    let target = Kubeconfig::of_user(kubeconfig, context)?;
    let namespace = target.namespace.clone();
    let server = target.server.clone();
    let remote = Remote::new(target);
    let version = remote
        .version()
        .await
        .map_err(|error| anyhow!("cannot read {server}: {}", error.message))?;
    let version = version["gitVersion"].text();
    contents.minor = minor_of(version).unwrap_or(contents.minor);
    contents.profile = if version.contains("+skeg") {
        Profile::Skeg
    } else {
        Profile::Upstream
    };
    if contents.chosen_namespace.is_none() && !namespace.is_empty() {
        contents.namespace = namespace;
    }

    let reader = Reader {
        remote,
        namespace: contents.namespace.clone(),
        count: Cell::new(0),
        progress,
    };
    let mut failures = reader.read_all(built_in().collect(), contents).await;
    let definitions = contents
        .objects
        .iter()
        .filter(|object| object.kind() == CRDS.kind);
    failures.extend(
        reader
            .read_all(definitions.filter_map(stored_resource).collect(), contents)
            .await,
    );

    anyhow::ensure!(
        !contents.objects.is_empty(),
        "cannot read {server}: {}",
        failures.first().map_or("it is empty", |it| &it.0)
    );
    for (why, resources) in failures.into_iter().into_group_map().into_iter().sorted() {
        contents.gaps.push(format!(
            "{why}: {}.",
            resources.iter().map(|resource| &resource.plural).join(", ")
        ));
        contents
            .unseen
            .extend(resources.into_iter().map(|resource| resource.kind));
    }
    Ok(())
}

/// Each that is stored, once, with whether it is namespaced.
pub(super) fn built_in() -> impl Iterator<Item = (Resource, bool)> {
    let stored = builtin::resources()
        .iter()
        .filter(|it| it.storage.is_some() && it.group != "events.k8s.io");
    let preferred = stored.filter(|it| it.api_version != "autoscaling/v1");
    preferred.map(|it| {
        (
            Resource {
                api_version: it.api_version.into(),
                kind: it.kind.into(),
                plural: it.plural.into(),
            },
            it.namespaced,
        )
    })
}

/// In its storage version if that is served, so that neither the source nor the copy has to
/// convert.
fn stored_resource(definition: &Value) -> Option<(Resource, bool)> {
    let spec = CustomResourceDefinition::of(definition).spec();
    let version = spec
        .versions()
        .iter()
        .filter(|it| it.served().get())
        .max_by_key(|it| it.storage().get())?;
    let api_version = join_api_version(spec.group().get(), version.name().get());
    let kind = spec.names().kind().get().into();
    let plural = spec.names().plural().get().into();
    Some((
        Resource {
            api_version,
            kind,
            plural,
        },
        spec.scope() == "Namespaced",
    ))
}

impl Reader<'_> {
    /// Gives those that could not be read whole, each with why.
    async fn read_all(
        &self,
        resources: Vec<(Resource, bool)>,
        contents: &mut Contents,
    ) -> Vec<(String, Resource)> {
        let lists = stream::iter(resources)
            .map(async |(resource, namespaced)| (self.read(&resource, namespaced).await, resource));
        let mut lists = lists.buffered(AT_ONCE);
        let mut failures = Vec::new();
        while let Some(((objects, failure), resource)) = lists.next().await {
            contents.objects.extend(objects);
            failures.extend(failure.map(|why| (why, resource)));
        }
        failures
    }

    async fn read(&self, resource: &Resource, namespaced: bool) -> (Vec<Value>, Option<String>) {
        let why = match self.list(resource, "").await {
            Ok(objects) => return (objects, None),
            // An older cluster lacks some resources.
            Err(error) if error.code == 404 => return (Vec::new(), None),
            Err(error) if error.code == 403 => "RBAC does not let you list".to_owned(),
            Err(error) => {
                return (
                    Vec::new(),
                    Some(format!("A list failed ({})", error.message)),
                );
            }
        };
        match namespaced {
            true if let Ok(objects) = self.list(resource, &self.namespace).await => (
                objects,
                Some(format!("{why}, outside the namespace {}", self.namespace)),
            ),
            _ => (Vec::new(), Some(why)),
        }
    }

    async fn list(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>, Status> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_secs);
        loop {
            let mut objects = Vec::new();
            let take = |object| {
                objects.push(object);
                self.count.update(|count| count + 1);
                (self.progress)(self.count.get());
            };
            match (
                self.remote.list(resource, namespace, take).await,
                pauses.next(),
            ) {
                (Err(error), Some(pause)) if matches!(error.code, 410 | 429) => {
                    tokio::time::sleep(pause).await
                }
                (outcome, _) => return outcome.map(|_| objects),
            }
        }
    }
}
