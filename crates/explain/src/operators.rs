//! Follows the operators of `rehearse --with`, by the requests that they send to the copy.
//!
//! Skeg cannot look into another program. So an operator counts as started once it has sent a
//! request, as responsible for the kinds that it watches, and as done once it has been quiet for a
//! while.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use skeg_client::resources::{LEASES, SECRETS};
use skeg_cluster::{Answer, Observer, Operator};
use skeg_object::{Status, Str, User, Value, value};
use skeg_registry::{PatchType, WriteOptions};
use tokio::sync::watch;

use crate::Replica;
use crate::caller::impersonated_user;
use crate::report::{Code, Finding, ObjectRef, shortened};
use crate::source::Contents;
use crate::world::World;

/// The operators' user, unless `--with-as` names one.
const ADMINISTRATOR: &str = "skeg:operator";
/// The codes of the refusals that a retry does not mend.
const LASTING_REFUSALS: [u16; 3] = [400, 403, 422];

/// How operators run against a copy.
#[derive(Clone)]
pub struct OperatorSettings {
    /// The user whose roles they have. Without one, they may do anything.
    pub user: Option<String>,
    /// For how long nothing has to happen before they count as done.
    pub quiet_period: Duration,
}

/// What the operators of one copy have done so far.
pub(crate) struct Operators {
    user: User,
    pub quiet_period: Duration,
    /// Counts their requests, without the renewals of their Leases.
    requests: watch::Sender<usize>,
    /// The group and the plural name of each resource that they have watched.
    watched: Mutex<BTreeSet<(Str, Str)>>,
    /// The latest refusal of each request that has not succeeded since.
    refusals: Mutex<BTreeMap<Target, Refused>>,
}

/// What a request is about. The name is empty for a whole collection.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    group: Str,
    resource: Str,
    subresource: Str,
    namespace: Str,
    name: Str,
    is_write: bool,
}

struct Refused {
    verb: Str,
    error: Status,
}

impl Contents {
    /// Gives the copy a user for operators.
    pub fn admit_operators(&mut self, settings: &OperatorSettings) -> Result<()> {
        let user = match &settings.user {
            Some(name) => {
                ensure!(
                    self.knows_roles(),
                    "cannot tell what {name} may do, as not all roles and bindings could be read"
                );
                impersonated_user(name, &[])
            }
            None => impersonated_user(ADMINISTRATOR, &[User::MASTERS.to_owned()]),
        };
        self.operators = Some(Arc::new(Operators {
            user,
            quiet_period: settings.quiet_period,
            requests: watch::Sender::default(),
            watched: Mutex::default(),
            refusals: Mutex::default(),
        }));
        Ok(())
    }
}

impl Observer for Operators {
    fn answered(&self, answer: &Answer<'_>) {
        let access = answer.access;
        if answer.user.name != self.user.name {
            return;
        }
        if access.resource != LEASES.plural {
            self.requests.send_modify(|count| *count += 1);
        }
        // An operator goes on without its Events, and tries a write to learn whether it would fail.
        if !access.is_resource() || access.resource == "events" || answer.is_dry_run {
            return;
        }
        let mut target = Target {
            group: access.group.into(),
            resource: access.resource.into(),
            subresource: access.subresource.into(),
            namespace: access.namespace.into(),
            name: access.name.into(),
            is_write: !matches!(access.verb, "get" | "list" | "watch"),
        };
        let Some(error) = answer.error else {
            if access.verb == "watch" {
                let resource = (target.group.clone(), target.resource.clone());
                self.watched.lock().insert(resource);
            }
            self.refusals.lock().remove(&target);
            return;
        };
        if LASTING_REFUSALS.contains(&answer.code) {
            // The path of a create has no name.
            if let Some(details) = error.details.as_ref().filter(|_| target.name.is_empty()) {
                target.name = details.name.as_str().into();
            }
            let refused = Refused {
                verb: access.verb.into(),
                error: error.clone(),
            };
            self.refusals.lock().insert(target, refused);
        }
    }
}

impl Operators {
    /// Their account in a copy.
    pub(crate) fn account(self: &Arc<Self>) -> Operator {
        Operator {
            user: self.user.clone(),
            token: uuid::Uuid::new_v4().to_string(),
            observer: self.clone(),
        }
    }

    pub(crate) fn are_administrators(&self) -> bool {
        self.user.in_group(User::MASTERS)
    }

    /// Waits for a request that comes after this call.
    pub(crate) fn next_request(&self) -> impl Future<Output = ()> + use<> {
        let mut requests = self.requests.subscribe();
        // The sender lives as long as the copy.
        async move { requests.changed().await.unwrap_or_default() }
    }

    /// A number that grows while they are starting, or are being refused something new.
    pub(crate) fn progress(&self) -> usize {
        self.watched.lock().len() + self.refusals.lock().len()
    }

    /// Whether one of them watches the kind of an object.
    pub(crate) fn watch_kind_of(&self, world: &World, object: &Value) -> bool {
        let ObjectRef { group, kind, .. } = ObjectRef::of(object);
        world.table(&group, &kind).is_some_and(|table| {
            let resource = (group, table.resource.plural.as_str().into());
            self.watched.lock().contains(&resource)
        })
    }

    /// A finding for each request that is still being refused.
    pub(crate) fn findings(&self, world: &World) -> Vec<Finding> {
        let refusals = self.refusals.lock();
        let findings = refusals
            .iter()
            .filter_map(|(target, refused)| refused.finding(target, world));
        findings.collect()
    }
}

impl Refused {
    fn finding(&self, target: &Target, world: &World) -> Option<Finding> {
        let mut resources = world.tables.iter().map(|table| &table.resource);
        let resource =
            resources.find(|it| it.group == target.group && it.plural == target.resource);
        let reference = ObjectRef {
            group: target.group.clone(),
            kind: resource.map_or(&target.resource, |it| &it.kind).clone(),
            namespace: target.namespace.clone(),
            name: match target.name.as_str() {
                "" => "*".into(),
                name => name.into(),
            },
        };
        let stored = world.find(&reference);
        if self.verb == "create" && target.subresource.is_empty() && stored.is_some() {
            // A later try has succeeded.
            return None;
        }
        let is_unauthorized = Code::of_refusal(self.error.refusal) == Code::Forbidden;
        // The message might quote the data that was refused.
        let why = if target.resource == SECRETS.plural && self.error.code != 403 {
            "it is not valid".to_owned()
        } else {
            shortened(self.error.explanation())
        };
        let cause = format!("The operator's {} is refused: {why}", self.verb);
        let mut finding =
            world.finding(Code::OperatorRefused, stored.unwrap_or(&Value::Null), cause);
        finding.object = reference;
        if is_unauthorized {
            finding = finding.with_fix("Add that permission to the operator's role.");
        }
        Some(finding)
    }
}

/// Frees the Leases of leader elections. The source's operator holds one, and a second operator
/// would do nothing until that had expired.
pub(crate) async fn release_leases(replica: &Replica) -> Result<(), Status> {
    let world = replica.world();
    let is_for_election = |lease: &&Value| {
        lease.namespace() != "kube-node-lease"
            && lease.label("apiserver.kubernetes.io/identity").is_none()
    };
    for lease in world.all(LEASES).filter(is_for_election) {
        let registry = replica.registry();
        let call = registry.system(
            &LEASES.api_version,
            &LEASES.plural,
            lease.namespace(),
            lease.name(),
        )?;
        let patch = value!({"spec": {"holderIdentity": ""}});
        call.patch(PatchType::Merge, patch.into(), &WriteOptions::system())
            .await?;
    }
    Ok(())
}
