//! Read views of lists and maps.

use std::marker::PhantomData;
use std::ops::Range;

use skeg_object::{Map, Str, Value};

use super::{Node, Text, View};
use crate::same::{same_entries, same_items};

macro_rules! collection {
    ($(#[$doc:meta])* $name:ident, $empty:expr, $same:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a, T>(Node<'a>, PhantomData<T>);

        impl<'a, T: View<'a>> View<'a> for $name<'a, T> {
            #[inline]
            fn from_node(node: Node<'a>) -> Self {
                Self(node, PhantomData)
            }

            #[inline]
            fn node(self) -> Node<'a> {
                self.0
            }

            fn zero() -> Value {
                $empty
            }

            fn equal(a: &Value, b: &Value) -> bool {
                $same(a, b, T::equal)
            }
        }

        impl<'a, T: View<'a>> $name<'a, T> {
            /// The number of members, which is 0 if the value is absent.
            pub fn len(self) -> usize {
                self.as_slice().len()
            }

            /// Whether the value is absent or has no members.
            pub fn is_empty(self) -> bool {
                self.as_slice().is_empty()
            }
        }
    };
}

collection!(
    /// A list of `T`.
    List, Value::List(Vec::new()), same_items
);
collection!(
    /// A map from strings to `T`.
    Dict, Value::map(), same_entries
);

impl<'a, T: View<'a>> List<'a, T> {
    /// The untyped items.
    pub fn as_slice(self) -> &'a [Value] {
        self.0.value.map_or(&[], Value::items)
    }

    /// The item at `index`. The view is absent if the list is shorter.
    pub fn at(self, index: usize) -> T {
        T::from_node(self.0.item(index))
    }

    /// Iterates over views of the items.
    pub fn iter(self) -> Items<'a, T> {
        Items {
            list: self,
            indices: 0..self.len(),
        }
    }
}

impl<'a> List<'a, Text<'a>> {
    /// Iterates over the items as plain strings.
    pub fn strs(self) -> impl ExactSizeIterator<Item = &'a str> + DoubleEndedIterator + Clone {
        self.as_slice().iter().map(Value::text)
    }

    /// Whether one of the items equals `text`.
    pub fn contains(self, text: &str) -> bool {
        self.strs().any(|item| item == text)
    }
}

/// The items of a [`List`].
#[derive(Clone)]
pub struct Items<'a, T> {
    list: List<'a, T>,
    indices: Range<usize>,
}

impl<'a, T: View<'a>> Iterator for Items<'a, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.indices.next().map(|index| self.list.at(index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<'a, T: View<'a>> DoubleEndedIterator for Items<'a, T> {
    fn next_back(&mut self) -> Option<T> {
        self.indices.next_back().map(|index| self.list.at(index))
    }
}

impl<'a, T: View<'a>> ExactSizeIterator for Items<'a, T> {}

impl<'a, T: View<'a>> IntoIterator for List<'a, T> {
    type Item = T;
    type IntoIter = Items<'a, T>;

    fn into_iter(self) -> Items<'a, T> {
        self.iter()
    }
}

impl<'a, T: View<'a>> Dict<'a, T> {
    /// The entries in key order.
    pub fn as_slice(self) -> &'a [(Str, Value)] {
        self.0
            .value
            .and_then(Value::as_map)
            .map_or(&[], Map::as_slice)
    }

    /// The entry under `key`, which may be absent. The view borrows `key` for its path.
    pub fn get(self, key: &'a str) -> T {
        T::from_node(self.0.entry(key, self.0.value.and_then(|map| map.get(key))))
    }

    /// Whether there is an entry under `key`.
    pub fn contains_key(self, key: &str) -> bool {
        self.0.value.is_some_and(|map| map.get(key).is_some())
    }

    /// Iterates over the keys, in order.
    pub fn keys(self) -> impl ExactSizeIterator<Item = &'a str> + Clone {
        self.as_slice().iter().map(|(key, _)| key.as_str())
    }

    /// Iterates over the keys, each with a view of its value.
    pub fn iter(self) -> impl ExactSizeIterator<Item = (&'a str, T)> + Clone {
        self.as_slice()
            .iter()
            .map(move |(key, value)| (key.as_str(), T::from_node(self.0.entry(key, Some(value)))))
    }
}

impl<'a> Dict<'a, Text<'a>> {
    /// The text under a key, without borrowing the key.
    pub fn text(self, key: &str) -> Option<&'a str> {
        self.0.value?.get(key)?.as_str()
    }

    /// Iterates over the entries as plain strings.
    pub fn strs(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> + Clone {
        self.as_slice()
            .iter()
            .map(|(key, value)| (key.as_str(), value.text()))
    }
}
