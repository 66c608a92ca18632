//! [`Schema`], which describes a value of a built-in or custom kind: its type, its fields, how it
//! merges, and how Go encodes it.

use std::fmt;
use std::ops::Deref;

use skeg_object::{Map, Pattern, Str, Value, is_same_key};

use crate::builtin::Scheme;

/// The type of value that a schema describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Type {
    /// Any JSON.
    #[default]
    Any,
    /// A boolean.
    Bool,
    /// A 32-bit integer.
    Int32,
    /// A 64-bit integer.
    Int64,
    /// Any number.
    Float,
    /// A string.
    Str,
    /// An integer or a string.
    IntOrString,
    /// Base64 text. This and the next three occur only in built-in types, since CRDs use a
    /// `format`.
    Bytes,
    /// An RFC 3339 time in whole seconds.
    Time,
    /// An RFC 3339 time in microseconds.
    MicroTime,
    /// A resource quantity, such as `500m`.
    Quantity,
    /// A list of [`Schema::items`].
    List,
    /// A map from strings to [`Schema::values`].
    Map,
    /// An object with [`Schema::fields`].
    Object,
}

/// A list's `x-kubernetes-list-type`: how server-side apply tells its items apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ListType {
    /// The list is owned and replaced as a whole.
    #[default]
    Atomic,
    /// Each item is identified by its value.
    Set,
    /// Each item is identified by these fields. One that an item omits counts as its
    /// [`Schema::default`].
    Map(Vec<Str>),
}

/// Describes one value of a built-in or custom kind.
#[derive(Debug, Default)]
pub struct Schema {
    /// The type of the value.
    pub ty: Type,
    /// The name of a built-in struct, such as `core.v1.Pod`. Otherwise empty.
    pub name: &'static str,
    /// The schema of a list's items.
    pub items: Option<Link>,
    /// The schema of every entry that is not one of the fields (`additionalProperties`).
    pub values: Option<Link>,
    /// How a list's items are told apart. A built-in list that declares no type has the one that
    /// its patch strategy implies.
    pub list_type: ListType,
    /// Whether server-side apply replaces this map, object or raw JSON as a whole.
    pub atomic: bool,
    /// Whether a custom value may be null.
    pub nullable: bool,
    /// Whether fields that the schema does not name are kept rather than pruned.
    pub preserve_unknown_fields: bool,
    /// Whether the value is a resource, with `apiVersion`, `kind` and `metadata`. This is also true
    /// at the root of a custom kind.
    pub embedded_resource: bool,
    /// The value's default. For a built-in scalar this is only what OpenAPI publishes: it completes
    /// list keys, and is never applied.
    pub default: Option<Value>,
    /// The validation that a CRD asks for beyond the type.
    pub checks: Option<Box<Checks>>,
    /// Whether a custom schema has a default anywhere below it.
    pub(crate) defaults_below: bool,
    /// Sorted by name.
    pub(crate) fields: Vec<Field>,
    pub(crate) codec: Codec,
}

/// How a value is decoded and encoded.
#[derive(Debug, Default)]
pub(crate) enum Codec {
    /// Part of a CRD's schema.
    #[default]
    Custom,
    /// A built-in scalar, list or map.
    Plain,
    /// A built-in struct.
    Struct(Layout),
    /// A list in a protobuf message of its own.
    Wrapped,
    /// JSON text in a protobuf message.
    Raw,
    /// Like [`Self::Raw`], for `fieldsV1`, whose keys have an order of their own.
    FieldSet,
    /// A union type such as `JSONSchemaPropsOrBool`: either the linked JSON schema, or the
    /// alternative.
    SchemaOr(Link, Alternative),
}

#[derive(Debug)]
pub(crate) enum Alternative {
    Bool,
    List(Link),
}

/// How Go lays out a struct.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The scheme that the struct belongs to.
    pub(crate) scheme: &'static Scheme,
    /// Indices of the fields, in the order of JSON.
    pub(crate) order: Vec<u8>,
    /// A bit for each field that is written even when it is unset.
    pub(crate) always: u64,
    /// The parts of the protobuf message, by ascending tag.
    pub(crate) message: Vec<(u32, Part)>,
}

#[derive(Debug)]
pub(crate) enum Part {
    /// The index of a field.
    Field(u8),
    /// A struct that JSON inlines, and protobuf does not.
    Inline(Vec<(u32, Part)>),
}

/// A named part of an object.
#[derive(Debug)]
pub struct Field {
    /// The field's name in JSON.
    pub name: Str,
    /// The schema of its value.
    pub schema: Link,
    /// Whether a strategic merge patch merges this list (`patchStrategy: merge`).
    pub merge: bool,
    /// The `patchMergeKey` that identifies an item of such a list. It is empty for a list of
    /// scalars.
    pub merge_key: &'static str,
    /// Whether the field has `patchStrategy: retainKeys`.
    pub retain_keys: bool,
    /// Whether a strategic merge patch replaces this field as a whole.
    pub replace: bool,
    pub(crate) go: GoField,
}

/// What Go's declaration of a field implies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GoField {
    /// Its place in [`Layout::order`].
    pub(crate) rank: u8,
    pub(crate) pointer: bool,
    /// Whether it is left out when it is unset (`omitempty` or `omitzero`).
    pub(crate) omitted: bool,
    /// Whether an empty list stays empty rather than becoming null, because it never passes through
    /// protobuf storage.
    pub(crate) keeps_empty: bool,
}

