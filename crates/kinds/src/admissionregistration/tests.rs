use skeg_object::{Errors, Value};
use skeg_schema::yaml;

use crate::{Write, strategy};

const RULE: &str = "{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [pods]}";

/// Lays `change` over the part of a valid object at `place`, and sums up the errors.
fn errors(kind: &str, valid: &str, place: &str, change: &str) -> String {
    let parse = |text: &str| yaml::parse(text.replace("RULE", RULE).as_bytes()).unwrap();
    let mut part = parse(valid);
    parse(change).entries().for_each(|(key, value)| part.set(key, value));
    let mut object = parse("{metadata: {name: a}}");
    object.set(place, if place == "spec" { part } else { Value::from(vec![part]) });
    let (strategy, mut errors) = (strategy("admissionregistration.k8s.io/v1", kind), Errors::new());
    strategy.default(&mut object);
    strategy.validate(&object, &Write::default(), &mut errors);
    let brief = errors.iter().map(|error| format!("{:?} {}", error.problem, error.field().split_once('.').unwrap().1));
    brief.collect::<Vec<_>>().join(", ")
}

#[test]
fn webhooks_are_validated() {
    let valid = "{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1], rules: [RULE],
        clientConfig: {service: {namespace: a, name: b}}}";
    for (change, expected) in [
        ("{}", ""),
        ("{name: a.b, sideEffects: Some}", "Invalid name, NotSupported sideEffects"),
        ("{timeoutSeconds: 31}", "Invalid timeoutSeconds"),
        (
            "{rules: [{operations: ['*', CREATE], apiGroups: [''], resources: ['a/*', a/b]}]}",
            "Invalid rules[0].operations, Required rules[0].apiVersions, Invalid rules[0].resources[1]",
        ),
        ("{matchConditions: [{name: a, expression: \"request.name == 'a'\"}]}", ""),
        ("{matchConditions: [{name: a, expression: params == null}]}", "Invalid matchConditions[0].expression"),
    ] {
        assert_eq!(errors("ValidatingWebhookConfiguration", valid, "webhooks", change), expected, "{change}");
    }
}

#[test]
fn policies_are_validated() {
    let valid = "{matchConstraints: {resourceRules: [RULE]}, validations: [{expression: object.a == 1}]}";
    for (change, expected) in [
        ("{}", ""),
        ("{validations: []}", "Required validations, Required auditAnnotations"),
        ("{validations: [{expression: object.a}]}", "Invalid validations[0].expression"),
        ("{validations: [{expression: params == null}]}", "Invalid validations[0].expression"),
        ("{validations: [{expression: params == null}], paramKind: {apiVersion: v1, kind: ConfigMap}}", ""),
        ("{variables: [{name: a, expression: '1'}, {name: b, expression: variables.a + 1}]}", ""),
        (
            "{variables: [{name: if, expression: variables.b}]}",
            "Invalid variables[0].name, Invalid variables[0].expression",
        ),
        (
            "{validations: [{expression: 'true', messageExpression: \"authorizer.path('/').check('get').reason()\"}]}",
            "Invalid validations[0].messageExpression",
        ),
        ("{auditAnnotations: [{key: a, valueExpression: '1'}]}", "Invalid auditAnnotations[0].valueExpression"),
    ] {
        assert_eq!(errors("ValidatingAdmissionPolicy", valid, "spec", change), expected, "{change}");
    }
}

#[test]
fn bindings_are_validated() {
    for (change, expected) in [
        ("{}", ""),
        ("{validationActions: [Deny, Warn]}", "Invalid validationActions"),
        ("{paramRef: {}}", "Required paramRef, Required paramRef.parameterNotFoundAction"),
        (
            "{paramRef: {name: a, selector: {}, parameterNotFoundAction: Deny}}",
            "Forbidden paramRef.name, Forbidden paramRef.selector",
        ),
    ] {
        let valid = "{policyName: a, validationActions: [Deny]}";
        assert_eq!(errors("ValidatingAdmissionPolicyBinding", valid, "spec", change), expected, "{change}");
    }
}
