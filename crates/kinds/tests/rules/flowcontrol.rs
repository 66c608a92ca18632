//! Tests of FlowSchemas and PriorityLevelConfigurations.

use crate::harness::Subject;

fn subject(kind: &str, fields: &str) -> Subject {
    Subject::cluster_wide(&format!("flowcontrol.apiserver.k8s.io/v1 {kind}"), fields)
}

#[test]
fn a_schemas_rules_name_subjects_and_requests() {
    let rule = "{subjects: [{kind: User, user: {name: ann}}], nonResourceRules: [{verbs: [get], \
                nonResourceURLs: [/a/*]}]}";
    let schema = subject(
        "FlowSchema",
        &format!("spec: {{priorityLevelConfiguration: {{name: low}}, rules: [{rule}]}}"),
    );
    schema
        .at("spec")
        .creates(&[("matchingPrecedence: 1", "Invalid .matchingPrecedence")]);
    schema.at("spec.rules[0]").creates(&[
        (
            "{subjects: [], nonResourceRules: []}",
            "Required .subjects, Required spec.rules[0]",
        ),
        (
            "subjects: [{kind: Group, user: {name: ann}}]",
            "Required .subjects[0].group, Forbidden .subjects[0].user",
        ),
        (
            "resourceRules: [{verbs: ['*'], apiGroups: ['*', a], resources: [b]}]",
            "Invalid .resourceRules[0].apiGroups, Required .resourceRules[0].namespaces",
        ),
    ]);
    let faults = "{verbs: [post], nonResourceURLs: [/, /a*]}";
    schema
        .at("spec.rules[0].nonResourceRules[0]")
        .creates(&[(faults, "NotSupported .verbs, Invalid .nonResourceURLs[1]")]);
    schema.becomes_through(
        "status",
        &[("metadata: {labels: {a: b}}", "metadata: {labels: null}")],
    );
    schema.shows(&[("{}", "low|1000|<none>|5m|?")]);
}

#[test]
fn a_level_can_deal_its_hand_from_its_queues() {
    let level = subject(
        "PriorityLevelConfiguration",
        "spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}",
    );
    level
        .at("spec")
        .creates(&[("type: Exempt", "Invalid .type, Forbidden .limited")]);
    level.at("spec.limited.limitResponse").creates(&[
        ("type: Reject", "Forbidden .queuing"),
        ("queuing: {queues: 7}", "Invalid .queuing.handSize"),
        ("queuing: {handSize: 10}", ""),
        ("queuing: {handSize: 11}", "Invalid .queuing.handSize"),
    ]);
    level.shows(&[("{}", "Limited|30|64|8|50|5m")]);
}

#[test]
fn the_mandatory_objects_are_valid_and_fixed() {
    for (kind, name, spec) in skeg_kinds::flowcontrol::mandatory_objects() {
        let object = subject(
            kind,
            &format!("{{metadata: {{name: {name}}}, spec: {spec}}}"),
        )
        .at("spec");
        object.updates(&[match (kind, name) {
            ("FlowSchema", _) => ("matchingPrecedence: 5", "Invalid spec"),
            (_, "exempt") => ("exempt: {lendablePercent: 5}", ""),
            _ => ("limited: {lendablePercent: 5}", "Invalid spec"),
        }]);
    }
}
