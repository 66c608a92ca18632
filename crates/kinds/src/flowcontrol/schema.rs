//! The strategy of FlowSchemas, which assign requests to a priority level.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::Release;
use skeg_schema::api::flowcontrol::v1::{
    FlowSchema, FlowSchemaMut, FlowSchemaSpec, PolicyRulesWithSubjects, Subject,
};
use skeg_schema::{List, Raw, Text, View};

use super::mandatory;
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write};

const VERBS: [&str; 9] = [
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "proxy",
    "update",
    "watch",
];

pub(crate) struct FlowSchemas;

impl Strategy for FlowSchemas {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        FlowSchemaMut::of(object)
            .spec()
            .matching_precedence()
            .set_if_unset(1000);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        super::keep_metadata(object, write);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return super::validate_status(object, errors);
        }
        let spec = FlowSchema::of(object).spec();
        let precedence = spec.matching_precedence();
        errors.at_least(precedence, 1, "must be a positive value");
        errors.invalid_if(
            precedence.get() > 10_000,
            precedence,
            "must not be greater than 10000",
        );
        // Nothing may come before the schema that exempts administrators.
        let rivals_exempt = precedence.get() == 1 && object.name() != "exempt";
        errors.invalid_if(
            rivals_exempt,
            precedence,
            "only the schema named 'exempt' may have matchingPrecedence 1",
        );
        if spec.distinguisher_method().is_set() {
            errors.one_of(
                spec.distinguisher_method().r#type(),
                &["ByNamespace", "ByUser"],
            );
        }
        let level = spec.priority_level_configuration().name();
        if errors.required_because(level, "must reference a priority level") {
            errors.format(level, names::dns_subdomain);
        }
        for rule in spec.rules().iter() {
            validate_rule(rule, errors);
        }
        let differs_from_mandatory = mandatory::schema(object.name())
            .is_some_and(|fixed| !spec.same(FlowSchemaSpec::of(&fixed)));
        errors.invalid_if(
            differs_from_mandatory,
            spec,
            &format!("spec of '{}' must equal the fixed value", object.name()),
        );
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        super::ownable(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("PriorityLevel", "Where the requests that it matches go."),
            Column::text(
                "MatchingPrecedence",
                "Of the schemas that match, the lowest wins.",
            ),
            Column::text(
                "DistinguisherMethod",
                "What divides its requests into flows.",
            ),
            Column::AGE,
            Column::text("MissingPL", "Whether its priority level is missing."),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = FlowSchema::of(object).spec();
        let status = FlowSchema::of(object).status();
        let dangling = status
            .conditions()
            .iter()
            .find(|condition| condition.r#type() == "Dangling");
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
    errors.required_because(rule.subjects(), "subjects must contain at least one value");
    for subject in rule.subjects().iter() {
        validate_subject(subject, errors);
    }
    let is_empty = rule.resource_rules().is_empty() && rule.non_resource_rules().is_empty();
    errors.required_if(
        is_empty,
        rule,
        "at least one of resourceRules and nonResourceRules has to be non-empty",
    );

    for rule in rule.resource_rules() {
        validate_verbs(rule.verbs(), errors);
        errors.required_because(
            rule.api_groups(),
            "resource rules must supply at least one api group",
        );
        validate_choices(rule.api_groups(), "api groups", |_| Ok(()), errors);
        errors.required_because(
            rule.resources(),
            "resource rules must supply at least one resource",
        );
        validate_choices(rule.resources(), "resources", |_| Ok(()), errors);
        if !rule.cluster_scope().get() {
            let why =
                "resource rules that are not cluster scoped must supply at least one namespace";
            errors.required_because(rule.namespaces(), why);
        }
        let namespace: names::Rule = |name| {
            names::dns_label(name).or(Err(
                "each member of this list must be '*' or a DNS-1123 label",
            ))
        };
        validate_choices(rule.namespaces(), "namespaces", namespace, errors);
    }
    for rule in rule.non_resource_rules() {
        validate_verbs(rule.verbs(), errors);
        errors.required_because(
            rule.non_resource_urls(),
            "nonResourceURLs must contain at least one value",
        );
        validate_choices(
            rule.non_resource_urls(),
            "non-resource URLs",
            url_pattern,
            errors,
        );
    }
}

/// Validates a list that holds either a lone `*`, or strings that satisfy `rule`.
fn validate_choices(
    choices: List<'_, Text<'_>>,
    what: &str,
    rule: names::Rule,
    errors: &mut Errors,
) {
    if choices.contains("*") {
        errors.invalid_if(
            choices.len() > 1,
            choices,
            &format!("if '*' is present, must not specify other {what}"),
        );
    } else {
        for choice in choices.iter() {
            errors.format(choice, rule);
        }
    }
}

fn validate_verbs(verbs: List<'_, Text<'_>>, errors: &mut Errors) {
    errors.required_because(verbs, "verbs must contain at least one value");
    validate_choices(verbs, "verbs", |_| Ok(()), errors);
    if !verbs.contains("*") && !verbs.strs().all(|verb| VERBS.contains(&verb)) {
        errors.push(verbs.not_supported(&VERBS));
    }
}

fn url_pattern(path: &str) -> Result<(), &'static str> {
    names::ensure(!path.is_empty(), "must not be empty")?;
    names::ensure(
        !path.strip_suffix("/*").unwrap_or(path).contains('*'),
        "wildcard can only do suffix matching",
    )?;
    names::ensure(path.starts_with('/'), "must start with slash")?;
    names::ensure(!path.contains(' '), "must not contain white-space")?;
    names::ensure(!path.contains("//"), "must not contain double slash")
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
        let field = kind[..1].to_lowercase() + &kind[1..];
        if subject.kind() != kind {
            errors.forbidden(
                member,
                &format!("{field} is forbidden when subject kind is not '{kind}'"),
            );
        } else if errors.required_because(
            member,
            &format!("{field} is required when subject kind is '{kind}'"),
        ) {
            errors.required(name);
        }
    }
    if subject.kind() == "ServiceAccount" && account.is_set() {
        errors.optional_format(account.name(), |name| {
            if name == "*" {
                Ok(())
            } else {
                names::dns_subdomain(name)
            }
        });
        if errors.required_because(
            account.namespace(),
            "must specify namespace for service account",
        ) {
            errors.format(account.namespace(), names::dns_label);
        }
    }
}
