//! Fuzzes the protobuf codec. The first two bytes of the input select a kind, and the rest is its
//! message.

use std::sync::LazyLock;

use skeg_object::json;
use skeg_schema::{Schema, builtin, protobuf};

/// The kinds to choose from. Table is left out, as it has no protobuf form.
static KINDS: LazyLock<Vec<(&str, &str, &Schema)>> = LazyLock::new(|| {
    builtin::Scheme::union()
        .kinds()
        .filter(|(_, kind, schema)| *kind != "Table" && schema.field("kind").is_some())
        .collect()
});

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let (number, message) = input.split_first_chunk()?;
    let (api_version, kind, schema) = KINDS[usize::from(u16::from_le_bytes(*number)) % KINDS.len()];
    // Also decode the bytes as an envelope, which must not panic.
    let enveloped = [protobuf::MAGIC, message].concat();
    drop(protobuf::decode(schema, &enveloped));

    let mut whole = Vec::new();
    protobuf::write_envelope(api_version, kind, message, &mut whole);
    let object = protobuf::decode(schema, &whole).ok()?;
    let mut canonical = object.clone();
    schema
        .conform(&mut canonical)
        .expect("what is decoded has the right types");
    assert_eq!(canonical, object);

    let mut stored = json::parse_trusted(&schema.to_json(&object)).expect("its JSON can be read");
    schema
        .conform(&mut stored)
        .expect("its JSON has the right types");
    let encoded = protobuf::encode(schema, &stored);
    assert_eq!(protobuf::decode(schema, &encoded).as_ref(), Ok(&stored));
    Some(())
}
