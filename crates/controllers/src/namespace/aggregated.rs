//! Deletes the objects of a terminating namespace that other servers serve: extension API servers,
//! and peers that have kinds which this server lacks.

use skeg_client::Result;
use skeg_object::{Access, Status, Value};

use crate::Context;

/// What may be left of a namespace in aggregated APIs.
#[derive(Default)]
pub(super) struct Remainder {
    /// The number of objects, by `resource.group`.
    pub counts: Vec<(String, usize)>,
    /// The APIs and peers whose discovery has never succeeded.
    pub unknown: Vec<String>,
    /// The last request that failed.
    pub failure: Option<Status>,
}

impl Remainder {
    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.unknown.is_empty() && self.failure.is_none()
    }

    /// Deletes the objects of a resource, which is in the form of aggregated discovery, and records
    /// what is left of them.
    async fn sweep_resource(
        &mut self,
        context: &Context,
        group: &str,
        version: &str,
        resource: &Value,
        namespace: &str,
    ) {
        let holds_objects = resource["scope"] == "Namespaced"
            && offers(resource, "delete")
            && offers(resource, "list");
        if !holds_objects {
            return;
        }
        let plural = resource["resource"].text();
        match delete_objects(context, group, version, plural, namespace).await {
            Ok(0) => {}
            Ok(count) => self.counts.push((format!("{plural}.{group}"), count)),
            Err(error) => self.failure = Some(error),
        }
    }
}

/// Deletes all objects in the namespace. An API that is down holds the namespace up only if it
/// could have objects there.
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
        for resource in resources.items() {
            left.sweep_resource(context, &api.group, &api.version, resource, namespace)
                .await;
        }
    }
    left.unknown.extend(aggregator.undiscovered_peers());
    for found in aggregator.resources_only_of_peers() {
        left.sweep_resource(
            context,
            &found.group,
            &found.version,
            &found.discovery,
            namespace,
        )
        .await;
    }
    left
}

fn offers(resource: &Value, verb: &str) -> bool {
    resource["verbs"]
        .items()
        .iter()
        .any(|offered| *offered == verb)
}

/// Deletes the objects of one resource, and returns how many are still there.
async fn delete_objects(
    context: &Context,
    group: &str,
    version: &str,
    resource: &str,
    namespace: &str,
) -> Result<usize> {
    let aggregator = &context.settings.aggregator;
    let user = context.client.user();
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
        return Ok(0);
    }
    let left = aggregator.send(user, &list, &[]).await?;
    Ok(left["items"].items().len())
}
