//! Webhooks and aggregated APIs that have nothing behind them, or that stand in the way of their
//! own pods.

use itertools::Itertools;
use skeg_client::resources::{NAMESPACES, NODES, SERVICES};
use skeg_kinds::conditions;
use skeg_object::Value;
use skeg_object::selector::LabelSelector;
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    RuleWithOperations, ServiceReference, ValidatingWebhook,
};
use skeg_schema::api::core::v1::Service;

use crate::report::{Code, Finding, Subject, listed};
use crate::why::services;
use crate::world::World;

const GROUPS: [&str; 3] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
];

pub(crate) fn review_all(world: &World) -> Vec<Finding> {
    let tables = world
        .tables
        .iter()
        .filter(|table| GROUPS.contains(&table.resource.group.as_str()));
    tables
        .flat_map(|table| table.objects())
        .flat_map(|object| review(world, object))
        .collect()
}

pub(crate) fn review(world: &World, object: &Value) -> Vec<Finding> {
    match object.kind() {
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            let webhooks = object["webhooks"].items().iter().map(ValidatingWebhook::of);
            webhooks
                .flat_map(|webhook| {
                    [
                        dead(world, object, webhook),
                        deadlock(world, object, webhook),
                    ]
                })
                .flatten()
                .collect()
        }
        "CustomResourceDefinition" => Vec::from_iter(conversion(world, object)),
        "APIService" => Vec::from_iter(aggregated(world, object)),
        _ => Vec::new(),
    }
}

/// The webhooks of this name that would refuse every request.
pub(crate) fn refusing(world: &World, name: &str) -> Vec<Finding> {
    let tables = world
        .tables
        .iter()
        .filter(|table| table.resource.group == GROUPS[0]);
    let findings = tables
        .flat_map(|table| table.objects())
        .flat_map(|configuration| {
            let webhooks = configuration["webhooks"]
                .items()
                .iter()
                .map(ValidatingWebhook::of);
            webhooks
                .filter(|webhook| webhook.name() == name)
                .filter_map(|webhook| dead(world, configuration, webhook))
        });
    findings
        .filter(|finding| finding.code == Code::WebhookFailsClosed)
        .collect()
}

/// Why a call to a Service cannot succeed.
struct Fault {
    text: String,
    rests_on_pods: bool,
}

impl Fault {
    fn plain(text: String) -> Self {
        Self {
            text,
            rests_on_pods: false,
        }
    }

    fn behind(self, finding: Finding, effect: &str) -> Finding {
        Finding {
            rests_on_pods: self.rests_on_pods,
            ..finding.shown_by([&self.text, effect])
        }
    }
}

fn fault(world: &World, reference: ServiceReference<'_>) -> Option<Fault> {
    let namespace = reference.present()?.namespace().get();
    let name = reference.name().get();
    let Some(service) = world.get(SERVICES, namespace, name) else {
        return world
            .knows(SERVICES)
            .then(|| Fault::plain(format!("Its Service {namespace}/{name} does not exist.")));
    };
    let spec = Service::of(service).spec();
    let port = reference.port().opt().unwrap_or(443);
    if spec.r#type() != "ExternalName"
        && !spec
            .ports()
            .iter()
            .any(|offered| offered.port().get() == port)
    {
        return Some(Fault::plain(format!(
            "Its Service {namespace}/{name} has no port {port}."
        )));
    }
    let text = format!(
        "Its Service {namespace}/{name} has no endpoints. {}",
        services::emptiness(world, service)?.cause
    );
    Some(Fault {
        text,
        rests_on_pods: world.all(NODES).next().is_none()
            || !services::selected(world, service).is_empty(),
    })
}

fn restore_or_delete(object: &Value) -> String {
    format!(
        "Bring that Service back. If its program is gone for good: {}",
        Subject::of(object).kubectl("delete")
    )
}

fn dead(world: &World, configuration: &Value, webhook: ValidatingWebhook<'_>) -> Option<Finding> {
    let fault =
        fault(world, webhook.client_config().service()).filter(|_| !webhook.rules().is_empty())?;
    let name = webhook.name().get();
    let requests = listed(webhook.rules().iter().map(describe));
    let (code, outcome, effect) = match (webhook.failure_policy() == "Ignore", configuration.kind())
    {
        (true, "MutatingWebhookConfiguration") => (
            Code::WebhookFailsOpen,
            "fails open",
            "These go unchecked and unchanged",
        ),
        (true, _) => (Code::WebhookFailsOpen, "fails open", "These go unchecked"),
        (false, _) => (
            Code::WebhookFailsClosed,
            "fails closed",
            "These are refused",
        ),
    };
    let selectors = [
        ("namespaces", webhook.namespace_selector()),
        ("objects", webhook.object_selector()),
    ];
    let selectors = selectors.into_iter().filter_map(|(what, selector)| {
        let selector = LabelSelector::from_value(&selector.to_value())
            .ok()
            .filter(|selector| !selector.is_empty())?;
        Some(format!(", for {what} with {selector}"))
    });
    let effect = format!("{effect}: {requests}{}.", selectors.collect::<String>());
    let finding = Finding::new(
        code,
        configuration,
        format_args!("The webhook {name} cannot be called, and {outcome}."),
    );
    Some(fault.behind(finding.fixed_by(restore_or_delete(configuration)), &effect))
}

