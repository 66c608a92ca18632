//! Tests of RBAC decisions, escalation checks, rule coverage and the default policy.

use skeg_object::{Access, Str, User, Value, value};
use skeg_release::{Choices, Minor, Release};

use super::rule::Rule;
use super::*;

fn role(namespace: &str, name: &str, rules: Value) -> Value {
    value!({"metadata": {"namespace": namespace, "name": name}, "rules": rules})
}

fn binding(namespace: &str, name: &str, role: (&str, &str), subjects: Value) -> Value {
    let role_ref = value!({"apiGroup": GROUP, "kind": (role.0), "name": (role.1)});
    value!({
        "metadata": {"namespace": namespace, "name": name},
        "roleRef": role_ref,
        "subjects": subjects,
    })
}

fn core_rule(verb: &str, resource: &str) -> Value {
    value!({"verbs": [verb], "apiGroups": [""], "resources": [resource]})
}

fn ann() -> User {
    User::new("ann", &["dev"])
}

fn only_ann() -> Value {
    value!([{"kind": "User", "name": "ann"}])
}

/// Builds a policy in which Ann holds `rules` in the namespace `shop`.
fn policy(rules: Value) -> Policy {
    let mut policy = Policy::default();
    policy.upsert(Kind::Role, &role("shop", "held", rules));
    policy.upsert(
        Kind::RoleBinding,
        &binding("shop", "ann", ("Role", "held"), only_ann()),
    );
    policy
}

fn get_pod() -> Access<'static> {
    Access {
        verb: "get",
        resource: "pods",
        namespace: "shop",
        name: "web",
        ..Access::default()
    }
}

fn default_object(kind: Kind, name: &str) -> Value {
    bootstrap_objects(Release::of(Minor::V1_34))
        .into_iter()
        .find(|(found, object)| *found == kind && object.name() == name)
        .unwrap()
        .1
}

#[test]
fn a_rule_allows_exactly_what_it_lists() {
    let named = value!({
        "verbs": ["*"],
        "apiGroups": ["*"],
        "resources": ["*"],
        "resourceNames": ["web", "*"],
    });
    let logs = Access {
        subresource: "log",
        ..get_pod()
    };
    for (rule, access, allowed) in [
        (core_rule("get", "pods"), get_pod(), true),
        (core_rule("list", "pods"), get_pod(), false),
        (
            core_rule("get", "pods"),
            Access {
                group: "apps",
                ..get_pod()
            },
            false,
        ),
        (
            core_rule("get", "pods"),
            Access {
                namespace: "other",
                ..get_pod()
            },
            false,
        ),
        (
            core_rule("get", "pods"),
            Access {
                namespace: "",
                ..get_pod()
            },
            false,
        ),
        (core_rule("get", "pods"), logs, false),
        (core_rule("get", "pods/log"), logs, true),
        (core_rule("get", "pods/log"), get_pod(), false),
        (core_rule("get", "*/log"), logs, true),
        (core_rule("get", "pods/*"), logs, false),
        (core_rule("get", "*"), logs, true),
        (named.clone(), get_pod(), true),
        (
            named.clone(),
            Access {
                name: "other",
                ..get_pod()
            },
            false,
        ),
        (
            named,
            Access {
                name: "",
                ..get_pod()
            },
            false,
        ),
    ] {
        assert_eq!(
            policy(value!([(&rule)]))
                .authorize(&ann(), &access)
                .is_some(),
            allowed,
            "{rule} {access:?}"
        );
    }
}

