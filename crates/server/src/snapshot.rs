//! `/snapshot`, which `skeg snapshot save` reads.

use skeg_object::{Access, Status, User};
use skeg_registry::{MASTER_LEASES, RANGES};

use crate::response::{self, Response};
use crate::{Result, Server};

pub(crate) async fn stream(server: &Server, user: &User) -> Result<Response> {
    // It holds every Secret, and a role for monitoring may well allow every path.
    let everything = Access {
        verb: "*",
        group: "*",
        resource: "*",
        ..Access::default()
    };
    server
        .registry()
        .authorize_request(user, &everything)
        .await?;
    // The servers make those two anew.
    let pieces = server
        .registry()
        .store()
        .backup(&[MASTER_LEASES, RANGES])
        .map_err(Status::internal)?;
    Ok(response::streamed(
        200,
        "application/octet-stream",
        futures_util::stream::iter(pieces),
    ))
}
