//! What aggregated APIs hold in a namespace that is being deleted.

use skeg_aggregation::Api;
use skeg_client::Result;
use skeg_object::{Access, Status, Value};

use crate::Context;

/// What may be left.
#[derive(Default)]
pub(super) struct Remainder {
    /// By `resource.group`.
    pub counts: Vec<(String, usize)>,
    /// The APIs that have never said which resources they have.
    pub unknown: Vec<String>,
    pub failure: Option<Status>,
}

impl Remainder {
    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.unknown.is_empty() && self.failure.is_none()
    }
}

/// An API that is down holds up the namespace only if it could have objects there.
pub(super) async fn sweep(context: &Context, namespace: &str) -> Remainder {
    let aggregator = &context.settings.aggregator;
    let mut left = Remainder::default();
    for api in aggregator
        .all()
        .iter()
        .filter(|api| !aggregator.is_simulated(api))
    {
        let Some(resources) = api.findings().resources else {
            left.unknown.push(format!("{}/{}", api.group, api.version));
            continue;
        };
        let holds_objects = |resource: &&Value| {
            resource["scope"] == "Namespaced"
                && offers(resource, "delete")
                && offers(resource, "list")
        };
        for resource in resources.items().iter().filter(holds_objects) {
            match empty(context, api, resource, namespace).await {
                Ok(0) => {}
                Ok(count) => left.counts.push((
                    format!("{}.{}", resource["resource"].text(), api.group),
                    count,
                )),
                Err(error) => left.failure = Some(error),
            }
        }
    }
    left
}

fn offers(resource: &Value, verb: &str) -> bool {
    resource["verbs"]
        .items()
        .iter()
        .any(|offered| *offered == verb)
}

/// Gives the number of objects that are still there.
async fn empty(context: &Context, api: &Api, resource: &Value, namespace: &str) -> Result<usize> {
    let aggregator = &context.settings.aggregator;
    let user = context.client.user();
    let group = api.group.as_str();
    let version = api.version.as_str();
    let resource = resource["resource"].text();
    let list = Access {
        verb: "list",
        group,
        version,
        resource,
        namespace,
        ..Access::default()
    };
    let found = aggregator.send(user, &list, &[]).await?;
    for object in found["items"]
        .items()
        .iter()
        .filter(|object| !object.name().is_empty())
    {
        let delete = Access {
            verb: "delete",
            name: object.name(),
            ..list
        };
        skeg_client::unless_gone(
            aggregator
                .send(user, &delete, &[("propagationPolicy", "Background")])
                .await,
        )?;
    }
    if found["items"].items().is_empty() {
        Ok(0)
    } else {
        Ok(aggregator.send(user, &list, &[]).await?["items"]
            .items()
            .len())
    }
}
