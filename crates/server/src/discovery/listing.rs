//! Merges the local catalog and the aggregated APIs into the one ordered list of groups from which
//! discovery and OpenAPI are served.

use std::cmp::Reverse;
use std::sync::Arc;

use skeg_aggregation::{Api, priorities};
use skeg_object::Str;
use skeg_registry::{Resource, version_order};

use crate::Server;

/// An API group that is served, locally or by extension API servers.
pub(crate) struct Group {
    /// The group's name, which is empty for the core group.
    pub name: Str,
    /// The versions, with the preferred one first.
    pub versions: Vec<(Str, ServedBy)>,
}

/// The server that serves a group version.
pub(crate) enum ServedBy {
    /// This server, with these resources.
    Local(Vec<Arc<Resource>>),
    /// An extension API server, registered by an APIService.
    Remote(Arc<Api>),
}

impl Server {
    /// Lists all groups by priority, with the core group first. A version of an aggregated API
    /// hides a local version of the same name.
    pub(crate) fn groups(&self) -> Vec<Group> {
        let local = |group: skeg_registry::Group| Group {
            name: group.name,
            versions: group
                .versions
                .into_iter()
                .map(|(version, all)| (version, ServedBy::Local(all)))
                .collect(),
        };
        let mut groups: Vec<_> = self
            .registry()
            .catalog()
            .groups()
            .into_iter()
            .map(local)
            .collect();
        let remote = self.config.aggregator.all();
        if remote.is_empty() {
            return groups;
        }
        for api in remote {
            let place = groups
                .iter()
                .position(|group| group.name == api.group)
                .unwrap_or_else(|| {
                    groups.push(Group {
                        name: api.group.clone(),
                        versions: Vec::new(),
                    });
                    groups.len() - 1
                });
            groups[place]
                .versions
                .retain(|(version, _)| *version != api.version);
            groups[place]
                .versions
                .push((api.version.clone(), ServedBy::Remote(api)));
        }
        for Group { name, versions } in &mut groups {
            versions.sort_by(|a, b| version_order(&a.0).cmp(&version_order(&b.0)));
            versions.sort_by_key(|entry| Reverse(priorities_of(name, entry).1));
        }
        groups[1..].sort_by_cached_key(|Group { name, versions }| {
            (
                Reverse(
                    versions
                        .iter()
                        .map(|entry| priorities_of(name, entry).0)
                        .max(),
                ),
                name.clone(),
            )
        });
        groups
    }
}

/// Returns the `groupPriorityMinimum` and `versionPriority` of a group version.
fn priorities_of(group: &str, (version, source): &(Str, ServedBy)) -> (i64, i64) {
    match source {
        ServedBy::Local(_) => priorities(group, version),
        ServedBy::Remote(api) => api.priorities,
    }
}
