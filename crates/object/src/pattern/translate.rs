//! From Go's syntax to that of the `regex` crate.

use std::fmt::Write;

use super::{MAX_REPEAT, MAX_STATES};

/// Reading a Unicode class takes as long as building so many states, and folding so many letters as
/// building one.
const UNICODE_CLASS_EFFORT: u64 = 500;
const FOLDED_PER_STATE: u64 = 50;

/// What an escape or a member of a class stands for.
enum Atom {
    Letter(char),
    /// In the syntax of the `regex` crate.
    Other(String),
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    ignores_case: bool,
    effort: u64,
}

/// Also gives the effort of reading the result, in states. Large classes take long even where they
/// compile to little.
pub(super) fn translate(source: &str) -> Result<(String, u64), &'static str> {
    let mut translator = Translator {
        rest: source,
        out: String::new(),
        ignores_case: false,
        effort: 0,
    };
    let mut after_repetition = false;
    while !translator.rest.is_empty() {
        let repeats = translator.repetition()?;
        if repeats && after_repetition {
            return Err("a repetition is repeated");
        } else if !repeats {
            translator.piece()?;
        }
        after_repetition = repeats;
    }
    if translator.effort > MAX_STATES {
        Err("it has too many large classes")
    } else {
        Ok((translator.out, translator.effort))
    }
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn letter(&mut self) -> Result<char, &'static str> {
        let letter = self.rest.chars().next().ok_or("it ends too early")?;
        self.rest = &self.rest[letter.len_utf8()..];
        Ok(letter)
    }

    /// Takes the letters up to the first that `belongs` refuses.
    fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.rest.split_at(
            self.rest
                .find(|letter| !belongs(letter))
                .unwrap_or(self.rest.len()),
        );
        self.rest = rest;
        run
    }

    fn note_folding(&mut self, letters: u32) {
        self.effort += if self.ignores_case {
            u64::from(letters) / FOLDED_PER_STATE
        } else {
            0
        };
    }

    fn emit(&mut self, atom: Atom) {
        if matches!(&atom, Atom::Other(text) if text.starts_with(r"\p") || text.starts_with(r"\P"))
        {
            self.effort += UNICODE_CLASS_EFFORT;
        }
        match atom {
            Atom::Letter(letter) => {
                regex_syntax::escape_into(letter.encode_utf8(&mut [0; 4]), &mut self.out)
            }
            Atom::Other(text) => self.out.push_str(&text),
        }
    }

    /// Copies a repetition, if one is next. To Go, a brace that starts none is a letter.
    fn repetition(&mut self) -> Result<bool, &'static str> {
        let start = self.rest;
        if self.eat("{") {
            let inside = self.run(|letter| letter.is_ascii_digit() || letter == ',');
            if !self.eat("}")
                || inside.is_empty()
                || inside.starts_with(',')
                || inside.matches(',').count() > 1
            {
                self.rest = start;
                return Ok(false);
            }
            if inside
                .split_terminator(',')
                .any(|count| !count.parse().is_ok_and(|count: u32| count <= MAX_REPEAT))
            {
                return Err("a repeat count is above 1000");
            }
        } else if !["*", "+", "?"].iter().any(|sign| self.eat(sign)) {
            return Ok(false);
        }
        self.eat("?");
        self.out.push_str(&start[..start.len() - self.rest.len()]);
        Ok(true)
    }

    fn piece(&mut self) -> Result<(), &'static str> {
        if self.eat(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            regex_syntax::escape_into(quoted, &mut self.out);
            self.rest = rest;
            return Ok(());
        }
        match self.letter()? {
            '[' => self.class()?,
            '(' if self.eat("?") => self.group()?,
            '\\' => self.escape().map(|atom| self.emit(atom))?,
            brace @ ('{' | '}') => self.emit(Atom::Letter(brace)),
            other => self.out.push(other),
        }
        Ok(())
    }

    /// Names are dropped, as Go lets two groups share one.
    fn group(&mut self) -> Result<(), &'static str> {
        if self.eat("P<") || self.eat("<") {
            let named = !self
                .run(|letter| letter.is_ascii_alphanumeric() || letter == '_')
                .is_empty()
                && self.eat(">");
            self.out.push('(');
            return if named {
                Ok(())
            } else {
                Err("a group has a bad name, or looks behind")
            };
        }
        let flags = self.run(|letter| "imsU-".contains(letter));
        self.ignores_case |= flags.contains('i');
        let _ = write!(self.out, "(?{flags}");
        if self.rest.starts_with([':', ')']) {
            Ok(())
        } else {
            Err("a group has an unknown flag, or looks ahead")
        }
    }

    fn class(&mut self) -> Result<(), &'static str> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            let member = self.member()?;
            let starts_range =
                matches!(member, Atom::Letter(_)) && !self.rest.starts_with("-]") && self.eat("-");
            if matches!(&member, Atom::Other(class) if class.contains(['^', '{']) || class.starts_with('\\'))
            {
                self.note_folding(char::MAX.into());
            }
            self.emit(member);
            if starts_range {
                self.out.push('-');
                let end = self.member()?;
                self.note_folding(if let Atom::Letter(end) = end {
                    end.into()
                } else {
                    0
                });
                self.emit(end);
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn member(&mut self) -> Result<Atom, &'static str> {
        let start = self.rest;
        if self.eat("[:") {
            let name = self.run(|letter| letter.is_ascii_lowercase() || letter == '^');
            if self.eat(":]") {
                let known =
                    regex_syntax::ast::ClassAsciiKind::from_name(name.trim_start_matches('^'));
                return known
                    .map(|_| Atom::Other(format!("[:{name}:]")))
                    .ok_or("a class has an unknown name");
            }
            self.rest = start;
        }
        match self.letter()? {
            '\\' => self.escape(),
            letter => Ok(Atom::Letter(letter)),
        }
    }

    fn escape(&mut self) -> Result<Atom, &'static str> {
        const UNKNOWN: &str = "it has an unknown escape";
        let code = |digits, radix| {
            u32::from_str_radix(digits, radix)
                .ok()
                .and_then(char::from_u32)
                .ok_or(UNKNOWN)
        };
        let start = self.rest;
        let letter = self.letter()?;
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        Ok(match letter {
            'd' | 'D' => Atom::Other(format!("[{negation}0-9]")),
            'w' | 'W' => Atom::Other(format!("[{negation}0-9A-Za-z_]")),
            's' | 'S' => Atom::Other(format!(r"[{negation}\t\n\f\r ]")),
            'b' | 'B' => Atom::Other(format!(r"(?-u:\{letter})")),
            'A' | 'z' => Atom::Other(format!(r"\{letter}")),
            'p' | 'P' if self.eat("{") => {
                let negated = self.eat("^") != (letter == 'P');
                let name = self.run(|letter| letter != '}');
                self.letter()?;
                Atom::Other(format!(r"\{}{{{name}}}", if negated { 'P' } else { 'p' }))
            }
            'p' | 'P' => Atom::Other(format!(r"\{letter}{}", self.letter()?)),
            'x' if self.eat("{") => {
                let digits = self.run(|letter| letter != '}');
                self.letter()?;
                Atom::Letter(code(digits, 16)?)
            }
            'x' => {
                let digits;
                (digits, self.rest) = self.rest.split_at_checked(2).ok_or(UNKNOWN)?;
                Atom::Letter(code(digits, 16)?)
            }
            '0'..='7' => {
                let digits;
                (digits, self.rest) = start.split_at(
                    start
                        .bytes()
                        .take(3)
                        .take_while(|byte| matches!(byte, b'0'..=b'7'))
                        .count(),
                );
                if digits.len() == 1 && letter != '0' {
                    return Err("it refers back to a group");
                }
                Atom::Letter(code(digits, 8)?)
            }
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Atom::Letter(letter),
            _ => Atom::Letter(char::from(
                b"\x07\x0C\n\r\t\x0B"["afnrtv".find(letter).ok_or(UNKNOWN)?],
            )),
        })
    }
}
