//! Lists every object of a running cluster.
//!
//! It needs no discovery, whose form differs between versions: it lists the built-in resources, and
//! then those of the CRDs that it found. What RBAC does not allow is named in the report as a gap:
//! something that could not be checked.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use skeg_client::Resource;
use skeg_client::resources::CRDS;
use skeg_egress::{Kubeconfig, Remote};
use skeg_object::{Status, Value};
use skeg_release::Minor;
use skeg_scheduler::Profile;

use super::resources::{self, Listable};
use super::{Contents, minor_of};
use crate::report::Commands;

const MAX_CONCURRENT_LISTS: usize = 4;
/// The seconds before each retry of a request that was throttled, or of a list whose continue token
/// expired. The client has by then followed any `Retry-After`.
const RETRY_SECONDS: [u64; 8] = [1, 2, 4, 8, 15, 30, 30, 30];

struct Reader<'a> {
    remote: Remote,
    /// The namespace to fall back on if a list across all namespaces is forbidden.
    namespace: String,
    objects_read: Cell<usize>,
    progress: &'a dyn Fn(usize),
}

/// The objects of one resource that could be read.
#[derive(Default)]
struct Listing {
    objects: Vec<Value>,
    /// Why objects may be missing, such as `RBAC does not let you list`. The report appends the
    /// names of the resources.
    failure: Option<String>,
    /// Whether, despite a failure, these are all the objects of the chosen namespace.
    covers_namespace: bool,
}

/// Reads the cluster that the kubeconfig names into `contents`.
pub(super) async fn read(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    contents: &mut Contents,
    progress: &dyn Fn(usize),
) -> Result<()> {
    let target = Kubeconfig::resolve(kubeconfig, context)?;
    contents.commands = Commands::new(kubeconfig, context);
    let namespace = target.namespace.clone();
    let server = target.server.clone();
    let remote = Remote::new(target);
    let version = with_retries(|| remote.version())
        .await
        .map_err(|error| anyhow!("cannot read {server}: {}", error.message))?;
    contents.remote = Some(remote.clone());
    contents.version = Some(version.clone());
    // A server that emulates an older version has that one's APIs and feature gates.
    let emulated = version["emulationMinor"].text().parse().ok();
    let version = version["gitVersion"].text();
    contents.minor = emulated.or(minor_of(version)).unwrap_or(contents.minor);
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
        objects_read: Cell::new(0),
        progress,
    };
    let mut failures = reader
        .read_all(
            resources::built_in(Minor::nearest_to(contents.minor)).collect(),
            contents,
        )
        .await;
    let crds = contents
        .objects
        .iter()
        .filter(|object| object.kind() == CRDS.kind);
    let custom = crds.filter_map(resources::of_crd).collect();
    failures.extend(reader.read_all(custom, contents).await);
    if contents.objects.is_empty() {
        let why = failures.first().map_or("it is empty", |(why, _)| why);
        bail!("cannot read {server}: {why}");
    }

    reader.note_opt_in_apis(contents).await;

    let by_failure = BTreeMap::from_iter(failures.into_iter().into_group_map());
    for (why, resources) in by_failure {
        let plurals = resources.iter().map(|resource| &resource.plural).join(", ");
        contents.gaps.push(format!("{why}: {plurals}."));
        contents
            .unseen
            .extend(resources.into_iter().map(|resource| resource.kind));
    }
    Ok(())
}

impl Reader<'_> {
    /// Notes the alpha and beta APIs that the cluster uses, as its copy has only the default ones.
    async fn note_opt_in_apis(&self, contents: &mut Contents) {
        let resources = resources::opt_in(Minor::nearest_to(contents.minor));
        let listings = stream::iter(resources)
            .map(async |listable| (self.read(&listable).await, listable.resource))
            .buffered(MAX_CONCURRENT_LISTS);
        let mut listings = listings.collect::<Vec<_>>().await;
        listings.retain(|(listing, _)| !listing.objects.is_empty());
        if !listings.is_empty() {
            let plurals = listings.iter().map(|(_, resource)| &resource.plural);
            let plurals = plurals.unique().join(", ");
            let gap = format!("The copy lacks the cluster's alpha and beta APIs: {plurals}.");
            contents.gaps.push(gap);
        }
    }

    /// Adds the objects of `resources` to `contents`. Returns a pair of reason and resource for
    /// each resource that could not be read in full.
    async fn read_all(
        &self,
        resources: Vec<Listable>,
        contents: &mut Contents,
    ) -> Vec<(String, Resource)> {
        let mut listings = stream::iter(resources)
            .map(async |listable| (self.read(&listable).await, listable.resource))
            .buffered(MAX_CONCURRENT_LISTS);
        let mut failures = Vec::new();
        while let Some((listing, resource)) = listings.next().await {
            contents.objects.extend(listing.objects);
            if listing.covers_namespace {
                contents.seen_in_namespace.insert(resource.kind.clone());
            }
            if let Some(why) = listing.failure {
                failures.push((why, resource));
            }
        }
        failures
    }

    async fn read(
        &self,
        Listable {
            resource,
            namespaced,
        }: &Listable,
    ) -> Listing {
        const FORBIDDEN: &str = "RBAC does not let you list";
        let failed = |why: String| Listing {
            failure: Some(why),
            ..Listing::default()
        };
        match self.list(resource, "").await {
            Ok(objects) => Listing {
                objects,
                ..Listing::default()
            },
            // An older cluster lacks some resources.
            Err(error) if error.code == 404 => Listing::default(),
            Err(error) if error.code == 403 => {
                let namespace = &self.namespace;
                if *namespaced && let Ok(objects) = self.list(resource, namespace).await {
                    let failure = Some(format!("{FORBIDDEN}, outside the namespace {namespace}"));
                    return Listing {
                        objects,
                        failure,
                        covers_namespace: true,
                    };
                }
                failed(FORBIDDEN.to_owned())
            }
            Err(error) => failed(format!("A list failed ({})", error.message)),
        }
    }

    async fn list(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>, Status> {
        with_retries(|| self.list_once(resource, namespace)).await
    }

    async fn list_once(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>, Status> {
        let mut objects = Vec::new();
        let take = |object| {
            objects.push(object);
            self.objects_read.update(|count| count + 1);
            (self.progress)(self.objects_read.get());
        };
        self.remote.list(resource, namespace, take).await?;
        Ok(objects)
    }
}

async fn with_retries<T, Answer: Future<Output = Result<T, Status>>>(
    request: impl Fn() -> Answer,
) -> Result<T, Status> {
    for seconds in RETRY_SECONDS {
        match request().await {
            Err(error) if matches!(error.code, 410 | 429) => {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
            outcome => return outcome,
        }
    }
    request().await
}
