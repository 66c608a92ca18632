//! Which requests a webhook or a policy applies to, and how such a request looks to it.
//!
//! A [`Matcher`] holds the rules and selectors. With `matchPolicy: Equivalent`, a rule for another
//! version of the resource matches too, and the [`Match`] then converts the objects to that
//! version.

use std::borrow::Cow;
use std::sync::Arc;

use skeg_object::selector::{LabelSelector, SelectorError};
use skeg_object::{GroupName, Status, Value, split_api_version, value};
use skeg_registry::{Attempt, Operation, Resource};
use skeg_schema::api::admissionregistration::v1::{
    MatchResources, NamedRuleWithOperations, ValidatingWebhook,
};
use skeg_schema::{List, Schema, Text, View};

use crate::Result;

/// Whether a request only asks who someone is or what they may do, as a SubjectAccessReview does.
pub(crate) fn is_review(attempt: &Attempt<'_>) -> bool {
    let group = attempt.call.resource().group.as_str();
    matches!(group, "authentication.k8s.io" | "authorization.k8s.io")
}

/// The rules and selectors of a webhook, a policy or a binding.
pub(crate) struct Matcher {
    /// `None` matches every request.
    rules: Option<Vec<Value>>,
    exclusions: Vec<Value>,
    /// Whether a rule for one version of a resource matches requests to its other versions.
    takes_equivalents: bool,
    namespaces: Result<LabelSelector, SelectorError>,
    objects: Result<LabelSelector, SelectorError>,
}

impl Matcher {
    /// The matcher of a webhook, which matches nothing if it has no rules. A mutating webhook has
    /// the same fields as a validating one.
    pub(crate) fn of_webhook(webhook: ValidatingWebhook<'_>) -> Self {
        Self {
            rules: Some(webhook.rules().as_slice().to_vec()),
            ..Self::of(webhook.cast())
        }
    }

    /// The matcher of a policy or a binding. With no rules, it matches all that it does not
    /// exclude.
    pub(crate) fn of(resources: MatchResources<'_>) -> Self {
        Self {
            rules: Some(resources.resource_rules().as_slice().to_vec())
                .filter(|rules| !rules.is_empty()),
            exclusions: resources.exclude_resource_rules().as_slice().to_vec(),
            takes_equivalents: resources.match_policy() != "Exact",
            namespaces: LabelSelector::from_value(&resources.namespace_selector().to_value()),
            objects: LabelSelector::from_value(&resources.object_selector().to_value()),
        }
    }

    /// The request in the version that the rules ask for, if the rules and the selectors match it.
    pub(crate) async fn find<'a>(
        &self,
        attempt: &Attempt<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Match<'a>>> {
        let resource = match &self.rules {
            Some(rules) => self.version_for(rules, attempt),
            None => Some(attempt.call.resource().clone()),
        };
        let Some(resource) = resource else {
            return Ok(None);
        };
        if self.version_for(&self.exclusions, attempt).is_some() {
            return Ok(None);
        }
        let selects = self.selects_object(attempt, object)?
            && self.selects_namespace(attempt, object).await?;
        Ok(selects.then_some(Match {
            attempt: *attempt,
            resource,
        }))
    }

    /// The version of the request's resource that one of `rules` matches. The requested version is
    /// preferred.
    fn version_for(&self, rules: &[Value], attempt: &Attempt<'_>) -> Option<Arc<Resource>> {
        let mut rules = rules
            .iter()
            .map(NamedRuleWithOperations::of)
            .filter(|rule| applies(*rule, attempt))
            .peekable();
        rules.peek()?;
        let requested = attempt.call.resource();
        if rules.clone().any(|rule| names_version(rule, requested)) {
            return Some(requested.clone());
        }
        if !self.takes_equivalents {
            return None;
        }
        let others = equivalents(attempt);
        rules.find_map(|rule| {
            others
                .iter()
                .find(|other| names_version(rule, other))
                .cloned()
        })
    }

    /// The `objectSelector` matches if the new or the old object does.
    fn selects_object(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<bool> {
        let selector = self.objects.as_ref().map_err(Status::internal)?;
        // The options of a connection have no metadata, and so cannot be selected.
        let mut candidates = object
            .into_iter()
            .chain(attempt.old)
            .filter(|_| attempt.operation != Operation::Connect);
        Ok(selector.is_empty()
            || candidates.any(|candidate| selector.matches(|key| candidate.label(key))))
    }

    async fn selects_namespace(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
    ) -> Result<bool> {
        let selector = self.namespaces.as_ref().map_err(Status::internal)?;
        let call = attempt.call;
        let is_namespace = attempt.call.resource().is("", "namespaces");
        if selector.is_empty() || (call.namespace().is_empty() && !is_namespace) {
            return Ok(true);
        }
        // A namespace that is being written is judged by its new labels.
        if let Some(proposed) = object
            && is_namespace
            && call.subresource().is_empty()
        {
            return Ok(selector.matches(|key| proposed.label(key)));
        }
        let name = namespace_of(attempt);
        let namespace = call
            .registry()
            .system("v1", "namespaces", "", name)?
            .find()
            .await?;
        let namespace =
            namespace.ok_or_else(|| Status::not_found(GroupName::new("", "namespaces"), name))?;
        Ok(selector.matches(|key| namespace.label(key)))
    }
}

/// The namespace of a request. A Namespace counts as being inside itself.
fn namespace_of<'a>(attempt: &Attempt<'a>) -> &'a str {
    if attempt.call.resource().is("", "namespaces") {
        attempt.name
    } else {
        attempt.call.namespace()
    }
}

