//! Tests of the kinds in the `admissionregistration.k8s.io` group.

use skeg_release::Minor;

use crate::harness::Subject;

const RULE: &str = "{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [pods]}";

fn subject(kind: &str, fields: &str) -> Subject {
    Subject::cluster_wide(
        &format!("admissionregistration.k8s.io/v1 {kind}"),
        &fields.replace("RULE", RULE),
    )
}

#[test]
fn a_webhook_says_where_it_is_and_what_it_wants() {
    let hooks =
        "webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], rules: [RULE],
        clientConfig: {service: {namespace: a, name: b}}}]";
    let hook = subject("MutatingWebhookConfiguration", hooks).at("webhooks[0]");
    hook.becomes(&[(
        "{}",
        "{failurePolicy: Fail, reinvocationPolicy: Never, timeoutSeconds: 10, rules: [{scope: \
         '*'}]}",
    )]);
    hook.creates(&[
        (
            "{name: a.b, sideEffects: Some}",
            "Invalid .name, NotSupported .sideEffects",
        ),
        ("timeoutSeconds: 31", "Invalid .timeoutSeconds"),
        (
            "rules: [{operations: ['*', CREATE], apiGroups: [''], resources: ['a/*', a/b]}]",
            "Invalid .rules[0].operations, Required .rules[0].apiVersions, Invalid \
             .rules[0].resources[1]",
        ),
        (
            "matchConditions: [{name: a, expression: request.dryRun}]",
            "",
        ),
        (
            "matchConditions: [{name: a, expression: params == null}]",
            "Invalid .matchConditions[0].expression",
        ),
    ]);
    hook.shows(&[("{}", "1|5m")]);
}

#[test]
fn a_policy_has_expressions_that_compile() {
    let spec = "spec: {matchConstraints: {resourceRules: [RULE]}, validations: [{expression: \
                object.a == 1}]}";
    let policy = subject("ValidatingAdmissionPolicy", spec).at("spec");
    policy.creates(&[
        ("validations: []", "Required .validations, Required .auditAnnotations"),
        ("validations: [{expression: object.a}]", "Invalid .validations[0].expression"),
        ("validations: [{expression: params == null}]", "Invalid .validations[0].expression"),
        ("{validations: [{expression: params == null}], paramKind: {apiVersion: v1, kind: ConfigMap}}", ""),
        ("variables: [{name: a, expression: '1'}, {name: b, expression: variables.a + 1}]", ""),
        (
            "variables: [{name: if, expression: variables.b}]",
            "Invalid .variables[0].name, Invalid .variables[0].expression",
        ),
        (
            "validations: [{expression: 'true', messageExpression: \
             authorizer.path('/').check('get').reason()}]",
            "Invalid .validations[0].messageExpression",
        ),
        ("auditAnnotations: [{key: a, valueExpression: '1'}]", "Invalid .auditAnnotations[0].valueExpression"),
    ]);
    policy.shows(&[
        ("{}", "1|<unset>|5m"),
        (
            "paramKind: {apiVersion: v1, kind: Secret}",
            "1|v1/Secret|5m",
        ),
    ]);
    policy.at("status.typeChecking").updates_through(
        "status",
        &[
            (
                "expressionWarnings: [{fieldRef: 'spec.validations[0].expression', warning: odd}]",
                "",
            ),
            (
                "expressionWarnings: [{fieldRef: 'a['}]",
                "Invalid .expressionWarnings[0].fieldRef, Required .expressionWarnings[0].warning",
            ),
        ],
    );
}

#[test]
fn a_binding_has_actions_and_one_way_to_find_parameters() {
    let binding = subject(
        "ValidatingAdmissionPolicyBinding",
        "spec: {policyName: a, validationActions: [Deny]}",
    )
    .at("spec");
    binding.creates(&[
        (
            "validationActions: [Deny, Warn]",
            "Invalid .validationActions",
        ),
        (
            "paramRef: {}",
            "Required .paramRef, Required .paramRef.parameterNotFoundAction",
        ),
        (
            "paramRef: {name: a, selector: {}, parameterNotFoundAction: Deny}",
            "Forbidden .paramRef.name, Forbidden .paramRef.selector",
        ),
    ]);
    binding.shows(&[("{}", "a|<unset>|5m"), ("paramRef: {name: b}", "a|*/b|5m")]);
}

#[test]
fn a_mutating_policy_has_the_patch_that_each_mutation_names() {
    let spec = "spec: {matchConstraints: {resourceRules: [RULE]}, reinvocationPolicy: Never,
        mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{}'}}]}";
    let policy = subject("MutatingAdmissionPolicy", spec)
        .on(Minor::V1_37)
        .at("spec");
    policy.creates(&[
        ("{}", ""),
        ("mutations: []", "Required .mutations"),
        ("reinvocationPolicy: null", "Required .reinvocationPolicy"),
        (
            "mutations: [{patchType: JSONPatch, applyConfiguration: {expression: 'Object{}'}}]",
            "Required .mutations[0].jsonPatch, Invalid .mutations[0].applyConfiguration",
        ),
        (
            "mutations: [{patchType: JSONPatch, jsonPatch: {expression: 'Object{}'}}]",
            "Invalid .mutations[0].jsonPatch.expression",
        ),
        (
            "variables: [{name: a, expression: 'Object{}'}]",
            "Invalid .variables[0].expression",
        ),
    ]);
    policy.shows(&[("{}", "1|<unset>|5m")]);
}

#[test]
fn the_names_of_static_configurations_are_warned_of_and_then_reserved() {
    let hooks = subject("MutatingWebhookConfiguration", "{}");
    let name = "metadata: {name: a.static.k8s.io}";
    hooks.on(Minor::V1_35).warns(&[(name, "")]);
    hooks.on(Minor::V1_36).warns(&[(name, "metadata.name")]);
    hooks
        .on(Minor::V1_37)
        .creates(&[(name, "Invalid metadata.name")]);
}
