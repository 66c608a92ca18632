//! The faults that a test asks for: which, for what requests, and how often.

use serde::Deserialize;
use skeg_object::Access;
use skeg_registry::Resource;

use super::{Fault, Occasion};
use crate::TEST_USER;

const VERBS: [&str; 8] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];

/// A fault for the next requests that match. A field that is left out matches all.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    fault: Fault,
    verb: Option<String>,
    /// The plural name, with its group or without, and then any subresource: `websites/status`.
    resource: Option<String>,
    namespace: Option<String>,
    user: Option<String>,
    #[serde(default = "once")]
    count: u32,
}

fn once() -> u32 {
    1
}

/// Why a rule is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidRule {
    /// It names something else than one of the API's verbs.
    #[error("{0:?} is not a verb; give one of {verbs}", verbs = VERBS.join(", "))]
    UnknownVerb(String),
    /// It could never apply.
    #[error("a {1} cannot have the fault {0}")]
    Impossible(Fault, String),
    /// It is for the one user who is spared.
    #[error("the user {TEST_USER} never gets a fault")]
    TestUser,
    /// Its count is 0.
    #[error("the count must be at least 1")]
    NoCount,
    /// The cluster has this many already.
    #[error("a cluster holds at most {0} rules")]
    TooMany(usize),
}

impl Rule {
    pub(super) fn check(&self) -> Result<(), InvalidRule> {
        if self.count == 0 {
            return Err(InvalidRule::NoCount);
        }
        if self.user.as_deref() == Some(TEST_USER) {
            return Err(InvalidRule::TestUser);
        }
        let Some(verb) = self.verb.as_deref() else {
            return Ok(());
        };
        if !VERBS.contains(&verb) {
            return Err(InvalidRule::UnknownVerb(verb.to_owned()));
        }
        let strikes_events = verb == "watch" && self.fault.can_strike(Occasion::Events, verb);
        if !strikes_events && !self.fault.can_strike(Occasion::Request(0), verb) {
            return Err(InvalidRule::Impossible(self.fault, verb.to_owned()));
        }
        Ok(())
    }

    /// Whether it could strike a request for this resource, or for one of its subresources.
    pub fn is_for(&self, resource: &Resource) -> bool {
        let Some(text) = &self.resource else {
            return true;
        };
        // A request for a Namespace counts as being in that namespace.
        if self.namespace.is_some() && !resource.namespaced && resource.plural != "namespaces" {
            return false;
        }
        let subresources = resource.subresources.iter().map(|it| it.name.as_str());
        subresources.chain([""]).any(|subresource| {
            let access = Access {
                group: &resource.group,
                resource: &resource.plural,
                subresource,
                ..Access::default()
            };
            names(text, &access)
        })
    }

    pub(super) fn remaining(&self) -> u64 {
        self.count.into()
    }

    /// Returns its fault, and counts that, if it applies.
    pub(super) fn strike(
        &mut self,
        occasion: Occasion,
        user: &str,
        access: &Access<'_>,
    ) -> Option<Fault> {
        let allows =
            |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|it| it == actual);
        let applies = self.fault.can_strike(occasion, access.verb)
            && allows(&self.verb, access.verb)
            && allows(&self.namespace, access.namespace)
            && allows(&self.user, user)
            && self.resource.as_ref().is_none_or(|it| names(it, access));
        self.count -= u32::from(applies);
        applies.then_some(self.fault)
    }
}

/// Whether a text such as `deployments`, `deployments.apps` or `pods/status` names a request's
/// resource.
fn names(text: &str, access: &Access<'_>) -> bool {
    let (resource, subresource) = text.split_once('/').unwrap_or((text, ""));
    let (plural, group) = resource.split_once('.').unwrap_or((resource, access.group));
    (plural, group, subresource) == (access.resource, access.group, access.subresource)
}
