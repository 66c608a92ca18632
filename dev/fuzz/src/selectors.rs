//! Fuzzes selectors. The input is parsed both as a label selector and as a field selector.

use skeg_object::selector::{FieldSelector, LabelSelector};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    labels(text).or(fields(text))
}

fn labels(text: &str) -> Option<()> {
    let selector = text.parse::<LabelSelector>().ok()?;
    assert_eq!(selector.to_string().parse().as_ref(), Ok(&selector));
    if !selector.is_empty() {
        let doubled = format!("{text},{text}")
            .parse::<LabelSelector>()
            .expect("selectors can be joined");
        for label in [None, Some(""), Some("a"), Some("5")] {
            assert_eq!(doubled.matches(|_| label), selector.matches(|_| label));
        }
    }
    Some(())
}

fn fields(text: &str) -> Option<()> {
    let selector = text.parse::<FieldSelector>().ok()?;
    let terms: Vec<_> = selector.terms.iter().map(ToString::to_string).collect();
    assert_eq!(terms.join(",").parse(), Ok(selector));
    Some(())
}
