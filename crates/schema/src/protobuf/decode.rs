//! Decodes protobuf messages into value trees. Unknown fields are skipped, and if a field is given
//! twice, the last one wins.

use base64::Engine;
use skeg_object::{Map, Str, Time, Value, json};

use super::wire::{Reader, Record};
use super::{Error, MAGIC};
use crate::conform::{BASE64, is_zero};
use crate::model::{Alternative, Codec, Part};
use crate::{Schema, Type, builtin};

/// The most list items and map entries in one object. An item takes two bytes on the wire and far
/// more in a tree, so the limit on a request's size is not enough.
pub(super) const MAX_MEMBERS: usize = 500_000;

#[derive(Default)]
pub(super) struct Decoder {
    members: usize,
}

/// The fields of one struct, by their index in its schema, in the order in which they arrive.
#[derive(Default)]
struct Gathered {
    values: Vec<(u8, Value)>,
    /// The entries of maps, which are sorted only once they are all there.
    entries: Vec<(u8, Vec<(Str, Value)>)>,
}

/// The value under `key` in `pairs`, which is added if it is new. The search starts at the end,
/// because a repeated field usually follows itself.
fn slot<T: Default>(pairs: &mut Vec<(u8, T)>, key: u8) -> &mut T {
    match pairs.iter().rposition(|pair| pair.0 == key) {
        Some(at) => &mut pairs[at].1,
        None => &mut pairs.push_mut((key, T::default())).1,
    }
}

fn bytes(record: Option<Record<'_>>) -> Result<&[u8], Error> {
    record.map_or(Ok(&[]), Record::bytes)
}

fn text(record: Option<Record<'_>>) -> Result<Str, Error> {
    let bytes = bytes(record)?;
    Ok(Str::from_utf8(bytes).unwrap_or_else(|_| Str::from_utf8_lossy(bytes)))
}

fn int(record: Option<Record<'_>>) -> Result<i64, Error> {
    record.map_or(Ok(0), Record::int)
}

impl Decoder {
    pub(super) fn envelope(
        &mut self,
        expected: Option<&Schema>,
        data: &[u8],
        depth: usize,
    ) -> Result<Value, Error> {
        let [type_meta, message] =
            Reader(data.strip_prefix(MAGIC).ok_or(Error::NoMagic)?).numbered()?;
        let [api_version, kind] = Reader(bytes(type_meta)?).numbered()?;
        let api_version = text(api_version)?;
        let kind = text(kind)?;
        // An etcd may hold a version that the expected release no longer has.
        let schema = expected
            .and_then(|expected| expected.scheme()?.by_kind(&api_version, &kind))
            .or_else(|| builtin::by_kind(&api_version, &kind))
            .or(expected)
            .ok_or(Error::Content("an unknown kind"))?;
        let mut object = self.canonical(schema, bytes(message)?, depth)?;
        for (key, name) in [("apiVersion", api_version), ("kind", kind)] {
            if !name.is_empty() {
                object.set(key, name);
            }
        }
        Ok(object)
    }

    pub(super) fn canonical(
        &mut self,
        schema: &Schema,
        data: &[u8],
        depth: usize,
    ) -> Result<Value, Error> {
        let mut value = self.message(schema, data, depth)?;
        schema.conform(&mut value)?;
        Ok(value)
    }

    fn count_member(&mut self) -> Result<(), Error> {
        self.members += 1;
        if self.members > MAX_MEMBERS {
            Err(Error::TooLarge)
        } else {
            Ok(())
        }
    }

    /// `depth` counts the lists and maps around the value.
    fn value(&mut self, schema: &Schema, record: Record<'_>, depth: usize) -> Result<Value, Error> {
        Ok(match schema.ty {
            Type::Str => text(Some(record))?.into(),
            Type::Bool => (record.int()? != 0).into(),
            Type::Int32 => (record.int()? as i32).into(),
            Type::Int64 => record.int()?.into(),
            Type::Float => {
                let number = record.float()?;
                if !number.is_finite() {
                    return Err(Error::Content("a number that is not finite"));
                }
                number.into()
            }
            Type::Bytes => BASE64.encode(record.bytes()?).into(),
            _ => self.message(schema, record.bytes()?, depth)?,
        })
    }

    fn message(&mut self, schema: &Schema, data: &[u8], depth: usize) -> Result<Value, Error> {
        if depth >= json::MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        match &schema.codec {
            Codec::Struct(layout) => self.structure(schema, &layout.message, data, depth + 1),
            Codec::Wrapped => self.repeated(1, schema, data, depth),
            Codec::Raw | Codec::FieldSet => self.raw(data, depth),
            Codec::SchemaOr(inner, other) => match (other, Reader(data).numbered()?) {
                (Alternative::Bool, [allows, None]) => Ok((int(allows)? != 0).into()),
                (Alternative::List(list), [None, _]) => self.repeated(2, list, data, depth),
                (Alternative::Bool, [_, Some(record)]) | (_, [Some(record), _]) => {
                    self.value(inner, record, depth)
                }
            },
            _ => scalar(schema.ty, data),
        }
    }

