//! The `authorizer` library, with which a policy asks what a user may do:
//! `authorizer.group('').resource('pods').check('get').allowed()`.

use skeg_object::selector::{FieldSelector, LabelSelector};
use skeg_object::{Access, Str, User, names};

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail, quoted};
use crate::value::{Answer, CheckBuilder, Opaque, Question, Stage, Val};

/// Answers the authorization checks that expressions make.
pub trait Authorizer {
    /// Decides one check.
    fn check(&self, question: &Question) -> Answer;
}

impl CheckBuilder {
    pub(crate) fn start<'a>(user: &User, access: Option<&Access<'_>>) -> Val<'a> {
        let stage = if access.is_some() {
            Stage::Resource
        } else {
            Stage::User
        };
        let access = access.copied().unwrap_or_default();
        let question = Question {
            user: user.clone(),
            group: access.group.into(),
            resource: access.resource.into(),
            subresource: access.subresource.into(),
            namespace: access.namespace.into(),
            name: access.name.into(),
            ..Question::default()
        };
        Opaque::CheckBuilder(Box::new(Self { stage, question })).into()
    }
}

pub(super) fn declare(library: &mut Library) {
    for signature in [
        ".serviceAccount(Authorizer, string, string) Authorizer",
        ".path(Authorizer, string) PathCheck",
        ".group(Authorizer, string) GroupCheck",
        ".resource(GroupCheck, string) ResourceCheck",
        ".subresource|namespace|name(ResourceCheck, string) ResourceCheck",
    ] {
        library.add(signature, Cost::Unit, narrow);
    }
    library.add(
        ".fieldSelector|labelSelector(ResourceCheck, string) ResourceCheck",
        Cost::Selector,
        narrow,
    );
    library.add_each(
        &["PathCheck", "ResourceCheck"],
        ".check($, string) Decision",
        Cost::Authorize,
        check,
    );
    library.add(".allowed|errored(Decision) bool", Cost::Unit, read_answer);
    library.add(".reason|error(Decision) string", Cost::Unit, read_answer);
}

fn receiver(call: &mut Invocation<'_, '_>) -> EvalResult<Box<CheckBuilder>> {
    let Some(Opaque::CheckBuilder(builder)) = call.args[0].opaque() else {
        return fail("expected an authorizer");
    };
    let Question {
        group,
        resource,
        subresource,
        namespace,
        name,
        path,
        ..
    } = &builder.question;
    let texts: usize = [group, resource, subresource, namespace, name, path]
        .map(Str::len)
        .iter()
        .sum();
    call.budget
        .allocate(size_of::<CheckBuilder>() + texts + call.text(1).len())?;
    Ok(builder.clone())
}

fn narrow<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let mut builder = receiver(call)?;
    let CheckBuilder { stage, question } = &mut *builder;
    let text = Str::from(call.text(1));
    match call.name() {
        name @ ("path" | "resource") if text.trim().is_empty() => {
            return fail(format!("the {name} must not be empty"));
        }
        "serviceAccount" => question.user = service_account(&text, call.text(2))?,
        "path" => {
            *stage = Stage::Path;
            question.path = text;
        }
        "group" => {
            *stage = Stage::Group;
            question.group = text;
        }
        "resource" => {
            *stage = Stage::Resource;
            question.resource = text;
        }
        "subresource" => question.subresource = text,
        "namespace" => question.namespace = text,
        "name" => question.name = text,
        "fieldSelector" => question.field_selector = text,
        _ => question.label_selector = text,
    }
    Ok(Opaque::CheckBuilder(builder).into())
}

fn service_account(namespace: &str, name: &str) -> EvalResult<User> {
    if names::dns_label(namespace)
        .and(names::dns_subdomain(name))
        .is_err()
    {
        return fail(format!(
            "{} in {} cannot be a service account",
            quoted(name),
            quoted(namespace)
        ));
    }
    let groups = [
        "system:serviceaccounts",
        &format!("system:serviceaccounts:{namespace}"),
    ];
    Ok(User::new(
        &format!("system:serviceaccount:{namespace}:{name}"),
        &groups,
    ))
}

fn check<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let mut question = receiver(call)?.question;
    question.verb = call.text(1).into();
    // A selector that does not parse is dropped, so that the check is for the whole collection.
    if question.field_selector.parse::<FieldSelector>().is_err() {
        question.field_selector.clear();
    }
    if question.label_selector.parse::<LabelSelector>().is_err() {
        question.label_selector.clear();
    }
    let Some(authorizer) = call.authorizer else {
        return fail("there is no authorizer here");
    };
    Ok(Opaque::Decision(authorizer.check(&question)).into())
}

fn read_answer<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let Some(Opaque::Decision(answer)) = call.args[0].opaque() else {
        return fail("expected a decision");
    };
    match call.name() {
        "allowed" => Ok(answer.allowed.into()),
        "errored" => Ok(answer.error.is_some().into()),
        "reason" => call.string(&answer.reason),
        _ => call.string(answer.error.as_deref().unwrap_or_default()),
    }
}
