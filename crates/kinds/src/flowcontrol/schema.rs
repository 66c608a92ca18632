//! FlowSchemas.

use skeg_object::{Errors, Time, Value, names};
use skeg_schema::api::flowcontrol::v1::{FlowSchema, FlowSchemaMut, FlowSchemaSpec, PolicyRulesWithSubjects, Subject};
use skeg_schema::{List, Raw, Text, View};

use super::mandatory;
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write};

const VERBS: [&str; 9] = ["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub(crate) struct Schemas;

impl Strategy for Schemas {
    fn traits(&self) -> Traits {
        Traits { generation: true, ..Traits::USUAL }
    }

    fn default(&self, object: &mut Value) {
        FlowSchemaMut::of(object).spec().matching_precedence().or(1000);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        super::keep_metadata(object, write);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return super::validate_status(object, errors);
        }
        let spec = FlowSchema::of(object).spec();
        // Nothing may come before the schema that exempts administrators.
        errors.within(spec.matching_precedence(), if object.name() == "exempt" { 1 } else { 2 }..=10_000);
        if spec.distinguisher_method().is_set() {
            errors.one_of(spec.distinguisher_method().r#type(), &["ByNamespace", "ByUser"]);
        }
        errors.required_form(spec.priority_level_configuration().name(), names::dns_subdomain);
        spec.rules().iter().for_each(|rule| validate_rule(rule, errors));
        let strays = mandatory::schema(object.name()).is_some_and(|fixed| !spec.same(FlowSchemaSpec::of(&fixed)));
        errors.invalid_if(strays, spec, "is fixed for a schema of this name");
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        super::ownable(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("PriorityLevel", "Where the requests that it matches go."),
            Column::text("MatchingPrecedence", "Of the schemas that match, the lowest wins."),
            Column::text("DistinguisherMethod", "What divides its requests into flows."),
            Column::AGE,
            Column::text("MissingPL", "Whether its priority level is missing."),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let (spec, status) = (FlowSchema::of(object).spec(), FlowSchema::of(object).status());
        let dangling = status.conditions().iter().find(|condition| condition.r#type() == "Dangling");
        table::row![
            object.name(),
            spec.priority_level_configuration().name().get(),
            spec.matching_precedence().get(),
            table::or_none(spec.distinguisher_method().r#type().get()),
            table::age(object, now),
            dangling.map_or("?", |condition| condition.status().get()),
        ]
    }
}

fn validate_rule(rule: PolicyRulesWithSubjects<'_>, errors: &mut Errors) {
    errors.required(rule.subjects());
    rule.subjects().iter().for_each(|subject| validate_subject(subject, errors));
    let is_empty = rule.resource_rules().is_empty() && rule.non_resource_rules().is_empty();
    errors.required_if(is_empty, rule, "must have resourceRules or nonResourceRules");
    let anything: names::Rule = |_| Ok(());
    for rule in rule.resource_rules() {
        validate_verbs(rule.verbs(), errors);
        validate_choices(rule.api_groups(), anything, errors);
        validate_choices(rule.resources(), anything, errors);
        if !rule.cluster_scope().get() || !rule.namespaces().is_empty() {
            validate_choices(rule.namespaces(), names::dns_label, errors);
        }
    }
    for rule in rule.non_resource_rules() {
        validate_verbs(rule.verbs(), errors);
        validate_choices(rule.non_resource_urls(), url_pattern, errors);
    }
}

/// A lone `*`, or one or more texts that follow `rule`.
fn validate_choices(choices: List<'_, Text<'_>>, rule: names::Rule, errors: &mut Errors) {
    if choices.contains("*") {
        errors.invalid_if(choices.len() > 1, choices, "if '*' is present, it must be alone");
    } else if errors.required(choices) {
        choices.iter().for_each(|choice| errors.form(choice, rule));
    }
}

fn validate_verbs(verbs: List<'_, Text<'_>>, errors: &mut Errors) {
    validate_choices(verbs, |_| Ok(()), errors);
    if !verbs.contains("*") && !verbs.strs().all(|verb| VERBS.contains(&verb)) {
        errors.push(verbs.not_supported(&VERBS));
    }
}

fn url_pattern(path: &str) -> Result<(), &'static str> {
    let is_plain = !path.strip_suffix("/*").unwrap_or(path).contains([' ', '*']) && !path.contains("//");
    if path.starts_with('/') && is_plain { Ok(()) } else { Err("must be a path such as /healthz or /metrics/*") }
}

fn validate_subject(subject: Subject<'_>, errors: &mut Errors) {
    let account = subject.service_account();
    let members: [(_, Raw<'_>, _); 3] = [
        ("Group", subject.group().cast(), subject.group().name()),
        ("ServiceAccount", account.cast(), account.name()),
        ("User", subject.user().cast(), subject.user().name()),
    ];
    let kinds = members.map(|(kind, ..)| kind);
    if !kinds.contains(&subject.kind().get()) {
        return errors.push(subject.kind().not_supported(&kinds));
    }
    for (kind, member, name) in members {
        if subject.kind() != kind {
            errors.forbidden(member, "does not go with the subject's `kind`");
        } else if errors.required(member) {
            errors.required(name);
        }
    }
    if subject.kind() == "ServiceAccount" && account.is_set() {
        errors.optional_form(account.name(), |name| if name == "*" { Ok(()) } else { names::dns_subdomain(name) });
        errors.required_form(account.namespace(), names::dns_label);
    }
}
