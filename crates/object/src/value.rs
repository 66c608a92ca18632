//! [`Value`], the JSON tree that holds an object of any kind while it is in use. It takes the place
//! of upstream's Go structs and of `Unstructured`.

use std::ops::Index;

use crate::Map;

/// The string type of value trees. It needs no allocation for up to 24 bytes, which covers most
/// keys and values.
pub type Str = compact_str::CompactString;

/// A JSON value. Integers and floats stay apart, as they do upstream.
#[derive(Clone, Default, PartialEq)]
pub enum Value {
    /// Null, which also stands for a missing value.
    #[default]
    Null,
    /// A boolean.
    Bool(bool),
    /// A number that was written as an integer and fits in 64 bits.
    Int(i64),
    /// Any other number.
    Float(f64),
    /// A string.
    Str(Str),
    /// An array.
    List(Vec<Value>),
    /// An object.
    Map(Map),
}

/// Builds a [`Value`] from JSON syntax. Wrap an expression of several tokens in parentheses.
#[macro_export]
macro_rules! value {
    (null) => { $crate::Value::Null };
    ([ $($item:tt),* $(,)? ]) => { $crate::Value::List(vec![$($crate::value!($item)),*]) };
    ({ $($key:tt : $item:tt),* $(,)? }) => {
        $crate::Value::Map($crate::Map::from([
            $(($crate::Str::from($key), $crate::value!($item))),*
        ]))
    };
    (($other:expr)) => { $crate::Value::from($other) };
    ($other:expr) => { $crate::Value::from($other) };
}

impl Value {
    /// An empty map.
    pub const fn map() -> Self {
        Self::Map(Map::new())
    }

    /// Whether the value is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The boolean, if the value is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self {
            Some(*flag)
        } else {
            None
        }
    }

    /// The integer, if the value is one. A float is not.
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self {
            Some(*number)
        } else {
            None
        }
    }

    /// Any number, as a float.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// The string, if the value is one.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// The items, if the value is a list.
    #[inline]
    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self {
            Some(items)
        } else {
            None
        }
    }

    /// The items for editing, if the value is a list.
    pub fn as_list_mut(&mut self) -> Option<&mut Vec<Value>> {
        if let Self::List(items) = self {
            Some(items)
        } else {
            None
        }
    }

    /// The map, if the value is one.
    #[inline]
    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self {
            Some(map)
        } else {
            None
        }
    }

    /// The map for editing, if the value is one.
    pub fn as_map_mut(&mut self) -> Option<&mut Map> {
        if let Self::Map(map) = self {
            Some(map)
        } else {
            None
        }
    }

    /// Whether both are maps, and [one is a clone of the other](Map::is_shared_with).
    pub fn is_shared_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Map(a), Self::Map(b)) if a.is_shared_with(b))
    }

    /// The string, or `""` for a value of any other type.
    pub fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    /// The items of a list, or none for a value of any other type.
    pub fn items(&self) -> &[Value] {
        self.as_list().unwrap_or_default()
    }

    /// The entries of a map, or none for a value of any other type.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_map().into_iter().flat_map(Map::iter)
    }

    /// The value under `key`, if this is a map that has it.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    /// Like [`Self::get`], for editing.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.as_map_mut()?.get_mut(key)
    }

    /// The value at a path of keys, such as `["spec", "template"]`.
    pub fn at<K: AsRef<str>>(&self, keys: impl IntoIterator<Item = K>) -> Option<&Value> {
        keys.into_iter()
            .try_fold(self, |value, key| value.get(key.as_ref()))
    }

    /// This value as a map. Anything else is first replaced by an empty one.
    pub fn make_map(&mut self) -> &mut Map {
        match self {
            Self::Map(map) => map,
            other => {
                *other = Self::map();
                other.make_map()
            }
        }
    }

    /// The value under `key`, added as null if it is missing.
    pub fn entry(&mut self, key: &str) -> &mut Value {
        self.make_map().entry(key)
    }

    /// Sets the value under `key`. Anything but a map is first replaced by an empty one.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        *self.entry(key) = value.into();
    }

    /// Removes the entry under `key` from a map, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.as_map_mut()?.remove(key)
    }

    /// Moves the value out and leaves null.
    pub fn take(&mut self) -> Value {
        std::mem::take(self)
    }

    /// The name of the value's type in OpenAPI.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Int(_) => "integer",
            Self::Float(_) => "number",
            Self::Str(_) => "string",
            Self::List(_) => "array",
            Self::Map(_) => "object",
        }
    }

    /// How many lists and maps enclose the most deeply nested value.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Map(map) => 1 + map.values().map(Self::depth).max().unwrap_or(0),
            _ => 0,
        }
    }
}

/// A missing key reads as null.
impl Index<&str> for Value {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&Value::Null)
    }
}

/// A missing item reads as null.
impl Index<usize> for Value {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        self.items().get(index).unwrap_or(&Value::Null)
    }
}

macro_rules! conversions {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+)+};
}

conversions! {
    Bool: bool;
    Int: i64, i32, u32, u16;
    Float: f64;
    Str: &str, String, &String, Str;
    Map: Map;
}

impl From<&Str> for Value {
    fn from(text: &Str) -> Self {
        Self::Str(text.clone())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl PartialEq<&str> for Value {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == Some(other)
    }
}
