//! Encodes responses in the format and conversion that the client negotiated.
//!
//! This file writes single objects and errors. The submodules write lists, Tables and watch
//! streams. YAML and indented JSON are always converted from compact JSON as a last step.

mod layout;
mod list;
mod shared_chunks;
mod table;
mod watch;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderValue;
use http::header::{ACCEPT, RETRY_AFTER, USER_AGENT};
use skeg_object::{Status, Value, json, value};
use skeg_registry::trace::{self, Phase};
use skeg_registry::{Call, Object, Reply, Resource};
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::{Schema, builtin, protobuf, yaml};

pub(crate) use self::shared_chunks::ChunkSharing;
use self::table::Include;
use crate::Result;
use crate::negotiation::{Conversion, Format, negotiate, not_acceptable};
use crate::request::Request;
use crate::response::{self, Response};

/// The negotiated encoding for the objects of one request.
pub(crate) struct Output {
    format: Format,
    conversion: Conversion,
    include: Include,
    resource: Arc<Resource>,
    /// How far the cluster's clock has been moved, for the ages in a Table.
    seconds_ahead: i64,
}

impl Output {
    /// Chooses the encoding from the `Accept` header. As in upstream, there is no protobuf for
    /// Tables or custom resources, and no YAML for watches.
    pub(crate) fn negotiate(request: &Request<'_>, call: &Call<'_>) -> Result<Self> {
        let verb = call.access().verb;
        // What is only posted, such as a review or an eviction, has no columns.
        let is_stored = !call.resource().storage_api_version.is_empty();
        let has_table = verb != "create" || (is_stored && call.subresource().is_empty());
        let (format, conversion) =
            negotiate(request.header(ACCEPT), |format, conversion| {
                match (format, conversion) {
                    (_, Conversion::AggregatedDiscovery)
                    | (Format::Protobuf, Conversion::Table(_)) => false,
                    (_, Conversion::Table(_)) if !has_table => false,
                    (Format::Protobuf, Conversion::Unconverted) => !call.is_custom(),
                    (Format::Yaml, _) => verb != "watch",
                    _ => true,
                }
            })?;
        let is_list = matches!(verb, "list" | "deletecollection");
        let include = match conversion {
            Conversion::Metadata(_) if is_list => {
                return Err(not_acceptable(
                    "you requested PartialObjectMetadata, but the requested object is a list",
                ));
            }
            Conversion::MetadataList(_) if !is_list => {
                return Err(not_acceptable(
                    "you requested PartialObjectMetadataList, but the requested object is not a \
                     list",
                ));
            }
            Conversion::Table(_) => Include::asked_by(request)?,
            _ => Include::Nothing,
        };
        Ok(Self {
            format,
            conversion,
            include,
            seconds_ahead: call.registry().seconds_ahead(),
            resource: call.resource().clone(),
        })
    }

    /// Responds with the single object that a call returned.
    pub(crate) fn reply(&self, request: &Request<'_>, reply: &Reply) -> Result<Response> {
        trace::replied(reply);
        let since = Instant::now();
        let mut body = Vec::with_capacity(reply.object.size());
        match reply.schema {
            None => self.write_stored(&reply.object, true, &mut body)?,
            Some(schema) => {
                let tree = reply.object.tree()?;
                let conversion = if tree.kind() == "Status" {
                    Conversion::Unconverted
                } else {
                    self.conversion
                };
                self.write_converted(conversion, schema, tree, true, &mut body)?;
            }
        }
        let response = finish(request, reply.code, self.format, body)?;
        trace::spent(Phase::Encoding, since);
        Ok(response)
    }

    /// Appends a stored object of the resource's own kind: as protobuf if that was negotiated, and
    /// otherwise as JSON. The stored bytes are copied unless a conversion is needed.
    fn write_stored(&self, object: &Object, with_columns: bool, out: &mut Vec<u8>) -> Result<()> {
        let resource = &self.resource;
        match (self.conversion, self.format) {
            (Conversion::Unconverted, Format::Protobuf) => {
                let message = object.protobuf(resource.rules()?.schema)?;
                protobuf::write_envelope(
                    &resource.api_version,
                    &resource.kind,
                    &message.bytes(),
                    out,
                );
            }
            (Conversion::Unconverted, _) => object.write_json(out),
            (conversion, _) => self.write_converted(
                conversion,
                resource.rules()?.schema,
                object.tree()?,
                with_columns,
                out,
            )?,
        }
        Ok(())
    }

