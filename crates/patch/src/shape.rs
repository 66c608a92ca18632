//! Reads from a schema how values are merged and owned: list types, merge keys and atomic maps.
//! Both strategic merge patch and server-side apply walk an object with a [`Shape`].

use skeg_object::{Map, Str, Value};
use skeg_schema::{ListType, Schema, Type};

/// The schema of one value in an object, if it has one. Without a schema, a map is owned entry by
/// entry and a list as a whole.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'s> {
    schema: Option<&'s Schema>,
    /// Whether this schema or an enclosing one preserves unknown fields. Ownership inherits that
    /// setting, although pruning does not.
    open: bool,
}

/// How a strategic merge patch treats a field.
#[derive(Clone, Copy)]
pub(crate) enum Strategy<'s> {
    /// Maps merge, and lists are replaced.
    Plain,
    /// The value is replaced, even if it is a map.
    Replace,
    /// A list is merged by its `patchMergeKey`, or as a set if it has none.
    Merge { key: Option<&'s str> },
}

/// The parts of a value that can have owners of their own.
#[derive(Clone, Copy)]
pub(crate) enum Parts<'v> {
    /// The value is null or absent, which is like an empty list or map.
    None,
    /// The value is a scalar, or atomic.
    Whole,
    /// The entries of a granular map.
    Entries(&'v Map),
    /// The items of a list of type `set` or `map`.
    Items(&'v [Value]),
}

impl<'v> Parts<'v> {
    pub(crate) fn entries(self) -> impl Iterator<Item = (&'v str, &'v Value)> {
        let entries = if let Self::Entries(map) = self {
            map.as_slice()
        } else {
            &[]
        };
        entries.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn items(self) -> &'v [Value] {
        if let Self::Items(items) = self {
            items
        } else {
            &[]
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.entries().next().is_none() && self.items().is_empty()
    }
}

impl<'s> Shape<'s> {
    pub(crate) fn of(schema: &'s Schema) -> Self {
        Self {
            schema: Some(schema),
            open: schema.preserve_unknown_fields,
        }
    }

    fn enter(self, schema: Option<&'s Schema>) -> Self {
        let open = schema.is_some_and(|schema| {
            schema.preserve_unknown_fields || (self.open && schema.is_custom())
        });
        Self { schema, open }
    }

    /// The shape of a field that the schema names.
    pub(crate) fn declared(self, name: &str) -> Option<Self> {
        self.schema?
            .field(name)
            .map(|field| self.enter(Some(&field.schema)))
    }

    /// The shape of an entry that the schema does not name, or `None` if it allows no such entry.
    pub(crate) fn undeclared(self) -> Option<Self> {
        let values = self.schema.and_then(|schema| schema.values.as_deref());
        let closed = values.is_none()
            && !self.open
            && self
                .schema
                .is_some_and(|schema| !schema.fields().is_empty());
        (!closed).then(|| self.enter(values))
    }

    pub(crate) fn field(self, name: &str) -> Self {
        self.enter(self.schema.and_then(|schema| schema.child(name)))
    }

    pub(crate) fn item(self) -> Self {
        self.enter(self.schema.and_then(|schema| schema.items.as_deref()))
    }

    /// The fields that identify an item of this list. A set has none.
    pub(crate) fn keys(self) -> &'s [Str] {
        match self.schema.map(|schema| &schema.list_type) {
            Some(ListType::Map(keys)) => keys,
            _ => &[],
        }
    }

    pub(crate) fn default_of(self, name: &str) -> Option<&'s Value> {
        self.schema?.field(name)?.schema.default.as_ref()
    }

    /// Whether the schema makes this list or map one field without parts.
    pub(crate) fn is_atomic(self) -> bool {
        self.schema.is_some_and(|schema| {
            schema.atomic || (schema.ty == Type::List && schema.list_type == ListType::Atomic)
        })
    }

    pub(crate) fn parts(self, value: &Value) -> Parts<'_> {
        match (value, self.schema) {
            (Value::Null, _) => Parts::None,
            (Value::Map(map), _) if !self.is_atomic() => Parts::Entries(map),
            (Value::List(items), Some(schema)) if schema.list_type != ListType::Atomic => {
                Parts::Items(items)
            }
            _ => Parts::Whole,
        }
    }

    /// If `value` has the wrong JSON type, names the expected one. Finer checks are left to
    /// decoding and validation.
    pub(crate) fn mismatch(self, value: &Value) -> Option<&'static str> {
        match (self.schema?.ty, value) {
            (_, Value::Null)
            | (Type::Any | Type::IntOrString, _)
            | (Type::Bool, Value::Bool(_))
            | (
                Type::Int32 | Type::Int64 | Type::Float | Type::Quantity,
                Value::Int(_) | Value::Float(_),
            )
            | (
                Type::Str | Type::Bytes | Type::Time | Type::MicroTime | Type::Quantity,
                Value::Str(_),
            )
            | (Type::List, Value::List(_))
            | (Type::Map | Type::Object, Value::Map(_)) => None,
            (Type::Bool, _) => Some("boolean"),
            (Type::Int32 | Type::Int64 | Type::Float, _) => Some("numeric (int or float)"),
            (Type::Str | Type::Bytes | Type::Time | Type::MicroTime | Type::Quantity, _) => {
                Some("string")
            }
            (Type::List, _) => Some("list"),
            (Type::Map | Type::Object, _) => Some("map"),
        }
    }

    /// A field's shape, and how a strategic merge patch treats it.
    pub(crate) fn patched_field(self, name: &str) -> (Self, Strategy<'s>) {
        let strategy = match self.schema.and_then(|schema| schema.field(name)) {
            Some(field) if field.merge => Strategy::Merge {
                key: Some(field.merge_key).filter(|key| !key.is_empty()),
            },
            Some(field) if field.replace => Strategy::Replace,
            _ => Strategy::Plain,
        };
        (self.field(name), strategy)
    }
}
