//! Brings a value tree into canonical form: what upstream would write after decoding it into a Go
//! struct and storing that as protobuf.
//!
//! This is Skeg's decoding step. It checks types, drops unknown fields and empty `omitempty`
//! fields, adds the fields that Go always writes, and normalizes quantities, times and base64.
//!
//! A write is conformed several times, and is mostly canonical already. So the walk only reads, and
//! returns a replacement for what is not. The rest stays shared with the object's earlier version.

#[cfg(test)]
mod tests;

use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{DecodeError, Engine};
use skeg_object::{Map, Path, Quantity, Time, Value};

use crate::model::{Alternative, Codec};
use crate::place::Place;
use crate::{Field, Mistyped, Schema, Type};

/// Standard base64, read as leniently as Go reads it.
pub(crate) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// Decodes base64, skipping line breaks as Go does. The `base64` command and many libraries insert
/// them.
pub(crate) fn decode_base64(text: &str) -> Result<Vec<u8>, DecodeError> {
    BASE64
        .decode(text)
        .or_else(|_| BASE64.decode(text.replace(['\r', '\n'], "")))
}

/// Go's zero time, the start of year 1, in seconds since 1970.
pub(crate) const ZERO_TIME: i64 = -62_135_596_800;

const MAX_REPORTED_UNKNOWN: usize = 100;

impl Schema {
    /// Checks types as upstream's decoder does, and brings `value` to canonical form.
    ///
    /// Returns the unknown fields that it removed, up to 100 of them. For a custom schema it
    /// prunes, and checks types only in `apiVersion`, `kind` and `metadata`: the rest is left to
    /// validation.
    pub fn conform(&self, value: &mut Value) -> Result<Vec<Path>, Mistyped> {
        self.conform_changes(value, &Value::Null, Stage::Stored)
    }

    /// Like [`Self::conform`], for the [`Stage::Request`].
    pub fn conform_request(&self, value: &mut Value) -> Result<Vec<Path>, Mistyped> {
        self.conform_changes(value, &Value::Null, Stage::Request)
    }

    /// Like [`Self::conform`], for any stage of a write. `canonical` is an earlier version that is
    /// known to conform, or null. The maps that `value` shares with it are skipped.
    pub fn conform_changes(
        &self,
        value: &mut Value,
        canonical: &Value,
        stage: Stage,
    ) -> Result<Vec<Path>, Mistyped> {
        let mut walk = Conform {
            root: self,
            unknown: Vec::new(),
            mistyped: None,
            stage,
        };
        walk.value(self, value, canonical, &Place::Root(&Path::default()));
        walk.mistyped.map_or(Ok(walk.unknown), Err)
    }
}

/// How far a write has come, which decides a few details of the canonical form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has been decoded. Until it is stored, Go tells an empty list from a nil one in a field
    /// that it always writes, and both field managers and webhooks see the difference.
    Request,
    /// It is about to be validated. A null in a custom field that is not nullable is kept, so that
    /// validation rejects it. Upstream drops such nulls only when it decodes a request body, and so
    /// never from the result of an apply.
    Validation,
    /// It is stored.
    Stored,
}

/// One walk over a value, with the unknown fields and the first type error that it has found.
pub(crate) struct Conform<'s> {
    root: &'s Schema,
    unknown: Vec<Path>,
    mistyped: Option<Mistyped>,
    pub(crate) stage: Stage,
}

