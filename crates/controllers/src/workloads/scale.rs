//! Reads and writes the `scale` subresource of a workload of any kind, for the autoscaler and the
//! disruption controller.

use skeg_client::{Client, Key, Operation, Resource, Result};
use skeg_object::{Status, Value, split_api_version};

use crate::Context;

/// A workload whose `scale` subresource has been found.
pub(super) struct Scalable<'a> {
    client: &'a Client,
    resource: Resource,
    key: Key,
}

impl<'a> Scalable<'a> {
    /// Looks the kind up in discovery, first among the aggregated APIs.
    async fn find(context: &'a Context, api_version: &str, kind: &str, key: Key) -> Result<Self> {
        let group = split_api_version(api_version).0;
        let apis = [
            (&context.settings.aggregated, &context.aggregated_client),
            (&context.connection, &context.client),
        ];
        for (connection, client) in apis {
            let mut served = connection
                .served()
                .await?
                .into_iter()
                .map(|served| served.resource);
            if let Some(resource) =
                served.find(|resource| resource.group() == group && resource.kind == kind)
            {
                return Ok(Self {
                    client,
                    resource,
                    key,
                });
            }
        }
        Err(Status::bad_request(format_args!(
            "no matches for kind {kind:?} in group {group:?}"
        )))
    }

    pub(super) async fn set(&self, scale: Value) -> Result<()> {
        self.client
            .submit(&self.resource, &self.key, "scale", Operation::Update(scale))
            .await
    }
}

/// Finds a workload, and reads its `Scale`.
pub(super) async fn get<'a>(
    context: &'a Context,
    api_version: &str,
    kind: &str,
    key: &Key,
) -> Result<(Scalable<'a>, Value)> {
    let workload = Scalable::find(context, api_version, kind, key.clone()).await?;
    let scale = workload
        .client
        .send(&workload.resource, key, "scale", Operation::Get)
        .await?;
    Ok((workload, scale))
}
