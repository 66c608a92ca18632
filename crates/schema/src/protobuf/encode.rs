//! Encodes value trees as protobuf messages. As Go does, it writes every field that is not a
//! pointer, even a zero one.

use base64::Engine;
use skeg_object::{Time, Value};

use super::wire::{put_bytes, put_float, put_int, put_message};
use crate::conform::BASE64;
use crate::model::{Alternative, Codec, MAX_STRUCT_FIELDS, Part};
use crate::{Schema, Type};

/// Writes the inside of the message that holds `value`.
pub(super) fn body(schema: &Schema, value: &Value, out: &mut Vec<u8>) {
    match (&schema.codec, schema.ty) {
        (Codec::Struct(layout), _) => {
            let mut values = [&Value::Null; MAX_STRUCT_FIELDS];
            let mut next = 0;
            for (key, value) in value.entries() {
                if let Some(at) = schema.seek(&mut next, key) {
                    values[at] = value;
                }
            }
            parts(schema, &layout.message, &values, out);
        }
        (_, Type::Quantity) => put_bytes(1, value.as_str().unwrap_or("0").as_bytes(), out),
        (_, Type::IntOrString) => {
            put_int(1, value.as_str().is_some().into(), out);
            put_int(2, value.as_int().unwrap_or(0), out);
            put_bytes(3, value.text().as_bytes(), out);
        }
        _ if value.is_null() => {}
        (_, Type::Time | Type::MicroTime) => {
            if let Ok(time) = value.text().parse::<Time>() {
                put_int(1, time.unix(), out);
                put_int(2, time.nanos().into(), out);
            }
        }
        (Codec::Wrapped, _) => items(1, schema, value, out),
        (Codec::SchemaOr(inner, Alternative::Bool), _) => {
            put_int(1, value.as_bool().unwrap_or(true).into(), out);
            if value.as_map().is_some() {
                field(2, inner, value, out);
            }
        }
        (Codec::SchemaOr(inner, _), _) if value.as_map().is_some() => field(1, inner, value, out),
        (Codec::SchemaOr(_, Alternative::List(list)), _) => items(2, list, value, out),
        _ => put_message(1, out, |out| schema.write_json(value, out)),
    }
}

fn parts(schema: &Schema, message: &[(u32, Part)], values: &[&Value], out: &mut Vec<u8>) {
    for (tag, part) in message {
        match part {
            Part::Inline(inner) => put_message(*tag, out, |out| parts(schema, inner, values, out)),
            Part::Field(at) => {
                let declared = &schema.fields[usize::from(*at)];
                let value = values[usize::from(*at)];
                if !(declared.go.pointer && value.is_null()) {
                    field(*tag, &declared.schema, value, out);
                }
            }
        }
    }
}

fn items(tag: u32, list: &Schema, value: &Value, out: &mut Vec<u8>) {
    if let Some(schema) = &list.items {
        for item in value.items().iter() {
            field(tag, schema, item, out);
        }
    }
}

fn field(tag: u32, schema: &Schema, value: &Value, out: &mut Vec<u8>) {
    match (schema.ty, &schema.values) {
        (Type::Str, _) => put_bytes(tag, value.text().as_bytes(), out),
        (Type::Bool, _) => put_int(tag, (value.as_bool() == Some(true)).into(), out),
        (Type::Int32 | Type::Int64, _) => put_int(tag, value.as_int().unwrap_or(0), out),
        (Type::Float, _) => put_float(tag, value.as_float().unwrap_or(0.0), out),
        (Type::Bytes, _) => {
            if let Some(data) = value.as_str().and_then(|text| BASE64.decode(text).ok()) {
                put_bytes(tag, &data, out);
            }
        }
        (Type::List, _) if !matches!(schema.codec, Codec::Wrapped) => {
            items(tag, schema, value, out)
        }
        (_, Some(values)) => {
            for (key, value) in value.entries() {
                put_message(tag, out, |out| {
                    put_bytes(1, key.as_bytes(), out);
                    field(2, values, value, out);
                });
            }
        }
        _ => put_message(tag, out, |out| body(schema, value, out)),
    }
}
