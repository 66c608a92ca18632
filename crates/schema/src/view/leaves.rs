//! Views of scalars. `get` gives Go's zero value for one that is absent; `opt` gives `None`.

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
            #[inline]
            pub fn opt(self) -> Option<$native> {
                self.value().and_then($read)
            }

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

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The data in a tree's value, if that is base64. It may be broken into lines.
    pub fn decode(value: &Value) -> Option<Vec<u8>> {
        decode_base64(value.as_str()?).ok()
    }

    /// Data as the tree holds it.
    pub fn encode(data: &[u8]) -> Value {
        BASE64.encode(data).into()
    }
}

impl<'a> IntOrString<'a> {
    /// `None` for a string. Go's zero value is the integer 0.
    pub fn int(self) -> Option<i64> {
        self.value().map_or(Some(0), Value::as_int)
    }

    pub fn text(self) -> Option<&'a str> {
        self.value()?.as_str()
    }
}

impl Timestamp<'_> {
    pub fn opt(self) -> Option<Time> {
        self.value()?.as_str()?.parse().ok()
    }
}

impl MicroTimestamp<'_> {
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
    pub fn opt(self) -> Option<&'a Value> {
        self.value()
    }

    pub fn get(self) -> &'a Value {
        self.value().unwrap_or(&Value::Null)
    }
}
