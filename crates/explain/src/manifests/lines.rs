//! Finds the line of a field in a document.

use granit_parser::{Event, Parser};

/// A map or a list that is being read.
struct Open {
    /// Its path, with a dot after each step.
    path: String,
    /// For a list, how many items it has had.
    items: Option<usize>,
    /// For a map, the key whose value comes next.
    key: Option<String>,
}

/// The line, from 1, of the deepest node on the way to `field`.
pub(super) fn line_of(text: &str, field: &str) -> usize {
    let wanted = field.replace('[', ".").replace(']', "") + ".";
    let (mut open, mut best) = (Vec::<Open>::new(), None);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let (word, items) = match &event {
            Event::Scalar { value, .. } => (Some(value.as_ref()), None),
            Event::Alias { .. } => (Some(""), None),
            Event::MappingStart { .. } => (None, None),
            Event::SequenceStart { .. } => (None, Some(0)),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        let path = match open.last_mut() {
            None => String::new(),
            Some(Open { path, items: Some(count), .. }) => format!("{path}{}.", std::mem::replace(count, *count + 1)),
            Some(Open { path, key, .. }) => match key.take() {
                Some(key) => format!("{path}{key}."),
                None => format!("{path}{}.", key.insert(word.unwrap_or_default().to_owned())),
            },
        };
        if wanted.starts_with(&path) && best.is_none_or(|(depth, _)| path.len() > depth) {
            best = Some((path.len(), span.start.line()));
        }
        open.extend(word.is_none().then_some(Open { path, items, key: None }));
    }
    best.map_or(1, |(_, line)| line)
}
