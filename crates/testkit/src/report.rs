//! `--rbac-report`: what the clients of a cluster and its forks have asked for.
//!
//! This file records the requests. `roles` turns them into the least roles, `surplus` compares those
//! with the roles that a user has, and `waste` finds hot loops and writes that change nothing.

mod grants;
mod roles;
mod surplus;
mod waste;

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use skeg_object::{Str, printable};
use skeg_registry::Store;
use skeg_schema::yaml;

use self::waste::Writes;
use crate::{Answer, Observer, TEST_USER};

const RBAC: &str = "rbac.authorization.k8s.io";
/// What every user may do by the default roles, beside discovery.
const SELF_REVIEWS: [&str; 3] = [
    "selfsubjectaccessreviews",
    "selfsubjectreviews",
    "selfsubjectrulesreviews",
];
const PUBLIC_PATHS: [&str; 7] = [
    "api", "apis", "healthz", "livez", "openapi", "readyz", "version",
];

/// One thing that RBAC can allow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    /// Empty for the whole cluster.
    namespace: Str,
    group: Str,
    /// With any subresource, as in `pods/status`. One that starts with a slash is a URL's path.
    resource: Str,
    verb: Str,
}

/// What is known of one user.
#[derive(Default)]
struct Client {
    needed: BTreeSet<Permission>,
    /// What the bindings that name the user allow, each with the role that says so.
    granted: BTreeSet<(String, Permission)>,
    writes: Writes,
}

/// The record of all requests.
#[derive(Default)]
pub struct RbacReport(Mutex<BTreeMap<Str, Client>>);

impl Observer for RbacReport {
    fn answered(&self, answer: &Answer<'_>) {
        if answer.user.name == TEST_USER || is_open_to_all(answer) {
            return;
        }
        let access = answer.access;
        let mut clients = self.0.lock();
        let client = clients.entry(answer.user.name.clone()).or_default();
        let resource = match access.subresource {
            _ if !access.is_resource() => access.path.into(),
            "" => access.resource.into(),
            subresource => format!("{}/{subresource}", access.resource).into(),
        };
        // A request about a Namespace counts as one within it, but only a ClusterRole can grant a
        // list or a create.
        let is_namespace = access.resource == "namespaces";
        let permission = |verb: &str| Permission {
            namespace: if is_namespace { "" } else { access.namespace }.into(),
            group: access.group.into(),
            resource: Str::clone(&resource),
            verb: verb.into(),
        };
        client.needed.insert(permission(access.verb));
        // An apply or an update that creates its object is authorized as a create too.
        if answer.code == 201 {
            client.needed.insert(permission("create"));
        }
        client
            .needed
            .extend(grants::passed_on_by(answer).unwrap_or_default());
        client.writes.add(answer);
    }
}

fn is_open_to_all(answer: &Answer<'_>) -> bool {
    let access = answer.access;
    let first_segment = access.path.split('/').nth(1).unwrap_or_default();
    if access.is_resource() {
        SELF_REVIEWS.contains(&access.resource)
    } else {
        PUBLIC_PATHS.contains(&first_segment)
    }
}

impl RbacReport {
    /// Notes the roles that the users have in a cluster. Call it before that stops.
    pub fn note_roles(&self, store: &Store) {
        for (name, client) in self.0.lock().iter_mut() {
            client.granted.extend(surplus::granted_to(name, store));
        }
    }

    /// What the user should know beside the roles, in lines.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for (name, client) in self.0.lock().iter() {
            let mut own = surplus::remarks(&client.granted, &client.needed);
            own.extend(roles::remark_on_escalation(&client.needed));
            own.extend(client.writes.remarks());
            let lines = own.iter().map(|remark| format!("{name} {remark}"));
            remarks.extend(lines.map(|line| printable(&line).into_owned()));
        }
        remarks
    }

    /// The whole report: the remarks as comments, and then the roles of each user.
    pub fn to_yaml(&self) -> Vec<u8> {
        let mut text = b"# The least roles for the requests that were made.\n".to_vec();
        for remark in self.remarks() {
            text.extend(format!("# {remark}\n").bytes());
        }
        for (name, client) in self.0.lock().iter() {
            for object in roles::for_user(name, &client.needed) {
                text.extend(b"---\n");
                text.extend(yaml::to_vec(&object));
            }
        }
        text
    }
}
