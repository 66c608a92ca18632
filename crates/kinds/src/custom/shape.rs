//! Translates a CRD's OpenAPI schema into the [`Shape`] that CEL sees: each value's type, and the
//! size bounds from which a rule's cost is estimated. Upstream's counterpart is `SchemaDeclType`.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_cel::{Form, Identity, Shape};
use skeg_object::{Str, Value};

/// The largest request. Upstream assumes that a value without a size limit fills one.
pub(super) const REQUEST_BYTES: u64 = 3 << 20;
/// The largest content of a string or list, without its quotes or brackets.
pub(super) const CONTENT_BYTES: u64 = REQUEST_BYTES - 2;

#[derive(Clone)]
pub(super) struct Measured {
    pub shape: Arc<Shape>,
    /// The length of the shortest JSON that such a value can have.
    pub min_bytes: u64,
}

fn measured(form: Form, max_size: u64, min_bytes: u64) -> Measured {
    Measured {
        shape: Shape::new(form, max_size),
        min_bytes,
    }
}

pub(super) fn bound(schema: &Value, keyword: &str) -> Option<u64> {
    schema[keyword]
        .as_int()
        .map(|bound| bound.try_into().unwrap_or(0))
}

fn is_true(schema: &Value, keyword: &str) -> bool {
    schema[keyword].as_bool() == Some(true)
}

/// Measures a schema whose children are already measured. `element` is for the items of a list or
/// the values of a map, and `name_bytes` is the size of a resource's longest name.
pub(super) fn measure(
    schema: &Value,
    is_root: bool,
    name_bytes: u64,
    element: Option<Measured>,
    fields: Vec<(&str, Measured)>,
) -> Measured {
    let max_length = bound(schema, "maxLength");
    let text_bytes = max_length.map(|max_length| max_length.saturating_mul(4));
    match (schema["type"].text(), element) {
        _ if is_true(schema, "x-kubernetes-int-or-string") => {
            measured(Form::Any, text_bytes.unwrap_or(CONTENT_BYTES), 1)
        }
        ("array", Some(item)) => {
            let most = bound(schema, "maxItems").unwrap_or(CONTENT_BYTES / (item.min_bytes + 1));
            measured(Form::List(item.shape, identity(schema)), most, 2)
        }
        ("object", Some(value)) => {
            let most =
                bound(schema, "maxProperties").unwrap_or(CONTENT_BYTES / (value.min_bytes + 6));
            measured(Form::Map(value.shape), most, 2)
        }
        ("object", None) => object(
            schema,
            is_root || is_true(schema, "x-kubernetes-embedded-resource"),
            name_bytes,
            fields,
        ),
        ("string", _) => match schema["format"].text() {
            "byte" => measured(Form::Bytes, max_length.unwrap_or(CONTENT_BYTES), 2),
            "duration" => measured(Form::Duration, 32, 3),
            "date" => measured(Form::Date, 12, 12),
            "date-time" => measured(Form::DateTime, 32, 21),
            _ => {
                let longest_choice = schema["enum"]
                    .items()
                    .iter()
                    .map(|choice| choice.text().len() as u64)
                    .max();
                measured(
                    Form::String,
                    text_bytes.or(longest_choice).unwrap_or(CONTENT_BYTES),
                    2,
                )
            }
        },
        ("boolean", _) => measured(Form::Bool, 0, 4),
        ("integer", _) => measured(Form::Int, 0, 1),
        ("number", _) => measured(Form::Double, 0, 1),
        _ => measured(Form::Hidden, 0, 1),
    }
}

fn identity(list: &Value) -> Identity {
    match list["x-kubernetes-list-type"].text() {
        "set" => Identity::Value,
        "map" => Identity::Keys(
            list["x-kubernetes-list-map-keys"]
                .items()
                .iter()
                .map(|key| key.text().into())
                .collect(),
        ),
        _ => Identity::Position,
    }
}

fn object(
    schema: &Value,
    is_resource: bool,
    name_bytes: u64,
    fields: Vec<(&str, Measured)>,
) -> Measured {
    let mut fields: BTreeMap<_, _> = fields.into_iter().collect();
    if is_resource && !declares_resource_fields(schema) {
        let text = measured(Form::String, CONTENT_BYTES, 2);
        let names = ["name", "generateName"].map(|key| {
            let declared = &schema["properties"]["metadata"]["properties"][key];
            let own_limit = bound(declared, "maxLength").filter(|_| name_bytes < CONTENT_BYTES);
            let own_limit = own_limit.map_or(u64::MAX, |length| length.saturating_mul(4));
            (key, measured(Form::String, name_bytes.min(own_limit), 2))
        });
        let metadata = object(&Value::Null, false, name_bytes, names.into());
        fields.extend([
            ("apiVersion", text.clone()),
            ("kind", text),
            ("metadata", metadata),
        ]);
    }
    let required = schema["required"]
        .items()
        .iter()
        .map(Value::text)
        .filter_map(|name| {
            let field = fields
                .get(name)
                .filter(|_| schema["properties"][name]["default"].is_null())?;
            field
                .shape
                .ty()
                .map(|_| (name, name.len() as u64 + field.min_bytes + 4))
        });
    let min_bytes = 2 + required.collect::<BTreeMap<_, _>>().values().sum::<u64>();
    measured(
        Form::Object(
            fields
                .into_iter()
                .map(|(name, field)| (Str::from(name), field.shape))
                .collect(),
        ),
        0,
        min_bytes,
    )
}

/// Whether a resource's schema declares all the fields that rules can always see. If it lacks one,
/// its own declarations of the others are ignored too.
fn declares_resource_fields(schema: &Value) -> bool {
    let own = &schema["properties"];
    let metadata = &schema["properties"]["metadata"]["properties"];
    [
        &own["apiVersion"],
        &own["kind"],
        &metadata["name"],
        &metadata["generateName"],
    ]
    .iter()
    .all(|field| field["type"] == "string")
}
