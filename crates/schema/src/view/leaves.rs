//! Read views of scalars. For an absent value, `get` returns Go's zero value and `opt` returns
//! `None`.

use base64::Engine;
use skeg_object::{Quantity, Time, Value};

use super::{Slot, View, Writable, read_view};
use crate::conform::{BASE64, decode_base64};
use crate::same::same_quantity;

macro_rules! leaf {
    ($(#[$doc:meta])* $name:ident { $($items:item)* }) => {
        read_view!($(#[$doc])* $name { $($items)* });

        impl Writable for $name<'static> {
            type Read<'a> = $name<'a>;
            type Write<'a> = &'a mut Value;

            fn write(value: &mut Value) -> &mut Value {
                value
            }
        }
    };
    ($(#[$doc:meta])* $name:ident: $native:ty = $read:expr, $zero:expr $(; $($items:item)*)?) => {
        leaf!($(#[$doc])* $name {
            fn zero() -> Value {
                $zero.into()
            }

            $($($items)*)?
        });

        impl<'a> $name<'a> {
            /// The value, or `None` if it is absent.
            #[inline]
            pub fn opt(self) -> Option<$native> {
                self.value().and_then($read)
            }

            /// The value, or its type's zero value if it is absent.
            #[inline]
            pub fn get(self) -> $native {
                self.opt().unwrap_or_default()
            }
        }
    };
}

leaf!(
    /// A string.
    Text: &'a str = Value::as_str, ""
);
leaf!(
    /// An integer of either width.
    Int: i64 = Value::as_int, 0
);
leaf!(
    /// A boolean.
    Flag: bool = Value::as_bool, false
);
leaf!(
    /// A floating-point number.
    Number: f64 = Value::as_float, 0
);
leaf!(
    /// A quantity.
    Amount: Quantity = |value| value.as_str()?.parse().ok(), "0";
    fn equal(a: &Value, b: &Value) -> bool {
        a.is_null() == b.is_null() && same_quantity(a, b)
    }
);
leaf!(
    /// Binary data, which the tree holds as base64.
    Bytes: Vec<u8> = Bytes::decode, ""
);
leaf!(
    /// An integer or a string, such as a port's number or name.
    IntOrString {
        fn zero() -> Value {
            0.into()
        }
    }
);
leaf!(
    /// A time in whole seconds.
    Timestamp {}
);
leaf!(
    /// A time in microseconds.
    MicroTimestamp {}
);
leaf!(
    /// Any JSON.
    Raw {}
);

impl Text<'_> {
    /// Whether the string is absent or empty.
    pub fn is_empty(self) -> bool {
        self.get().is_empty()
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.get() == *other
    }
}

impl Bytes<'_> {
    /// The length of the data, without decoding it.
    pub fn len(self) -> usize {
        self.value()
            .map_or(0, |value| value.text().trim_end_matches('=').len() * 3 / 4)
    }

    /// Whether the data is absent or empty.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Decodes a base64 string, which may be broken into lines. Returns `None` for any other value.
    pub fn decode(value: &Value) -> Option<Vec<u8>> {
        decode_base64(value.as_str()?).ok()
    }

    /// Encodes data as the base64 string that a value tree holds.
    pub fn encode(data: &[u8]) -> Value {
        BASE64.encode(data).into()
    }
}

impl<'a> IntOrString<'a> {
    /// The integer, or `None` for a string. An absent value counts as the integer 0, as in Go.
    pub fn int(self) -> Option<i64> {
        self.value().map_or(Some(0), Value::as_int)
    }

    /// The string, or `None` for an integer.
    pub fn text(self) -> Option<&'a str> {
        self.value()?.as_str()
    }
}

impl Timestamp<'_> {
    /// The time, or `None` if it is absent.
    pub fn opt(self) -> Option<Time> {
        self.value()?.as_str()?.parse().ok()
    }
}

impl MicroTimestamp<'_> {
    /// The time, or `None` if it is absent.
    pub fn opt(self) -> Option<Time> {
        self.cast::<Timestamp<'_>>().opt()
    }
}

impl Slot<'_, MicroTimestamp<'static>> {
    /// Sets a time with the six decimals that this field demands.
    pub fn set_time(self, time: Time) {
        self.set(time.to_micro_string());
    }
}

impl<'a> Raw<'a> {
    /// The value, or `None` if it is absent.
    pub fn opt(self) -> Option<&'a Value> {
        self.value()
    }

    /// The value, or null if it is absent.
    pub fn get(self) -> &'a Value {
        self.value().unwrap_or(&Value::Null)
    }
}
