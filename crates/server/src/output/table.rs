//! Converts objects to the Tables that `kubectl get` prints. The columns and cells come from each
//! kind's `Strategy`.

use skeg_kinds::{Column, Row, Strategy};
use skeg_object::{Status, Time, Value, json, value};
use skeg_schema::Schema;
use skeg_schema::api::meta::v1 as meta;

use super::{Output, list, metadata_of};
use crate::Result;
use crate::request::Request;

/// How much of its object each row includes, as the `includeObject` parameter selects.
#[derive(Clone, Copy)]
pub(super) enum Include {
    Nothing,
    Metadata,
    Object,
}

impl Include {
    pub(super) fn asked_by(request: &Request<'_>) -> Result<Self> {
        match request.query.get("includeObject").unwrap_or_default() {
            "" | "Metadata" => Ok(Self::Metadata),
            "None" => Ok(Self::Nothing),
            "Object" => Ok(Self::Object),
            other => Err(Status::bad_request(format_args!(
                "includeObject must be None, Metadata or Object, not {other:?}"
            ))),
        }
    }
}

impl Output {
    /// Appends a Table with one row, for a single object or a watch event.
    pub(super) fn write_table_of_one(
        &self,
        api_version: &str,
        schema: &Schema,
        tree: Value,
        with_columns: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut metadata = value!({"resourceVersion": (tree.resource_version())});
        meta::ListMeta::schema()
            .conform(&mut metadata)
            .map_err(Status::internal)?;
        let strategy = self.strategy_for(&tree)?;
        out.extend(table_opening(
            api_version,
            &metadata,
            with_columns.then_some(strategy),
        ));
        self.write_row(api_version, schema, strategy, tree, Time::now(), out);
        out.extend_from_slice(b"]}");
        Ok(())
    }

    /// Returns the strategy that defines an object's columns. A subresource may return an object of
    /// another kind, such as a Scale.
    fn strategy_for(&self, object: &Value) -> Result<&dyn Strategy> {
        if object.kind() != self.resource.kind {
            return Ok(skeg_kinds::strategy(object.api_version(), object.kind()));
        }
        Ok(self.resource.rules()?.strategy)
    }

    /// Appends one row as JSON.
    pub(super) fn write_row(
        &self,
        api_version: &str,
        schema: &Schema,
        strategy: &dyn Strategy,
        object: Value,
        now: Time,
        out: &mut Vec<u8>,
    ) {
        let Row { cells, conditions } = strategy.row(&object, now);
        out.extend_from_slice(br#"{"cells":"#);
        json::write(&Value::List(cells), out);
        if !conditions.is_empty() {
            out.extend_from_slice(br#","conditions":"#);
            json::write(&Value::List(conditions), out);
        }
        out.extend_from_slice(br#","object":"#);
        match self.include {
            Include::Nothing => out.extend_from_slice(b"null"),
            Include::Metadata => meta::PartialObjectMetadata::schema()
                .write_json(&metadata_of(object, api_version), out),
            Include::Object => schema.write_json(&object, out),
        }
        out.push(b'}');
    }
}

/// Returns the JSON of a Table up to its first row. Without `columns_of`, it has no column
/// definitions.
pub(super) fn table_opening(
    api_version: &str,
    metadata: &Value,
    columns_of: Option<&dyn Strategy>,
) -> Vec<u8> {
    let mut out = list::opening(api_version, "Table");
    meta::ListMeta::schema().write_json(metadata, &mut out);
    out.extend_from_slice(br#","columnDefinitions":"#);
    let columns = columns_of.map(|strategy| {
        strategy
            .columns()
            .iter()
            .map(Column::to_value)
            .collect::<Value>()
    });
    json::write(&columns.into(), &mut out);
    out.extend_from_slice(br#","rows":["#);
    out
}
