//! Escapes control characters, so that text from users is safe to show in a terminal or a log.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal would treat a character as a command, a line break or a change of direction.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each control character as JSON would, so that a line of JSON keeps its meaning.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut spelt = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            write!(spelt, "\\u{:04x}", u32::from(character)).unwrap_or_default();
        } else {
            spelt.push(character);
        }
    }
    Cow::Owned(spelt)
}

/// Like [`printable`], for one line of a log. A line feed at its end is kept.
pub fn printable_line(line: &[u8]) -> Cow<'_, [u8]> {
    let content = line.strip_suffix(b"\n").unwrap_or(line);
    if content.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        return Cow::Borrowed(line);
    }
    let text = String::from_utf8_lossy(content);
    Cow::Owned([printable(&text).as_bytes(), &line[content.len()..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_letters_and_its_end_and_no_other_control() {
        let line = "é\u{1b}[2J\u{9b}\u{7f}\r\nforged\u{202e}\n";
        let expected = "é\\u001b[2J\\u009b\\u007f\\u000d\\u000aforged\\u202e\n";
        assert_eq!(printable_line(line.as_bytes()), expected.as_bytes());
    }
}
