//! Admission webhooks, conversion webhooks and aggregated APIs whose Service has nothing behind it,
//! and webhooks that stand in the way of their own pods.
//!
//! Nothing is called. The answer comes from the Services, endpoints and pods in the [`World`].

use itertools::Itertools;
use skeg_client::resources::{CRDS, NAMESPACES, SERVICES};
use skeg_object::Value;
use skeg_object::selector::LabelSelector;
use skeg_schema::api::admissionregistration::v1::{
    RuleWithOperations, ServiceReference, ValidatingWebhook, ValidatingWebhookConfiguration,
};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::apiregistration::v1::APIService;
use skeg_schema::api::core::v1::Service;
use skeg_schema::{List, Text, View};

use super::services;
use crate::objects::condition;
use crate::report::{Basis, Code, Finding, ObjectRef, listed};
use crate::world::{Table, World};

const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
/// The API groups whose objects make the API server call a Service.
const GROUPS: [&str; 3] = [
    ADMISSION_GROUP,
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
];

/// Reviews every webhook configuration, CRD and APIService.
pub(crate) fn review_all(world: &World) -> Vec<Finding> {
    world
        .tables
        .iter()
        .filter(|table| GROUPS.contains(&table.resource.group.as_str()))
        .flat_map(Table::objects)
        .flat_map(|object| review(world, object))
        .collect()
}

/// Reviews one webhook configuration, CRD or APIService. Any other object has no findings.
pub(super) fn review(world: &World, object: &Value) -> Vec<Finding> {
    match object.kind() {
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => webhooks(object)
            .flat_map(|webhook| {
                [
                    unreachable_webhook(world, object, webhook),
                    deadlock(world, object, webhook),
                ]
            })
            .flatten()
            .collect(),
        "CustomResourceDefinition" => Vec::from_iter(unreachable_conversion(world, object)),
        "APIService" => Vec::from_iter(unavailable_api(world, object)),
        _ => Vec::new(),
    }
}

/// Reports the webhooks of this name that cannot be called and fail closed, and so would refuse
/// every request.
pub(crate) fn failing_closed(world: &World, name: &str) -> Vec<Finding> {
    failing_closed_among(world, |webhook| webhook.name() == name)
}

/// Reports the dead webhooks that would refuse this operation on an object, such as the `UPDATE`
/// that removes its finalizer.
pub(super) fn blocking(world: &World, operation: &str, object: &Value) -> Vec<Finding> {
    let reference = ObjectRef::of(object);
    let Some(Table { resource, .. }) = world.table(&reference.group, &reference.kind) else {
        return Vec::new();
    };
    let namespace = world.get(NAMESPACES, "", object.namespace());
    let mut findings = failing_closed_among(world, |webhook| {
        let mut rules = webhook.rules().iter();
        rules.any(|rule| {
            matches(
                rule,
                operation,
                &resource.group,
                &resource.plural,
                resource.namespaced,
            )
        }) && selects(webhook.object_selector(), object)
            && namespace.is_none_or(|namespace| selects(webhook.namespace_selector(), namespace))
    });
    let crd = world.get(CRDS, "", &format!("{}.{}", resource.plural, resource.group));
    findings.extend(crd.and_then(|crd| unreachable_conversion(world, crd)));
    findings
}

fn failing_closed_among(
    world: &World,
    is_wanted: impl Fn(ValidatingWebhook<'_>) -> bool,
) -> Vec<Finding> {
    let tables = world
        .tables
        .iter()
        .filter(|table| table.resource.group == ADMISSION_GROUP);
    let mut findings = Vec::new();
    for configuration in tables.flat_map(Table::objects) {
        let wanted = webhooks(configuration).filter(|&webhook| is_wanted(webhook));
        findings.extend(wanted.filter_map(|it| unreachable_webhook(world, configuration, it)));
    }
    findings.retain(Finding::is_webhook_outage);
    findings
}

/// The names of an object's admission webhooks, if it is a configuration of such.
pub(crate) fn webhook_names(object: &Value) -> impl Iterator<Item = &str> {
    let is_configuration = object.api_version().starts_with(ADMISSION_GROUP);
    webhooks(object)
        .filter(move |_| is_configuration)
        .map(|webhook| webhook.name().get())
}

/// The webhooks of a configuration. A mutating webhook has all the fields of a validating one.
fn webhooks(configuration: &Value) -> impl Iterator<Item = ValidatingWebhook<'_>> {
    ValidatingWebhookConfiguration::of(configuration)
        .webhooks()
        .iter()
}

