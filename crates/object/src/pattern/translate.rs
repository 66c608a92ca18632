//! Translates a regular expression from Go's syntax to that of the `regex` crate.

use std::fmt::Write;

/// Go's limit on `{n,m}`, and on the product of nested repetitions.
pub(super) const MAX_REPEAT: u32 = 1000;

/// The most states that an expression may expand to. It is enough for a few hundred repetitions of
/// a Unicode class, which real CRDs have.
pub(super) const MAX_STATES: u64 = 500_000;

/// Parsing one Unicode class takes about as long as building this many states.
const UNICODE_CLASS_EFFORT: u64 = 500;
/// Case-folding this many characters takes about as long as building one state.
const FOLDED_PER_STATE: u64 = 50;

/// What an escape or a member of a class stands for.
enum Atom {
    Letter(char),
    /// A class or an assertion, already in the syntax of the `regex` crate.
    Other(String),
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    ignores_case: bool,
    effort: u64,
}

/// Returns the translated expression, and the effort of parsing it, in states. Large classes are
/// slow to parse even where they compile to little.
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
        let Some(rest) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn character(&mut self) -> Result<char, &'static str> {
        let character = self.rest.chars().next().ok_or("it ends too early")?;
        self.rest = &self.rest[character.len_utf8()..];
        Ok(character)
    }

    /// Consumes characters for as long as `belongs` accepts them.
    fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.rest.split_at(
            self.rest
                .find(|character| !belongs(character))
                .unwrap_or(self.rest.len()),
        );
        self.rest = rest;
        run
    }

    fn note_folding(&mut self, characters: u32) {
        if self.ignores_case {
            self.effort += u64::from(characters) / FOLDED_PER_STATE;
        }
    }

    fn emit(&mut self, atom: Atom) {
        if matches!(&atom, Atom::Other(text) if text.starts_with(r"\p") || text.starts_with(r"\P"))
        {
            self.effort += UNICODE_CLASS_EFFORT;
        }
        match atom {
            Atom::Letter(character) => {
                regex_syntax::escape_into(character.encode_utf8(&mut [0; 4]), &mut self.out)
            }
            Atom::Other(text) => self.out.push_str(&text),
        }
    }

    /// Copies a repetition if one is next, and returns whether it did. In Go, a brace that does not
    /// start a repetition is a literal.
    fn repetition(&mut self) -> Result<bool, &'static str> {
        let start = self.rest;
        if self.eat("{") {
            let inside = self.run(|character| character.is_ascii_digit() || character == ',');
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
        match self.character()? {
            '[' => self.class()?,
            '(' if self.eat("?") => self.group()?,
            '\\' => {
                let atom = self.escape()?;
                self.emit(atom);
            }
            brace @ ('{' | '}') => self.emit(Atom::Letter(brace)),
            other => self.out.push(other),
        }
        Ok(())
    }

    /// Translates what follows `(?`. Names of groups are dropped, since Go lets two groups share
    /// one.
    fn group(&mut self) -> Result<(), &'static str> {
        if self.eat("P<") || self.eat("<") {
            let named = !self
                .run(|character| character.is_ascii_alphanumeric() || character == '_')
                .is_empty()
                && self.eat(">");
            self.out.push('(');
            return if named {
                Ok(())
            } else {
                Err("a group has a bad name, or looks behind")
            };
        }
        let flags = self.run(|character| "imsU-".contains(character));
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
            // A negated or Unicode class may cover every character.
            if let Atom::Other(class) = &member
                && (class.contains(['^', '{']) || class.starts_with('\\'))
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
            let name = self.run(|character| character.is_ascii_lowercase() || character == '^');
            if self.eat(":]") {
                let known =
                    regex_syntax::ast::ClassAsciiKind::from_name(name.trim_start_matches('^'));
                return known
                    .map(|_| Atom::Other(format!("[:{name}:]")))
                    .ok_or("a class has an unknown name");
            }
            self.rest = start;
        }
        match self.character()? {
            '\\' => self.escape(),
            character => Ok(Atom::Letter(character)),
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
        let character = self.character()?;
        let negation = if character.is_ascii_uppercase() {
            "^"
        } else {
            ""
        };
        Ok(match character {
            'd' | 'D' => Atom::Other(format!("[{negation}0-9]")),
            'w' | 'W' => Atom::Other(format!("[{negation}0-9A-Za-z_]")),
            's' | 'S' => Atom::Other(format!(r"[{negation}\t\n\f\r ]")),
            'b' | 'B' => Atom::Other(format!(r"(?-u:\{character})")),
            'A' | 'z' => Atom::Other(format!(r"\{character}")),
            'p' | 'P' if self.eat("{") => {
                let negated = self.eat("^") != (character == 'P');
                let name = self.run(|character| character != '}');
                self.character()?;
                Atom::Other(format!(r"\{}{{{name}}}", if negated { 'P' } else { 'p' }))
            }
            'p' | 'P' => Atom::Other(format!(r"\{character}{}", self.character()?)),
            'x' if self.eat("{") => {
                let digits = self.run(|character| character != '}');
                self.character()?;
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
                if digits.len() == 1 && character != '0' {
                    return Err("it refers back to a group");
                }
                Atom::Letter(code(digits, 8)?)
            }
            _ if character.is_ascii() && !character.is_ascii_alphanumeric() => {
                Atom::Letter(character)
            }
            _ => Atom::Letter(char::from(
                b"\x07\x0C\n\r\t\x0B"["afnrtv".find(character).ok_or(UNKNOWN)?],
            )),
        })
    }
}
