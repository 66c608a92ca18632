//! [`Slot`], through which a write view edits one field.

use std::marker::PhantomData;

use skeg_object::{Map, Value};

use super::{Dict, List, Node, View};
use crate::conform::is_zero;

/// Links a type, named by its read view, to its views of any lifetime.
pub trait Writable {
    /// The type's read view.
    type Read<'a>: View<'a>;
    /// The type's write view.
    type Write<'a>;

    /// Views `value` for writing. If the type is a list, map or struct and `value` is not, it is
    /// first replaced by an empty one.
    fn write(value: &mut Value) -> Self::Write<'_>;
}

impl<T: Writable> Writable for List<'static, T> {
    type Read<'a> = List<'a, T::Read<'a>>;
    type Write<'a> = &'a mut Vec<Value>;

    fn write(value: &mut Value) -> &mut Vec<Value> {
        match value {
            Value::List(items) => items,
            other => {
                *other = Value::List(Vec::new());
                Self::write(other)
            }
        }
    }
}

impl<T: Writable> Writable for Dict<'static, T> {
    type Read<'a> = Dict<'a, T::Read<'a>>;
    type Write<'a> = &'a mut Map;

    fn write(value: &mut Value) -> &mut Map {
        value.make_map()
    }
}

/// A field of type `T` that may be unset. Only setting, pushing, inserting and [`Self::edit`]
/// create it.
pub struct Slot<'a, T> {
    parent: &'a mut Value,
    name: &'static str,
    /// Go cannot tell zero from unset in a scalar that is not a pointer.
    zero_is_unset: bool,
    of: PhantomData<T>,
}

impl<'a, T: Writable> Slot<'a, T> {
    pub(crate) fn new(parent: &'a mut Value, name: &'static str, zero_is_unset: bool) -> Self {
        Self {
            parent,
            name,
            zero_is_unset,
            of: PhantomData,
        }
    }

    fn current(&self) -> Option<&Value> {
        self.parent
            .get(self.name)
            .filter(|value| !(value.is_null() || self.zero_is_unset && is_zero(value)))
    }

    /// Whether the field is present.
    pub fn is_set(&self) -> bool {
        self.current().is_some()
    }

    /// A read view whose path starts here.
    pub fn view(&self) -> T::Read<'_> {
        View::from_node(Node::root(self.current().unwrap_or(&Value::Null)))
    }

    /// Sets the field.
    pub fn set(self, value: impl Into<Value>) {
        self.parent.set(self.name, value);
    }

    /// Gives the field a default: sets it only if it is unset.
    pub fn set_if_unset(self, default: impl Into<Value>) {
        if !self.is_set() {
            self.set(default);
        }
    }

    /// Removes the field.
    pub fn clear(self) {
        self.take();
    }

    /// Clears the field and returns what it held.
    pub fn take(self) -> Option<Value> {
        self.parent
            .remove(self.name)
            .filter(|value| !value.is_null())
    }

    /// Sets the field, or removes it if `value` is `None`.
    pub fn set_raw(self, value: Option<Value>) {
        match value {
            Some(value) => self.set(value),
            None => self.clear(),
        }
    }

    /// Makes the field equal to `source`, which may be absent.
    pub fn copy_from<'b>(self, source: impl View<'b>) {
        if self.current() != source.value() {
            self.set_raw(source.value().cloned());
        }
    }

    /// The field's write view. An unset field is created.
    pub fn edit(self) -> T::Write<'a> {
        T::write(self.parent.entry(self.name))
    }

    /// The field's write view, if it is set.
    pub fn existing(self) -> Option<T::Write<'a>> {
        self.is_set().then(|| self.edit())
    }
}

impl<'a, T: Writable> Slot<'a, List<'static, T>> {
    /// Iterates over write views of the items. An unset list stays unset.
    pub fn iter(self) -> impl Iterator<Item = T::Write<'a>> {
        self.existing().into_iter().flatten().map(T::write)
    }

    /// Appends an item, and returns its write view.
    pub fn push(&mut self, item: impl Into<Value>) -> T::Write<'_> {
        T::write(List::<T>::write(self.parent.entry(self.name)).push_mut(item.into()))
    }

    /// Keeps the items for which `keep` returns true. The paths of the views that it gets start at
    /// the item.
    pub fn retain(&mut self, mut keep: impl FnMut(T::Read<'_>) -> bool) {
        if let Some(items) = self.parent.get_mut(self.name).and_then(Value::as_list_mut) {
            items.retain(|item| keep(View::from_node(Node::root(item))));
        }
    }
}

impl<'a, T: Writable> Slot<'a, Dict<'static, T>> {
    /// Iterates over the keys, each with a write view of its value. An unset map stays unset.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, T::Write<'a>)> {
        self.existing()
            .into_iter()
            .flat_map(Map::iter_mut)
            .map(|(key, value)| (key, T::write(value)))
    }

    /// A write view of the entry under `key`, if there is one.
    pub fn get(self, key: &str) -> Option<T::Write<'a>> {
        self.existing()?.get_mut(key).map(T::write)
    }

    /// Sets an entry, creating the map if it is unset.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        self.parent.entry(self.name).set(key, value);
    }

    /// Removes an entry, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.parent.get_mut(self.name)?.remove(key)
    }
}
