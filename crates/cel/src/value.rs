//! [`Val`], the values of a running expression. Those from an input borrow its tree, and are
//! converted only as the expression reaches them.

mod authorization;
mod collections;
mod compare;
mod json;
mod named_format;
mod network;
mod semver;
mod time;

use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

pub use authorization::{Answer, Question};
pub(crate) use authorization::{CheckBuilder, Stage};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
pub(crate) use collections::{Entries, List, Map, MapBuilder};
pub(crate) use named_format::NamedFormat;
pub(crate) use network::{Network, parse_address};
pub(crate) use semver::Version;
use skeg_object::{Quantity, Value};
pub(crate) use time::{Timestamp, format_duration, parse_duration};

use crate::error::{EvalResult, fail, quoted};
use crate::shape::ANY;
use crate::{Budget, Form, Shape, Type};

/// How deeply an expression may nest the lists, maps and optionals that it builds.
const MAX_DEPTH: usize = 100;
/// The longest string that is read as a time, duration or quantity, which keeps reading one cheap.
const MAX_TIME_LENGTH: usize = 256;

#[derive(Clone, Default)]
pub(crate) enum Val<'a> {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Opaque(Rc<Opaque>),
    /// A policy's `variables`.
    Variables,
}

#[derive(Clone)]
pub(crate) enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