/// Such as `CREATE and UPDATE of pods`.
fn describe(rule: RuleWithOperations<'_>) -> String {
    let operations = rule
        .operations()
        .strs()
        .map(|operation| {
            if operation == "*" {
                "every write"
            } else {
                operation
            }
        })
        .join(" and ");
    let groups = rule
        .api_groups()
        .strs()
        .filter(|group| !["", "*"].contains(group))
        .map(|group| format!(" in {group}"))
        .join("");
    format!(
        "{operations} of {}{groups}",
        rule.resources()
            .strs()
            .map(|name| if name == "*" { "everything" } else { name })
            .join(" and ")
    )
}

fn deadlock(
    world: &World,
    configuration: &Value,
    webhook: ValidatingWebhook<'_>,
) -> Option<Finding> {
    let reference = webhook.client_config().service().present()?;
    let namespace = reference.namespace().get();
    let name = webhook.name().get();
    let takes_new_pods = webhook.rules().iter().any(|rule| {
        let choices = [
            (rule.operations(), "CREATE"),
            (rule.api_groups(), ""),
            (rule.resources(), "pods"),
        ];
        let allows = |(list, wanted): (skeg_schema::List<'_, _>, &str)| {
            [wanted, "*", "*/*"].iter().any(|it| list.contains(it))
        };
        choices.into_iter().all(allows) && rule.scope() != "Cluster"
    });
    let selects = |selector: Value, object: &Value| {
        LabelSelector::from_value(&selector).is_ok_and(|it| it.matches(|key| object.label(key)))
    };
    let pods = services::selected(
        world,
        world.get(SERVICES, namespace, reference.name().get())?,
    );
    let is_trapped = takes_new_pods
        && webhook.failure_policy() != "Ignore"
        && webhook.match_conditions().is_empty()
        && selects(
            webhook.namespace_selector().to_value(),
            world.get(NAMESPACES, "", namespace)?,
        )
        && pods
            .iter()
            .any(|pod| selects(webhook.object_selector().to_value(), pod));
    is_trapped.then(|| {
        let cause = format!("The webhook {name} has to admit its own pods. Once they are all down, none can be created.");
        Finding::new(Code::WebhookDeadlock, configuration, cause)
            .shown_by([format!("It fails closed, and is served by {} in {namespace}.", listed(pods.iter().map(|pod| pod.name())))])
            .fixed_by(format_args!("Add to its namespaceSelector: {{key: kubernetes.io/metadata.name, operator: NotIn, values: [{namespace}]}}"))
    })
}

fn conversion(world: &World, definition: &Value) -> Option<Finding> {
    let spec = &definition["spec"];
    let has_versions = definition["spec"]["versions"].items().len() > 1;
    let fault = fault(
        world,
        ServiceReference::of(&spec["conversion"]["webhook"]["clientConfig"]["service"]),
    )
    .filter(|_| has_versions)?;
    let cause = "Its conversion webhook cannot be called, so its objects can be read only in the version that they are stored in.";
    let finding = Finding::new(Code::ConversionUnavailable, definition, cause)
        .fixed_by("Bring that Service back.");
    Some(fault.behind(
        finding,
        "Garbage collection and the deletion of namespaces may wait for it.",
    ))
}

fn aggregated(world: &World, api: &Value) -> Option<Finding> {
    let unavailable =
        conditions::find(api, "Available").filter(|condition| condition["status"] == "False");
    let fault = fault(world, ServiceReference::of(&api["spec"]["service"]))
        .or(unavailable.map(|it| Fault::plain(it["message"].text().to_owned())))?;
    let cause = format!(
        "The API {}/{} is not available.",
        api["spec"]["group"].text(),
        api["spec"]["version"].text()
    );
    let finding = Finding::new(Code::ApiUnavailable, api, cause).fixed_by(restore_or_delete(api));
    Some(fault.behind(
        finding,
        "Its requests fail, and on upstream no namespace finishes deleting.",
    ))
}
