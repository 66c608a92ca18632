//! Text from users, made safe for a terminal or a log.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal would obey it, break a line at it, or reorder a line for it.
fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With each control character spelt out as in JSON, so that one line of JSON keeps its meaning.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut spelt = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) {
            write!(spelt, "\\u{:04x}", u32::from(letter)).unwrap_or_default();
        } else {
            spelt.push(letter);
        }
    }
    Cow::Owned(spelt)
}

/// The same for one line of a log, which keeps the line feed at its end.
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
