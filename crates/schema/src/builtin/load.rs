//! Builds the [`Schema`] of a built-in struct from its rows in the facts table.

use std::sync::LazyLock;

use skeg_object::json;

use super::Scheme;
use super::scheme::{NAMES_ONLY_ITS_OWN_TYPES, index_of};
use crate::facts::{Block, Row};
use crate::model::{Alternative, Codec, Layout, MAX_STRUCT_FIELDS, Part};
use crate::{Field, Link, ListType, Schema, Type};

const SCALARS: [(&str, Type); 10] = [
    ("string", Type::Str),
    ("bool", Type::Bool),
    ("int32", Type::Int32),
    ("int64", Type::Int64),
    ("float64", Type::Float),
    ("bytes", Type::Bytes),
    ("Time", Type::Time),
    ("MicroTime", Type::MicroTime),
    ("Quantity", Type::Quantity),
    ("IntOrString", Type::IntOrString),
];

fn plain(ty: Type) -> Schema {
    Schema {
        ty,
        codec: Codec::Plain,
        ..Schema::default()
    }
}

pub(super) fn structure(scheme: &'static Scheme, block: Block) -> Schema {
    let mut fields = Vec::new();
    add_fields(scheme, block, &mut fields);
    assert!(
        fields.len() <= MAX_STRUCT_FIELDS,
        "{} has too many fields",
        block.name()
    );
    fields.shrink_to_fit();
    fields.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let mut layout = Layout {
        scheme,
        order: vec![0; fields.len()],
        always: 0,
        message: message(scheme, block, &fields),
    };
    for (field, index) in fields.iter().zip(0..) {
        layout.order[usize::from(field.go.rank)] = index;
        layout.always |= u64::from(!field.go.omitted) << index;
    }
    let atomic = block.head.get("map") == Some("atomic");
    Schema {
        name: block.name(),
        atomic,
        fields,
        codec: Codec::Struct(layout),
        ..plain(Type::Object)
    }
}

/// The parts of a struct's protobuf message, sorted by tag.
fn message(scheme: &Scheme, owner: Block, fields: &[Field]) -> Vec<(u32, Part)> {
    let part = |row: Row| match row.word(0) {
        "inline" => Part::Inline(message(scheme, scheme.block(row.word(2)), fields)),
        _ => Part::Field(fields.partition_point(|field| field.name.as_str() < row.word(1)) as u8),
    };
    let mut parts: Vec<_> = owner
        .rows()
        .filter_map(|row| Some((row.get("tag")?.parse().ok()?, part(row))))
        .collect();
    parts.sort_unstable_by_key(|part| part.0);
    parts
}

fn add_fields(scheme: &'static Scheme, owner: Block, fields: &mut Vec<Field>) {
    for row in owner.rows() {
        if row.word(0) == "inline" {
            add_fields(scheme, scheme.block(row.word(2)), fields);
        } else {
            let mut field = field(scheme, row, owner);
            field.go.rank = fields.len() as u8;
            fields.push(field);
        }
    }
}

fn field(scheme: &'static Scheme, row: Row, owner: Block) -> Field {
    let spelling = row.word(2).trim_start_matches('*');
    let pointer = row.word(2).starts_with('*');
    let mut field = Field::new(row.word(1), link(scheme, spelling, owner));
    field.go.pointer = pointer;
    let mut list = "";
    let mut keys = "";
    let mut map = None;
    let mut default = None;
    for (key, value) in row.options() {
        match key {
            // Go's `omitempty` never omits a struct that is not a pointer. Only the names of
            // structs have a capital letter.
            "omitempty" => {
                field.go.omitted |=
                    pointer || spelling.contains(':') || !spelling.contains(char::is_uppercase)
            }
            "omitzero" => field.go.omitted = true,
            "patch" => {
                let has = |strategy| value.split(',').any(|word| word == strategy);
                field.merge = has("merge");
                field.retain_keys = has("retainKeys");
                field.replace = has("replace");
            }
            "merge-key" => field.merge_key = value,
            "list" => list = value,
            "keys" => keys = value,
            "map" => map = Some(value),
            "default" => default = json::parse(value.as_bytes()).ok(),
            _ => {}
        }
    }
    if default.is_some() {
        let schema = match field.schema {
            Link::Builtin(..) => structure(scheme, scheme.block(spelling)),
            _ => plain(field.schema.ty),
        };
        field.schema = Schema { default, ..schema }.into();
    } else if let (Some(map), Link::Builtin(..)) = (map, &field.schema) {
        field.schema = Schema {
            atomic: map == "atomic",
            ..structure(scheme, scheme.block(spelling))
        }
        .into();
    } else if let Link::Owned(schema) = &mut field.schema {
        schema.atomic |= map == Some("atomic");
        schema.list_type = match list {
            "map" => ListType::Map(keys.split(',').map(Into::into).collect()),
            "set" => ListType::Set,
            "" if field.merge && field.merge_key.is_empty() => ListType::Set,
            "" if field.merge => ListType::Map(vec![field.merge_key.into()]),
            _ => ListType::Atomic,
        };
    }
    field.go.keeps_empty =
        field.name == "items" && owner.head.has("kind") || owner.head.has("json-only");
    field
}

/// The schema of a type as the facts table spells it. This never follows a link to a struct, which
/// may be the one that is being built.
fn link(scheme: &'static Scheme, spelling: &str, owner: Block) -> Link {
    static SHARED: LazyLock<[Schema; SCALARS.len()]> =
        LazyLock::new(|| SCALARS.map(|(_, ty)| plain(ty)));
    if let Some(at) = SCALARS.iter().position(|scalar| scalar.0 == spelling) {
        return Link::Shared(&SHARED[at]);
    }
    let child = |spelling| link(scheme, spelling, owner);
    let any = |codec| Schema {
        codec,
        atomic: true,
        preserve_unknown_fields: true,
        ..Schema::default()
    };
    let list = |items| Schema {
        items: Some(child(items)),
        ..plain(Type::List)
    };
    let schema_or = |other| any(Codec::SchemaOr(child(owner.name()), other));
    Link::from(match spelling.split_once(':').unwrap_or((spelling, "")) {
        ("list", items) => list(items),
        ("wrapped", items) => Schema {
            codec: Codec::Wrapped,
            ..list(items)
        },
        ("map", values) => Schema {
            values: Some(child(values)),
            ..plain(Type::Map)
        },
        ("any" | "RawExtension" | "JSON", _) => any(Codec::Raw),
        ("FieldsV1", _) => any(Codec::FieldSet),
        ("JSONSchemaPropsOrBool", _) => schema_or(Alternative::Bool),
        ("JSONSchemaPropsOrArray", _) => schema_or(Alternative::List(list(owner.name()).into())),
        ("JSONSchemaPropsOrStringArray", _) => schema_or(Alternative::List(list("string").into())),
        _ => {
            let index = index_of(spelling).expect(NAMES_ONLY_ITS_OWN_TYPES);
            return Link::Builtin(scheme, index);
        }
    })
}
