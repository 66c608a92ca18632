//! The resources that a copy of a cluster takes from its source, each in one version.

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

/// Every built-in resource that is stored. Events and HorizontalPodAutoscalers are served twice,
/// and listed once.
pub(super) fn built_in(minor: Minor) -> impl Iterator<Item = Listable> {
    builtin::served(Release::of(minor))
        .filter(|resource| resource.storage.is_some())
        .filter(|resource| {
            resource.group != "events.k8s.io" && resource.api_version != "autoscaling/v1"
        })
        .map(|resource| Listable {
            resource: Resource {
                api_version: resource.api_version.into(),
                kind: resource.kind.into(),
                plural: resource.plural.into(),
            },
            namespaced: resource.namespaced,
        })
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
