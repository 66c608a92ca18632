//! Serves `/openapi/v2` and `/openapi/v3`.
//!
//! `skeg-schema` generates the documents. Each is built on first request and cached, and is built
//! again when the CRDs or aggregated APIs in it change.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT;
use skeg_aggregation::Document;
use skeg_object::{Status, Value, json, value};
use skeg_registry::{Catalog, Object, Resource};
use skeg_release::{Feature, Release};
use skeg_schema::openapi::{self, Served};
use tokio::sync::Mutex;

use crate::discovery::{Group, ServedBy};
use crate::negotiation::{Format, MediaRange, clauses, not_acceptable};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, discovery, output};

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// The name that client-go asks for. It is not a valid media type, so responses use the other one.
const V2_PROTOBUF_ALIAS: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";
/// The cache is emptied when it exceeds this size, which also drops the documents of deleted
/// groups.
const MAX_CACHED_BYTES: usize = 64 << 20;

/// Encodes a document from the local resources and the documents of extension API servers.
type Build = fn(&[Served<'_>], &[Document], Release) -> Vec<u8>;

/// The cache of built documents by name, each with the hash of its inputs. The lock is held during
/// a build, so that a burst of clients causes only one.
#[derive(Default)]
pub(crate) struct Documents(Mutex<HashMap<String, (u64, Bytes)>>);

/// Serves `/openapi/v3`, which lists the URL of each group version's document.
pub(crate) fn index(request: &Request<'_>, groups: &[Group]) -> Result<Response> {
    let mut paths = Value::map();
    for group in groups {
        for (version, served_by) in &group.versions {
            let root = discovery::root(&group.name, version);
            let url = match served_by {
                ServedBy::Local(resources) => Some(format!(
                    "/openapi/v3/{root}?hash={:016X}",
                    version_of(request.release, &root, resources, &[])
                )),
                ServedBy::Remote(api) => api.findings().openapi_v3,
            };
            if let Some(url) = url {
                paths.set(root.as_str(), value!({"serverRelativeURL": url}));
            }
        }
    }
    output::finish(
        request,
        200,
        Format::Json,
        json::to_vec(&value!({"paths": paths})),
    )
}

impl Documents {
    /// Serves `/openapi/v2`, the one document for all groups, as JSON or protobuf.
    pub(crate) async fn v2(&self, request: &Request<'_>, groups: Vec<Group>) -> Result<Response> {
        let accepted = clauses(request.header(ACCEPT));
        let Some((media_type, build)) = accepted.iter().find_map(v2_encoding) else {
            return Err(not_acceptable(format_args!(
                "this is served as application/json or {V2_PROTOBUF}"
            )));
        };
        let mut resources = Vec::new();
        let mut others = Vec::new();
        for (_, served_by) in groups.into_iter().flat_map(|group| group.versions) {
            match served_by {
                ServedBy::Local(local) => resources.extend(local),
                ServedBy::Remote(api) => others.extend(api.findings().openapi_v2),
            }
        }
        self.respond(
            request,
            media_type.to_owned(),
            media_type,
            resources,
            others,
            build,
        )
        .await
    }

    /// Serves the OpenAPI v3 document of a local group version.
    pub(crate) async fn v3(
        &self,
        request: &Request<'_>,
        catalog: &Catalog,
        group: &str,
        version: &str,
    ) -> Result<Response> {
        let Some(resources) = catalog.group_version(group, version) else {
            return Ok(response::page_not_found(request));
        };
        let accepted = clauses(request.header(ACCEPT));
        if !accepted
            .iter()
            .any(|clause| clause.format() == Some(Format::Json))
        {
            return Err(not_acceptable("this is served as application/json"));
        }
        let build: Build = |served, _, release| json::to_vec(&openapi::v3(served, release));
        self.respond(
            request,
            discovery::root(group, version),
            Format::Json.media_type(),
            resources,
            Vec::new(),
            build,
        )
        .await
    }

    /// Responds with the cached document called `name`, building it first if its inputs have
    /// changed.
    async fn respond(
        &self,
        request: &Request<'_>,
        name: String,
        media_type: &'static str,
        resources: Vec<Arc<Resource>>,
        others: Vec<Document>,
        build: Build,
    ) -> Result<Response> {
        let release = request.release;
        let version = version_of(release, &name, &resources, &others);
        let mut cache = self.0.lock().await;
        let body = match cache.get(&name) {
            Some((built_for, body)) if *built_for == version => body.clone(),
            _ => {
                let built = tokio::task::spawn_blocking(move || {
                    describe(&resources, &others, release, build)
                })
                .await;
                let body = Bytes::from(built.map_err(Status::internal)??.into_boxed_slice());
                if cache.values().map(|(_, body)| body.len()).sum::<usize>() > MAX_CACHED_BYTES {
                    cache.clear();
                }
                cache.insert(name, (version, body.clone()));
                body
            }
        };
        let response = response::buffered(request, 200, media_type, body);
        Ok(response::with_etag(request, version, response))
    }
}

/// Returns the media type and the builder of the v2 document that an `Accept` clause asks for.
fn v2_encoding(clause: &MediaRange<'_>) -> Option<(&'static str, Build)> {
    if [V2_PROTOBUF, V2_PROTOBUF_ALIAS].contains(&clause.media_type) {
        let build: Build =
            |served, others, release| openapi::v2_protobuf(&merged_v2(served, others, release));
        return Some((V2_PROTOBUF, build));
    }
    if clause.format() == Some(Format::Json) {
        let build: Build =
            |served, others, release| json::to_vec(&merged_v2(served, others, release));
        return Some((Format::Json.media_type(), build));
    }
    None
}

/// Hashes the inputs of a document, for its ETag and URL. The hash depends on content rather than
/// revisions, because clients keep their caches across clusters that reuse an address.
fn version_of(
    release: Release,
    name: &str,
    resources: &[Arc<Resource>],
    others: &[Document],
) -> u64 {
    let has_enums = release.is_enabled(Feature::OpenAPIEnums);
    let mut hasher = DefaultHasher::new();
    (release.minor().git_version(), has_enums, name).hash(&mut hasher);
    for resource in resources {
        // Flags decide which built-in resources and subresources there are.
        (&resource.plural, resource.subresources.len()).hash(&mut hasher);
    }
    for definition in resources
        .iter()
        .filter_map(|resource| resource.definition())
    {
        definition.fingerprint().hash(&mut hasher);
    }
    for other in others.iter() {
        other.fingerprint.hash(&mut hasher);
    }
    hasher.finish()
}

fn merged_v2(served: &[Served<'_>], others: &[Document], release: Release) -> Value {
    let mut document = openapi::v2(served, release);
    skeg_aggregation::merge_v2(&mut document, others);
    document
}

/// Finds the CRD or the built-in description of each resource, and builds a document from them.
fn describe(
    resources: &[Arc<Resource>],
    others: &[Document],
    release: Release,
    build: Build,
) -> Result<Vec<u8>> {
    let definitions = resources
        .iter()
        .map(|resource| resource.definition().map(Object::tree).transpose());
    let definitions: Vec<_> = definitions.collect::<Result<_>>()?;
    let mut served = Vec::new();
    for (resource, crd) in resources.iter().zip(&definitions) {
        if let Some(description) = description_of(resource, crd.as_ref()) {
            served.push(description);
        }
    }
    Ok(build(&served, others, release))
}

fn description_of<'a>(resource: &'a Resource, crd: Option<&'a Value>) -> Option<Served<'a>> {
    if let Some(crd) = crd {
        return Served::custom(crd).find(|served| served.api_version() == resource.api_version);
    }
    resource.facts().map(Served::builtin)
}