/// Why a call to a Service cannot succeed.
struct Outage {
    text: String,
    basis: Option<Basis>,
}

impl Outage {
    fn new(text: String) -> Self {
        Self { text, basis: None }
    }

    /// Adds this outage, and the `effect` that it has, to a finding's evidence.
    fn explaining(self, finding: Finding, effect: &str) -> Finding {
        finding
            .with_evidence([&self.text, effect])
            .with_basis(self.basis)
    }
}

/// Says why the Service cannot be called. A webhook that has a URL instead is taken to work.
fn outage(world: &World, reference: ServiceReference<'_>) -> Option<Outage> {
    let namespace = reference.present()?.namespace().get();
    let name = reference.name().get();
    let Some(service) = world.get(SERVICES, namespace, name) else {
        let text = format!("Its Service {namespace}/{name} does not exist.");
        return world.knows(SERVICES).then(|| Outage::new(text));
    };
    let spec = Service::of(service).spec();
    let port = reference.port().opt().unwrap_or(443);
    let has_port = spec
        .ports()
        .iter()
        .any(|offered| offered.port().get() == port);
    if !has_port && spec.r#type() != "ExternalName" {
        let text = format!("Its Service {namespace}/{name} has no port {port}.");
        return Some(Outage::new(text));
    }
    let why = services::no_endpoints(world, service)?.cause;
    let rests_on_pods = !world.has_nodes() || !services::selected_pods(world, service).is_empty();
    Some(Outage {
        text: format!("Its Service {namespace}/{name} has no endpoints. {why}"),
        basis: rests_on_pods.then_some(Basis::UnreadyPods),
    })
}

fn restore_or_delete(world: &World, object: &Value) -> String {
    let delete = world.commands.on(object, "delete");
    format!("Bring that Service back. If what ran behind it is gone for good: {delete}")
}

fn unreachable_webhook(
    world: &World,
    configuration: &Value,
    webhook: ValidatingWebhook<'_>,
) -> Option<Finding> {
    if webhook.rules().is_empty() {
        return None;
    }
    let outage = outage(world, webhook.client_config().service())?;
    let fails_open = webhook.failure_policy() == "Ignore";
    let (code, failure) = if fails_open {
        (Code::WebhookFailsOpen, "fails open")
    } else {
        (Code::WebhookFailsClosed, "fails closed")
    };
    let fate = match configuration.kind() {
        _ if !fails_open => "These are refused",
        "MutatingWebhookConfiguration" => "These go unchecked and unchanged",
        _ => "These go unchecked",
    };
    let effect = format!("{fate}: {}.", describe_requests(webhook));
    let name = webhook.name().get();
    let cause = format!("The webhook {name} cannot be called, and {failure}.");
    let finding = Finding::new(code, configuration, cause);
    Some(outage.explaining(
        finding.with_fix(restore_or_delete(world, configuration)),
        &effect,
    ))
}

/// The requests that a webhook gets, such as `CREATE of pods, for namespaces with guarded=yes`.
fn describe_requests(webhook: ValidatingWebhook<'_>) -> String {
    let mut text = listed(webhook.rules().iter().map(describe_rule));
    for (noun, selector) in [
        ("namespaces", webhook.namespace_selector()),
        ("objects", webhook.object_selector()),
    ] {
        if let Ok(selector) = LabelSelector::from_value(&selector.to_value())
            && !selector.is_empty()
        {
            text += &format!(", for {noun} with {selector}");
        }
    }
    text
}

