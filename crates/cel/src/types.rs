//! CEL's static types, which the checker infers for expressions.

use std::fmt;
use std::sync::Arc;

use skeg_object::Str;

use crate::{Form, Shape};

/// The type of an expression.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Type {
    /// `dyn`: not known until the expression runs.
    #[default]
    Dyn,
    /// `null_type`.
    Null,
    /// `bool`.
    Bool,
    /// `int`: a signed 64-bit integer.
    Int,
    /// `uint`: an unsigned 64-bit integer.
    Uint,
    /// `double`.
    Double,
    /// `string`.
    String,
    /// `bytes`.
    Bytes,
    /// `google.protobuf.Duration`.
    Duration,
    /// `google.protobuf.Timestamp`.
    Timestamp,
    /// A list, with the type of its items.
    List(Arc<Type>),
    /// A map, with the types of its keys and of its values.
    Map(Arc<[Type; 2]>),
    /// An optional, with the type of its value.
    Optional(Arc<Type>),
    /// CEL's `type(T)`: the type of an expression whose value is a type, such as `int`.
    Of(Arc<Type>),
    /// An object with declared fields. Two objects have the same type only if they have the very
    /// same shape.
    Object(Arc<Shape>),
    /// What a mutation builds, by its name, such as `JSONPatch` or `Object.spec`.
    Constructed(Str),
    /// A type that a library defines, by its name.
    Opaque(&'static str),
    /// Stands for a type that is still being inferred.
    Unknown(usize),
}

impl Shape {
    /// The CEL type of such a value, or `None` if expressions cannot refer to it.
    pub fn ty(self: &Arc<Self>) -> Option<Type> {
        Some(match &self.form {
            Form::Any | Form::Attribute | Form::Claims => Type::Dyn,
            Form::Hidden => return None,
            Form::Bool => Type::Bool,
            Form::Int => Type::Int,
            Form::Double => Type::Double,
            Form::String => Type::String,
            Form::Bytes => Type::Bytes,
            Form::Duration => Type::Duration,
            Form::Date | Form::DateTime => Type::Timestamp,
            Form::Quantity => Type::Opaque("kubernetes.Quantity"),
            Form::List(item, _) => Type::list(item.ty()?),
            Form::Map(value) => Type::map(Type::String, value.ty()?),
            Form::Object(_) => Type::Object(self.clone()),
        })
    }
}

impl Type {
    /// The type of a policy's `variables`.
    pub(crate) const VARIABLES: Self = Self::Opaque("kubernetes.variables");
    /// The name of the type of an apply configuration. Those of its parts start with it.
    pub(crate) const OBJECT: &'static str = "Object";
    /// The name of the type of one operation of a JSON patch.
    pub(crate) const JSON_PATCH: &'static str = "JSONPatch";

    /// The type of an optional `inner`.
    pub fn optional(inner: Self) -> Self {
        Self::Optional(inner.into())
    }

    pub(crate) fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        Self::Map([key, value].into())
    }

    pub(crate) fn parameters(&self) -> &[Self] {
        match self {
            Self::List(inner) | Self::Optional(inner) | Self::Of(inner) => {
                std::slice::from_ref(inner)
            }
            Self::Map(pair) => &pair[..],
            _ => &[],
        }
    }

    pub(crate) fn map_parameters(&self, mut change: impl FnMut(&Self) -> Self) -> Self {
        match self {
            Self::List(item) => Self::list(change(item)),
            Self::Optional(inner) => Self::optional(change(inner)),
            Self::Of(inner) => Self::Of(change(inner).into()),
            Self::Map(pair) => Self::map(change(&pair[0]), change(&pair[1])),
            other => other.clone(),
        }
    }

    /// The type's name, without its parameters.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Dyn | Self::Unknown(_) => "dyn",
            Self::Null => "null_type",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "google.protobuf.Duration",
            Self::Timestamp => "google.protobuf.Timestamp",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Of(_) => "type",
            Self::Object(_) | Self::Constructed(_) => "object",
            Self::Opaque(name) => name,
        }
    }

    /// The type that the identifier `name` denotes in an expression.
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Type::*;
        let plain = [
            Null,
            Bool,
            Int,
            Uint,
            Double,
            String,
            Bytes,
            Duration,
            Timestamp,
            Opaque("net.IP"),
            Opaque("net.CIDR"),
        ];
        let generic = [
            Self::list(Dyn),
            Self::map(Dyn, Dyn),
            Self::optional(Dyn),
            Of(Dyn.into()),
        ];
        plain
            .into_iter()
            .chain(generic)
            .find(|ty| ty.name() == name)
    }

    /// Whether every value of the type has the same size.
    pub(crate) fn is_scalar(&self) -> bool {
        match self {
            Self::Optional(inner) => inner.is_scalar(),
            _ => matches!(
                self,
                Self::Bool
                    | Self::Int
                    | Self::Uint
                    | Self::Double
                    | Self::Duration
                    | Self::Timestamp
            ),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Constructed(name) => name,
            _ => self.name(),
        })?;
        match self.parameters() {
            [] => Ok(()),
            [inner] => write!(f, "({inner})"),
            [key, .., value] => write!(f, "({key}, {value})"),
        }
    }
}
