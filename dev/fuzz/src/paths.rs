//! Fuzzes JSONPath. The input is a JSON document and a path.

use skeg_kinds::jsonpath::JsonPath;
use skeg_object::{Value, json};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let [document, text] = crate::parts(input)?;
    let path = JsonPath::parse(text)?;
    let document = json::parse(document.as_bytes()).ok()?;
    let found = path.first(&document).cloned();

    // The path must select the same value when the document is nested one level deeper.
    let relative = text.trim().trim_start_matches(['$', '@']);
    let mut wrapped = Value::map();
    let longer = JsonPath::parse(&format!("['key']{relative}"));
    wrapped.set("key", document);
    assert_eq!(
        longer.expect("a longer path is one too").first(&wrapped),
        found.as_ref()
    );
    Some(())
}
