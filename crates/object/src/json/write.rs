//! Writes a value tree as JSON, with the number formats and escapes of Go's `encoding/json`.

use std::fmt;

use crate::Value;

/// Compact JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&to_vec(self)))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Writes `value` as compact JSON with sorted keys.
pub fn to_vec(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write(value, &mut out);
    out
}

/// Appends `value` as compact JSON with sorted keys.
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
        Value::Float(number) => out.extend_from_slice(float(*number).as_bytes()),
        Value::Str(text) => write_str(text, out),
        Value::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(item, out);
            }
            out.push(b']');
        }
        Value::Map(map) => {
            out.push(b'{');
            for (index, (key, item)) in map.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_str(key, out);
                out.push(b':');
                write(item, out);
            }
            out.push(b'}');
        }
    }
}

fn float(number: f64) -> String {
    match number.abs() {
        size if !size.is_finite() => "null".to_owned(),
        size if size >= 1e21 => format!("{number:e}").replace('e', "e+"),
        size if size < 1e-6 && size != 0.0 => format!("{number:e}"),
        _ => number.to_string(),
    }
}

/// Bytes that may start a character that Go escapes. 0xE2 starts U+2028 and U+2029.
static SPECIAL: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = matches!(
            byte as u8,
            ..0x20 | b'"' | b'\\' | b'<' | b'>' | b'&' | 0xE2
        );
        byte += 1;
    }
    table
};

/// Appends `text` as a JSON string that is also safe inside HTML.
pub fn write_str(text: &str, out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|&byte| SPECIAL[usize::from(byte)]) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        rest = &rest[escape(rest, out)..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

/// Writes the first character of `text`, escaped if it needs to be, and returns how many bytes it
/// consumed.
fn escape(text: &[u8], out: &mut Vec<u8>) -> usize {
    let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble & 15)];
    match *text {
        [0xE2, 0x80, last @ (0xA8 | 0xA9), ..] => {
            out.extend_from_slice(&[b'\\', b'u', b'2', b'0', b'2', hex(last)]);
            return 3;
        }
        [0xE2, ..] => out.push(0xE2),
        [byte @ (b'"' | b'\\'), ..] => out.extend_from_slice(&[b'\\', byte]),
        [b'\n', ..] => out.extend_from_slice(b"\\n"),
        [b'\r', ..] => out.extend_from_slice(b"\\r"),
        [b'\t', ..] => out.extend_from_slice(b"\\t"),
        [0x08, ..] => out.extend_from_slice(b"\\b"),
        [0x0C, ..] => out.extend_from_slice(b"\\f"),
        [byte, ..] => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte)]),
        [] => return 0,
    }
    1
}
