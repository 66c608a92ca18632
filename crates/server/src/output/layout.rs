//! Renders a list as compact JSON, indented JSON or YAML one item at a time, so that no format
//! needs the whole list in memory.

use skeg_object::Status;

use super::render;
use crate::Result;
use crate::negotiation::Format;

/// The text form of a list.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    Compact,
    Indented,
    Yaml,
}

impl Layout {
    fn render(self, json: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Compact => render(Format::Json, false, json),
            Self::Indented => render(Format::Json, true, json),
            Self::Yaml => render(Format::Yaml, false, json),
        }
    }

    /// Returns the text before the first item and the text after the last. `opening` is the list's
    /// compact JSON up to its first item.
    pub(super) fn frame(self, opening: &[u8], is_empty: bool) -> Result<(Vec<u8>, Vec<u8>)> {
        if is_empty {
            return Ok((self.render([opening, b"]}"].concat())?, Vec::new()));
        }
        // Render the list with the placeholder item `0`, and split the text around that item.
        let mut before = self.render([opening, b"0]}"].concat())?;
        let mut placeholder = Vec::new();
        self.write_item(true, &mut placeholder, |out| out.push(b'0'))?;
        let position = before
            .windows(placeholder.len())
            .rposition(|window| window == placeholder)
            .ok_or_else(|| Status::internal("a list has no place for its items"))?;
        let after = before.split_off(position);
        Ok((before, after[placeholder.len()..].to_vec()))
    }

    /// Appends one item, whose compact JSON `write` produces.
    pub(super) fn write_item(
        self,
        is_first: bool,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        if !is_first && !matches!(self, Self::Yaml) {
            out.push(b',');
        }
        let (before, after) = match self {
            Self::Compact => {
                write(out);
                return Ok(());
            }
            Self::Indented => ("{\n  \"items\": [", "\n  ]\n}"),
            Self::Yaml => ("items:\n", ""),
        };
        // To get the indentation right, render a list of this one item and cut off the list's own
        // text.
        let mut alone = br#"{"items":["#.to_vec();
        write(&mut alone);
        alone.extend_from_slice(b"]}");
        let alone = self.render(alone)?;
        out.extend_from_slice(&alone[before.len()..alone.len() - after.len()]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_list_are_what_it_gives_whole() {
        let items = [
            r#"{"a":"- 0\n\n","b":[0,{}]}"#,
            r#"{"text":"one\n    0\n\n"}"#,
            "{}",
        ];
        let openings = [
            r#"{"kind":"List","metadata":{"left":0},"items":["#,
            r#"{"columns":[0],"kind":"T","rows":["#,
        ];
        for layout in [Layout::Compact, Layout::Indented, Layout::Yaml] {
            for (opening, count) in openings
                .into_iter()
                .flat_map(|it| (0..=items.len()).map(move |n| (it, n)))
            {
                let (mut pieces, closing) = layout.frame(opening.as_bytes(), count == 0).unwrap();
                for (index, item) in items[..count].iter().enumerate() {
                    layout
                        .write_item(index == 0, &mut pieces, |out| out.extend(item.bytes()))
                        .unwrap();
                }
                pieces.extend(closing);
                let whole = layout
                    .render(format!("{opening}{}]}}", items[..count].join(",")).into())
                    .unwrap();
                assert_eq!(String::from_utf8(pieces), String::from_utf8(whole));
            }
        }
    }
}
