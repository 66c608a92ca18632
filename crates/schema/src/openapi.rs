//! Builds the OpenAPI documents behind `/openapi/v2` and `/openapi/v3`, from the built-in schemas
//! and from CRDs. kubectl uses them for `explain`, validation and patches.

mod custom;
mod definitions;
mod gnostic;
mod paths;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use gnostic::v2_protobuf;
use skeg_object::{Map, Value, join_api_version, split_api_version, value};
use skeg_release::Release;

use crate::View;
use crate::api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionVersion};
use crate::builtin::{self, Scheme, Subresource};

/// One version of a served resource.
pub struct Served<'a> {
    api_version: String,
    plural: &'a str,
    kind: &'a str,
    list_kind: String,
    namespaced: bool,
    definition: ResourceDefinition<'a>,
}

enum ResourceDefinition<'a> {
    Builtin(&'a builtin::Resource),
    Custom(CustomResourceDefinitionVersion<'a>, Vec<Subresource>),
}

impl<'a> Served<'a> {
    /// Describes a built-in resource.
    pub fn builtin(resource: &'a builtin::Resource) -> Self {
        let builtin::Resource {
            api_version,
            plural,
            kind,
            namespaced,
            ..
        } = *resource;
        let list_kind = format!("{kind}List");
        Self {
            api_version: api_version.into(),
            plural,
            kind,
            list_kind,
            namespaced,
            definition: ResourceDefinition::Builtin(resource),
        }
    }

    /// Describes each version that a CRD serves.
    pub fn custom(definition: &'a Value) -> impl Iterator<Item = Self> {
        let spec = CustomResourceDefinition::of(definition).spec();
        spec.versions()
            .iter()
            .filter(|version| version.served().get())
            .map(move |version| {
                let subresource = |name, api_version, kind| Subresource {
                    name,
                    api_version,
                    kind,
                    verbs: vec!["get", "patch", "update"],
                    gate: None,
                };
                let mut subresources = Vec::new();
                if version.subresources().scale().is_set() {
                    subresources.push(subresource("scale", "autoscaling/v1", "Scale"));
                }
                if version.subresources().status().is_set() {
                    subresources.push(subresource("status", "", ""));
                }
                Self {
                    api_version: join_api_version(spec.group().get(), version.name().get())
                        .to_string(),
                    plural: spec.names().plural().get(),
                    kind: spec.names().kind().get(),
                    list_kind: spec.names().list_kind().get().into(),
                    namespaced: spec.scope() == "Namespaced",
                    definition: ResourceDefinition::Custom(version, subresources),
                }
            })
    }

    /// The resource's group and version.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }
}

/// Builds the OpenAPI v3 document for `resources`, which are normally those of one group version.
pub fn v3(resources: &[Served<'_>], release: Release) -> Value {
    let (paths, schemas) = Document::build(Dialect::V3, release, resources);
    value!({
        "openapi": "3.0.0",
        "info": {"title": "Kubernetes", "version": (release.minor().git_version())},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": (security_schemes())}
    })
}

/// Builds the OpenAPI v2 document for `resources`, which are normally all that are served.
pub fn v2(resources: &[Served<'_>], release: Release) -> Value {
    let (paths, definitions) = Document::build(Dialect::V2, release, resources);
    value!({
        "swagger": "2.0",
        "info": {"title": "Kubernetes", "version": (release.minor().git_version())},
        "paths": paths,
        "definitions": definitions,
        "securityDefinitions": (security_schemes()),
        "security": [{"BearerToken": []}]
    })
}

fn security_schemes() -> Value {
    value!({"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}})
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

/// A document under construction. A built-in type is defined when it is first referred to.
struct Document {
    dialect: Dialect,
    release: Release,
    scheme: &'static Scheme,
    /// The group versions of the resources that it describes.
    api_versions: BTreeSet<String>,
    paths: BTreeMap<String, Value>,
    definitions: BTreeMap<String, Value>,
}

impl Document {
    fn build(dialect: Dialect, release: Release, resources: &[Served<'_>]) -> (Map, Map) {
        let mut document = Self {
            dialect,
            release,
            scheme: Scheme::of(release.minor()),
            api_versions: resources
                .iter()
                .map(|served| served.api_version.clone())
                .collect(),
            paths: BTreeMap::new(),
            definitions: BTreeMap::new(),
        };
        for resource in resources.iter() {
            document.add_resource(resource);
        }
        (
            document.paths.into_iter().collect(),
            document.definitions.into_iter().collect(),
        )
    }

    fn reference(&self, name: &str) -> Value {
        let section = if self.dialect == Dialect::V3 {
            "components/schemas"
        } else {
            "definitions"
        };
        value!({"$ref": (format!("#/{section}/{name}"))})
    }

    /// Wraps a reference so that other keywords can be added beside it. OpenAPI v3 ignores any that
    /// are beside a `$ref`.
    fn extensible(&self, reference: Value) -> Value {
        if self.dialect == Dialect::V3 {
            value!({"allOf": [reference]})
        } else {
            reference
        }
    }
}

const KIND_EXTENSION: &str = "x-kubernetes-group-version-kind";

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = split_api_version(api_version);
    value!({"group": group, "version": version, "kind": kind})
}
