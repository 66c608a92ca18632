//! Finds the objects that a binding's `paramRef` gives its policy as `params`.

use std::sync::Arc;

use skeg_object::selector::LabelSelector;
use skeg_object::{Status, Value};
use skeg_registry::{Call, ListOptions, Registry, Resource};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{ParamKind, ParamRef};

use crate::Result;

/// The resource of a policy's `paramKind`, or `None` if the policy takes no parameters.
pub(super) fn resource(registry: &Registry, kind: ParamKind<'_>) -> Result<Option<Arc<Resource>>> {
    let Some(kind) = kind.present() else {
        return Ok(None);
    };
    let api_version = kind.api_version().get();
    let kind = kind.kind().get();
    let resource = registry.catalog().of_kind(api_version, kind);
    match resource.filter(|resource| resource.verbs.iter().any(|verb| verb == "list")) {
        None => Err(Status::bad_request(format_args!(
            "failed to find resource referenced by paramKind: '{api_version}, Kind={kind}'"
        ))),
        resource => Ok(resource),
    }
}

/// The objects that a `paramRef` names or selects. Unless the policy has a `paramKind` and the
/// binding a `paramRef`, the policy runs once, with null.
pub(super) async fn collect(
    call: &Call<'_>,
    resource: Option<&Arc<Resource>>,
    wanted: ParamRef<'_>,
) -> Result<Vec<Value>> {
    let Some(resource) = resource.filter(|_| wanted.is_set()) else {
        return Ok(vec![Value::Null]);
    };
    let namespace = match (resource.namespaced, wanted.namespace().opt()) {
        (false, Some(_)) => {
            return Err(Status::bad_request(
                "paramRef.namespace must not be set for a cluster-scoped paramKind",
            ));
        }
        (false, None) => "",
        (true, Some(namespace)) => namespace,
        (true, None) if call.access().namespace.is_empty() => {
            return Err(Status::bad_request(
                "paramRef.namespace is needed, as the request is for a cluster-scoped resource",
            ));
        }
        (true, None) => call.access().namespace,
    };
    let read = call
        .registry()
        .system_to(resource, namespace, wanted.name().get())?;
    let params: Vec<_> = if wanted.name().is_set() {
        read.find().await?.into_iter().collect()
    } else {
        let selector = LabelSelector::from_value(&wanted.selector().to_value())
            .map_err(Status::bad_request)?;
        let page = read
            .list(&ListOptions {
                label_selector: selector.to_string(),
                ..ListOptions::default()
            })
            .await?;
        page.items
            .iter()
            .map(|item| item.tree())
            .collect::<Result<_>>()?
    };
    if params.is_empty() && wanted.parameter_not_found_action() == "Deny" {
        return Err(Status::bad_request(
            "no params found for policy binding with `Deny` parameterNotFoundAction",
        ));
    }
    Ok(params)
}
