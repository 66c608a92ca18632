//! The size of a workload of any kind.

use skeg_client::{Key, Operation, Resource, Result};
use skeg_object::{Status, Value, split_api_version};

use crate::Context;

/// A workload's resource, and its `scale` subresource.
pub(super) async fn get(context: &Context, api_version: &str, kind: &str, key: &Key) -> Result<(Resource, Value)> {
    let group = split_api_version(api_version).0;
    let mut served = context.connection.served().await?.into_iter().map(|served| served.resource);
    let Some(resource) = served.find(|resource| resource.group() == group && resource.kind == kind) else {
        return Err(Status::bad_request(format_args!("no matches for kind {kind:?} in group {group:?}")));
    };
    let scale = context.client.send(&resource, key, "scale", Operation::Get).await?;
    Ok((resource, scale))
}