/// A reference to a child schema. It dereferences to [`Schema`].
pub enum Link {
    /// A built-in struct, by its index in a scheme. It is built on first use.
    Builtin(&'static Scheme, u16),
    /// A schema that lives for the whole program, such as that of a built-in scalar.
    Shared(&'static Schema),
    /// A schema that only this parent uses.
    Owned(Box<Schema>),
}

impl Deref for Link {
    type Target = Schema;

    #[inline]
    fn deref(&self) -> &Schema {
        match self {
            Self::Builtin(scheme, index) => scheme.by_index(*index),
            Self::Shared(schema) => schema,
            Self::Owned(schema) => schema,
        }
    }
}

/// Does not follow a link to a built-in struct, as some contain themselves.
impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Builtin(..) = self {
            f.write_str(self.name)
        } else {
            (**self).fmt(f)
        }
    }
}

impl From<Schema> for Link {
    fn from(schema: Schema) -> Self {
        Self::Owned(Box::new(schema))
    }
}

impl Field {
    pub(crate) fn new(name: &str, schema: Link) -> Self {
        let go = GoField::default();
        Self {
            name: name.into(),
            schema,
            merge: false,
            merge_key: "",
            retain_keys: false,
            replace: false,
            go,
        }
    }
}

/// The most fields that a built-in struct may have: sets of them are kept in a `u64`.
pub(crate) const MAX_STRUCT_FIELDS: usize = 64;

/// The keywords of a schema that restrict a value without describing its structure. Upstream calls
/// them value validations.
#[derive(Debug, Default)]
pub struct Checks {
    /// The `format` as it was written, whether or not it has a validator.
    pub format: Str,
    /// The values in `enum`.
    pub choices: Vec<Value>,
    /// The names in `required`.
    pub required: Vec<Str>,
    /// `maxLength`.
    pub max_length: Option<i64>,
    /// `maxItems`.
    pub max_items: Option<i64>,
    /// `maxProperties`.
    pub max_properties: Option<i64>,
    /// What a resource's schema declares about `apiVersion`, `kind` and `metadata`, in addition to
    /// their built-in schemas.
    pub resource_fields: Vec<Field>,
    /// A `type` that does not exist, and that therefore no value has.
    pub(crate) unknown_type: Option<Str>,
    pub(crate) min_length: Option<i64>,
    pub(crate) min_items: Option<i64>,
    pub(crate) min_properties: Option<i64>,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) minimum: Option<Bound>,
    pub(crate) maximum: Option<Bound>,
    pub(crate) multiple_of: Option<f64>,
    /// `additionalProperties: false`.
    pub(crate) closed: bool,
    pub(crate) all_of: Vec<Schema>,
    pub(crate) any_of: Vec<Schema>,
    pub(crate) one_of: Vec<Schema>,
    pub(crate) not: Option<Schema>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bound {
    pub(crate) limit: f64,
    pub(crate) exclusive: bool,
}

impl Schema {
    /// The fields of an object, sorted by name. Those of inlined Go structs are among them.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Finds a field by its JSON name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.position(name).map(|at| &self.fields[at])
    }

    /// The schema of the value under `key` in an object or map.
    pub fn child(&self, key: &str) -> Option<&Schema> {
        self.field(key)
            .map(|field| &field.schema)
            .or(self.values.as_ref())
            .map(Deref::deref)
    }

    /// The scheme that this belongs to, if it is a built-in struct.
    pub(crate) fn scheme(&self) -> Option<&'static Scheme> {
        match &self.codec {
            Codec::Struct(layout) => Some(layout.scheme),
            _ => None,
        }
    }

    /// Whether this comes from a CRD.
    pub fn is_custom(&self) -> bool {
        matches!(self.codec, Codec::Custom)
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        // Most names differ in their first byte, which spares a call to `memcmp`.
        let first = name.as_bytes().first();
        let order = |other: &str| {
            other
                .as_bytes()
                .first()
                .cmp(&first)
                .then_with(|| other.cmp(name))
        };
        self.fields
            .binary_search_by(|field| order(&field.name))
            .ok()
    }

    /// Finds the index of a field at or after `next`, and advances `next` past it. A map's keys are
    /// sorted as the fields are, so looking up all of them takes one pass.
    #[inline]
    pub(crate) fn seek(&self, next: &mut usize, key: &str) -> Option<usize> {
        let at = *next
            + self.fields[*next..]
                .iter()
                .position(|field| is_same_key(&field.name, key))?;
        *next = at + 1;
        Some(at)
    }

    /// The value of a Go variable of this built-in type that was never set.
    pub(crate) fn zero(&self) -> Value {
        match self.ty {
            Type::Bool => false.into(),
            Type::Int32 | Type::Int64 | Type::Float | Type::IntOrString => 0.into(),
            Type::Str | Type::Bytes => "".into(),
            Type::Quantity => "0".into(),
            Type::Object => {
                let written = self.fields.iter().filter(|field| !field.go.omitted);
                written
                    .map(|field| (field.name.clone(), field.unset()))
                    .collect::<Map>()
                    .into()
            }
            Type::Any | Type::Time | Type::MicroTime | Type::List | Type::Map => Value::Null,
        }
    }
}

impl Field {
    /// What Go writes for this field when it is unset and not omitted.
    pub(crate) fn unset(&self) -> Value {
        match self.schema.ty {
            Type::List if self.go.keeps_empty && self.name == "items" => Value::List(Vec::new()),
            ty if self.go.pointer || ty == Type::Bytes => Value::Null,
            _ => self.schema.zero(),
        }
    }
}
