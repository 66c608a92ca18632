//! Parses the YAML of a long `kubectl get` on all cores, by cutting its list of items into parts.

use itertools::Itertools;
use skeg_cluster::STACK_BYTES;
use skeg_object::Value;
use skeg_schema::yaml::{self, AliasBudget};

/// A shorter text is not worth a parser of its own.
pub(super) const MIN_BYTES: usize = 1 << 20;
const ITEMS: &str = "\nitems:\n";
/// kubectl indents all but the start of an item, and the fields of the list itself.
const ITEM_START: &str = "\n- ";
const AFTER_ITEMS: &str = "\nkind: List\n";

/// Returns `None` if the text is short, has another layout, or has an error. The caller then parses
/// it whole, which gives the error its right line.
pub(super) fn parse(text: &str, aliases: &AliasBudget) -> Option<Value> {
    if text.len() < MIN_BYTES {
        return None;
    }
    let (head, rest) = text.split_once(ITEMS)?;
    let (items, tail) = rest.split_at(rest.rfind(AFTER_ITEMS)? + 1);
    let part_bytes = items.len() / std::thread::available_parallelism().ok()?;
    let parts = std::thread::scope(|scope| {
        let threads = cut_between_items(items, part_bytes.max(1))
            .into_iter()
            .map(|part| {
                let parse = move || yaml::parse_within(part.as_bytes(), aliases).ok();
                let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
                thread.spawn_scoped(scope, parse).ok()
            });
        // Every thread is started before the first is joined.
        let threads = threads.collect_vec();
        threads
            .into_iter()
            .map(|thread| thread?.join().ok()?)
            .collect::<Option<Vec<_>>>()
    })?;
    let mut items = Vec::new();
    for mut part in parts {
        items.append(part.value.as_list_mut()?);
    }
    let mut list = yaml::parse([head, tail].join("\n").as_bytes()).ok()?;
    list.set("items", Value::List(items));
    Some(list)
}

/// Cuts a YAML list into lists of a little over `part_bytes` each.
fn cut_between_items(mut items: &str, part_bytes: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while !items.is_empty() {
        let earliest = items.ceil_char_boundary(part_bytes);
        let next_item = items[earliest..].find(ITEM_START);
        let (part, rest) = items.split_at(next_item.map_or(items.len(), |at| earliest + at + 1));
        parts.push(part);
        items = rest;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_reads_as_it_does_whole_or_not_at_all() {
        let item = |number| {
            format!("- name: é{number}\n  text: |\n    - a\n    kind: List\n\n  list:\n  - b\n")
        };
        let items = (0..20_000).map(item).join("");
        let list =
            |items: &str| format!("apiVersion: v1{ITEMS}{items}kind: List\nmetadata: {{}}\n");
        let aliases = AliasBudget::default();
        assert!(
            parse(&list(&items), &aliases) == Some(yaml::parse(list(&items).as_bytes()).unwrap())
        );
        assert_eq!(parse(&list(&format!("{items}- [\n")), &aliases), None);
    }
}