impl Conform<'_> {
    pub(crate) fn unknown(&mut self, place: &Place<'_>) {
        if self.unknown.len() < MAX_REPORTED_UNKNOWN {
            self.unknown.push(place.path());
        }
    }

    #[cold]
    pub(crate) fn mistyped(&mut self, schema: &Schema, value: &Value, place: &Place<'_>) {
        self.mistyped
            .get_or_insert_with(|| Mistyped::new(self.root, schema, value, place));
    }

    /// Conforms a value in place. Here and below, `canonical` is what the earlier version has at the
    /// same place.
    pub(crate) fn value(
        &mut self,
        schema: &Schema,
        value: &mut Value,
        canonical: &Value,
        place: &Place<'_>,
    ) {
        if schema.is_custom() {
            self.prune(schema, value, place);
        } else if let Some(replacement) = self.replacement(schema, value, canonical, place) {
            *value = replacement;
        }
    }

    /// The canonical form of a value of a built-in type, unless it has that form already.
    fn replacement(
        &mut self,
        schema: &Schema,
        value: &Value,
        canonical: &Value,
        place: &Place<'_>,
    ) -> Option<Value> {
        match (&schema.codec, schema.ty, value) {
            (_, Type::Str, Value::Str(_)) => None,
            _ if value.is_shared_with(canonical) => None,
            (Codec::Raw | Codec::FieldSet, ..) => with_normal_numbers(value),
            (Codec::Wrapped, _, Value::Null) => Some(Value::List(Vec::new())),
            (_, _, Value::Null) => Some(schema.zero()),
            (Codec::Struct(layout), _, Value::Map(map)) => {
                self.structure(schema, layout.always, map, canonical, place)
            }
            (_, Type::List, Value::List(items)) => {
                let schema = schema.items.as_deref()?;
                replace_items(items, |at, item| {
                    self.replacement(schema, item, &canonical[at], &place.index(at))
                })
            }
            (_, Type::Map, Value::Map(map)) => {
                let schema = schema.values.as_deref()?;
                replace_values(map, |key, item| {
                    self.replacement(schema, item, &Value::Null, &place.field(key))
                })
            }
            (Codec::SchemaOr(_, Alternative::Bool), _, Value::Bool(_)) => None,
            (Codec::SchemaOr(inner, _), _, Value::Map(_))
            | (Codec::SchemaOr(_, Alternative::List(inner)), _, Value::List(_)) => {
                // Upstream's decoders for these union types drop unknown fields without reporting
                // them.
                let reported = self.unknown.len();
                let replacement = self.replacement(inner, value, canonical, place);
                self.unknown.truncate(reported);
                replacement
            }
            (_, ty, _) => respelled(ty, value).unwrap_or_else(|WrongType| {
                self.mistyped(schema, value, place);
                None
            }),
        }
    }

    /// Conforms a struct. `always` has a bit for each field that must be added if it is missing.
    fn structure(
        &mut self,
        schema: &Schema,
        always: u64,
        map: &Map,
        canonical: &Value,
        place: &Place<'_>,
    ) -> Option<Value> {
        let mut next = 0;
        let mut missing = always;
        let mut edited: Option<Map> = None;
        let mut has_unknown_fields = false;
        for (key, value) in map.iter() {
            let Some(at) = schema.seek(&mut next, key) else {
                self.unknown(&place.field(key));
                has_unknown_fields = true;
                continue;
            };
            missing &= !(1 << at);
            // Only maps are shared, so a scalar needs no lookup.
            let canonical = match value {
                Value::Map(_) | Value::List(_) => &canonical[key],
                _ => &Value::Null,
            };
            match self.field(&schema.fields[at], value, canonical, &place.field(key)) {
                Edit::Keep => {}
                Edit::Set(value) => edited.get_or_insert_with(|| map.clone()).insert(key, value),
                Edit::Remove => drop(edited.get_or_insert_with(|| map.clone()).remove(key)),
            }
        }
        if has_unknown_fields {
            let edited = edited.get_or_insert_with(|| map.clone());
            edited.retain(|key, _| schema.field(key).is_some());
        }
        while missing != 0 {
            let field = &schema.fields[missing.trailing_zeros() as usize];
            let edited = edited.get_or_insert_with(|| map.clone());
            edited.insert(&field.name, field.unset());
            missing &= missing - 1;
        }
        edited.map(Value::Map)
    }

    /// Conforms one field of a struct.
    fn field(
        &mut self,
        field: &Field,
        given: &Value,
        canonical: &Value,
        place: &Place<'_>,
    ) -> Edit {
        let schema = &*field.schema;
        let go = field.go;
        let replacement = match given {
            Value::Null => None,
            _ => self.replacement(schema, given, canonical, place),
        };
        let value = replacement.as_ref().unwrap_or(given);
        let is_request = self.stage == Stage::Request;
        let is_unset = match (value, schema.ty) {
            (Value::Null, _) => true,
            (Value::List(items), Type::List | Type::Any) if items.is_empty() => {
                match schema.codec {
                    Codec::Raw | Codec::FieldSet => false,
                    // An autoscaler's `policies` get a default if they are absent, but are invalid
                    // if they are empty.
                    _ if is_request && field.name == "policies" => false,
                    _ => go.omitted || !(go.keeps_empty || is_request),
                }
            }
            (Value::Map(map), Type::Map) => map.is_empty(),
            (_, Type::Any) => false,
            _ => go.omitted && !go.pointer && is_zero(value),
        };
        let replacement = match is_unset {
            true if go.omitted => return Edit::Remove,
            true => Some(field.unset()).filter(|unset| unset != given),
            false => replacement,
        };
        replacement.map_or(Edit::Keep, Edit::Set)
    }
}

/// What becomes of one field of a struct.
enum Edit {
    Keep,
    Set(Value),
    Remove,
}

/// A copy of a list with the replacements that `replace` gives, or `None` if it gives none.
fn replace_items(
    items: &[Value],
    mut replace: impl FnMut(usize, &Value) -> Option<Value>,
) -> Option<Value> {
    let mut edited = None;
    for (at, item) in items.iter().enumerate() {
        if let Some(replacement) = replace(at, item) {
            edited.get_or_insert_with(|| items.to_vec())[at] = replacement;
        }
    }
    edited.map(Value::List)
}

