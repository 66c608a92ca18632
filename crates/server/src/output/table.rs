//! Converts objects to the Tables that `kubectl get` prints. The columns and cells come from each
//! kind's `Strategy`.

use skeg_kinds::{Column, Row, Strategy};
use skeg_object::{Status, Time, Value, json, value};
use skeg_release::Release;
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

/// A kind's columns, and the release that decides which of them are shown.
pub(super) struct TableLayout {
    columns: Vec<Column>,
    release: Release,
}

impl TableLayout {
    pub(super) fn new(strategy: &dyn Strategy, release: Release) -> Self {
        Self {
            columns: strategy.columns(),
            release,
        }
    }

    fn definitions(&self) -> Value {
        let shown = self
            .columns
            .iter()
            .filter(|column| column.is_in(self.release));
        shown.map(Column::to_value).collect()
    }

    /// An object's row, with a cell for each column that is shown.
    pub(super) fn row(&self, strategy: &dyn Strategy, object: &Value, now: Time) -> Row {
        let mut row = strategy.row(object, now);
        row.narrow_to(&self.columns, self.release);
        row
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
        let layout = TableLayout::new(strategy, self.resource.rules()?.release);
        out.extend(table_opening(
            api_version,
            &metadata,
            with_columns.then_some(&layout),
        ));
        let row = layout.row(
            strategy,
            &tree,
            Time::now().plus_seconds(self.seconds_ahead),
        );
        self.write_row(api_version, schema, row, tree, out);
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
        row: Row,
        object: Value,
        out: &mut Vec<u8>,
    ) {
        let Row { cells, conditions } = row;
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

/// Returns the JSON of a Table up to its first row. Without `layout`, it has no column definitions.
pub(super) fn table_opening(
    api_version: &str,
    metadata: &Value,
    layout: Option<&TableLayout>,
) -> Vec<u8> {
    let mut out = list::opening(api_version, "Table");
    meta::ListMeta::schema().write_json(metadata, &mut out);
    out.extend_from_slice(br#","columnDefinitions":"#);
    let columns = layout.map(TableLayout::definitions);
    json::write(&columns.into(), &mut out);
    out.extend_from_slice(br#","rows":["#);
    out
}
