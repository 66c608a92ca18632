//! Writes block-style YAML that versions 1.1 and 1.2 read alike.

use std::fmt::Write;

use skeg_object::Value;

use super::scalar::resolve;

/// The longest key that is written without `? `. Parsers look only this far for the colon after a
/// key.
const MAX_SIMPLE_KEY: usize = 128;

/// Writes a value as one YAML document, with sorted keys.
pub fn to_vec(value: &Value) -> Vec<u8> {
    let mut out = String::new();
    node(value, 0, &mut out);
    out.into_bytes()
}

fn pad(indent: usize, out: &mut String) {
    out.extend(std::iter::repeat_n(' ', indent));
}

/// Writes a value from the current position on, indents its further lines, and ends the last one.
fn node(value: &Value, indent: usize, out: &mut String) {
    match value {
        Value::List(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(if index == 0 { 0 } else { indent }, out);
                out.push_str("- ");
                node(item, indent + 2, out);
            }
        }
        Value::Map(map) if !map.is_empty() => {
            for (index, (key, item)) in map.iter().enumerate() {
                pad(if index == 0 { 0 } else { indent }, out);
                entry(key, item, indent, out);
            }
        }
        Value::Str(text) if indent > 0 && suits_block(text) => block(text, indent, out),
        Value::Str(text) => {
            inline(text, out);
            out.push('\n');
        }
        other => {
            let _ = writeln!(out, "{other}");
        }
    }
}

fn entry(key: &str, value: &Value, indent: usize, out: &mut String) {
    let long = key.len() > MAX_SIMPLE_KEY;
    out.push_str(if long { "? " } else { "" });
    inline(key, out);
    if long {
        out.push('\n');
        pad(indent, out);
    }
    let is_list = !value.items().is_empty();
    let inner = if is_list && !long { indent } else { indent + 2 };
    if is_list || value.entries().next().is_some() {
        out.push_str(":\n");
        pad(inner, out);
    } else {
        out.push_str(": ");
    }
    node(value, inner, out);
}

fn is_printable(character: char) -> bool {
    !character.is_control()
        && !matches!(
            character,
            '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}'
        )
}

fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text
            .split('\n')
            .all(|line| !line.ends_with(' ') && line.chars().all(is_printable))
}

fn block(text: &str, indent: usize, out: &mut String) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        pad(if line.is_empty() { 0 } else { indent }, out);
        out.push_str(line);
        out.push('\n');
    }
}

fn suits_plain(text: &str) -> bool {
    // Other parsers read such text as a date, or as a number in base 60.
    let like_a_time = text.starts_with(|first: char| first.is_ascii_digit() || first == '+')
        && (text.contains(':') || text.as_bytes().get(4) == Some(&b'-'));
    !like_a_time
        && resolve(text).is_none()
        && !text.starts_with(|first| " -?:,[]{}#&*!|>'\"%@`<=".contains(first))
        && !text.starts_with("...")
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(is_printable)
}

fn inline(text: &str, out: &mut String) {
    if suits_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if is_printable(character) => out.push(character),
            _ => {
                let _ = write!(out, "\\u{:04X}", u32::from(character));
            }
        }
    }
    out.push('"');
}
