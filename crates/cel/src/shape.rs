//! [`Shape`], the schema of an input as CEL sees it, like upstream's `DeclType`. It also escapes
//! field names that are not CEL identifiers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_object::Str;

use crate::words::is_reserved;

const ESCAPES: [(&str, &str); 4] = [
    ("__underscores__", "__"),
    ("__dot__", "."),
    ("__dash__", "-"),
    ("__slash__", "/"),
];

/// The declared type of a value in a tree. Shapes are compared by identity, so one equals only
/// itself.
#[derive(Debug)]
pub struct Shape {
    /// The type of the value.
    pub form: Form,
    /// The most bytes, items or entries that the value can have. Only cost estimates use it.
    pub max_size: u64,
}

/// The type of a value in a tree, and how it is converted when an expression reads it.
#[derive(Debug)]
pub enum Form {
    /// Any JSON, such as an int-or-string.
    Any,
    /// A device's attribute: a scalar of any type in a map. Its size is known even where its key is
    /// written as a field.
    Attribute,
    /// Any JSON from a token, whose keys an expression may also write escaped.
    Claims,
    /// Any JSON, which expressions cannot name. It still counts when its parents are compared.
    Hidden,
    /// A boolean.
    Bool,
    /// An integer.
    Int,
    /// Any number, read as a double.
    Double,
    /// A string.
    String,
    /// Base64 text, read as bytes.
    Bytes,
    /// A string, read as a duration.
    Duration,
    /// A date, read as the timestamp of its midnight in UTC.
    Date,
    /// An RFC 3339 time, read as a timestamp.
    DateTime,
    /// A string, read as a quantity.
    Quantity,
    /// A list, with the shape of its items.
    List(Arc<Shape>, Identity),
    /// A map from strings, with the shape of its values.
    Map(Arc<Shape>),
    /// An object, with the shapes of its fields by their names in JSON.
    Object(BTreeMap<Str, Arc<Shape>>),
}

/// What tells the items of a list apart when it is compared or concatenated, according to its
/// `x-kubernetes-list-type`.
#[derive(Debug)]
pub enum Identity {
    /// An atomic list, in which order matters.
    Position,
    /// A set.
    Value,
    /// A list of type `map`, with these keys.
    Keys(Vec<Str>),
}

pub(crate) static ANY: Shape = Shape {
    form: Form::Any,
    max_size: 0,
};

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Shape {
    /// A new shape, ready to be shared.
    pub fn new(form: Form, max_size: u64) -> Arc<Self> {
        Arc::new(Self { form, max_size })
    }

    /// The field of an object that an expression calls `name`.
    pub(crate) fn field(&self, name: &str) -> Option<&Arc<Self>> {
        let Form::Object(fields) = &self.form else {
            return None;
        };
        fields.get(&*unescape(name)?)
    }

    /// The shape of a list's items, or of a map's values.
    pub(crate) fn element(&self) -> Option<&Self> {
        match &self.form {
            Form::List(element, _) | Form::Map(element) => Some(element),
            Form::Claims => Some(self),
            _ => None,
        }
    }
}

/// The name in JSON of the field that an expression calls `name`.
pub(crate) fn unescape(name: &str) -> Option<Cow<'_, str>> {
    if !name.contains("__") {
        return Some(name.into());
    }
    if let Some(word) = name
        .strip_prefix("__")
        .and_then(|rest| rest.strip_suffix("__"))
        .filter(|word| is_reserved(word))
    {
        return Some(word.into());
    }
    let mut plain = String::new();
    let mut rest = name;
    while let Some(character) = rest.chars().next() {
        if let Some((escape, meaning)) = ESCAPES.iter().find(|(escape, _)| rest.starts_with(escape))
        {
            plain.push_str(meaning);
            rest = &rest[escape.len()..];
        } else {
            plain.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    (escape(&plain) == name).then_some(plain.into())
}

/// What an expression calls the field with this name in JSON.
pub(crate) fn escape(name: &str) -> String {
    if is_reserved(name) {
        return format!("__{name}__");
    }
    ESCAPES
        .iter()
        .fold(name.to_owned(), |name, (escape, meaning)| {
            name.replace(meaning, escape)
        })
}
