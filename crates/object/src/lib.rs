//! The vocabulary that every other crate shares, much as upstream's `apimachinery` is. Nothing here
//! does I/O.
//!
//! An object of any kind is a [`Value`] tree. Beside it are its scalar types ([`Quantity`],
//! [`Time`]), [`selector`]s, the rules for [`names`], and the errors of the API ([`FieldError`],
//! [`Status`]).

#![warn(missing_docs)]

mod access;
mod cause;
pub mod counters;
mod field;
pub mod formats;
pub mod json;
mod map;
mod meta;
pub mod names;
mod pattern;
mod printable;
mod quantity;
pub mod selector;
mod status;
mod time;
pub mod url;
pub mod users;
mod value;

pub use access::{Access, Decision, User};
pub use cause::{FieldOwner, FieldRefusal, Refusal, Warning, WarningCause};
pub use field::{Errors, FieldError, Path, Problem, go_float, without_glued_value};
pub use map::{Map, is_same_key};
pub use meta::{GroupName, join_api_version, split_api_version};
pub use pattern::{Pattern, PatternError, PatternSize};
pub use printable::{printable, printable_line};
pub use quantity::{Notation, Quantity, QuantityError};
pub use status::{Cause, Details, Status};
pub use time::{Time, TimeError};
pub use value::{Str, Value};
