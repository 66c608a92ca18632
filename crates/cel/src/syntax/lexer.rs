//! Splits an expression's source into tokens, for the parser.

use super::Literal;
use crate::error::{Issue, issue};

/// The operators and punctuation. Longer ones come first, so that `<=` is not read as `<`.
const SIGNS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "(", ")", "[", "]", "{", "}", ".", ",", "-", "!",
    "?", ":", "+", "*", "/", "%",
];

pub(super) enum Token<'a> {
    Word(&'a str),
    /// An integer without its sign. The parser adds the sign, and then checks the range.
    Digits(u64),
    Literal(Literal),
    /// Punctuation, or `in`.
    Sign(&'static str),
    End,
}

pub(super) struct Lexer<'a> {
    source: &'a str,
    at: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, at: 0 }
    }

    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        if found {
            self.at += prefix.len();
        }
        found
    }

    /// Consumes characters as long as `belongs` holds, and returns them.
    fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest
            .find(|character| !belongs(character))
            .unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn digit_follows(&self, skip: usize) -> bool {
        self.rest()
            .as_bytes()
            .get(skip)
            .is_some_and(u8::is_ascii_digit)
    }

    /// The next token and its offset.
    pub(super) fn next(&mut self) -> Result<(Token<'a>, usize), Issue> {
        self.run(|character| character.is_ascii_whitespace());
        while self.eat("//") {
            self.run(|character| character != '\n');
            self.run(|character| character.is_ascii_whitespace());
        }
        let start = self.at;
        let token = match self.rest().chars().next() {
            None => Token::End,
            Some(first) if self.digit_follows(usize::from(first == '.')) => self.number()?,
            Some(first) if first.is_ascii_alphabetic() || "_'\"".contains(first) => self.word()?,
            Some(other) => match SIGNS.into_iter().find(|sign| self.eat(sign)) {
                Some(sign) => Token::Sign(sign),
                None => return issue(start, format!("Syntax error: unexpected {other:?}")),
            },
        };
        Ok((token, start))
    }

    fn number(&mut self) -> Result<Token<'a>, Issue> {
        let start = self.at;
        let radix = if self.eat("0x") { 16 } else { 10 };
        let digits = self.run(|character| character.is_digit(radix));
        let whole = self.at;
        if radix == 10 && self.digit_follows(1) && self.eat(".") {
            self.run(|character| character.is_ascii_digit());
        }
        // The length of what would precede an exponent's digits: `e`, or `e` and a sign.
        let marks = if self
            .rest()
            .get(1..2)
            .is_some_and(|sign| "+-".contains(sign))
        {
            2
        } else {
            1
        };
        if self.rest().starts_with(['e', 'E']) && self.digit_follows(marks) {
            self.at += marks;
            self.run(|character| character.is_ascii_digit());
        }
        let token = if self.at > whole {
            let number = self.source[start..self.at]
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite());
            number.map(|number| Token::Literal(Literal::Double(number)))
        } else if self.eat("u") || self.eat("U") {
            u64::from_str_radix(digits, radix)
                .ok()
                .map(|number| Token::Literal(Literal::Uint(number)))
        } else {
            u64::from_str_radix(digits, radix).ok().map(Token::Digits)
        };
        token.map_or_else(|| issue(start, "the number is out of range"), Ok)
    }

    /// Reads an identifier, a keyword, or a quoted literal with its prefix, such as `r"a"`.
    fn word(&mut self) -> Result<Token<'a>, Issue> {
        let word = self.run(|character| character.is_ascii_alphanumeric() || character == '_');
        let prefix = word.to_ascii_lowercase();
        if self.rest().starts_with(['\'', '"']) && ["", "r", "b", "br"].contains(&&*prefix) {
            return self
                .quoted(prefix.contains('r'), prefix.contains('b'))
                .map(Token::Literal);
        }
        Ok(match word {
            "in" => Token::Sign("in"),
            "null" => Token::Literal(Literal::Null),
            "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
            _ => Token::Word(word),
        })
    }

    fn quoted(&mut self, raw: bool, bytes: bool) -> Result<Literal, Issue> {
        let start = self.at;
        let quote = ["'''", "\"\"\"", "'", "\""]
            .into_iter()
            .find(|quote| self.eat(quote))
            .unwrap_or_default();
        let mut content = Vec::new();
        while !self.eat(quote) {
            let next = self
                .rest()
                .chars()
                .next()
                .filter(|character| quote.len() > 1 || !"\r\n".contains(*character));
            let Some(mut character) = next else {
                return issue(start, "Syntax error: the string is not closed");
            };
            let at = self.at;
            self.at += character.len_utf8();
            if character == '\\' && !raw {
                let Some(code) = self.escape(bytes) else {
                    return issue(at, "Syntax error: unknown escape");
                };
                character = code;
                if bytes {
                    content.push(code as u8);
                    continue;
                }
            } else if character == '\r' {
                self.eat("\n");
                character = '\n';
            }
            content.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        Ok(if bytes {
            Literal::Bytes(content)
        } else {
            Literal::Str(String::from_utf8_lossy(&content).into())
        })
    }

    /// Reads what follows a backslash.
    fn escape(&mut self, bytes: bool) -> Option<char> {
        let rest = self.rest();
        let (digits, radix) = match rest.chars().next()? {
            'x' | 'X' => (1..3, 16),
            'u' if !bytes => (1..5, 16),
            'U' if !bytes => (1..9, 16),
            '0'..='3' => (0..3, 8),
            other => {
                let character = b"\x07\x08\x0C\n\r\t\x0B\\'\"`?"["abfnrtv\\'\"`?".find(other)?];
                self.at += 1;
                return Some(character.into());
            }
        };
        let code = rest
            .get(digits.clone())
            .filter(|code| !code.starts_with('+'))?;
        self.at += digits.end;
        char::from_u32(u32::from_str_radix(code, radix).ok()?)
    }
}
