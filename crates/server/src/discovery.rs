//! The discovery endpoints, which tell clients what groups, versions and resources are served.
//!
//! This file writes the legacy documents, one for each group or version, as well as `/` and
//! `/version`. `aggregated` writes the single document that newer clients ask for, and `listing`
//! collects the groups for both.

mod aggregated;
mod listing;

use http::header::ACCEPT;
use skeg_aggregation::PeerResource;
use skeg_object::{Status, Str, Value, join_api_version, json, split_api_version, value};
use skeg_registry::{Catalog, Resource};
use skeg_schema::Schema;
use skeg_schema::api::meta::v1 as meta;

pub(crate) use self::listing::{Group, ServedBy};
use crate::negotiation::{Conversion, Format, negotiate};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Document, Result, output};

/// Serves `/`, the list of top-level paths.
pub(crate) fn paths(
    request: &Request<'_>,
    groups: &[Group],
    documents: &[Document],
    release: skeg_release::Release,
) -> Result<Response> {
    let fixed = [
        "/api",
        "/apis",
        "/healthz",
        "/livez",
        "/metrics",
        "/metrics/slis",
        "/openapi/v2",
        "/openapi/v3",
        "/readyz",
        "/version",
    ];
    let mut paths: Vec<_> = fixed
        .into_iter()
        .chain(documents.iter().map(|document| document.path))
        .chain(crate::zpages::paths(release))
        .map(str::to_owned)
        .collect();
    for group in groups {
        if !group.name.is_empty() {
            paths.push(format!("/apis/{}", group.name));
        }
        for (version, _) in &group.versions {
            paths.push(format!("/{}", root(&group.name, version)));
        }
    }
    paths.sort();
    output::finish(
        request,
        200,
        Format::Json,
        json::to_vec(&value!({"paths": paths})),
    )
}

/// Returns the URL path of a group version, without the leading slash.
pub(crate) fn root(group: &str, version: &str) -> String {
    if group.is_empty() {
        format!("api/{version}")
    } else {
        format!("apis/{group}/{version}")
    }
}

/// Returns the operating system and architecture in Go's terms, such as `linux/amd64`.
pub(crate) fn platform() -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    format!("{system}/{processor}")
}

/// Serves `/version`.
pub(crate) fn version(request: &Request<'_>) -> Result<Response> {
    let minor = request.release.minor();
    let emulated = request.release.emulated().number();
    // Generated clients require every field, even those that only a Go build can fill.
    let version = value!({
        "major": "1", "minor": (minor.number().to_string()), "gitVersion": (minor.git_version()),
        "emulationMajor": "1",
        "emulationMinor": (emulated.to_string()),
        "minCompatibilityMajor": "1",
        "minCompatibilityMinor": ((emulated - 1).to_string()),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "",
        "compiler": "rustc", "platform": (platform()),
    });
    output::finish(request, 200, Format::Json, json::to_vec(&version))
}

/// Serves `/api`, which describes the core group. That is the first of `groups`.
pub(crate) fn core(request: &Request<'_>, groups: &[Group], address: &str) -> Result<Response> {
    let addresses = value!([{"clientCIDR": "0.0.0.0/0", "serverAddress": address}]);
    let legacy = value!({
        "kind": "APIVersions",
        "versions": ["v1"],
        "serverAddressByClientCIDRs": addresses,
    });
    respond_aggregated_or_legacy(
        request,
        &groups[..1],
        &[],
        meta::APIVersions::schema(),
        legacy,
    )
}

/// Serves `/apis`, which describes every group but the core group. Only its aggregated form lists
/// the resources of peers.
pub(crate) fn groups(
    request: &Request<'_>,
    groups: &[Group],
    of_peers: &[PeerResource],
) -> Result<Response> {
    let groups = &groups[1..];
    let legacy = value!({
        "apiVersion": "v1",
        "kind": "APIGroupList",
        "groups": (groups.iter().map(api_group).collect::<Value>()),
    });
    respond_aggregated_or_legacy(
        request,
        groups,
        of_peers,
        meta::APIGroupList::schema(),
        legacy,
    )
}