#[test]
fn decisions_follow_every_change_and_give_upstreams_reasons() {
    let mut policy = policy(value!([(core_rule("get", "pods"))]));
    let reason = |policy: &Policy, user: &User| {
        policy
            .authorize(user, &get_pod())
            .map(|grant| grant.to_string())
    };
    let prefix = r#"RBAC: allowed by RoleBinding "ann/shop" of Role "held" to"#;
    assert_eq!(
        reason(&policy, &ann()),
        Some(format!(r#"{prefix} User "ann""#))
    );
    assert_eq!(reason(&policy, &User::new("bob", &["ann"])), None);

    let subjects =
        value!([{"kind": "ServiceAccount", "name": "robot"}, {"kind": "Group", "name": "ops"}]);
    policy.upsert(
        Kind::RoleBinding,
        &binding("shop", "ann", ("Role", "held"), subjects),
    );
    let robot = User::new("system:serviceaccount:shop:robot", &[]);
    let operator = User::new("bob", &["ops"]);
    assert_eq!(reason(&policy, &ann()), None);
    assert_eq!(
        reason(&policy, &robot),
        Some(format!(r#"{prefix} ServiceAccount "robot/shop""#))
    );
    assert_eq!(
        reason(&policy, &operator),
        Some(format!(r#"{prefix} Group "ops""#))
    );

    policy.remove(Kind::Role, "shop", "held");
    assert_eq!(reason(&policy, &robot), None);
    assert_eq!(
        policy.refusal_reason(&robot, "shop"),
        r#"RBAC: role.rbac.authorization.k8s.io "held" not found"#
    );
    policy.remove(Kind::RoleBinding, "shop", "ann");
    assert_eq!(policy.refusal_reason(&robot, "shop"), "");
}

#[test]
fn a_review_lists_the_rules_of_a_binding_once() {
    let mut policy = policy(value!([(core_rule("get", "pods"))]));
    let twice = value!([{"kind": "User", "name": "ann"}, {"kind": "Group", "name": "dev"}]);
    policy.upsert(
        Kind::RoleBinding,
        &binding("shop", "ann", ("Role", "held"), twice),
    );
    let status = value!({
        "resourceRules": [(core_rule("get", "pods"))],
        "nonResourceRules": [],
        "incomplete": false,
    });
    assert_eq!(policy.rules_for(&ann(), "shop"), status);
}

#[test]
fn the_default_policy_opens_health_to_all_and_discovery_to_users() {
    let mut policy = Policy::default();
    for (kind, object) in bootstrap_objects(Release::of(Minor::V1_34)).iter() {
        policy.upsert(*kind, object);
    }
    let path = |path| Access {
        verb: "get",
        path,
        ..Access::default()
    };
    let lease = Access {
        group: "coordination.k8s.io",
        resource: "leases",
        name: "kube-scheduler",
        ..get_pod()
    };
    for (user, group, access, allowed) in [
        (
            "system:anonymous",
            "system:unauthenticated",
            path("/readyz"),
            true,
        ),
        (
            "system:anonymous",
            "system:unauthenticated",
            path("/apis"),
            false,
        ),
        ("ann", "system:authenticated", path("/apis/apps/v1"), true),
        ("ann", "system:authenticated", path("/metrics"), false),
        ("ann", "system:authenticated", get_pod(), false),
        ("root", "system:masters", get_pod(), true),
        ("system:kube-scheduler", "", lease, true),
        (
            "system:serviceaccount:kube-system:job-controller",
            "",
            Access {
                verb: "create",
                ..get_pod()
            },
            true,
        ),
    ] {
        assert_eq!(
            policy
                .authorize(&User::new(user, &[group]), &access)
                .is_some(),
            allowed,
            "{user} {access:?}"
        );
    }
}

/// Checks a write by Ann. If it escalates, returns the status code and the permission that would
/// allow it anyway.
fn judge(policy: &Policy, kind: Kind, new: &Value, old: Option<&Value>) -> Option<(u16, String)> {
    let request = Access {
        namespace: new.namespace(),
        name: old.map_or("", Value::name),
        ..Access::default()
    };
    let Escalation { unless, refusal } = policy.escalation(&ann(), &request, kind, new, old)?;
    Some((
        refusal.code,
        [unless.verb, unless.resource, unless.namespace, unless.name].join("/"),
    ))
}

#[test]
fn a_role_may_grant_only_what_its_author_holds_there() {
    let policy = policy(value!([
        (core_rule("get", "pods")),
        (core_rule("list", "*"))
    ]));
    let split = value!([
        {
            "verbs": ["get", "list"],
            "apiGroups": [""],
            "resources": ["pods"],
            "resourceNames": ["a"],
        },
    ]);
    assert_eq!(
        judge(
            &policy,
            Kind::Role,
            &role("shop", "new", split.clone()),
            None
        ),
        None
    );
    assert_eq!(
        judge(&policy, Kind::Role, &role("other", "new", split), None),
        Some((403, "escalate/roles/other/".into()))
    );

    let old = role("shop", "new", value!([(core_rule("*", "pods"))]));
    let mut new = old.clone();
    new.entry("metadata")
        .set("finalizers", value!(["example.com/hold"]));
    assert_eq!(judge(&policy, Kind::Role, &new, Some(&old)), None);
    new.entry("metadata")
        .set("labels", value!({"key": "value"}));
    assert_eq!(
        judge(&policy, Kind::Role, &new, Some(&old)),
        Some((403, "escalate/roles/shop/new".into()))
    );
    assert!(
        policy
            .escalation(
                &User::new("root", &[User::MASTERS]),
                &get_pod(),
                Kind::Role,
                &new,
                None
            )
            .is_none()
    );
}

#[test]
fn a_binding_may_grant_only_a_role_that_exists_and_that_its_author_holds() {
    let mut policy = policy(value!([(core_rule("get", "pods"))]));
    policy.upsert(
        Kind::ClusterRole,
        &role("", "secrets", value!([(core_rule("get", "secrets"))])),
    );
    let bind = |role| {
        judge(
            &policy,
            Kind::RoleBinding,
            &binding("shop", "new", role, only_ann()),
            None,
        )
    };
    assert_eq!(bind(("Role", "held")), None);
    assert_eq!(
        bind(("ClusterRole", "secrets")),
        Some((403, "bind/clusterroles/shop/secrets".into()))
    );
    assert_eq!(
        bind(("Role", "absent")),
        Some((404, "bind/roles/shop/absent".into()))
    );
    assert_eq!(bind(("Odd", "held")), Some((500, "bind//shop/held".into())));
}

#[test]
fn aggregation_takes_full_authority_to_add_or_remove() {
    let mut policy = Policy::default();
    let aggregated = default_object(Kind::ClusterRole, "view");
    let plain = role("", "view", value!([]));
    assert_eq!(judge(&policy, Kind::ClusterRole, &plain, None), None);
    assert!(judge(&policy, Kind::ClusterRole, &aggregated, None).is_some());
    assert!(judge(&policy, Kind::ClusterRole, &plain, Some(&aggregated)).is_some());
    policy.upsert(
        Kind::ClusterRole,
        &default_object(Kind::ClusterRole, "cluster-admin"),
    );
    policy.upsert(
        Kind::ClusterRoleBinding,
        &binding("", "ann", ("ClusterRole", "cluster-admin"), only_ann()),
    );
    assert_eq!(judge(&policy, Kind::ClusterRole, &aggregated, None), None);
}

#[test]
fn rules_cover_a_rule_exactly_when_they_allow_all_that_it_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rule = || {
        let mut some = |items: &[&str]| {
            items
                .iter()
                .copied()
                .filter(|_| random.bool())
                .map(Str::from)
                .collect()
        };
        Rule {
            verbs: some(&["get", "list", "*"]),
            groups: some(&["", "apps", "*"]),
            resources: some(&["pods", "pods/log", "*/log", "*"]),
            names: some(&["web", "db"]),
            urls: Vec::new(),
        }
    };
    let mut accesses = Vec::new();
    for (verb, group) in ["get", "list", "x"]
        .into_iter()
        .flat_map(|verb| ["", "apps", "x"].map(|group| (verb, group)))
    {
        for (resource, subresource) in [("pods", ""), ("pods", "log"), ("x", "log"), ("x", "")] {
            accesses.extend(["web", "db", "x"].map(|name| Access {
                verb,
                group,
                resource,
                subresource,
                name,
                ..get_pod()
            }));
        }
    }
    for _ in 0..2000 {
        let wanted = rule();
        let held = [&rule(), &rule(), &rule()];
        let covered = accesses
            .iter()
            .all(|access| !wanted.allows(access) || held.iter().any(|rule| rule.allows(access)));
        assert_eq!(
            wanted.first_uncovered(&held).is_none(),
            covered,
            "{wanted:?} by {held:?}"
        );
    }
}

#[test]
fn a_rule_of_very_many_permissions_is_judged_without_listing_them() {
    let many: Vec<Str> = (0..2000).map(|number| number.to_string().into()).collect();
    let [verbs, groups, resources, names, urls] = std::array::from_fn(|_| many.clone());
    let wanted = Rule {
        verbs,
        groups,
        resources,
        names,
        urls,
    };
    let [all_resources, all_urls] = &Rule::everything();
    assert_eq!(wanted.first_uncovered(&[all_resources, all_urls]), None);
    assert_eq!(
        wanted.first_uncovered(&[all_resources]).unwrap().urls,
        ["0"]
    );
}

#[test]
fn reconciling_restores_what_is_missing_and_keeps_what_was_added() {
    assert!(
        bootstrap_objects(Release::of(Minor::V1_34))
            .iter()
            .all(|(_, object)| reconcile(object, object) == Reconciliation::Keep)
    );

    let default = default_object(Kind::ClusterRole, "system:basic-user");
    let mut stored = default.clone();
    stored.set(
        "rules",
        value!([(core_rule("get", "pods")), (&default["rules"][0])]),
    );
    stored
        .entry("metadata")
        .set("labels", value!({"own": "label"}));
    let Reconciliation::Update(updated) = reconcile(&default, &stored) else {
        panic!("nothing was restored")
    };
    assert_eq!(
        updated["rules"],
        value!([
            (core_rule("get", "pods")),
            (&default["rules"][0]),
            (&default["rules"][1])
        ])
    );
    assert_eq!(
        updated["metadata"]["labels"],
        value!({"kubernetes.io/bootstrapping": "rbac-defaults", "own": "label"})
    );
    assert_eq!(reconcile(&default, &updated), Reconciliation::Keep);
    stored
        .entry("metadata")
        .entry("annotations")
        .set(reconcile::AUTOUPDATE, "false");
    assert_eq!(reconcile(&default, &stored), Reconciliation::Keep);

    let default = default_object(Kind::ClusterRole, "view");
    let mut stored = default.clone();
    stored.remove("aggregationRule");
    assert_eq!(
        reconcile(&default, &stored),
        Reconciliation::Update(default)
    );
}

#[test]
fn reconciling_a_binding_adds_subjects_but_recreates_it_for_another_role() {
    let default = default_object(Kind::ClusterRoleBinding, "cluster-admin");
    let mut stored = default.clone();
    stored.set("subjects", only_ann());
    let Reconciliation::Update(updated) = reconcile(&default, &stored) else {
        panic!("nothing was restored")
    };
    assert_eq!(
        updated["subjects"],
        value!([(&only_ann()[0]), (&default["subjects"][0])])
    );
    stored.entry("roleRef").set("name", "view");
    assert_eq!(reconcile(&default, &stored), Reconciliation::Recreate);
}

#[test]
fn a_default_role_follows_its_release_and_its_feature_gate() {
    let has_cleaner = |release| {
        let mut objects = bootstrap_objects(release).into_iter();
        objects.any(|(_, object)| object.name() == "system:controller:podcertificaterequestcleaner")
    };
    let by_default = Minor::ALL.map(|minor| has_cleaner(Release::of(minor)));
    assert_eq!(by_default, [false, false, false, true]);
    for (minor, is_enabled) in [(Minor::V1_35, true), (Minor::V1_37, false)] {
        let choices = Choices {
            feature_gates: vec![("PodCertificateRequest".to_owned(), is_enabled)],
            ..Choices::default()
        };
        let release = Release::new(minor, &choices).unwrap();
        assert_eq!(has_cleaner(release), is_enabled);
    }
}
