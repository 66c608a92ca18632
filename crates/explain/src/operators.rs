//! Follows the operators of `rehearse --with`, by the requests that they send to the copy.
//!
//! Skeg cannot look into another program. So an operator counts as started once it has asked
//! for objects, as responsible for the kinds that it watches, and as done once it has been quiet for a
//! while.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use skeg_client::resources::{LEASES, SECRETS};
use skeg_cluster::{Answer, Observer, OperatorAccounts};
use skeg_object::{Access, Status, Str, User, Value, join_api_version, value};
use skeg_registry::{PatchType, WriteOptions};
use tokio::sync::watch;

use crate::Replica;
use crate::caller::impersonated_user;
use crate::report::{Code, Finding, ObjectRef, listed, shortened};
use crate::source::Contents;
use crate::world::World;

/// The operators' user, unless `--with-as` names one.
const ADMINISTRATOR: &str = "skeg:operator";
const UID_PREFIX: &str = "skeg-operator-";
/// The codes of the refusals that a retry does not mend. In a copy, a 500 is from a webhook.
const LASTING_REFUSALS: [u16; 4] = [400, 403, 422, 500];

/// How operators run against a copy.
#[derive(Clone)]
pub struct OperatorSettings {
    /// How many there are.
    pub count: usize,
    /// The user whose roles they have. Without one, they may do anything.
    pub user: Option<String>,
    /// For how long nothing has to happen before they count as done.
    pub quiet_period: Duration,
}

/// What the operators of one copy have done so far.
pub(crate) struct Operators {
    user: User,
    pub quiet_period: Duration,
    /// For each, whether it has asked for any objects but Leases.
    has_started: Vec<watch::Sender<bool>>,
    /// The resources that they have asked for, and that the copy does not serve.
    unserved: Mutex<BTreeSet<String>>,
    /// The group and the plural name of each resource that they have watched.
    watched: Mutex<BTreeSet<(Str, Str)>>,
    /// The latest refusal of each request that has not succeeded since.
    refusals: Mutex<BTreeMap<Target, Status>>,
}

/// What a request is about. The name is empty for a whole collection.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    group: Str,
    resource: Str,
    subresource: Str,
    namespace: Str,
    name: Str,
    verb: Str,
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
            has_started: (0..settings.count)
                .map(|_| watch::Sender::default())
                .collect(),
            unserved: Mutex::default(),
            watched: Mutex::default(),
            refusals: Mutex::default(),
        }));
        Ok(())
    }
}

impl Observer for Operators {
    fn answered(&self, answer: &Answer<'_>) {
        let access = answer.access;
        let Some(has_started) = self.index_of(answer.user).map(|it| &self.has_started[it]) else {
            return;
        };
        if !access.is_resource() {
            return;
        }
        if access.resource != LEASES.plural {
            has_started.send_replace(true);
        }
        // An operator goes on without its Events, and tries a write to learn whether it would fail.
        if access.resource == "events" || answer.is_dry_run {
            return;
        }
        if matches!(access.verb, "list" | "watch") {
            self.note_whether_served(access, answer.code != 404);
        }
        let mut target = Target {
            group: access.group.into(),
            resource: access.resource.into(),
            subresource: access.subresource.into(),
            namespace: access.namespace.into(),
            name: access.name.into(),
            verb: access.verb.into(),
        };
        let Some(error) = answer.error else {
            if access.verb == "watch" {
                let resource = (target.group.clone(), target.resource.clone());
                self.watched.lock().insert(resource);
            }
            self.refusals.lock().remove(&target);
            return;
        };
        // Only a create needs something to exist that it does not name: its namespace and its kind.
        if answer.code == 404 && target.is_create() {
            self.refusals.lock().insert(target, error.clone());
        } else if LASTING_REFUSALS.contains(&answer.code) {
            // The path of a create has no name.
            if let Some(details) = error.details.as_ref().filter(|_| target.name.is_empty()) {
                target.name = details.name.as_str().into();
            }
            self.refusals.lock().insert(target, error.clone());
        }
    }
}

impl Operators {
    /// Their accounts in a copy. All have one name, and the UID tells them apart.
    pub(crate) fn accounts(self: &Arc<Self>) -> OperatorAccounts {
        let account = |index: usize| {
            let mut user = self.user.clone();
            user.uid = format!("{UID_PREFIX}{index}").into();
            (uuid::Uuid::new_v4().to_string(), user)
        };
        OperatorAccounts {
            users: (0..self.has_started.len()).map(account).collect(),
            observer: self.clone(),
        }
    }

    fn index_of(&self, user: &User) -> Option<usize> {
        let index = user.uid.strip_prefix(UID_PREFIX)?.parse().ok()?;
        (index < self.has_started.len()).then_some(index)
    }

    fn note_whether_served(&self, access: &Access<'_>, is_served: bool) {
        let api_version = join_api_version(access.group, access.version);
        let resource = format!("{} in {api_version}", access.resource);
        if is_served {
            self.unserved.lock().remove(&resource);
        } else {
            self.unserved.lock().insert(resource);
        }
    }

    /// An operator may only look whether an API is there, so this is no finding.
    pub(crate) fn unserved_gap(&self) -> Option<String> {
        let resources = listed(self.unserved.lock().iter());
        (!resources.is_empty()).then(|| {
            format!("The operator may need what it asked for, and is not served: {resources}.")
        })
    }

    pub(crate) fn are_administrators(&self) -> bool {
        self.user.in_group(User::MASTERS)
    }

    /// Waits until the one at `index` has asked for objects.
    pub(crate) async fn started(&self, index: usize) {
        let mut has_started = self.has_started[index].subscribe();
        // This cannot fail, because `self` holds the sender.
        drop(has_started.wait_for(|&has_started| has_started).await);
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
            .filter_map(|(target, error)| target.finding(error, world));
        findings.collect()
    }
}

impl Target {
    fn is_create(&self) -> bool {
        self.verb == "create" && self.subresource.is_empty()
    }

    fn finding(&self, error: &Status, world: &World) -> Option<Finding> {
        let mut resources = world.tables.iter().map(|table| &table.resource);
        let resource = resources.find(|it| it.group == self.group && it.plural == self.resource);
        let reference = ObjectRef {
            group: self.group.clone(),
            kind: resource.map_or(&self.resource, |it| &it.kind).clone(),
            namespace: self.namespace.clone(),
            name: match self.name.as_str() {
                "" => "*".into(),
                name => name.into(),
            },
        };
        let stored = world.find(&reference);
        if self.is_create() && stored.is_some() {
            // A later try has succeeded.
            return None;
        }
        let is_unauthorized = Code::of_refusal(error.refusal) == Code::Forbidden;
        // The message might quote the data that was refused.
        let why = if self.resource == SECRETS.plural && error.code != 403 {
            "it is not valid".to_owned()
        } else {
            shortened(error.explanation())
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
