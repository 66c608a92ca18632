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
                .map(|(version, resources)| (version, ServedBy::Local(resources)))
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
            add_aggregated(&mut groups, api);
        }
        for Group { name, versions } in &mut groups {
            versions.sort_by(|(a, _), (b, _)| version_order(a).cmp(&version_order(b)));
            versions.sort_by_key(|entry| Reverse(Priorities::of(name, entry).version));
        }
        groups[1..].sort_by_cached_key(|group| (Reverse(group.priority()), group.name.clone()));
        groups
    }
}

/// Adds the version of an aggregated API to its group, in place of a local one of the same name.
fn add_aggregated(groups: &mut Vec<Group>, api: Arc<Api>) {
    let group = match groups.iter().position(|group| group.name == api.group) {
        Some(index) => &mut groups[index],
        None => groups.push_mut(Group {
            name: api.group.clone(),
            versions: Vec::new(),
        }),
    };
    group
        .versions
        .retain(|(version, _)| *version != api.version);
    group
        .versions
        .push((api.version.clone(), ServedBy::Remote(api)));
}

impl Group {
    /// The highest `groupPriorityMinimum` among its versions.
    fn priority(&self) -> Option<i64> {
        let versions = self.versions.iter();
        versions
            .map(|entry| Priorities::of(&self.name, entry).group_minimum)
            .max()
    }
}

/// The `groupPriorityMinimum` and `versionPriority` of a group version.
struct Priorities {
    group_minimum: i64,
    version: i64,
}

impl Priorities {
    fn of(group: &str, (version, served_by): &(Str, ServedBy)) -> Self {
        let (group_minimum, version) = match served_by {
            ServedBy::Local(_) => priorities(group, version),
            ServedBy::Remote(api) => api.priorities,
        };
        Self {
            group_minimum,
            version,
        }
    }
}
