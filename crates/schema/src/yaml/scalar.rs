//! Resolves an unquoted scalar to null, a boolean or a number, by the rules of YAML 1.1.

use skeg_object::Value;

/// Returns `None` if the text is just a string.
pub(super) fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => f64::NAN.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => f64::INFINITY.into(),
        "-.inf" | "-.Inf" | "-.INF" => f64::NEG_INFINITY.into(),
        _ if text.starts_with('.') => float(text)?,
        _ if text
            .starts_with(|first: char| first.is_ascii_digit() || first == '+' || first == '-') =>
        {
            let text = text.replace('_', "");
            integer(&text).or_else(|| float(&text))?
        }
        _ => return None,
    })
}

fn integer(text: &str) -> Option<Value> {
    let (digits, radix) = match text.strip_prefix(['+', '-']).unwrap_or(text).as_bytes() {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        [b'0', b'b' | b'B', digits @ ..] => (digits, 2),
        [b'0', b'o' | b'O', digits @ ..] | digits @ [b'0', ..] => (digits, 8),
        digits => (digits, 10),
    };
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|digits| !digits.starts_with('+'))?;
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') { -size } else { size };
    Some(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
}

/// Parses a finite float. Rust's own spellings of infinity and NaN, and numbers too large for a
/// float, stay strings.
fn float(text: &str) -> Option<Value> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .map(Value::Float)
}
