//! The user who makes a change, and what they may do in the source.
//!
//! The copy's RBAC decides first, as it also knows the roles that the change itself brings. What it
//! does not allow is put to the source as a SelfSubjectAccessReview: the source may have other
//! authorizers, and most users cannot read the roles that apply to them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_client::resources::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES};
use skeg_cluster::Caller;
use skeg_egress::Remote;
use skeg_object::{Access, Status, Str, User, Value, users, value};
use skeg_registry::{Authorizer, Verdict};
use skeg_schema::View;
use skeg_schema::api::authentication::v1::SelfSubjectReview;
use skeg_schema::api::authorization::v1::{SelfSubjectAccessReview, SelfSubjectRulesReview};

use crate::source::Contents;

/// The name of a user whose cluster does not say who they are, as before Kubernetes 1.27.
const UNNAMED: &str = "the-kubeconfigs-user";
/// The name of the Role and RoleBinding that stand for those that could not be read.
const STAND_IN: &str = "skeg:callers-permissions";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const RULES_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
/// The ClusterRoles for users that every cluster has, and so every copy.
const USER_FACING_ROLES: [&str; 4] = ["cluster-admin", "admin", "edit", "view"];

/// One user's permissions in the source.
pub(crate) struct Permissions {
    pub user: User,
    /// Without one, only the copy's roles count.
    source: Option<Reviewer>,
    may_do_anything: bool,
    /// Whether the copy has all the source's roles and bindings.
    knows_roles: bool,
    /// If it has not, the namespace in which a stand-in Role holds the user's rules.
    namespace_with_rules: Option<String>,
    /// The source's answers, by the spec of the review.
    answers: Mutex<HashMap<String, bool>>,
    gaps: Mutex<BTreeSet<String>>,
}

/// Puts questions to the source, as one user.
struct Reviewer {
    remote: Remote,
    impersonated: Option<User>,
}

impl Contents {
    /// Lets the change run as the user who has read the source, or as the one of `--as` and
    /// `--as-group`. A dump has no such user, so without `--as` an administrator makes the change.
    pub async fn act_as(&mut self, name: Option<&str>, groups: &[String]) -> Result<()> {
        let impersonated = name.map(|name| impersonated_user(name, groups));
        let permissions = match (self.remote.clone(), impersonated) {
            (Some(remote), impersonated) => {
                let reviewer = Reviewer {
                    remote,
                    impersonated,
                };
                Permissions::in_cluster(reviewer, self).await?
            }
            (None, Some(user)) => Permissions::by_roles(user, self, "this is a dump")?,
            (None, None) => return Ok(()),
        };
        self.permissions = Some(Arc::new(permissions));
        Ok(())
    }

    pub(crate) fn knows_roles(&self) -> bool {
        [ROLES, ROLE_BINDINGS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS]
            .iter()
            .all(|resource| !self.unseen.contains(&resource.kind))
    }
}

/// The user as an API server sees them after `kubectl --as`.
pub(crate) fn impersonated_user(name: &str, groups: &[String]) -> User {
    let mut user = User::new(name, &[]);
    user.groups = match users::split_service_account(name) {
        Some((namespace, _)) if groups.is_empty() => users::service_account_groups(namespace),
        _ => groups.iter().map(|group| group.as_str().into()).collect(),
    };
    users::authenticated(user)
}

impl Permissions {
    /// For a user about whom the source cannot be asked, for the reason `why`.
    fn by_roles(user: User, source: &Contents, why: &str) -> Result<Self> {
        if !source.knows_roles() && !user.in_group(User::MASTERS) {
            bail!(
                "cannot tell what {} may do: {why}, and not all roles and bindings could be read",
                user.name
            );
        }
        Ok(Self {
            user,
            source: None,
            may_do_anything: false,
            knows_roles: source.knows_roles(),
            namespace_with_rules: None,
            answers: Mutex::default(),
            gaps: Mutex::default(),
        })
    }

