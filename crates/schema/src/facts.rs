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

pub(crate) const TABLE: &str = include_str!("../facts.txt");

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
        let (_, value) = self.options().find(|&(name, _)| name == key)?;
        Some(value)
    }

    pub(crate) fn has(self, flag: &str) -> bool {
        self.get(flag).is_some()
    }
}

/// A row with the indented rows below it.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) head: Row,
    rest: &'static str,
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
    }
}

/// Every block whose first row starts with `keyword`.
pub(crate) fn blocks(keyword: &'static str) -> impl Iterator<Item = Block> {
    TABLE.match_indices('\n').filter_map(move |(at, _)| {
        let text = Some(&TABLE[at + 1..]).filter(|text| text.starts_with(keyword))?;
        let (head, rest) = text.split_once('\n')?;
        Some(Block {
            head: Row(head),
            rest,
        })
    })
}
