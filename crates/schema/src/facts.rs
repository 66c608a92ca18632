//! Reads `facts.txt`, the table of upstream's types and resources that `tools/facts` generates.
//! Both the build script and the crate use this file.
//!
//! A row is a keyword, its fixed words, then flags and `key=value` pairs. Indented rows belong to
//! the row above.
//!
//! | Row | Fixed words |
//! | --- | --- |
//! | `resource` | plural, API version, kind |
//! | `subresource` | name, API version, kind |
//! | `package` | name, prefix of its types' names in OpenAPI |
//! | `type` | name |
//! | `field` | JSON name, type |
//! | `inline` | Go name, type |
//!
//! A type is spelled as in Go, but for `list:T`, `map:T`, `bytes` and `wrapped:T`, which is a list
//! that has a protobuf message to itself. Types are sorted by name, and fields are in Go's order.
//!
//! The table holds every release. A row that does not hold for all of them ends in `since=1.35`,
//! `until=1.36` or both. It also ends in `replaced` if a later release has another row about the
//! same thing. A replaced row that is not indented is followed at once by its successor, and the
//! two share the rows below.

pub(crate) const TABLE: &str = include_str!("../facts.txt");

/// Which of the table's rows are read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    /// Those of one release, given as the 35 of 1.35.
    Release(u8),
    /// The newest row about everything that any release has.
    Union,
}

/// One line of the table.
#[derive(Clone, Copy)]
pub(crate) struct Row(&'static str);

impl Row {
    /// The word at `index`, or `""`. The keyword is word 0.
    pub(crate) fn word(self, index: usize) -> &'static str {
        self.0
            .split_ascii_whitespace()
            .nth(index)
            .unwrap_or_default()
    }

    /// The row's `key=value` pairs, and its flags, which have an empty value.
    pub(crate) fn options(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0
            .split_ascii_whitespace()
            .skip(2)
            .map(|word| word.split_once('=').unwrap_or((word, "")))
    }

    pub(crate) fn get(self, key: &str) -> Option<&'static str> {
        let mut words = self.0.split_ascii_whitespace().skip(2);
        words.find_map(|word| match word.strip_prefix(key)? {
            "" => Some(""),
            rest => rest.strip_prefix('='),
        })
    }

    pub(crate) fn has(self, flag: &str) -> bool {
        self.get(flag).is_some()
    }

    fn is_in(self, scope: Scope) -> bool {
        let Scope::Release(minor) = scope else {
            return !self.is_replaced();
        };
        for word in self.0.rsplit(' ').skip(self.is_replaced().into()) {
            let limit = word
                .split_once("=1.")
                .and_then(|(key, number)| Some((key, number.parse::<u8>().ok()?)));
            match limit {
                Some(("since", first)) if minor < first => return false,
                Some(("until", last)) if minor > last => return false,
                Some(_) => {}
                None => break,
            }
        }
        true
    }

    fn is_replaced(self) -> bool {
        self.0.ends_with(" replaced")
    }
}

/// Everything that the table says about one resource, package or type, for all releases. This is
/// the table's text from its first row on.
#[derive(Clone, Copy)]
pub(crate) struct Entry(&'static str);

impl Entry {
    /// The entry as one release has it, if it does.
    pub(crate) fn in_scope(self, scope: Scope) -> Option<Block> {
        let mut head = None;
        let mut rest = self.0;
        loop {
            let (line, after) = rest.split_once('\n')?;
            rest = after;
            if Row(line).is_in(scope) {
                head = Some(Row(line));
            }
            if !Row(line).is_replaced() {
                return head.map(|head| Block { head, rest, scope });
            }
        }
    }
}

/// A row with the indented rows below it, within one [`Scope`].
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) head: Row,
    rest: &'static str,
    scope: Scope,
}

impl Block {
    pub(crate) fn name(self) -> &'static str {
        self.head.word(1)
    }

    pub(crate) fn rows(self) -> impl Iterator<Item = Row> {
        self.rest
            .lines()
            .take_while(|line| line.starts_with(' '))
            .map(Row)
            .filter(move |row| row.is_in(self.scope))
    }
}

/// Every entry whose first row starts with `keyword`.
pub(crate) fn entries(keyword: &'static str) -> impl Iterator<Item = Entry> {
    let mut rest = TABLE;
    let mut is_successor = false;
    TABLE.split_inclusive('\n').filter_map(move |line| {
        let entry = Entry(rest);
        rest = &rest[line.len()..];
        if !line.starts_with(keyword) {
            return None;
        }
        let is_first = !is_successor;
        is_successor = Row(line.trim_end()).is_replaced();
        is_first.then_some(entry)
    })
}

/// Every block in `scope` whose first row starts with `keyword`.
pub(crate) fn blocks(keyword: &'static str, scope: Scope) -> impl Iterator<Item = Block> {
    entries(keyword).filter_map(move |entry| entry.in_scope(scope))
}
