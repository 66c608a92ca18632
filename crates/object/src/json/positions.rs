//! Finds where fields stand in a JSON text. A value tree sorts its keys, but upstream names unknown
//! and duplicate fields in the order in which the client wrote them.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::{Path, Str};

/// For each path, a number that is greater the later the field last appears in `text`. It is 0 for
/// a field that is not there.
pub fn positions(text: &[u8], paths: &[&Path]) -> Vec<usize> {
    let mut found = Found {
        positions: vec![0; paths.len()],
        count: 0,
    };
    let search = Search {
        wanted: paths.iter().map(|path| path.as_str()).enumerate().collect(),
        found: &mut found,
    };
    // What was found before a syntax error still stands.
    drop(search.deserialize(&mut serde_json::Deserializer::from_slice(text)));
    found.positions
}

struct Found {
    positions: Vec<usize>,
    count: usize,
}

/// The serde visitor for one value.
struct Search<'a> {
    /// The number of each path that leads into this value, and the rest of that path.
    wanted: Vec<(usize, &'a str)>,
    found: &'a mut Found,
}

impl Search<'_> {
    /// Notes the paths that end with `step`, and returns the search for those that go on.
    fn enter(&mut self, step: &str) -> Search<'_> {
        let mut wanted = Vec::new();
        for &(number, path) in &self.wanted {
            match path.strip_prefix(step) {
                Some("") => {
                    self.found.count += 1;
                    self.found.positions[number] = self.found.count;
                }
                Some(rest) if rest.starts_with('[') => wanted.push((number, rest)),
                Some(rest) => wanted.extend(rest.strip_prefix('.').map(|rest| (number, rest))),
                None => {}
            }
        }
        Search {
            wanted,
            found: self.found,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.wanted.is_empty() {
            input.deserialize_ignored_any(IgnoredAny).map(drop)
        } else {
            input.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<(), A::Error> {
        let index_in = |path: &str| path.strip_prefix('[')?.split_once(']')?.0.parse().ok();
        let last: Option<usize> = self
            .wanted
            .iter()
            .filter_map(|(_, path)| index_in(path))
            .max();
        for index in 0..=last.unwrap_or(0) {
            if input
                .next_element_seed(self.enter(&format!("[{index}]")))?
                .is_none()
            {
                return Ok(());
            }
        }
        while input.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<(), A::Error> {
        while let Some(key) = input.next_key::<Str>()? {
            input.next_value_seed(self.enter(&key))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_counts_where_it_last_appears() {
        let text =
            br#"{"z": 1, "l": [{"b": 1}, {"b": 1, "a": 1, "b": 2}], "la": 1, "m": {"x.y": 1}}"#;
        let paths = ["m.x.y", "l[1].b", "l[1].a", "z", "absent"].map(Path::from);
        assert_eq!(positions(text, &paths.each_ref()), [5, 4, 3, 1, 0]);
    }
}
