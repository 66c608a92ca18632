//! Encodes the OpenAPI v2 document as the protobuf messages of Google's gnostic, which kubectl and
//! Helm ask for. The statics below map each JSON key to its protobuf tag.

use skeg_object::Value;

use crate::protobuf::wire::{put_bytes, put_float, put_int, put_message};
use crate::yaml;

/// How a JSON value becomes a protobuf field.
enum Form {
    /// A string, a boolean or an integer.
    Plain,
    /// A floating-point number.
    Double,
    /// Any value, as YAML text.
    Yaml,
    /// Each item of a list, under the same tag.
    Each(&'static Form),
    /// Each entry of a map, as a message of its name and its value.
    Named(&'static Form),
    /// A message whose only field is this value, under the given tag.
    Inside(u32, &'static Form),
    /// A message with a tag for each key, and perhaps one for all that start with `x-`.
    Message(&'static [(&'static str, u32, &'static Form)], Option<u32>),
    /// A form that is chosen by looking at the value.
    Depends(fn(&Value) -> &'static Form),
}

use Form::{Depends, Double, Each, Inside, Message, Named, Plain, Yaml};

static DOCUMENT: Form = Message(
    &[
        ("swagger", 1, &Plain),
        (
            "info",
            2,
            &Message(&[("title", 1, &Plain), ("version", 2, &Plain)], None),
        ),
        ("paths", 8, &Inside(2, &Named(&PATH))),
        ("definitions", 9, &SCHEMAS),
        (
            "security",
            12,
            &Each(&Inside(1, &Named(&Inside(1, &Each(&Plain))))),
        ),
        (
            "securityDefinitions",
            13,
            &Inside(1, &Named(&Inside(2, &API_KEY))),
        ),
    ],
    None,
);

static API_KEY: Form = Message(
    &[("type", 1, &Plain), ("name", 2, &Plain), ("in", 3, &Plain)],
    None,
);

static PATH: Form = Message(
    &[
        ("get", 2, &OPERATION),
        ("put", 3, &OPERATION),
        ("post", 4, &OPERATION),
        ("delete", 5, &OPERATION),
        ("options", 6, &OPERATION),
        ("head", 7, &OPERATION),
        ("patch", 8, &OPERATION),
        ("parameters", 9, &PARAMETERS),
    ],
    None,
);

static OPERATION: Form = Message(
    &[
        ("tags", 1, &Each(&Plain)),
        ("operationId", 5, &Plain),
        ("produces", 6, &Each(&Plain)),
        ("consumes", 7, &Each(&Plain)),
        ("parameters", 8, &PARAMETERS),
        ("responses", 9, &Inside(1, &Named(&Inside(1, &RESPONSE)))),
    ],
    Some(13),
);

static RESPONSE: Form = Message(
    &[
        ("description", 1, &Plain),
        ("schema", 2, &Inside(1, &SCHEMA)),
    ],
    None,
);

static PARAMETERS: Form = Each(&Inside(
    1,
    &Depends(|parameter| match parameter["in"].text() {
        "body" => &BODY_PARAMETER,
        "path" => &PATH_PARAMETER,
        _ => &QUERY_PARAMETER,
    }),
));

static BODY_PARAMETER: Form = Inside(
    1,
    &Message(
        &[
            ("name", 2, &Plain),
            ("in", 3, &Plain),
            ("required", 4, &Plain),
            ("schema", 5, &SCHEMA),
        ],
        None,
    ),
);

static PATH_PARAMETER: Form = Inside(
    2,
    &Inside(
        4,
        &Message(
            &[
                ("required", 1, &Plain),
                ("in", 2, &Plain),
                ("name", 4, &Plain),
                ("type", 5, &Plain),
            ],
            None,
        ),
    ),
);

static QUERY_PARAMETER: Form = Inside(
    2,
    &Inside(
        3,
        &Message(
            &[("in", 2, &Plain), ("name", 4, &Plain), ("type", 6, &Plain)],
            None,
        ),
    ),
);

static SCHEMAS: Form = Inside(1, &Named(&SCHEMA));

static ONE_SCHEMA: Form = Inside(1, &SCHEMA);

static SCHEMA: Form = Message(
    &[
        ("$ref", 1, &Plain),
        ("format", 2, &Plain),
        ("title", 3, &Plain),
        ("description", 4, &Plain),
        ("multipleOf", 6, &Double),
        ("maximum", 7, &Double),
        ("exclusiveMaximum", 8, &Plain),
        ("minimum", 9, &Double),
        ("exclusiveMinimum", 10, &Plain),
        ("maxLength", 11, &Plain),
        ("minLength", 12, &Plain),
        ("pattern", 13, &Plain),
        ("maxItems", 14, &Plain),
        ("minItems", 15, &Plain),
        ("maxProperties", 17, &Plain),
        ("minProperties", 18, &Plain),
        ("required", 19, &Each(&Plain)),
        ("enum", 20, &Each(&Yaml)),
        (
            "additionalProperties",
            21,
            &Depends(|value| {
                if value.as_bool().is_some() {
                    &Inside(2, &Plain)
                } else {
                    &ONE_SCHEMA
                }
            }),
        ),
        ("type", 22, &Inside(1, &Plain)),
        ("items", 23, &ONE_SCHEMA),
        ("properties", 25, &SCHEMAS),
    ],
    Some(31),
);

/// Encodes what [`v2`](super::v2) made, for the media type
/// `application/com.github.proto-openapi.spec.v2.v1.0+protobuf`.
pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    if let Message(keys, extensions) = &DOCUMENT {
        message(keys, *extensions, document, &mut out);
    }
    out
}

fn message(keys: &[(&str, u32, &Form)], extensions: Option<u32>, value: &Value, out: &mut Vec<u8>) {
    for (key, tag, form) in keys {
        if let Some(member) = value.get(key) {
            field(*tag, form, member, out);
        }
    }
    if let Some(tag) = extensions {
        for entry in value.entries().filter(|(key, _)| key.starts_with("x-")) {
            named(tag, &Yaml, entry, out);
        }
    }
}

fn named(tag: u32, form: &Form, (name, value): (&str, &Value), out: &mut Vec<u8>) {
    put_message(tag, out, |out| {
        put_bytes(1, name.as_bytes(), out);
        field(2, form, value, out);
    });
}

fn field(tag: u32, form: &Form, value: &Value, out: &mut Vec<u8>) {
    match (form, value) {
        (Plain, Value::Bool(flag)) => put_int(tag, (*flag).into(), out),
        (Plain, Value::Int(number)) => put_int(tag, *number, out),
        (Plain, _) => put_bytes(tag, value.text().as_bytes(), out),
        (Double, _) => put_float(tag, value.as_float().unwrap_or_default(), out),
        (Yaml, _) => put_message(tag, out, |out| put_bytes(2, &yaml::to_vec(value), out)),
        (Each(form), _) => {
            for item in value.items().iter() {
                field(tag, form, item, out);
            }
        }
        (Named(form), _) => {
            for entry in value.entries() {
                named(tag, form, entry, out);
            }
        }
        (Inside(inner, form), _) => put_message(tag, out, |out| field(*inner, form, value, out)),
        (Message(keys, extensions), _) => {
            put_message(tag, out, |out| message(keys, *extensions, value, out))
        }
        (Depends(choose), _) => field(tag, choose(value), value, out),
    }
}
