//! Defaults for pod-level `spec.resources`, which are derived from those of the containers.
//!
//! With `PodLevelResourcesFixDefaulting` they are applied after admission, so that they count the
//! containers that webhooks add. Without it they are applied on decoding, like other defaults.

use skeg_object::{Quantity, Str};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PodSpec, PodSpecMut};

use super::all_containers;
use super::resources::{self, Side};
use crate::amounts::HUGE_PAGES;

/// Whether the pod has any requests or limits of its own.
pub(super) fn has_resources(spec: PodSpec<'_>) -> bool {
    !spec.resources().requests().is_empty() || !spec.resources().limits().is_empty()
}

pub(super) fn default_on_decoding(spec: &mut PodSpecMut<'_>, release: Release) {
    let applies = release.is_enabled(Feature::PodLevelResources)
        && !release.is_enabled(Feature::PodLevelResourcesFixDefaulting);
    if !applies || !has_resources(spec.view()) {
        return;
    }
    default_huge_page_limits(spec);
    if !spec.view().resources().limits().is_empty() {
        default_requests(spec);
    }
}

pub(super) fn default_after_admission(mut spec: PodSpecMut<'_>, release: Release) {
    if release.is_enabled(Feature::PodLevelResourcesFixDefaulting) && has_resources(spec.view()) {
        default_huge_page_limits(&mut spec);
        default_requests(&mut spec);
        default_limits(&mut spec);
    }
}

/// A client that does not know `spec.resources` leaves it out of an update, and must not erase it.
pub(super) fn keep_if_omitted(mut spec: PodSpecMut<'_>, old: PodSpec<'_>, release: Release) {
    if release.is_enabled(Feature::PodLevelResourcesFixDefaulting)
        && !spec.view().resources().is_set()
    {
        spec.resources().copy_from(old.resources());
    }
}

/// A pod that says nothing about a size of huge pages is limited to its containers' total.
fn default_huge_page_limits(spec: &mut PodSpecMut<'_>) {
    let own = spec.view().resources();
    let mut limits = resources::of_containers(spec.view(), Side::Limits);
    limits.retain(|name, _| {
        name.starts_with(HUGE_PAGES)
            && !own.limits().contains_key(name)
            && !own.requests().contains_key(name)
    });
    spec.resources().edit().limits().edit().extend(limits);
}

/// A pod requests what its containers request, or else its own limit.
fn default_requests(spec: &mut PodSpecMut<'_>) {
    let own = spec.view().resources();
    let mut requests = resources::of_containers(spec.view(), Side::Requests);
    requests.retain(|name, _| matches!(name.as_str(), "cpu" | "memory"));
    for (name, limit) in own.limits().iter() {
        requests.entry(name.into()).or_insert(limit.get());
    }
    requests.retain(|name, _| resources::is_pod_level(name) && !own.requests().contains_key(name));
    spec.resources().edit().requests().edit().extend(requests);
}

/// If every container has a limit for a resource, the pod is limited to their total, or to its own
/// request if that is higher.
fn default_limits(spec: &mut PodSpecMut<'_>) {
    let own = spec.view().resources();
    let totals = resources::of_containers(spec.view(), Side::Limits);
    let mut limits: Vec<(Str, Quantity)> = Vec::new();
    for (name, request) in own.requests().iter() {
        let is_missing = resources::is_pod_level(name) && !own.limits().contains_key(name);
        let all_are_limited = all_containers(spec.view())
            .all(|container| container.resources().limits().contains_key(name));
        if is_missing
            && all_are_limited
            && let Some(total) = totals.get(name)
        {
            limits.push((name.into(), request.get().max(*total)));
        }
    }
    spec.resources().edit().limits().edit().extend(limits);
}
