//! Aggregated discovery (`apidiscovery.k8s.io/v2`): every group, version and resource in one
//! document, served at `/api` and `/apis` to clients that ask for it.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};
use skeg_aggregation::PeerResource;
use skeg_object::{Status, Str, Value, json, split_api_version, value};
use skeg_registry::{Resource, version_order};

use super::{Group, ServedBy, names_and_verbs};
use crate::negotiation::{Format, clauses};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, output};

/// Responds with an APIGroupDiscoveryList, or with 304 if the client has the current ETag.
pub(super) fn respond(
    request: &Request<'_>,
    format: Format,
    groups: &[Group],
    of_peers: &[PeerResource],
) -> Result<Response> {
    let mut items = Vec::from_iter(groups.iter().map(describe_group));
    if !wants_no_peers(request) {
        for resource in of_peers.iter().filter(|found| !found.group.is_empty()) {
            add_peer_resource(&mut items, resource);
        }
    }
    let list = value!({
        "apiVersion": "apidiscovery.k8s.io/v2",
        "kind": "APIGroupDiscoveryList",
        "items": items,
    });
    let mut hasher = DefaultHasher::new();
    (format.media_type(), json::to_vec(&list)).hash(&mut hasher);

    let mut response =
        output::respond_with_object(request, 200, format, output::schema_of(&list)?, list)?;
    let media_type = format!(
        "{};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        format.media_type()
    );
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::try_from(media_type).map_err(Status::internal)?,
    );
    Ok(response::with_etag(request, hasher.finish(), response))
}

/// Whether the client asks only for what this server serves itself, as a peer does.
fn wants_no_peers(request: &Request<'_>) -> bool {
    clauses(request.header(ACCEPT))
        .iter()
        .find(|clause| clause.parameter("as") == "APIGroupDiscoveryList")
        .is_some_and(|clause| clause.parameter("profile") == "nopeer")
}

/// Files a peer's resource under its group and version, and adds those if they are missing.
fn add_peer_resource(groups: &mut Vec<Value>, resource: &PeerResource) {
    let group = match groups
        .iter()
        .position(|group| group.name() == resource.group)
    {
        Some(index) => &mut groups[index],
        None => groups.push_mut(value!({"metadata": {"name": (&resource.group)}})),
    };
    let mut versions = group["versions"].items().to_vec();
    let is_same = |version: &Value| version["version"].text() == resource.version;
    let version = match versions.iter().position(is_same) {
        Some(index) => &mut versions[index],
        None => versions.push_mut(value!({"version": (&resource.version), "freshness": "Current"})),
    };
    let mut resources = version["resources"].items().to_vec();
    resources.push(resource.discovery.clone());
    resources.sort_by(|a, b| a["resource"].text().cmp(b["resource"].text()));
    version.set("resources", resources);
    versions.sort_by(|a, b| {
        version_order(a["version"].text()).cmp(&version_order(b["version"].text()))
    });
    group.set("versions", versions);
}

/// Builds the APIGroupDiscovery for a group.
fn describe_group(group: &Group) -> Value {
    let versions: Value = group
        .versions
        .iter()
        .map(|(version, served_by)| describe_version(version, served_by))
        .collect();
    value!({"metadata": {"name": (&group.name)}, "versions": versions})
}

/// Builds the APIVersionDiscovery for a version. An aggregated API's version is marked stale if its
/// server failed the last check.
fn describe_version(version: &Str, served_by: &ServedBy) -> Value {
    let (resources, is_fresh) = match served_by {
        ServedBy::Local(resources) => {
            let described = resources.iter().map(|resource| describe_resource(resource));
            (described.collect(), true)
        }
        ServedBy::Remote(api) => {
            let discovered = api.findings();
            let resources = discovered.resources.as_deref().cloned().unwrap_or_default();
            (resources, discovered.is_fresh)
        }
    };
    let freshness = if is_fresh { "Current" } else { "Stale" };
    value!({"version": version, "resources": resources, "freshness": freshness})
}

/// Builds the APIResourceDiscovery for a resource.
fn describe_resource(resource: &Resource) -> Value {
    let response_kind = |api_version: &str, kind: &str| {
        // For a built-in resource, upstream omits the group and version if they are the resource's
        // own.
        let is_implied = !resource.is_custom() && api_version == resource.api_version;
        let (group, version) = split_api_version(if is_implied { "" } else { api_version });
        value!({"group": group, "version": version, "kind": kind})
    };
    let subresources = resource.subresources.iter().map(|subresource| {
        value!({
            "subresource": (&subresource.name),
            "responseKind": (response_kind(&subresource.api_version, &subresource.kind)),
            "verbs": (subresource.verbs.clone()),
        })
    });
    let mut entry = names_and_verbs(resource);
    entry.set("resource", &resource.plural);
    entry.set("singularResource", &resource.singular);
    let scope = if resource.namespaced {
        "Namespaced"
    } else {
        "Cluster"
    };
    entry.set("scope", scope);
    entry.set(
        "responseKind",
        response_kind(&resource.api_version, &resource.kind),
    );
    entry.set("subresources", subresources.collect::<Value>());
    entry
}
