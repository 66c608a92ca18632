//! Writes JSON with the fields of built-in structs in Go's order, as upstream's responses have
//! them.

use std::cmp::Ordering;

use skeg_object::{Map, Str, Value, json};

use crate::Schema;
use crate::model::{Alternative, Codec, Layout, MAX_STRUCT_FIELDS};

/// The keys that open an object of any kind.
const LEADING: [&str; 3] = ["kind", "apiVersion", "metadata"];

impl Schema {
    /// Appends `value` as compact JSON.
    ///
    /// Built-in structs have Go's field order. A custom object starts with `kind`, `apiVersion` and
    /// `metadata`, and its other keys are sorted. What does not fit the schema is written as it is,
    /// after what does.
    pub fn write_json(&self, value: &Value, out: &mut Vec<u8>) {
        match value {
            Value::Map(map) if self.embedded_resource => self.write_custom(map, out),
            _ => self.write_builtin(value, out),
        }
    }

    /// Like [`Self::write_json`], but returns a new buffer.
    pub fn to_json(&self, value: &Value) -> Vec<u8> {
        let mut out = Vec::with_capacity(1024);
        self.write_json(value, &mut out);
        out
    }

    fn write_builtin(&self, value: &Value, out: &mut Vec<u8>) {
        match (value, &self.codec, &self.items, &self.values) {
            (Value::Str(text), ..) => json::write_str(text, out),
            (Value::Map(map), Codec::Struct(layout), ..) => self.write_struct(layout, map, out),
            (_, Codec::FieldSet, ..) => write_field_set(value, out),
            (Value::Map(_), Codec::SchemaOr(inner, _), ..)
            | (Value::List(_), Codec::SchemaOr(_, Alternative::List(inner)), ..) => {
                inner.write_builtin(value, out)
            }
            (Value::List(items), Codec::Plain, Some(schema), _) => {
                out.push(b'[');
                for item in items {
                    schema.write_builtin(item, out);
                    out.push(b',');
                }
                close(b']', out);
            }
            (Value::Map(map), Codec::Plain, _, Some(schema)) => {
                out.push(b'{');
                for (key, item) in map.iter() {
                    write_entry(key, Some(schema), item, out);
                }
                close(b'}', out);
            }
            _ => json::write(value, out),
        }
    }

    fn write_struct(&self, layout: &Layout, map: &Map, out: &mut Vec<u8>) {
        let entries = map.as_slice();
        // The map is sorted by name. Find each entry's rank in Go's order, and then write them by
        // rank.
        let mut entry_of_rank = [0_u32; MAX_STRUCT_FIELDS];
        let mut next = 0;
        let mut ranks = 0_u64;
        for ((key, _), entry) in entries.iter().zip(0..) {
            if let Some(at) = self.seek(&mut next, key) {
                let rank = self.fields[at].go.rank;
                entry_of_rank[usize::from(rank)] = entry;
                ranks |= 1 << rank;
            }
        }
        let all_known = ranks.count_ones() as usize == entries.len();
        out.push(b'{');
        while ranks != 0 {
            let rank = ranks.trailing_zeros() as usize;
            ranks &= ranks - 1;
            let field = &self.fields[usize::from(layout.order[rank])];
            out.push(b'"');
            out.extend_from_slice(field.name.as_bytes());
            out.extend_from_slice(b"\":");
            match &entries[entry_of_rank[rank] as usize].1 {
                Value::Str(text) => json::write_str(text, out),
                other => field.schema.write_builtin(other, out),
            }
            out.push(b',');
        }
        if !all_known {
            for (key, item) in map.iter().filter(|(key, _)| self.field(key).is_none()) {
                write_entry(key, None, item, out);
            }
        }
        close(b'}', out);
    }

    fn write_custom(&self, map: &Map, out: &mut Vec<u8>) {
        out.push(b'{');
        for key in LEADING {
            if let Some(item) = map.get(key) {
                write_entry(key, self.child(key), item, out);
            }
        }
        for (key, item) in map.iter().filter(|(key, _)| !LEADING.contains(key)) {
            write_entry(key, None, item, out);
        }
        close(b'}', out);
    }
}

fn write_entry(key: &str, schema: Option<&Schema>, value: &Value, out: &mut Vec<u8>) {
    json::write_str(key, out);
    out.push(b':');
    match schema {
        Some(schema) => schema.write_builtin(value, out),
        None => json::write(value, out),
    }
    out.push(b',');
}

/// Writes `fieldsV1`. Upstream orders a list's items by the values of their keys, so port 80 comes
/// before port 443.
fn write_field_set(value: &Value, out: &mut Vec<u8>) {
    let Some(entries) = value.as_map().map(Map::as_slice) else {
        return json::write(value, out);
    };
    out.push(b'{');
    let mut write = |(key, child): &(Str, Value)| {
        json::write_str(key, out);
        out.push(b':');
        write_field_set(child, out);
        out.push(b',');
    };
    if entries.last().is_none_or(|last| last.0.starts_with("f:"))
        || entries.is_sorted_by(|a, b| item_order(&a.0, &b.0).is_le())
    {
        for entry in entries {
            write(entry);
        }
    } else {
        let mut sorted: Vec<_> = entries.iter().collect();
        sorted.sort_by(|a, b| item_order(&a.0, &b.0));
        for entry in sorted {
            write(entry);
        }
    }
    close(b'}', out);
}

/// Compares two keys of `fieldsV1` as text, except that a longer number sorts after a shorter one.
/// Numbers occur as values, as in `k:{"port":80}`, `v:80` or `i:0`.
fn item_order(a: &str, b: &str) -> Ordering {
    fn weighed(key: &str) -> impl Iterator<Item = (usize, u8)> {
        let key = key.as_bytes();
        key.iter().enumerate().map(|(at, &byte)| {
            let starts_value = matches!(key[..at], [.., b'"', b':'] | [b'v' | b'i', b':']);
            let digits = if starts_value {
                key[at..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_digit())
                    .count()
            } else {
                0
            };
            (digits, byte)
        })
    }
    weighed(a).cmp(weighed(b))
}

/// Ends a list or map, overwriting the comma after its last member.
fn close(bracket: u8, out: &mut Vec<u8>) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}
