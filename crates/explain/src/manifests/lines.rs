//! Finds the line of a field in a YAML or JSON document, so that a finding can point at it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use granit_parser::{Event, Parser};

/// The line, from 1, of each node of a document, by the hash of its path.
pub(super) struct Lines(HashMap<u64, usize>);

/// The hash of a path, with a dot after each step. The paths themselves could take far more memory
/// than their document.
#[derive(Clone, Default)]
struct PathHash(DefaultHasher);

impl PathHash {
    fn child(&self, step: &str) -> Self {
        let mut hasher = self.0.clone();
        hasher.write(step.as_bytes());
        hasher.write(b".");
        Self(hasher)
    }
}

/// A map or a list that is being read.
struct Open {
    path: PathHash,
    /// For a list, how many items it has had.
    items: Option<usize>,
    /// For a map, the path of the key whose value comes next.
    key: Option<PathHash>,
}

impl Open {
    /// The path of the next node in this map or list. `word` is that node's text if it is a scalar.
    fn next_path(&mut self, word: Option<&str>) -> PathHash {
        if let Some(count) = &mut self.items {
            *count += 1;
            return self.path.child(&(*count - 1).to_string());
        }
        match self.key.take() {
            Some(path) => path,
            None => self
                .key
                .insert(self.path.child(word.unwrap_or_default()))
                .clone(),
        }
    }
}

impl Lines {
    /// Scans a document. After a syntax error, only the lines before it are known.
    pub(super) fn of(text: &str) -> Self {
        let mut open = Vec::<Open>::new();
        let mut lines = HashMap::new();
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
            let path = open
                .last_mut()
                .map(|parent| parent.next_path(word))
                .unwrap_or_default();
            lines.entry(path.0.finish()).or_insert(span.start.line());
            if word.is_none() {
                open.push(Open {
                    path,
                    items,
                    key: None,
                });
            }
        }
        Self(lines)
    }

    /// The line of the deepest node on the way to `field`.
    pub(super) fn find(&self, field: &str) -> usize {
        let mut path = PathHash::default();
        let mut deepest = self.0.get(&path.0.finish());
        // A key may have dots in it, so a step that leads nowhere is not yet the end.
        for step in field.replace('[', ".").replace(']', "").split('.') {
            path = path.child(step);
            deepest = self.0.get(&path.0.finish()).or(deepest);
        }
        deepest.copied().unwrap_or(1)
    }
}
