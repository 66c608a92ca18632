//! Reads a request body and decodes it by its `Content-Type`, as an object, a patch or
//! DeleteOptions.

use std::fmt::Display;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use skeg_object::Status;
use skeg_object::json::{self, Document};
use skeg_registry::trace::{self, Phase};
use skeg_registry::{Call, DeleteOptions, PatchType};
use skeg_release::Minor;
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::{Schema, protobuf, yaml};

use crate::Result;
use crate::negotiation::{Format, MediaRange, listed};
use crate::request::Request;

/// The largest request body, as in upstream.
const MAX_BYTES: usize = 3 << 20;
/// How long the unread rest of a body is drained.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(500);

/// The patch types by media type. Strategic merge patch must stay last, as custom resources use all
/// but the last entry.
const PATCH_TYPES: [(&str, PatchType); 4] = [
    ("application/json-patch+json", PatchType::Json),
    ("application/merge-patch+json", PatchType::Merge),
    ("application/apply-patch+yaml", PatchType::Apply),
    (
        "application/strategic-merge-patch+json",
        PatchType::Strategic,
    ),
];

/// A request body, which is not read until the request has been authorized.
pub(crate) struct RequestBody {
    /// `None` once there is nothing left to read.
    body: Option<Incoming>,
}

impl RequestBody {
    pub(crate) fn new(body: Incoming) -> Self {
        Self {
            body: (!body.is_end_stream()).then_some(body),
        }
    }

    /// Takes the unread body, for a proxy to stream it on.
    pub(crate) fn take(&mut self) -> Option<Incoming> {
        self.body.take()
    }

    /// Reads the whole body, up to the size limit.
    pub(crate) async fn bytes(&mut self) -> Result<Bytes> {
        let Some(body) = &mut self.body else {
            return Ok(Bytes::new());
        };
        let since = Instant::now();
        let collected = Limited::new(body, MAX_BYTES)
            .collect()
            .await
            .map_err(|error| {
                if error.is::<LengthLimitError>() {
                    Status::too_large(format_args!("limit is {MAX_BYTES}"))
                } else {
                    Status::bad_request(format_args!("the body could not be read: {error}"))
                }
            })?;
        self.body = None;
        trace::spent(Phase::Receiving, since);
        Ok(collected.to_bytes())
    }

    /// Drains an unread body for a short time. A client that is cut off while it is still sending
    /// would never see the error response.
    pub(crate) async fn discard(self) {
        if let Some(mut body) = self.body {
            let drain = async { while let Some(Ok(_)) = body.frame().await {} };
            tokio::time::timeout(DISCARD_TIMEOUT, drain)
                .await
                .unwrap_or_default();
        }
    }

    /// Decodes the object of a create or an update.
    pub(crate) async fn object(
        &mut self,
        request: &Request<'_>,
        call: &Call<'_>,
    ) -> Result<Document> {
        let format = format_of(request, !call.is_custom())?;
        let parsed = parse(format, call.schema()?, &self.bytes().await?);
        let (_, kind) = call.kind();
        parsed.map_err(|error| {
            with_prefix(
                format_args!("the object provided is unrecognized (must be of type {kind})"),
                error,
            )
        })
    }

    /// Decodes a patch, and returns it with its type.
    pub(crate) async fn patch(
        &mut self,
        request: &Request<'_>,
        call: &Call<'_>,
    ) -> Result<(PatchType, Document)> {
        // Custom resources do not support strategic merge patch.
        let supported = if call.resource().is_custom() {
            &PATCH_TYPES[..PATCH_TYPES.len() - 1]
        } else {
            &PATCH_TYPES[..]
        };
        let given = MediaRange::parse(request.header(CONTENT_TYPE)).media_type;
        let Some(&(_, patch_type)) = supported.iter().find(|(name, _)| *name == given) else {
            let names: Vec<_> = supported.iter().map(|(name, _)| *name).collect();
            return Err(unsupported(names.join(", ")));
        };
        let format = match patch_type {
            PatchType::Apply => Format::Yaml,
            _ => Format::Json,
        };
        let bytes = self.bytes().await?;
        // These are upstream's words, which changed in 1.37.
        let prefix = match (patch_type, call.release().is_at_least(Minor::V1_37)) {
            (PatchType::Apply, false) => "error decoding YAML",
            (PatchType::Apply, true) if !bytes.starts_with(b"{") => "error encoding patch",
            (PatchType::Apply, true) | (_, false) => "error decoding patch",
            (_, true) => "invalid JSON patch",
        };
        let parsed = parse(format, call.schema()?, &bytes);
        let patch = parsed.map_err(|error| with_prefix(prefix, error))?;
        Ok((patch_type, patch))
    }

    /// Decodes DeleteOptions from the body or, if the body is empty, from the query string.
    pub(crate) async fn delete_options(&mut self, request: &Request<'_>) -> Result<DeleteOptions> {
        let body = self.bytes().await?;
        let schema = meta::DeleteOptions::schema();
        if body.is_empty() {
            return request.query.delete_options();
        }
        let mut options = parse(format_of(request, true)?, schema, &body)?.value;
        if !matches!(options.kind(), "" | "DeleteOptions") {
            return Err(Status::bad_request(format_args!(
                "a delete takes DeleteOptions, not {}",
                options["kind"]
            )));
        }
        schema.conform(&mut options).map_err(Status::bad_request)?;
        trace::audit_request_body(&options);
        Ok(DeleteOptions::from_value(&options))
    }
}

/// Returns the format that `Content-Type` names. Without that header, the format is JSON.
fn format_of(request: &Request<'_>, allows_protobuf: bool) -> Result<Format> {
    let supported = |format: &Format| allows_protobuf || *format != Format::Protobuf;
    match MediaRange::parse(request.header(CONTENT_TYPE)).media_type {
        "" => Ok(Format::Json),
        named => Format::named(named)
            .filter(supported)
            .ok_or_else(|| unsupported(listed(Format::ALL.into_iter().filter(supported)))),
    }
}

/// Prefixes an error's message with the words that upstream's message starts with.
fn with_prefix(prefix: impl Display, error: Status) -> Status {
    Status {
        message: format!("{prefix}: {}", error.message),
        ..error
    }
}

fn unsupported(supported: String) -> Status {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: \
         {supported}"
    );
    Status::new(415, "UnsupportedMediaType", message)
}

fn parse(format: Format, schema: &Schema, body: &Bytes) -> Result<Document> {
    let malformed = |name, why: &dyn Display| {
        Status::bad_request(format_args!("the body is not valid {name}: {why}"))
    };
    skeg_object::counters::PARSES.increment();
    match format {
        Format::Json => Ok(Document {
            syntax: json::Syntax::Json(body.clone()),
            ..json::parse_document(body).map_err(|why| malformed("JSON", &why))?
        }),
        Format::Yaml => yaml::parse_document(body).map_err(|why| malformed("YAML", &why)),
        Format::Protobuf => protobuf::decode(schema, body)
            .map(Document::from)
            .map_err(|why| malformed("protobuf", &why)),
    }
}
