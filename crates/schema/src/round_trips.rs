//! Arbitrary objects of every built-in kind survive every encoding.

use fastrand::Rng;
use skeg_object::{Map, Time, Value, json};

use crate::model::{Alternative, Codec};
use crate::{Bytes, Schema, Type, builtin, protobuf, yaml};

const SEEDS: u64 = 12;

/// Pieces that each mean something to one of the formats.
const PIECES: [&str; 30] = [
    "a", "name", "yes", "null", "0755", "1e3", "_", "~", "<<", "-", " ", ": ", " #", "\n", "\r",
    "\t", "\"", "'", "\\", "é", "😀", "\u{0}", "\u{85}", "\u{2028}", "\u{FEFF}", "---", "...", "{",
    "|", "12:30",
];

fn text(rng: &mut Rng) -> String {
    let pieces = if rng.u8(..40) == 0 {
        200
    } else {
        rng.usize(..4)
    };
    (0..pieces)
        .map(|_| PIECES[rng.usize(..PIECES.len())])
        .collect()
}

fn list(rng: &mut Rng, mut item: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..3)).map(|_| item(rng)).collect()
}

fn map(rng: &mut Rng, mut item: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..3))
        .map(|_| (text(rng), item(rng)))
        .collect::<Map>()
        .into()
}

fn any(rng: &mut Rng) -> Value {
    match rng.u8(..7) {
        0 => rng.bool().into(),
        1 => rng.i64(..).into(),
        2 => (rng.f64() * 10_f64.powi(rng.i32(-9..25))).into(),
        3 => list(rng, any),
        4 => map(rng, any),
        _ => text(rng).into(),
    }
}

/// A random value of the right type, which need not be canonical. `room` is the nesting depth that
/// is left, so that recursive types end.
fn arbitrary(schema: &Schema, rng: &mut Rng, room: usize) -> Value {
    let time = |rng: &mut Rng| {
        Time::from_unix(rng.i64(-1 << 32..1 << 34), rng.i32(0..1_000_000_000)).unwrap()
    };
    match (schema.ty, &schema.codec) {
        _ if rng.u8(..20) == 0 => Value::Null,
        (Type::Any, Codec::SchemaOr(inner, _)) if rng.bool() => arbitrary(inner, rng, room),
        (Type::Any, Codec::SchemaOr(_, Alternative::List(list))) => {
            vec![arbitrary(list.items.as_ref().unwrap(), rng, room)].into()
        }
        (Type::Bool, _) | (Type::Any, Codec::SchemaOr(..)) => rng.bool().into(),
        (Type::Any, _) => any(rng),
        (Type::Int32 | Type::Int64 | Type::IntOrString, _) if rng.u8(..4) == 0 => 0.into(),
        (Type::Str, _) => text(rng).into(),
        (Type::IntOrString, _) if rng.bool() => text(rng).into(),
        (Type::Int32 | Type::IntOrString, _) => rng.i32(..).into(),
        (Type::Int64, _) => rng.i64(..).into(),
        (Type::Float, _) => (f64::from(rng.i16(..)) / 4.0).into(),
        (Type::Bytes, _) => Bytes::encode(text(rng).as_bytes()),
        (Type::Time | Type::MicroTime, _) => time(rng).to_micro_string().into(),
        (Type::Quantity, _) => format!(
            "{}{}",
            rng.i16(..),
            ["", "m", "Ki", ".5Gi", "e3"][rng.usize(..5)]
        )
        .into(),
        (Type::List, _) => list(rng, |rng| {
            arbitrary(schema.items.as_ref().unwrap(), rng, room)
        }),
        (Type::Map, _) => map(rng, |rng| {
            arbitrary(schema.values.as_ref().unwrap(), rng, room)
        }),
        (Type::Object, _) => {
            let room = room.saturating_sub(if schema.name.ends_with("JSONSchemaProps") {
                5
            } else {
                1
            });
            // Protobuf has no place for the type of a nested object.
            let typed = schema.field("metadata").is_some() || schema.name.starts_with("meta.");
            let fields = schema
                .fields()
                .iter()
                .filter(|field| !(typed && ["kind", "apiVersion"].contains(&&*field.name)));
            let chosen: Vec<_> = fields.filter(|_| room > 0 && rng.u8(..4) > 0).collect();
            chosen
                .iter()
                .map(|field| (field.name.clone(), arbitrary(&field.schema, rng, room)))
                .collect::<Map>()
                .into()
        }
    }
}

fn each_object(mut check: impl FnMut(&Schema, &Value)) {
    for (api_version, kind, schema) in builtin::Scheme::union()
        .kinds()
        .filter(|(.., schema)| schema.field("kind").is_some())
    {
        for seed in 0..SEEDS {
            let mut object = arbitrary(schema, &mut Rng::with_seed(seed), 2 + seed as usize);
            object.set("apiVersion", api_version);
            object.set("kind", kind);
            assert_eq!(schema.conform(&mut object), Ok(Vec::new()));
            check(schema, &object);
        }
    }
}

#[test]
fn the_canonical_form_is_stable() {
    each_object(|schema, object| {
        let mut again = object.clone();
        schema.conform(&mut again).unwrap();
        assert_eq!(&again, object);
    });
}

#[test]
fn every_kind_survives_json() {
    each_object(|schema, object| {
        assert_eq!(&json::parse(&schema.to_json(object)).unwrap(), object)
    });
}

#[test]
fn every_kind_survives_yaml() {
    each_object(|_, object| assert_eq!(&yaml::parse(&yaml::to_vec(object)).unwrap(), object));
}

#[test]
fn every_kind_but_table_survives_protobuf() {
    each_object(|schema, object| {
        if object["kind"] != "Table" {
            assert_eq!(
                &protobuf::decode(schema, &protobuf::encode(schema, object)).unwrap(),
                object
            );
        }
    });
}

#[test]
fn damaged_protobuf_is_refused_or_gives_a_canonical_object() {
    let mut rng = Rng::with_seed(1);
    each_object(|schema, object| {
        let mut bytes = protobuf::encode(schema, object);
        let at = rng.usize(bytes.len() / 2..bytes.len());
        bytes[at] = rng.u8(..);
        if let Ok(decoded) = protobuf::decode(schema, &bytes) {
            let mut again = decoded.clone();
            schema.conform(&mut again).unwrap();
            assert_eq!(again, decoded);
        }
    });
}
