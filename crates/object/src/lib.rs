//! The vocabulary that every other crate shares. Nothing here does I/O.

mod access;
mod cause;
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
pub use map::Map;
pub use meta::{GroupName, join_api_version, split_api_version};
pub use pattern::{Pattern, PatternSize};
pub use printable::{printable, printable_line};
pub use quantity::{Notation, Quantity, QuantityError};
pub use status::{Cause, Details, Status};
pub use time::{Time, TimeError};
pub use value::{Str, Value};
