//! The `/snapshot` endpoint, from which `skeg snapshot save` downloads a backup of the store.

use skeg_object::{Status, User};
use skeg_registry::SERVER_STATE;

use crate::response::{self, Response};
use crate::{Result, Server};

/// Streams a backup of the store to a user who may do everything.
pub(crate) async fn stream(server: &Server, user: &User) -> Result<Response> {
    server.require_administrator(user).await?;
    let pieces = server
        .registry()
        .store()
        .backup(&SERVER_STATE, Some(server.config.release_record.clone()))
        .map_err(Status::internal)?;
    Ok(response::streamed(
        200,
        "application/octet-stream",
        futures_util::stream::iter(pieces),
    ))
}
