//! The authentication and impersonation steps of the handler chain, which call `skeg-authn`.

use std::sync::Arc;

use http::request::Parts;
use skeg_audit::Level;
use skeg_authn::{Impersonated, Impersonation, Peer};
use skeg_object::{Access, Status, User};
use skeg_registry::trace;

use crate::{Result, Server};

impl Server {
    /// Returns the user who sent a request. The reason for a 401 is logged, but not told to the
    /// client.
    pub(crate) async fn authenticate(&self, peer: &Peer, head: &Parts) -> Result<Arc<User>> {
        self.config
            .authenticator
            .authenticate(peer, head)
            .await
            .map_err(|why| {
                tracing::debug!(%why, "refused a credential");
                Status::unauthorized()
            })
    }

    /// Applies the `Impersonate-*` headers, if `sender` may make the request `access` with them.
    /// Returns the user as whom the rest of the request runs.
    pub(crate) async fn impersonate(
        &self,
        sender: Arc<User>,
        head: &Parts,
        access: &Access<'_>,
    ) -> Result<Arc<User>> {
        let registry = self.registry();
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()));
        let Some(impersonation) = Impersonation::from_headers(headers, registry.release())? else {
            return Ok(sender);
        };
        // The future is boxed because it is large, and every request would carry its size.
        let Impersonated { user, constraint } =
            Box::pin(impersonation.authorize(registry, &sender, access)).await?;
        trace::audit(Level::Metadata, |event| {
            event.impersonated = Some(user.to_value());
            event.impersonation_constraint = constraint;
        });
        Ok(Arc::new(user))
    }
}
