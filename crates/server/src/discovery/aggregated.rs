//! Aggregated discovery (`apidiscovery.k8s.io/v2`): every group, version and resource in one
//! document, served at `/api` and `/apis` to clients that ask for it.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use skeg_object::{Status, Str, Value, json, split_api_version, value};
use skeg_registry::Resource;

use super::{Group, Source, names_and_verbs};
use crate::handler::Request;
use crate::negotiation::Format;
use crate::response::{self, Response};
use crate::{Result, output};

/// Responds with an APIGroupDiscoveryList, or with 304 if the client has the current ETag.
pub(super) fn respond(request: &Request<'_>, format: Format, groups: &[Group]) -> Result<Response> {
    let version = |(version, source): &(Str, Source)| {
        let (resources, is_fresh) = match source {
            Source::Local(resources) => (
                resources
                    .iter()
                    .map(|resource| describe(resource))
                    .collect(),
                true,
            ),
            Source::Remote(api) => {
                let findings = api.findings();
                (
                    findings.resources.as_deref().cloned().unwrap_or_default(),
                    findings.is_fresh,
                )
            }
        };
        value!({"version": version, "resources": resources, "freshness": (if is_fresh { "Current" } else { "Stale" })})
    };
    let group = |group: &Group| value!({"metadata": {"name": (&group.name)}, "versions": (group.versions.iter().map(version).collect::<Value>())});
    let items: Value = groups.iter().map(group).collect();
    let list = value!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items});
    let mut hasher = DefaultHasher::new();
    (format.media_type(), json::to_vec(&list)).hash(&mut hasher);

    let mut response = output::tree(request, 200, format, output::schema_of(&list)?, list)?;
    let media_type = format!(
        "{};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        format.media_type()
    );
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::try_from(media_type).map_err(Status::internal)?,
    );
    Ok(response::tagged(request, hasher.finish(), response))
}

/// Builds the APIResourceDiscovery for a resource.
fn describe(resource: &Resource) -> Value {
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
    entry.set(
        "scope",
        if resource.namespaced {
            "Namespaced"
        } else {
            "Cluster"
        },
    );
    entry.set(
        "responseKind",
        response_kind(&resource.api_version, &resource.kind),
    );
    entry.set("subresources", subresources.collect::<Value>());
    entry
}