/// A rule in words, such as `CREATE and UPDATE of pods`.
fn describe_rule(rule: RuleWithOperations<'_>) -> String {
    let spelled_out = |names: List<'_, Text<'_>>, wildcard: &'static str| {
        names
            .strs()
            .map(|name| if name == "*" { wildcard } else { name })
            .join(" and ")
    };
    let operations = spelled_out(rule.operations(), "every write");
    let resources = spelled_out(rule.resources(), "everything");
    let groups = rule
        .api_groups()
        .strs()
        .filter(|group| !matches!(*group, "" | "*"))
        .map(|group| format!(" in {group}"))
        .join("");
    format!("{operations} of {resources}{groups}")
}

/// Reports a webhook that fails closed and must admit the pods that serve it.
fn deadlock(
    world: &World,
    configuration: &Value,
    webhook: ValidatingWebhook<'_>,
) -> Option<Finding> {
    let reference = webhook.client_config().service().present()?;
    let namespace = reference.namespace().get();
    let service = world.get(SERVICES, namespace, reference.name().get())?;
    let pods = services::selected_pods(world, service);
    let admits_own_pods = webhook
        .rules()
        .iter()
        .any(|rule| matches(rule, "CREATE", "", "pods", true))
        && webhook.match_conditions().is_empty()
        && selects(
            webhook.namespace_selector(),
            world.get(NAMESPACES, "", namespace)?,
        )
        && pods
            .iter()
            .any(|pod| selects(webhook.object_selector(), pod));
    if !admits_own_pods || webhook.failure_policy() == "Ignore" {
        return None;
    }
    let cause = format!(
        "The webhook {} has to admit its own pods. Once they are all down, none can be created.",
        webhook.name().get()
    );
    let pods = listed(pods.iter().map(|pod| pod.name()));
    let evidence = format!("It fails closed, and is served by {pods} in {namespace}.");
    let fix = format!(
        "Add to its namespaceSelector: \
         {{key: kubernetes.io/metadata.name, operator: NotIn, values: [{namespace}]}}"
    );
    let finding = Finding::new(Code::WebhookDeadlock, configuration, cause);
    Some(finding.with_evidence([evidence]).with_fix(fix))
}

fn matches(
    rule: RuleWithOperations<'_>,
    operation: &str,
    group: &str,
    plural: &str,
    is_namespaced: bool,
) -> bool {
    let covers = |names: List<'_, Text<'_>>, wanted: &str| {
        names.contains(wanted) || names.contains("*") || names.contains("*/*")
    };
    let other_scope = if is_namespaced {
        "Cluster"
    } else {
        "Namespaced"
    };
    covers(rule.operations(), operation)
        && covers(rule.api_groups(), group)
        && covers(rule.resources(), plural)
        && rule.scope() != other_scope
}

fn selects<'a>(selector: impl View<'a>, object: &Value) -> bool {
    LabelSelector::from_value(&selector.to_value())
        .is_ok_and(|selector| selector.matches(|key| object.label(key)))
}

fn unreachable_conversion(world: &World, crd: &Value) -> Option<Finding> {
    let spec = CustomResourceDefinition::of(crd).spec();
    if spec.versions().len() <= 1 {
        return None;
    }
    let service = spec.conversion().webhook().client_config().service();
    let outage = outage(world, service.cast())?;
    let cause = "Its conversion webhook cannot be called, so its objects can be read only in the \
                 version that they are stored in.";
    let finding =
        Finding::new(Code::ConversionUnavailable, crd, cause).with_fix("Bring that Service back.");
    let effect = "Garbage collection and the deletion of namespaces may wait for it.";
    Some(outage.explaining(finding, effect))
}

fn unavailable_api(world: &World, api: &Value) -> Option<Finding> {
    let spec = APIService::of(api).spec();
    let reported = condition(api, "Available")
        .filter(|available| available.status() == "False")
        .map(|available| Outage::new(available.message().get().to_owned()));
    let outage = outage(world, spec.service().cast()).or(reported)?;
    let cause = format!(
        "The API {}/{} is not available.",
        spec.group().get(),
        spec.version().get()
    );
    let finding =
        Finding::new(Code::ApiUnavailable, api, cause).with_fix(restore_or_delete(world, api));
    let effect = "Requests to it fail, and in upstream Kubernetes no namespace finishes deleting.";
    Some(outage.explaining(finding, effect))
}