/// A value of a type that a library defines.
#[derive(PartialEq)]
pub(crate) enum Opaque {
    Url(String),
    Quantity(Quantity),
    Ip(IpAddr),
    Cidr(Network),
    Format(&'static NamedFormat),
    Semver(Version),
    CheckBuilder(Box<CheckBuilder>),
    Decision(Answer),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl<'a> Val<'a> {
    pub(crate) fn from_tree(value: &'a Value, shape: &'a Shape) -> EvalResult<Self> {
        Ok(match (value, &shape.form) {
            (Value::Null, _) => Self::Null,
            (Value::Bool(flag), _) => Self::Bool(*flag),
            (Value::Int(number), Form::Double) => Self::Double(*number as f64),
            (Value::Int(number), _) => Self::Int(*number),
            (Value::Float(number), _) => Self::Double(*number),
            (
                Value::Str(text),
                Form::Bytes | Form::Duration | Form::Date | Form::DateTime | Form::Quantity,
            ) => {
                return Self::decode(text, &shape.form).map_or_else(
                    || fail(format!("{} does not fit its format", quoted(text))),
                    Ok,
                );
            }
            (Value::Str(text), _) => Self::Str(Text::Borrowed(text)),
            (Value::List(items), _) => Self::List(List::Tree(items, shape)),
            (Value::Map(_), Form::Attribute) => match Version::parse(value["version"].text()) {
                Some(version) => Opaque::Semver(version).into(),
                None => return fail("an attribute is no semantic version"),
            },
            (Value::Map(map), _) => Self::Map(Map::Tree(map, shape)),
        })
    }

    fn decode(text: &str, form: &Form) -> Option<Self> {
        match form {
            Form::Bytes => STANDARD
                .decode(text)
                .or_else(|_| URL_SAFE.decode(text))
                .ok()
                .map(|bytes| Self::Bytes(bytes.into())),
            _ if text.len() > MAX_TIME_LENGTH => None,
            Form::Duration => parse_duration(text)
                .or_else(|| time::parse_spoken_duration(text))
                .map(Self::Duration),
            Form::Quantity => text
                .parse()
                .ok()
                .map(|amount| Opaque::Quantity(amount).into()),
            Form::Date => Timestamp::parse(&format!("{text}T00:00:00Z")).map(Self::Timestamp),
            _ => Timestamp::parse(text).map(Self::Timestamp),
        }
    }

    pub(crate) fn from_json(value: &'a Value) -> EvalResult<Self> {
        Self::from_tree(value, &ANY)
    }

    pub(crate) fn string(text: &str, budget: &mut Budget) -> EvalResult<Self> {
        budget.allocate(text.len() + size_of::<Self>())?;
        Ok(Self::Str(Text::Shared(text.into())))
    }

    pub(crate) fn optional(value: Option<Self>) -> EvalResult<Self> {
        enclose(&value)?;
        Ok(Self::Optional(value.map(Rc::new)))
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => Type::Null.name(),
            Self::Bool(_) => Type::Bool.name(),
            Self::Int(_) => Type::Int.name(),
            Self::Uint(_) => Type::Uint.name(),
            Self::Double(_) => Type::Double.name(),
            Self::Str(_) => Type::String.name(),
            Self::Bytes(_) => Type::Bytes.name(),
            Self::Duration(_) => Type::Duration.name(),
            Self::Timestamp(_) => Type::Timestamp.name(),
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Variables => Type::VARIABLES.name(),
            Self::Opaque(opaque) => match &**opaque {
                Opaque::Url(_) => "kubernetes.URL",
                Opaque::Quantity(_) => "kubernetes.Quantity",
                Opaque::Ip(_) => "net.IP",
                Opaque::Cidr(_) => "net.CIDR",
                Opaque::Format(_) => "kubernetes.NamedFormat",
                Opaque::Semver(_) => "kubernetes.Semver",
                Opaque::CheckBuilder(builder) => builder.stage.type_name(),
                Opaque::Decision(_) => Stage::DECISION,
            },
        }
    }

    /// Whether the value can be passed to a parameter of type `ty`. Only the first item of a list
    /// is checked.
    pub(crate) fn fits(&self, ty: &Type) -> bool {
        match (self, ty) {
            (_, Type::Dyn | Type::Unknown(_)) => true,
            (Self::List(list), Type::List(item)) => {
                matches!(**item, Type::Unknown(_))
                    || list
                        .get(0)
                        .is_none_or(|first| first.is_ok_and(|first| first.fits(item)))
            }
            _ => self.type_name() == ty.name(),
        }
    }

    /// The size that costs depend on. A string's is in bytes.
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Str(_) | Self::Bytes(_) => self.bytes().len() as u64,
            Self::List(list) => list.len() as u64,
            Self::Map(map) => map.len() as u64,
            Self::Optional(Some(inner)) => inner.size(),
            _ => 1,
        }
    }

    /// How many bytes to charge for reaching this value. Bytes are decoded from base64 each time.
    pub(crate) fn decoded_size(&self) -> usize {
        match self {
            Self::Bytes(bytes) => 4 * bytes.len(),
            Self::Optional(Some(inner)) => inner.decoded_size(),
            _ => 0,
        }
    }

    /// The content of a string or of bytes, and empty for any other type.
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            _ => self.text().as_bytes(),
        }
    }

    /// The content of a string, and empty for any other type.
    pub(crate) fn text(&self) -> &str {
        if let Self::Str(text) = self { text } else { "" }
    }

    pub(crate) fn opaque(&self) -> Option<&Opaque> {
        if let Self::Opaque(opaque) = self {
            Some(opaque)
        } else {
            None
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::List(List::Built(built)) => built.depth,
            Self::Map(Map::Built(built)) => built.depth,
            Self::Optional(Some(inner)) => 1 + inner.depth(),
            _ => 0,
        }
    }
}

/// The depth of a new value that holds `members`. Fails if that is too deep.
fn enclose<'v, 'a: 'v>(members: impl IntoIterator<Item = &'v Val<'a>>) -> EvalResult<usize> {
    let depth = 1 + members.into_iter().map(Val::depth).max().unwrap_or(0);
    if depth > MAX_DEPTH {
        fail(format!("a value is nested more than {MAX_DEPTH} deep"))
    } else {
        Ok(depth)
    }
}

impl From<Opaque> for Val<'_> {
    fn from(opaque: Opaque) -> Self {
        Self::Opaque(opaque.into())
    }
}

impl From<bool> for Val<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Val<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}
