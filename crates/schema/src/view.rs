//! Typed views over the value tree, so that the compiler checks field names.
//!
//! A read view, such as `Pod::of(&value)`, is `Copy`, and reading through it never fails: an absent
//! parent gives absent children. It knows its path, and allocates nothing until an error is made.
//! Null counts as absent, and so does the zero value of a scalar that is not a pointer in Go.
//!
//! A write view, such as `PodMut::of(&mut value)`, gives a [`Slot`] for each field. It leaves the
//! tree valid but not canonical: [`Schema::conform`](crate::Schema::conform) restores that.
//!
//! A field named like a method of [`View`] (`value`, `path`, `required`) hides it; write
//! `View::path(view)` there.

mod collections;
mod leaves;
mod node;
#[cfg(test)]
mod tests;
mod write;

pub use collections::{Dict, Items, List};
pub use leaves::{
    Amount, Bytes, Flag, Int, IntOrString, MicroTimestamp, Number, Raw, Text, Timestamp,
};
pub use node::Node;
use skeg_object::{FieldError, Path, Value};
pub use write::{Slot, Writable};

/// The methods of every read view: access to its value and path, and constructors of field errors
/// at that path.
pub trait View<'a>: Copy {
    /// Wraps a node in this type of view.
    fn from_node(node: Node<'a>) -> Self;

    /// The node behind the view.
    fn node(self) -> Node<'a>;

    /// What an error shows for this view when it is absent.
    fn zero() -> Value {
        Value::Null
    }

    /// Whether two values of this type mean the same. Null stands for absent.
    fn equal(a: &Value, b: &Value) -> bool {
        a == b
    }

    /// The value, or `None` if it is absent.
    #[inline]
    fn value(self) -> Option<&'a Value> {
        self.node().value
    }

    /// Whether the value is present.
    #[inline]
    fn is_set(self) -> bool {
        self.value().is_some()
    }

    /// The view itself if its value is present, and otherwise `None`.
    #[inline]
    fn present(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    /// A copy of the value, or of its type's zero value.
    fn to_value(self) -> Value {
        self.value().cloned().unwrap_or_else(Self::zero)
    }

    /// The field path from the root view, such as `spec.containers[0].image`.
    fn path(self) -> Path {
        self.node().path()
    }

    /// The same value and path as another type, for types that share their fields.
    fn cast<V: View<'a>>(self) -> V {
        V::from_node(self.node())
    }

    /// Upstream's semantic equality: an absent list or map is empty, and quantities compare by
    /// amount.
    fn same<'b>(self, other: impl View<'b>) -> bool {
        Self::equal(
            self.value().unwrap_or(&Value::Null),
            other.value().unwrap_or(&Value::Null),
        )
    }

    /// A "Required value" error.
    fn required(self, detail: impl Into<String>) -> FieldError {
        self.path().required(detail)
    }

    /// An "Invalid value" error, which shows the value.
    fn invalid(self, detail: impl Into<String>) -> FieldError {
        self.path().invalid(self.to_value(), detail)
    }

    /// A "Forbidden" error.
    fn forbidden(self, detail: impl Into<String>) -> FieldError {
        self.path().forbidden(detail)
    }

    /// A "Duplicate value" error.
    fn duplicate(self) -> FieldError {
        self.path().duplicate(self.to_value())
    }

    /// A "Not found" error.
    fn not_found(self) -> FieldError {
        self.path().not_found(self.to_value())
    }

    /// An "Unsupported value" error, which lists the supported ones.
    fn not_supported(self, supported: &[&str]) -> FieldError {
        self.path().not_supported(self.to_value(), supported)
    }

    /// A "Too long" error, for a limit of `max` bytes.
    fn too_long(self, max: usize) -> FieldError {
        self.path().too_long(max)
    }

    /// A "Too many" error, for a list or map with more than `max` members.
    fn too_many(self, max: usize) -> FieldError {
        self.path().too_many(
            self.value()
                .map_or(0, |value| value.items().len() + value.entries().count()),
            max,
        )
    }
}

/// Declares a read view that wraps a [`Node`], with any further items of its [`View`]
/// implementation.
macro_rules! read_view {
    ($(#[$doc:meta])* $name:ident { $($items:item)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>($crate::view::Node<'a>);

        impl<'a> $crate::view::View<'a> for $name<'a> {
            #[inline]
            fn from_node(node: $crate::view::Node<'a>) -> Self {
                Self(node)
            }

            #[inline]
            fn node(self) -> $crate::view::Node<'a> {
                self.0
            }

            $($items)*
        }
    };
}

/// Declares the read and write views of the built-in struct at `$index`.
macro_rules! struct_views {
    ($name:ident, $write:ident, $index:literal) => {
        $crate::view::read_view!(
            #[doc = concat!("A read view of a `", stringify!($name), "`.")]
            $name {
                #[inline]
                fn equal(a: &Value, b: &Value) -> bool {
                    a.is_null() == b.is_null() && Self::schema().same(a, b)
                }
            }
        );

        impl<'a> $name<'a> {
            /// Views `value` as this type. Paths start here.
            #[inline]
            pub fn of(value: &'a Value) -> Self {
                Self($crate::view::Node::root(value))
            }

            /// The schema of this type, with the fields of all releases.
            #[inline]
            pub fn schema() -> &'static $crate::Schema {
                $crate::builtin::Scheme::union().by_index($index)
            }
        }

        #[doc = concat!("A write view of a `", stringify!($name), "`.")]
        pub struct $write<'a>(&'a mut Value);

        impl<'a> $write<'a> {
            /// Views `value` as this type, for editing.
            #[inline]
            pub fn of(value: &'a mut Value) -> Self {
                Self(value)
            }

            /// A read view of the same value.
            #[inline]
            pub fn view(&self) -> $name<'_> {
                $name::of(self.0)
            }

            /// The untyped value.
            #[inline]
            pub fn raw(&mut self) -> &mut Value {
                self.0
            }
        }

        impl $crate::view::Writable for $name<'static> {
            type Read<'a> = $name<'a>;
            type Write<'a> = $write<'a>;

            #[inline]
            fn write(value: &mut Value) -> $write<'_> {
                value.make_map();
                $write(value)
            }
        }
    };
}

pub(crate) use read_view;
pub(crate) use struct_views;