/// Like [`replace_items`], for the values of a map.
fn replace_values(
    map: &Map,
    mut replace: impl FnMut(&str, &Value) -> Option<Value>,
) -> Option<Value> {
    let mut edited = None;
    for (key, item) in map.iter() {
        if let Some(replacement) = replace(key, item) {
            edited
                .get_or_insert_with(|| map.clone())
                .insert(key, replacement);
        }
    }
    edited.map(Value::Map)
}

/// Whether this is the zero value of a Go scalar.
pub(crate) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Bool(false) | Value::Int(0) => true,
        Value::Str(text) => text.is_empty(),
        _ => false,
    }
}

/// A scalar that is not of its field's type.
struct WrongType;

/// The canonical form of a scalar, unless it has that form already.
fn respelled(ty: Type, value: &Value) -> Result<Option<Value>, WrongType> {
    let respelled = match (ty, value) {
        (Type::Bool, Value::Bool(_))
        | (Type::Int64 | Type::Float, Value::Int(_))
        | (Type::IntOrString, Value::Str(_)) => None,
        (Type::Int32 | Type::IntOrString, Value::Int(number)) => {
            i32::try_from(*number).or(Err(WrongType))?;
            None
        }
        (Type::Float, Value::Float(number)) => whole(*number).map(Value::Int),
        (Type::Quantity, Value::Str(text)) if text.trim().len() == text.len() => {
            Quantity::respell(text).or(Err(WrongType))?.map(Value::from)
        }
        (Type::Quantity, Value::Str(text)) => Some(quantity(text.trim())?),
        (Type::Quantity, Value::Int(_) | Value::Float(_)) => Some(quantity(&value.to_string())?),
        (Type::Time | Type::MicroTime, Value::Str(text)) => time(text, ty == Type::MicroTime)?,
        (Type::Bytes, Value::Str(text)) if is_canonical_base64(text.as_bytes()) => None,
        (Type::Bytes, Value::Str(text)) => {
            let bytes = decode_base64(text).or(Err(WrongType))?;
            Some(BASE64.encode(bytes).into())
        }
        (Type::Bytes, Value::List(items)) => {
            let bytes: Option<Vec<u8>> = items
                .iter()
                .map(|item| item.as_int()?.try_into().ok())
                .collect();
            Some(BASE64.encode(bytes.ok_or(WrongType)?).into())
        }
        _ => return Err(WrongType),
    };
    Ok(respelled)
}

/// The float as an integer, if it has no fractional part and is in range.
pub(crate) fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < i64::MAX as f64).then_some(number as i64)
}

/// Turns each `1.0` into the `1` that would be read back after storing it.
pub(crate) fn normalize_numbers(value: &mut Value) {
    if let Some(replacement) = with_normal_numbers(value) {
        *value = replacement;
    }
}

/// What [`normalize_numbers`] makes of a value, unless it leaves it as it is.
fn with_normal_numbers(value: &Value) -> Option<Value> {
    match value {
        Value::Float(number) => whole(*number).map(Value::Int),
        Value::List(items) => replace_items(items, |_, item| with_normal_numbers(item)),
        Value::Map(map) => replace_values(map, |_, item| with_normal_numbers(item)),
        _ => None,
    }
}

fn quantity(text: &str) -> Result<Value, WrongType> {
    let respelled = Quantity::respell(text).or(Err(WrongType))?;
    Ok(respelled.map_or_else(|| text.into(), Value::from))
}

/// The canonical form of a time, unless it has that form already.
fn time(text: &str, micro: bool) -> Result<Option<Value>, WrongType> {
    let time: Time = text.parse().or(Err(WrongType))?;
    let decimals = text
        .get(20..)
        .filter(|_| text[19..].starts_with(['.', ',']))
        .unwrap_or_default();
    let decimals = decimals.bytes().take_while(u8::is_ascii_digit).count();
    if micro && decimals != 6 {
        return Err(WrongType);
    }
    let canonical = text.ends_with('Z')
        && if micro {
            text[19..].starts_with('.')
        } else {
            decimals == 0
        };
    Ok(match time.unix() {
        ZERO_TIME if !micro || time.nanos() == 0 => Some(Value::Null),
        _ if canonical => None,
        _ if micro => Some(time.to_micro_string().into()),
        _ => Some(time.into()),
    })
}

fn is_canonical_base64(text: &[u8]) -> bool {
    let (body, last_allowed): (_, &[u8]) = match text {
        [body @ .., b'=', b'='] => (body, b"AQgw"),
        [body @ .., b'='] => (body, b"AEIMQUYcgkosw048"),
        body => (body, b""),
    };
    // This has no early exit, so that the compiler can vectorize it.
    let alphabet = body.iter().fold(true, |all, byte| {
        all & (byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/'))
    });
    alphabet
        && text.len().is_multiple_of(4)
        && (last_allowed.is_empty() || body.last().is_some_and(|last| last_allowed.contains(last)))
}
