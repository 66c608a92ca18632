//! The routes under `/skeg/v1`, with which tests control a throwaway cluster. This module guards
//! them, and the `cluster` crate does the work.

use futures_util::future::BoxFuture;
use http::Method;
use skeg_object::{Status, User, Value, json};

use crate::input::RequestBody;
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server};

pub(crate) const PREFIX: &str = "/skeg/v1/";

/// Performs the requests of the control API.
pub trait Control: Send + Sync {
    /// `path` is what follows `/skeg/v1/`, and `body` is null if there is none.
    fn perform<'a>(
        &'a self,
        method: &'a Method,
        path: &'a str,
        body: Value,
    ) -> BoxFuture<'a, Result<Value>>;
}

impl Server {
    pub(crate) async fn serve_control(
        &self,
        user: &User,
        path: &str,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        self.require_administrator(user).await?;
        let Some(control) = &self.config.control else {
            let why = "only a throwaway cluster has checkpoints, forks, faults and a movable clock: \
                       start one with skeg run, without --data-dir or --etcd-servers";
            return Err(Status::new(404, "NotFound", why));
        };
        let body = match &payload.bytes().await?[..] {
            [] => Value::Null,
            bytes => json::parse(bytes).map_err(Status::bad_request)?,
        };
        let answer = control.perform(&request.head.method, path, body).await?;
        Ok(response::buffered(
            request,
            200,
            "application/json",
            json::to_vec(&answer),
        ))
    }
}