fn allows(choices: List<'_, Text<'_>>, wanted: &str) -> bool {
    choices
        .strs()
        .any(|choice| choice == "*" || choice == wanted)
}

/// Whether a rule matches a request in all but its API groups and versions, in which alone
/// equivalent resources differ.
fn applies(rule: NamedRuleWithOperations<'_>, attempt: &Attempt<'_>) -> bool {
    let resource = attempt.call.resource();
    let subresource = attempt.call.subresource();
    let names_resource = |pattern: &str| {
        let (plural, below) = pattern.split_once('/').unwrap_or((pattern, ""));
        (plural == "*" || plural == resource.plural) && (below == "*" || below == subresource)
    };
    let other_scope = if resource.namespaced {
        "Cluster"
    } else {
        "Namespaced"
    };
    rule.resources().strs().any(names_resource)
        && allows(rule.operations(), attempt.operation.name())
        && rule.scope() != other_scope
        && (rule.resource_names().is_empty() || rule.resource_names().contains(attempt.name))
}

fn names_version(rule: NamedRuleWithOperations<'_>, resource: &Resource) -> bool {
    allows(rule.api_groups(), &resource.group) && allows(rule.api_versions(), &resource.version)
}

/// The resources that serve the same objects, and have the request's subresource too.
fn equivalents(attempt: &Attempt<'_>) -> Vec<Arc<Resource>> {
    let call = attempt.call;
    let subresource = attempt.call.subresource();
    let catalog = call.registry().catalog();
    let requested = call.resource();
    let mut versions = match (requested.group.as_str(), requested.plural.as_str()) {
        ("", "events") => catalog.versions("events.k8s.io", "events"),
        ("events.k8s.io", "events") => catalog.versions("", "events"),
        (group, plural) => catalog.versions(group, plural),
    };
    versions.retain(|other| {
        subresource.is_empty()
            || other
                .subresources
                .iter()
                .any(|served| served.name == subresource)
    });
    versions
}

/// A request, and the version of its resource in which a webhook or a policy wants to see it.
#[derive(Clone)]
pub(crate) struct Match<'a> {
    pub attempt: Attempt<'a>,
    pub resource: Arc<Resource>,
}

impl Match<'_> {
    /// A subresource with a kind of its own, such as `Scale`, is the same in every version.
    fn needs_conversion(&self) -> bool {
        let call = self.attempt.call;
        self.resource.api_version != call.resource().api_version
            && call.kind().1 == call.resource().kind
    }

    /// The schema of the request's object in the matched version.
    pub(crate) fn schema(&self) -> Result<&Schema> {
        if self.needs_conversion() {
            Ok(self.resource.rules()?.schema)
        } else {
            self.attempt.call.schema()
        }
    }

    /// Gives a patched object the `managedFields` that it had `before`, if the policy or webhook
    /// `culprit` has broken them.
    pub(crate) fn repair_managed_fields(&self, patched: &mut Value, before: &Value, culprit: &str) {
        if let Err(why) = skeg_patch::check_managed_fields(patched) {
            self.attempt.call.warn(format!(
                "{culprit} broke metadata.managedFields, which is restored: {why}"
            ));
            let managed_fields = &before["metadata"]["managedFields"];
            patched
                .entry("metadata")
                .set("managedFields", managed_fields);
        }
    }

    /// An object of the request in the matched version, or null if there is none. It is copied only
    /// if it has to be converted.
    pub(crate) async fn to_matched_version<'v>(
        &self,
        object: Option<&'v Value>,
    ) -> Result<Cow<'v, Value>> {
        match object {
            Some(object) if self.needs_conversion() => {
                let api_version = &self.resource.api_version;
                let converted = self
                    .resource
                    .convert_one(object.clone(), api_version)
                    .await?;
                Ok(Cow::Owned(converted))
            }
            object => Ok(Cow::Borrowed(object.unwrap_or(&Value::Null))),
        }
    }

    /// Applies the defaults to an object that a webhook or a policy has patched, and converts it
    /// back to the version of the request.
    pub(crate) async fn to_requested_version(&self, mut object: Value) -> Result<Value> {
        let call = self.attempt.call;
        if self.needs_conversion() {
            self.resource
                .rules()?
                .complete(&mut object)
                .map_err(Status::bad_request)?;
            object = call
                .resource()
                .convert_one(object, &call.resource().api_version)
                .await?;
        }
        call.complete(&mut object)?;
        Ok(object)
    }

    /// An `AdmissionRequest`, without its `uid`, `object` and `oldObject`.
    pub(crate) fn request(&self) -> Value {
        let attempt = &self.attempt;
        let call = self.attempt.call;
        let kind = |(api_version, kind): (&str, &str)| {
            let (group, version) = split_api_version(api_version);
            value!({"group": group, "version": version, "kind": kind})
        };
        let resource = |of: &Resource| {
            value!({
                "group": (&of.group),
                "version": (&of.version),
                "resource": (&of.plural),
            })
        };
        let shown = if self.needs_conversion() {
            (&*self.resource.api_version, call.kind().1)
        } else {
            call.kind()
        };
        let mut request = value!({
            "kind": (kind(shown)),
            "resource": (resource(&self.resource)),
            "subResource": (call.subresource()),
            "requestKind": (kind(call.kind())),
            "requestResource": (resource(call.resource())),
            "requestSubResource": (call.subresource()),
            "name": (attempt.name),
            "namespace": (namespace_of(attempt)),
            "operation": (attempt.operation.name()),
            "userInfo": (call.user().to_value()),
            "dryRun": (attempt.dry_run),
            "options": ((attempt.options)()),
        });
        request.make_map().retain(|_, field| *field != "");
        request
    }
}
