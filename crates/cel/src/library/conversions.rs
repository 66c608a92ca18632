//! The functions that convert between types, such as `int()` and `string()`, with `dyn()` and
//! `type()`.

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::{Opaque, Timestamp, Val, format_duration, parse_duration};

pub(super) fn declare(library: &mut Library) {
    library.add("dyn(A) dyn", Cost::Unit, |call| Ok(call.args[0].clone()));
    library.add("type(A) type<A>", Cost::Unit, |call| {
        Ok(Val::Type(call.args[0].type_name()))
    });
    library.add_each(&super::ORDERED, "$($) $", Cost::Unit, |call| {
        Ok(call.args[0].clone())
    });
    library.add_each(
        &["uint", "double", "string", "duration", "timestamp"],
        "int($) int",
        Cost::Unit,
        convert,
    );
    library.add_each(
        &["int", "double", "string"],
        "uint($) uint",
        Cost::Unit,
        convert,
    );
    library.add_each(
        &["int", "uint", "string"],
        "double($) double",
        Cost::Unit,
        convert,
    );
    library.add_each(
        &["int", "string"],
        "timestamp($) timestamp",
        Cost::Unit,
        convert,
    );
    library.add_each(&["bool", "duration"], "$(string) $", Cost::Unit, convert);
    library.add("bytes(string) bytes", Cost::Rewrite(4), |call| {
        call.budget
            .allocate(call.text(0).len())
            .map(|()| Val::Bytes(call.args[0].bytes().into()))
    });
    library.add("string(bytes) string", Cost::Rewrite(1), |call| {
        call.string(&to_text(&call.args[0])?)
    });
    let printable = [
        "int",
        "uint",
        "double",
        "bool",
        "duration",
        "timestamp",
        "IP",
        "CIDR",
    ];
    library.add_each(&printable, "string($) string", Cost::Unit, |call| {
        call.string(&to_text(&call.args[0])?)
    });
}

fn convert<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let value = &call.args[0];
    let converted = match (call.name(), value) {
        ("int", Val::Str(text)) => text.parse().ok().map(Val::Int),
        ("int", Val::Duration(nanos)) => Some(Val::Int(*nanos)),
        ("int", Val::Timestamp(timestamp)) => Some(Val::Int(timestamp.unix())),
        ("int", Val::Double(number)) => {
            (number.abs() < i64::MAX as f64).then_some(Val::Int(*number as i64))
        }
        ("int", _) => value
            .whole()
            .and_then(|number| number.try_into().ok())
            .map(Val::Int),
        ("uint", Val::Str(text)) => text
            .parse()
            .ok()
            .filter(|_| !text.starts_with('+'))
            .map(Val::Uint),
        ("uint", Val::Double(number)) => (0.0..u64::MAX as f64)
            .contains(number)
            .then_some(Val::Uint(*number as u64)),
        ("uint", _) => value
            .whole()
            .and_then(|number| number.try_into().ok())
            .map(Val::Uint),
        ("double", Val::Str(text)) => {
            let in_range = |number: &f64| {
                number.is_finite() || !text.contains(|character: char| character.is_ascii_digit())
            };
            text.parse().ok().filter(in_range).map(Val::Double)
        }
        ("double", _) => value.whole().map(|number| Val::Double(number as f64)),
        ("timestamp", Val::Int(seconds)) => Timestamp::from_unix(*seconds).map(Val::Timestamp),
        ("timestamp", _) => Timestamp::parse(value.text()).map(Val::Timestamp),
        ("duration", _) => parse_duration(value.text()).map(Val::Duration),
        _ => skeg_object::formats::parse_bool(value.text()).map(Val::Bool),
    };
    match converted {
        Some(value) => Ok(value),
        None => fail(conversion_error(value, call.name())),
    }
}

/// cel-go's message for a value that cannot be converted to the type `target`.
fn conversion_error(value: &Val<'_>, target: &str) -> String {
    let target = match (value, target) {
        (Val::Str(_), "duration") => "google.protobuf.Duration",
        (Val::Str(_), "timestamp") => "google.protobuf.Timestamp",
        (Val::Str(_), _) => target,
        (_, "timestamp") => return "timestamp overflow".to_owned(),
        (_, "uint") => return "unsigned integer overflow".to_owned(),
        _ => return "integer overflow".to_owned(),
    };
    format!("type conversion error from 'string' to '{target}'")
}

/// Converts a value as `string()` does.
pub(crate) fn to_text(value: &Val<'_>) -> EvalResult<String> {
    Ok(match (value, value.opaque()) {
        (Val::Bool(flag), _) => flag.to_string(),
        (Val::Int(number), _) => number.to_string(),
        (Val::Uint(number), _) => number.to_string(),
        (Val::Double(number), _) => shortest(*number),
        (Val::Str(text), _) => text.to_string(),
        (Val::Bytes(bytes), _) => str::from_utf8(bytes)
            .or_else(|_| fail("the bytes are not UTF-8"))?
            .to_owned(),
        (Val::Duration(nanos), _) => format_duration(*nanos),
        (Val::Timestamp(timestamp), _) => timestamp.to_string(),
        (Val::Type(name), _) => (*name).to_owned(),
        (_, Some(Opaque::Ip(address))) => address.to_string(),
        (_, Some(Opaque::Cidr(network))) => network.to_string(),
        _ => {
            return fail(format!(
                "a {} cannot be written as a string",
                value.type_name()
            ));
        }
    })
}

/// Splits a finite number in scientific notation into its digits and its exponent.
pub(super) fn split_exponent(scientific: &str) -> (&str, i32) {
    let (digits, exponent) = scientific.split_once('e').unwrap_or((scientific, ""));
    (digits, exponent.parse().unwrap_or(0))
}

/// Formats a number as Go's `%g` does.
fn shortest(number: f64) -> String {
    match split_exponent(&format!("{number:e}")) {
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        (_, -4..6) => number.to_string(),
        (digits, exponent) => format!("{digits}e{exponent:+03}"),
    }
}
