//! Validates the fields that tie a pod to others who decide about it: the group that it is scheduled
//! with, and the responders to a request for its eviction.

use skeg_object::{Errors, names};
use skeg_schema::View;
use skeg_schema::api::core::v1::{EvictionResponder, PodSpec};

use crate::check::Check;

pub(super) fn validate(spec: PodSpec<'_>, errors: &mut Errors) {
    if let Some(workload) = spec.workload_ref().present() {
        errors.format(workload.name(), names::dns_subdomain);
        errors.format(workload.pod_group(), names::dns_label);
        errors.optional_format(workload.pod_group_replica_key(), names::dns_label);
    }
    let responders = spec.eviction_responders();
    if let Some(group) = spec.scheduling_group().present() {
        let name = group.pod_group_name();
        errors.invalid_if(!name.is_set(), name, "must specify one of: `podGroupName`");
        errors.optional_format(name, names::dns_subdomain);
        errors.forbidden_if(
            !responders.is_empty(),
            group,
            "may not be set when evictionResponders is set",
        );
    }
    errors.max_items(responders, 10);
    errors.unique_by(responders, |responder| responder.name().get());
    for responder in responders {
        validate_responder(responder, errors);
    }
}

fn validate_responder(responder: EvictionResponder<'_>, errors: &mut Errors) {
    errors.required_format(responder.name(), responder_name);
    let priority = responder.priority();
    if !errors.required(priority) {
        return;
    }
    let why = match priority.get() {
        ..0 => "must be greater than or equal to 0",
        0..1000 => "priorities 0-999 are reserved for responders with *.k8s.io suffix",
        1000..=100_000 => return,
        _ => "must be less than or equal to 100000",
    };
    errors.push(priority.invalid(why));
}

fn responder_name(name: &str) -> Result<(), &'static str> {
    names::qualified_name(name)?;
    let (domain, _) = name
        .split_once('/')
        .ok_or("must include a prefix (e.g. 'example.com/key')")?;
    let dotted = format!(".{domain}");
    names::ensure(
        !dotted.ends_with(".k8s.io") && !dotted.ends_with(".kubernetes.io"),
        "domain names *.k8s.io, *.kubernetes.io are reserved",
    )
}
