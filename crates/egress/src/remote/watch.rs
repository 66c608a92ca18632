//! Feeds an informer from another cluster, like client-go's `Reflector`: it lists, then watches
//! from the list's resourceVersion, and lists again after a 410 Gone.

use std::time::Duration;

use http_body_util::BodyExt;
use skeg_client::{Feed, Resource, Result};
use skeg_object::{Status, Value, json};
use skeg_registry::Object;
use skeg_schema::api::meta::v1::PartialObjectMetadata;
use skeg_schema::builtin;

use super::{LIMITS, Remote, escape, path_of};
use crate::{EgressError, JSON};

const WATCH_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const GONE: u16 = 410;

/// Keeps `feed` up to date with a resource, retrying after every error. It never returns.
pub(super) async fn list_and_watch(
    connect: impl Fn() -> Result<Remote>,
    resource: Resource,
    feed: Feed,
) {
    let reflector = Reflector {
        path: path_of(&resource, "", "", ""),
        resource,
        feed,
    };
    let mut version = String::new();
    let mut is_failing = false;
    loop {
        let outcome = match connect() {
            Ok(remote) if version.is_empty() => {
                reflector.list(&remote).await.map(|listed| version = listed)
            }
            Ok(remote) => {
                // The server ends each watch by itself. This timeout covers a connection that was
                // lost silently.
                let watch = reflector.watch(&remote, &mut version);
                tokio::time::timeout(WATCH_TIMEOUT + LIMITS.time, watch)
                    .await
                    .unwrap_or(Ok(()))
            }
            Err(error) => Err(error),
        };
        let was_failing = std::mem::replace(&mut is_failing, outcome.is_err());
        let Err(error) = outcome else { continue };
        if error.code == GONE {
            version.clear();
        } else if !was_failing {
            tracing::warn!(
                path = reflector.path,
                error = ?error.message,
                "cannot follow a resource, and will try again"
            );
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

struct Reflector {
    resource: Resource,
    path: String,
    feed: Feed,
}

impl Reflector {
    /// Replaces the informer's content with a new list, and returns the list's resourceVersion.
    async fn list(&self, remote: &Remote) -> Result<String> {
        let mut objects = Vec::new();
        let version = remote
            .list(&self.resource, "", |item| objects.push(self.encode(item)))
            .await?;
        self.feed.replace(objects);
        if version.is_empty() {
            return Err(Status::internal("a list has no resourceVersion"));
        }
        Ok(version)
    }

    /// Applies the events of one watch request, advancing `version` with each.
    async fn watch(&self, remote: &Remote, version: &mut String) -> Result<()> {
        let from = escape(version).to_string();
        let seconds = WATCH_TIMEOUT.as_secs();
        let path = format!(
            "{}?watch=1&allowWatchBookmarks=1&timeoutSeconds={seconds}&resourceVersion={from}",
            self.path
        );
        let (_link, response) = remote.open(&path, JSON).await?;
        if !response.status().is_success() {
            return Err(Status::new(
                response.status().as_u16(),
                "",
                format_args!("a watch got {}", response.status()),
            ));
        }
        let mut body = response.into_body();
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame
                .map_err(|error| EgressError::broken(&error))?
                .into_data()
                .unwrap_or_default();
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let event =
                        json::parse(&std::mem::take(&mut line)).map_err(Status::internal)?;
                    *version = self.apply(event)?;
                } else if line.len() > LIMITS.max_response_bytes {
                    return Err(EgressError::TooLarge(LIMITS.max_response_bytes).into());
                }
            }
        }
        // Pause, so that a server that ends every watch at once does not cause a busy loop.
        tokio::time::sleep(RETRY_DELAY).await;
        Ok(())
    }

    /// Applies one watch event to the informer, and returns its resourceVersion.
    fn apply(&self, mut event: Value) -> Result<String> {
        let object = event.entry("object").take();
        let version = object.resource_version().to_owned();
        match event["type"].text() {
            "BOOKMARK" => {}
            "ERROR" => {
                let status = skeg_schema::api::meta::v1::Status::of(&object);
                let code = status.code().opt().and_then(|code| code.try_into().ok());
                return Err(Status::new(
                    code.unwrap_or(500),
                    status.reason().get(),
                    status.message().get(),
                ));
            }
            kind => self.feed.apply(self.encode(object), kind != "DELETED"),
        }
        Ok(version)
    }

    /// Encodes an object for the informer. The schema is chosen by the resource; one that is not
    /// built in gets the schema of PartialObjectMetadata.
    fn encode(&self, object: Value) -> Object {
        let Resource {
            api_version, kind, ..
        } = &self.resource;
        Object::transient(
            builtin::by_kind(api_version, kind).unwrap_or_else(PartialObjectMetadata::schema),
            &object,
        )
    }
}
