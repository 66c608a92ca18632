//! The resources that a copy of a cluster takes from its source, each in one version.

use std::collections::HashSet;

use skeg_client::Resource;
use skeg_object::{Value, join_api_version};
use skeg_release::{Minor, Release};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::builtin;

/// A resource to list.
pub(super) struct Listable {
    pub resource: Resource,
    pub namespaced: bool,
}

impl Listable {
    fn of(resource: &builtin::Resource) -> Self {
        Self {
            resource: Resource {
                api_version: resource.api_version.into(),
                kind: resource.kind.into(),
                plural: resource.plural.into(),
            },
            namespaced: resource.namespaced,
        }
    }
}

/// Every built-in resource that is stored. Events and HorizontalPodAutoscalers are served twice,
/// and listed once.
pub(super) fn built_in(minor: Minor) -> impl Iterator<Item = Listable> {
    builtin::served(Release::of(minor))
        .filter(|resource| resource.storage.is_some())
        .filter(|resource| {
            resource.group != "events.k8s.io" && resource.api_version != "autoscaling/v1"
        })
        .map(|resource| Listable::of(&resource))
}

/// The stored built-in resources that a version serves only if flags switch them on.
pub(super) fn opt_in(minor: Minor) -> impl Iterator<Item = Listable> {
    let by_default: HashSet<_> = built_in(minor).map(|it| it.resource.kind).collect();
    let resources = builtin::Scheme::of(minor).resources().iter();
    resources
        .filter(move |resource| resource.storage.is_some() && !by_default.contains(resource.kind))
        .map(Listable::of)
}

/// The resource of a CRD, in its storage version if that is served, so that neither the source nor
/// the copy has to convert.
pub(super) fn of_crd(crd: &Value) -> Option<Listable> {
    let spec = CustomResourceDefinition::of(crd).spec();
    let served = spec
        .versions()
        .iter()
        .filter(|version| version.served().get());
    let version = served.max_by_key(|version| version.storage().get())?;
    Some(Listable {
        resource: Resource {
            api_version: join_api_version(spec.group().get(), version.name().get()),
            kind: spec.names().kind().get().into(),
            plural: spec.names().plural().get().into(),
        },
        namespaced: spec.scope() == "Namespaced",
    })
}
