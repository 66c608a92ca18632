//! CEL's reserved words, and which words can be identifiers. The parser and the escaping of field
//! names both depend on them.

const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.contains(&word)
}

/// Whether `word` can name a variable.
pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !is_reserved(word)
}
