//! Tables, which `kubectl get` prints.

use skeg_kinds::{Column, Row, Strategy};
use skeg_object::{Status, Time, Value, json, value};
use skeg_schema::Schema;
use skeg_schema::api::meta::v1 as meta;

use super::{Output, list, metadata_of};
use crate::Result;
use crate::handler::Request;

/// How much of its object each row carries.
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
            other => {
                Err(Status::bad_request(format_args!("includeObject must be None, Metadata or Object, not {other:?}")))
            }
        }
    }
}

impl Output {
    pub(super) fn write_table_of_one(
        &self,
        api_version: &str,
        schema: &Schema,
        tree: Value,
        with_columns: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut metadata = value!({"resourceVersion": (tree.resource_version())});
        meta::ListMeta::schema().conform(&mut metadata).map_err(Status::internal)?;
        self.write_table(api_version, &metadata, schema, [Ok(tree)].into_iter(), with_columns, out)
    }

    /// Appends a table as JSON. The objects have `schema`, and only one of them is a tree at a time.
    pub(super) fn write_table(
        &self,
        api_version: &str,
        metadata: &Value,
        schema: &Schema,
        objects: impl Iterator<Item = Result<Value>>,
        with_columns: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (mut objects, now) = (objects.peekable(), Time::now());
        let strategy: &dyn Strategy = match objects.peek() {
            Some(Ok(first)) if first.kind() != self.resource.kind => {
                skeg_kinds::strategy(first.api_version(), first.kind())
            }
            _ => self.resource.rules()?.strategy,
        };
        out.extend(list::opening(api_version, "Table"));
        meta::ListMeta::schema().write_json(metadata, out);
        out.extend_from_slice(br#","columnDefinitions":"#);
        json::write(
            &with_columns.then(|| strategy.columns().iter().map(Column::to_value).collect::<Value>()).into(),
            out,
        );
        out.extend_from_slice(br#","rows":["#);
        for (index, object) in objects.enumerate() {
            let object = object?;
            let Row { cells, conditions } = strategy.row(&object, now);
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(br#"{"cells":"#);
            json::write(&Value::List(cells), out);
            if !conditions.is_empty() {
                out.extend_from_slice(br#","conditions":"#);
                json::write(&Value::List(conditions), out);
            }
            out.extend_from_slice(br#","object":"#);
            match self.include {
                Include::Nothing => out.extend_from_slice(b"null"),
                Include::Metadata => {
                    meta::PartialObjectMetadata::schema().write_json(&metadata_of(object, api_version), out)
                }
                Include::Object => schema.write_json(&object, out),
            }
            out.push(b'}');
        }
        out.extend_from_slice(b"]}");
        Ok(())
    }
}
