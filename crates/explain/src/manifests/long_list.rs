//! Parses the YAML of a long `kubectl get` on all cores.

use itertools::Itertools;
use skeg_cluster::STACK_BYTES;
use skeg_object::Value;
use skeg_schema::yaml::{self, AliasBudget};

const MIN_BYTES: usize = 1 << 20;
const ITEMS: &str = "\nitems:\n";
/// kubectl indents all but the start of an item, and the fields of the list itself.
const ITEM_START: &str = "\n- ";
const AFTER_ITEMS: &str = "\nkind: List\n";

/// Nothing if the text is short, has another layout, or has a fault. Parsing it whole then tells.
pub(super) fn parse(text: &str, aliases: &AliasBudget) -> Option<Value> {
    let (head, rest) = text.split_once(ITEMS).filter(|_| text.len() >= MIN_BYTES)?;
    let (items, tail) = rest.split_at(rest.rfind(AFTER_ITEMS)? + 1);
    let size = items.len() / std::thread::available_parallelism().ok()?;
    let next_cut = |&from: &usize| {
        let target = items.ceil_char_boundary(from + size.max(1));
        (from < items.len()).then(|| {
            items[target..]
                .find(ITEM_START)
                .map_or(items.len(), |at| target + at + 1)
        })
    };
    let parts = std::thread::scope(|scope| {
        let spawn = |(from, to)| {
            let parse = move || {
                yaml::parse_within(&items.as_bytes()[from..to], aliases)
                    .ok()
                    .map(|part| part.value)
            };
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, parse)
                .ok()
        };
        let threads = std::iter::successors(Some(0), next_cut)
            .tuple_windows()
            .map(spawn)
            .collect_vec();
        threads
            .into_iter()
            .map(|thread| thread?.join().ok()?)
            .collect::<Option<Vec<_>>>()
    });
    let mut list = yaml::parse([head, tail].join("\n").as_bytes()).ok()?;
    let mut all = Vec::new();
    for mut part in parts? {
        all.append(part.as_list_mut()?);
    }
    list.set("items", Value::List(all));
    Some(list)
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