    /// Appends a parsed object, converted to a Table or to metadata if `conversion` says so.
    fn write_converted(
        &self,
        conversion: Conversion,
        schema: &Schema,
        tree: Value,
        with_columns: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match conversion {
            Conversion::Table(api_version) => {
                self.write_table_of_one(api_version, schema, tree, with_columns, out)?
            }
            Conversion::Metadata(api_version) => {
                let schema = meta::PartialObjectMetadata::schema();
                write_tree(self.format, schema, &metadata_of(tree, api_version), out);
            }
            _ => write_tree(self.format, schema, &tree, out),
        }
        Ok(())
    }
}

/// Converts an object to a PartialObjectMetadata, without the annotations that only stand in for
/// fields of its kind.
fn metadata_of(mut object: Value, api_version: &str) -> Value {
    let hidden = skeg_kinds::strategy(object.api_version(), object.kind())
        .traits()
        .field_annotations;
    if let Some(Value::Map(annotations)) = object.entry("metadata").get_mut("annotations") {
        annotations.retain(|key, _| !hidden.contains(&key));
        if annotations.is_empty() {
            object.entry("metadata").remove("annotations");
        }
    }
    value!({
        "apiVersion": api_version,
        "kind": "PartialObjectMetadata",
        "metadata": (object.remove("metadata")),
    })
}

/// Looks up the schema of a built-in list kind, which has no typed view to provide it.
pub(crate) fn schema_of(list: &Value) -> Result<&'static Schema> {
    builtin::by_kind(list.api_version(), list.kind())
        .ok_or_else(|| Status::internal("unknown kind"))
}

/// Appends an object as protobuf, or as JSON for both JSON and YAML responses.
fn write_tree(format: Format, schema: &Schema, tree: &Value, out: &mut Vec<u8>) {
    match format {
        Format::Protobuf => out.extend(protobuf::encode(schema, tree)),
        Format::Json | Format::Yaml => schema.write_json(tree, out),
    }
}

/// Responds with an object of a built-in kind that is not stored, such as a discovery document.
pub(crate) fn respond_with_object(
    request: &Request<'_>,
    code: u16,
    format: Format,
    schema: &Schema,
    mut tree: Value,
) -> Result<Response> {
    schema.conform(&mut tree).map_err(Status::internal)?;
    let mut body = Vec::new();
    write_tree(format, schema, &tree, &mut body);
    finish(request, code, format, body)
}

/// Responds with an error as a Status object, with `Retry-After` if the error sets a delay.
pub(crate) fn failure(request: &Request<'_>, error: &Status) -> Response {
    trace::failed(error);
    let is_unconverted = |_, conversion| conversion == Conversion::Unconverted;
    let format = match negotiate(request.header(ACCEPT), is_unconverted) {
        Ok((format, _)) => format,
        Err(_) => Format::Json,
    };
    let mut response = respond_with_object(
        request,
        error.code,
        format,
        meta::Status::schema(),
        error.to_value(),
    )
    .unwrap_or_else(|_| response::text(request, error.code, error.message.clone()));
    if let Some(details) = &error.details
        && details.retry_after_seconds > 0
    {
        let seconds = HeaderValue::from(details.retry_after_seconds);
        response.headers_mut().insert(RETRY_AFTER, seconds);
    }
    // This is for the observer, and is not sent.
    response.extensions_mut().insert(error.clone());
    response
}

/// Builds a response from an encoded `body`, which is protobuf if `format` is, and otherwise JSON.
pub(crate) fn finish(
    request: &Request<'_>,
    code: u16,
    format: Format,
    body: Vec<u8>,
) -> Result<Response> {
    let body = render(format, is_pretty(request), body)?;
    Ok(response::buffered(request, code, format.media_type(), body))
}

/// Converts compact JSON to its final form. Protobuf passes through unchanged.
fn render(format: Format, is_pretty: bool, mut body: Vec<u8>) -> Result<Vec<u8>> {
    match format {
        Format::Json if is_pretty => body = indent(&body).map_err(Status::internal)?,
        Format::Json => body.push(b'\n'),
        Format::Yaml => body = yaml::to_vec(&json::parse_trusted(&body).map_err(Status::internal)?),
        Format::Protobuf => {}
    }
    Ok(body)
}

/// Whether to indent JSON. The `pretty` parameter decides; without it, curl, Wget and browsers get
/// indented JSON, as in upstream.
fn is_pretty(request: &Request<'_>) -> bool {
    match request.query.get("pretty") {
        None | Some("") => ["curl", "Wget", "Mozilla"]
            .iter()
            .any(|agent| request.header(USER_AGENT).starts_with(agent)),
        Some(given) => skeg_object::formats::parse_bool(given) == Some(true),
    }
}

fn indent(compact: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut reader = serde_json::Deserializer::from_slice(compact);
    let mut indented = Vec::new();
    reader.disable_recursion_limit();
    serde_transcode::transcode(
        &mut reader,
        &mut serde_json::Serializer::pretty(&mut indented),
    )?;
    Ok(indented)
}