    fn structure(
        &mut self,
        schema: &Schema,
        parts: &[(u32, Part)],
        data: &[u8],
        depth: usize,
    ) -> Result<Value, Error> {
        let mut gathered = Gathered::default();
        self.gather(schema, parts, data, depth, &mut gathered)?;
        let Gathered {
            mut values,
            entries,
        } = gathered;
        values.extend(
            entries
                .into_iter()
                .map(|(at, entries)| (at, Map::from(entries).into())),
        );
        values.sort_unstable_by_key(|pair| pair.0);
        let named = values
            .into_iter()
            .map(|(at, value)| (schema.fields[usize::from(at)].name.clone(), value));
        Ok(named.collect::<Map>().into())
    }

    fn gather(
        &mut self,
        schema: &Schema,
        parts: &[(u32, Part)],
        data: &[u8],
        depth: usize,
        into: &mut Gathered,
    ) -> Result<(), Error> {
        let mut reader = Reader(data);
        while let Some(record) = reader.record()? {
            let at = match parts
                .binary_search_by_key(&record.tag, |part| part.0)
                .map(|found| &parts[found].1)
            {
                Ok(Part::Field(at)) => *at,
                Ok(Part::Inline(inner)) => {
                    self.gather(schema, inner, record.bytes()?, depth, into)?;
                    continue;
                }
                Err(_) => continue,
            };
            let field = &schema.fields[usize::from(at)];
            let child = &*field.schema;
            if let Some(values) = &child.values {
                self.count_member()?;
                let [key, value] = Reader(record.bytes()?).numbered()?;
                let value = self.value(values, value.unwrap_or(Record::EMPTY), depth + 1)?;
                slot(&mut into.entries, at).push((text(key)?, value));
            } else if child.ty == Type::List && !matches!(child.codec, Codec::Wrapped) {
                self.append(child, record, depth, slot(&mut into.values, at))?;
            } else {
                let value = self.value(child, record, depth)?;
                if child.ty != Type::Any && field.go.omitted && !field.go.pointer && is_zero(&value)
                {
                    into.values.retain(|pair| pair.0 != at);
                } else {
                    *slot(&mut into.values, at) = value;
                }
            }
        }
        Ok(())
    }

    /// Collects the repeated field `tag` into a list, or null if it never occurs.
    fn repeated(
        &mut self,
        tag: u32,
        list: &Schema,
        data: &[u8],
        depth: usize,
    ) -> Result<Value, Error> {
        let mut reader = Reader(data);
        let mut items = Value::Null;
        while let Some(record) = reader.record()? {
            if record.tag == tag {
                self.append(list, record, depth, &mut items)?;
            }
        }
        Ok(items)
    }

    fn append(
        &mut self,
        list: &Schema,
        record: Record<'_>,
        depth: usize,
        into: &mut Value,
    ) -> Result<(), Error> {
        let Some(schema) = list.items.as_deref() else {
            return Ok(());
        };
        if let Some(numbers) = record
            .packed()
            .filter(|_| matches!(schema.ty, Type::Int32 | Type::Int64))
        {
            for number in numbers {
                self.append(list, number?, depth, into)?;
            }
            return Ok(());
        }
        self.count_member()?;
        let item = self.value(schema, record, depth + 1)?;
        match into {
            Value::List(items) => items.push(item),
            _ => *into = Value::List(vec![item]),
        }
        Ok(())
    }

    fn raw(&mut self, data: &[u8], depth: usize) -> Result<Value, Error> {
        let [content] = Reader(data).numbered()?;
        match bytes(content)? {
            [] => Ok(Value::Null),
            object if object.starts_with(MAGIC) => self.envelope(None, object, depth + 1),
            text => {
                let value =
                    json::parse(text).map_err(|_| Error::Content("text that is not JSON"))?;
                if depth + value.depth() > json::MAX_DEPTH {
                    Err(Error::TooDeep)
                } else {
                    Ok(value)
                }
            }
        }
    }
}

/// Decodes a scalar that is a message of its own: a quantity, an int-or-string or a time.
fn scalar(ty: Type, data: &[u8]) -> Result<Value, Error> {
    let [first, second, third] = Reader(data).numbered()?;
    Ok(match ty {
        _ if data.is_empty() && ty != Type::IntOrString => Value::Null,
        Type::Quantity => text(first)?.into(),
        Type::IntOrString => match int(first)? {
            0 => (int(second)? as i32).into(),
            1 => text(third)?.into(),
            _ => {
                return Err(Error::Content(
                    "something that is neither an integer nor a string",
                ));
            }
        },
        _ => {
            let nanos = if ty == Type::MicroTime {
                int(second)? as i32
            } else {
                0
            };
            let time = Some(nanos).filter(|nanos| (0..1_000_000_000).contains(nanos));
            let time = time
                .and_then(|nanos| Time::from_unix(int(first).ok()?, nanos))
                .ok_or(Error::Content("a time that is out of range"))?;
            if ty == Type::MicroTime {
                time.to_micro_string().into()
            } else {
                time.into()
            }
        }
    })
}
