//! Tests of roles and their bindings.

use crate::harness::Subject;

#[test]
fn a_rule_is_about_resources_or_about_urls() {
    let rules = "rules: [{verbs: [get], apiGroups: [''], resources: [pods]}]";
    let urls = "{apiGroups: null, resources: null, nonResourceURLs: [/healthz]}";
    Subject::namespaced("rbac.authorization.k8s.io/v1 Role", rules)
        .at("rules[0]")
        .creates(&[
            ("verbs: []", "Required .verbs"),
            (
                "{apiGroups: null, resources: null}",
                "Required .apiGroups, Required .resources",
            ),
            (urls, "Invalid .nonResourceURLs"),
        ]);
    let role = Subject::cluster_wide("rbac.authorization.k8s.io/v1 ClusterRole", rules);
    role.at("rules[0]").creates(&[
        (urls, ""),
        ("nonResourceURLs: [/healthz]", "Invalid .nonResourceURLs"),
    ]);
    role.creates(&[
        ("metadata: {name: 'system:a'}", ""),
        (
            "aggregationRule: {}",
            "Required aggregationRule.clusterRoleSelectors",
        ),
    ]);
}

#[test]
fn a_binding_keeps_its_role() {
    let fields = "{roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: ada}]}";
    let binding = Subject::cluster_wide("rbac.authorization.k8s.io/v1 ClusterRoleBinding", fields);
    binding.becomes(&[("{}", "subjects: [{apiGroup: rbac.authorization.k8s.io}]")]);
    binding.creates(&[
        ("roleRef: {kind: Role}", "NotSupported roleRef.kind"),
        (
            "subjects: [{kind: ServiceAccount, name: a}]",
            "Required subjects[0].namespace",
        ),
    ]);
    binding.updates(&[
        ("subjects: []", ""),
        ("roleRef: {name: admin}", "Invalid roleRef"),
    ]);
    binding.shows(&[("{}", "ClusterRole/view|5m|ada||")]);
}
