//! Who a request is from, and whom they may act as.

use std::sync::Arc;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use http::request::Parts;
use skeg_auth::{Impersonation, Peer};
use skeg_object::{Status, User};

use crate::{Result, Server};

impl Server {
    pub(crate) async fn identify(&self, peer: &Peer, head: &Parts) -> Result<Arc<User>> {
        let headers = &head.headers;
        let authorization = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        let user = self.config.authenticator.authenticate(peer, authorization).await.map_err(|why| {
            tracing::debug!(%why, "refused a credential");
            Status::unauthorized()
        })?;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let Some(impersonation) = Impersonation::from_headers(headers)? else { return Ok(user) };
        for question in impersonation.questions().collect::<Vec<_>>() {
            self.registry().authorize(&user, &question).await?;
        }
        Ok(Arc::new(impersonation.into_user()))
    }
}