    async fn in_cluster(reviewer: Reviewer, source: &mut Contents) -> Result<Self> {
        let anything = value!({"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}});
        let may_do_anything = match (reviewer.allows(&anything).await, &reviewer.impersonated) {
            (Err(error), Some(user)) if error.code == 403 => {
                let why = "you may not impersonate them";
                source.notes.push(format!(
                    "As {why}, only roles and bindings told what {} may do.",
                    user.name
                ));
                return Self::by_roles(user.clone(), source, why);
            }
            // A review that fails again becomes a gap where its answer matters.
            (answer, _) => answer.unwrap_or(false),
        };
        let user = reviewer.user().await;
        let mut namespace_with_rules = None;
        if !may_do_anything
            && !source.knows_roles()
            && let Some(rules) = reviewer.rules_in(&source.namespace).await
        {
            let stand_ins = role_and_binding(&user, &source.namespace, rules);
            source.objects.extend(stand_ins);
            namespace_with_rules = Some(source.namespace.clone());
        }
        Ok(Self {
            user,
            source: Some(reviewer),
            may_do_anything,
            knows_roles: source.knows_roles(),
            namespace_with_rules,
            answers: Mutex::default(),
            gaps: Mutex::default(),
        })
    }

    /// The user's account in a copy.
    pub(crate) fn caller(self: &Arc<Self>) -> Caller {
        Caller {
            user: self.user.clone(),
            token: uuid::Uuid::new_v4().to_string(),
            authorizer: self.clone(),
        }
    }

    /// What was allowed only because nothing could tell.
    pub(crate) fn gaps(&self) -> BTreeSet<String> {
        self.gaps.lock().clone()
    }

    async fn source_allows(&self, source: &Reviewer, access: &Access<'_>) -> bool {
        let spec = review_spec(access);
        let question = spec.to_string();
        if let Some(&answer) = self.answers.lock().get(&question) {
            return answer;
        }
        let answer = source.allows(&spec).await.unwrap_or_else(|error| {
            let why = error.message;
            let gap = format!("The cluster did not say what you may do: {why}.");
            self.gaps.lock().insert(gap);
            true
        });
        self.answers.lock().insert(question, answer);
        answer
    }

    /// RBAC asks for `escalate` or `bind` when a role grants more than the user seems to hold. That
    /// tells nothing if the copy lacks the user's roles, or the role to be bound.
    fn is_blind_escalation_check(&self, access: &Access<'_>) -> bool {
        if self.knows_roles || !matches!(access.verb, "escalate" | "bind") {
            return false;
        }
        let knows_held_rules = self.namespace_with_rules.as_deref() == Some(access.namespace);
        let knows_role =
            access.resource == ROLES.plural || USER_FACING_ROLES.contains(&access.name);
        !(knows_held_rules && knows_role)
    }
}

#[async_trait]
impl Authorizer for Permissions {
    async fn authorize(&self, user: &User, access: &Access<'_>, _explain: bool) -> Verdict {
        let Some(source) = self.source.as_ref().filter(|_| user.name == self.user.name) else {
            return Verdict::no_opinion("");
        };
        if self.may_do_anything || self.source_allows(source, access).await {
            return Verdict::ALLOW;
        }
        if self.is_blind_escalation_check(access) {
            let gap = "A role or binding may grant more than you hold, which RBAC would refuse.";
            self.gaps.lock().insert(gap.to_owned());
            return Verdict::ALLOW;
        }
        Verdict::no_opinion("")
    }
}

impl Reviewer {
    async fn post(&self, path: &str, review: Value) -> Result<Value, Status> {
        let impersonated = self.impersonated.as_ref();
        self.remote.review(path, &review, impersonated).await
    }

    async fn allows(&self, spec: &Value) -> Result<bool, Status> {
        let review = self.post(ACCESS_REVIEWS, value!({"spec": spec})).await?;
        let status = SelfSubjectAccessReview::of(&review).status();
        Ok(status.allowed().get())
    }

    /// Admission policies may depend on the user's name and groups.
    async fn user(&self) -> User {
        for version in ["v1", "v1beta1"] {
            let path = format!("/apis/authentication.k8s.io/{version}/selfsubjectreviews");
            if let Ok(review) = self.post(&path, Value::map()).await {
                let info = SelfSubjectReview::of(&review).status().user_info();
                return User {
                    name: info.username().get().into(),
                    groups: info.groups().strs().map(Str::from).collect(),
                    ..User::default()
                };
            }
        }
        let unnamed = User::new(UNNAMED, &[users::AUTHENTICATED]);
        self.impersonated.clone().unwrap_or(unnamed)
    }

    /// The RBAC rules that the user holds in a namespace.
    async fn rules_in(&self, namespace: &str) -> Option<Value> {
        let question = value!({"spec": {"namespace": namespace}});
        let review = self.post(RULES_REVIEWS, question).await.ok()?;
        let status = SelfSubjectRulesReview::of(&review).status();
        Some(status.resource_rules().value()?.clone())
    }
}

fn review_spec(access: &Access<'_>) -> Value {
    if !access.is_resource() {
        return value!({"nonResourceAttributes": {"path": (access.path), "verb": (access.verb)}});
    }
    value!({"resourceAttributes": {
        "verb": (access.verb),
        "group": (access.group),
        "version": (access.version),
        "resource": (access.resource),
        "subresource": (access.subresource),
        "namespace": (access.namespace),
        "name": (access.name),
    }})
}

/// Gives the user their rules in the copy, so that its check for escalation knows what they hold.
fn role_and_binding(user: &User, namespace: &str, rules: Value) -> [Value; 2] {
    let metadata = value!({"namespace": namespace, "name": STAND_IN});
    let group = ROLES.group();
    let role = value!({
        "apiVersion": (&ROLES.api_version),
        "kind": (&ROLES.kind),
        "metadata": (&metadata),
        "rules": rules,
    });
    let binding = value!({
        "apiVersion": (&ROLE_BINDINGS.api_version),
        "kind": (&ROLE_BINDINGS.kind),
        "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": (&ROLES.kind), "name": STAND_IN},
        "subjects": [{"apiGroup": group, "kind": "User", "name": (&user.name)}],
    });
    [role, binding]
}
