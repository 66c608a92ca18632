//! The authentication and impersonation steps of the handler chain, which call `skeg-authn`.

use std::sync::Arc;

use http::request::Parts;
use skeg_audit::Level;
use skeg_authn::{Impersonation, Peer};
use skeg_object::{Status, User};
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

    /// Applies the `Impersonate-*` headers, if `user` is authorized for each of them. Returns the
    /// user as whom the rest of the request runs.
    pub(crate) async fn impersonate(&self, user: Arc<User>, head: &Parts) -> Result<Arc<User>> {
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()));
        let Some(impersonation) = Impersonation::from_headers(headers)? else {
            return Ok(user);
        };
        for permission in impersonation.required_permissions().collect::<Vec<_>>() {
            self.registry().authorize(&user, &permission).await?;
        }
        let impersonated = impersonation.into_user();
        trace::audit(Level::Metadata, |event| {
            event.impersonated = Some(impersonated.to_value())
        });
        Ok(Arc::new(impersonated))
    }
}