/// Responds with aggregated discovery of `groups` if the `Accept` header asks for it, and otherwise
/// with the `legacy` document.
fn respond_aggregated_or_legacy(
    request: &Request<'_>,
    groups: &[Group],
    of_peers: &[PeerResource],
    schema: &Schema,
    legacy: Value,
) -> Result<Response> {
    let is_offered = |_, conversion| {
        matches!(
            conversion,
            Conversion::Unconverted | Conversion::AggregatedDiscovery
        )
    };
    let (format, conversion) = negotiate(request.header(ACCEPT), is_offered)?;
    if conversion == Conversion::AggregatedDiscovery {
        return aggregated::respond(request, format, groups, of_peers);
    }
    output::respond_with_object(request, 200, format, schema, legacy)
}

/// Serves `/apis/GROUP`.
pub(crate) fn group(request: &Request<'_>, groups: &[Group], name: &str) -> Result<Response> {
    let Some(group) = groups.iter().find(|group| group.name == name) else {
        return Ok(response::page_not_found(request));
    };
    let mut group = api_group(group);
    group.set("apiVersion", "v1");
    group.set("kind", "APIGroup");
    respond_legacy(request, meta::APIGroup::schema(), group)
}

/// Serves `/api/VERSION` and `/apis/GROUP/VERSION`.
pub(crate) fn resources(
    request: &Request<'_>,
    catalog: &Catalog,
    group: &str,
    version: &str,
) -> Result<Response> {
    let Some(resources) = catalog.group_version(group, version) else {
        if catalog.is_unknown(group, version, "") {
            return Ok(response::page_not_found(request));
        }
        return Err(Status::no_such_resource());
    };
    let list = value!({
        "apiVersion": ((!group.is_empty()).then_some("v1")),
        "kind": "APIResourceList",
        "groupVersion": (join_api_version(group, version)),
        "resources": (resources.iter().flat_map(|resource| entries(resource)).collect::<Value>()),
    });
    respond_legacy(request, meta::APIResourceList::schema(), list)
}

/// Responds with a document that has no aggregated form.
fn respond_legacy(request: &Request<'_>, schema: &Schema, document: Value) -> Result<Response> {
    let (format, _) = negotiate(request.header(ACCEPT), |_, conversion| {
        conversion == Conversion::Unconverted
    })?;
    output::respond_with_object(request, 200, format, schema, document)
}

/// Builds the APIGroup for a group.
fn api_group(group: &Group) -> Value {
    let version = |(version, _): &(Str, _)| {
        value!({
            "groupVersion": (join_api_version(&group.name, version)),
            "version": version,
        })
    };
    let versions: Value = group.versions.iter().map(version).collect();
    value!({
        "name": (&group.name),
        "preferredVersion": (versions.items().first()),
        "versions": versions,
    })
}

/// Builds the APIResource entries for a resource and then for its subresources.
fn entries(resource: &Resource) -> impl Iterator<Item = Value> {
    let subresources = resource.subresources.iter().map(|subresource| {
        // The group and version are given only if they differ from the resource's own.
        let (group, version) = if subresource.api_version == resource.api_version {
            ("", "")
        } else {
            split_api_version(&subresource.api_version)
        };
        value!({
            "name": (format!("{}/{}", resource.plural, subresource.name)),
            "namespaced": (resource.namespaced),
            "group": group,
            "version": version,
            "kind": (&subresource.kind),
            "verbs": (subresource.verbs.clone()),
        })
    });
    let mut entry = names_and_verbs(resource);
    entry.set("name", &resource.plural);
    entry.set("singularName", &resource.singular);
    entry.set("kind", &resource.kind);
    entry.set("namespaced", resource.namespaced);
    entry.set("storageVersionHash", resource.storage_version_hash());
    std::iter::once(entry).chain(subresources)
}

/// Builds the fields that legacy and aggregated discovery share. A resource whose CRD is being
/// deleted does not list `create`, `update` or `patch`.
fn names_and_verbs(resource: &Resource) -> Value {
    let is_allowed = |verb: &&Str| {
        !(resource.is_terminating() && matches!(verb.as_str(), "create" | "update" | "patch"))
    };
    value!({
        "verbs": (resource.verbs.iter().filter(is_allowed).collect::<Value>()),
        "shortNames": (resource.short_names.clone()),
        "categories": (resource.categories.clone()),
    })
}
