//! Tests of the protobuf encoding.

use skeg_object::value;

use super::wire::put_bytes;
use super::*;
use crate::builtin::{self, by_kind, by_name};

#[test]
fn zero_values_are_written_unless_they_are_pointers() {
    let lease = by_name("coordination.v1.LeaseSpec").unwrap();
    assert_eq!(
        message(lease, &value!({"leaseTransitions": 0})),
        b"\x28\x00"
    );
    let port = by_name("core.v1.ServicePort").unwrap();
    assert_eq!(
        message(port, &value!({"port": 300})),
        b"\x0a\x00\x12\x00\x18\xac\x02\x22\x06\x08\x00\x10\x00\x1a\x00\x28\x00"
    );
}

#[test]
fn a_list_built_from_messages_equals_one_encoded_whole() {
    for resource in builtin::resources()
        .iter()
        .filter(|resource| resource.verbs.contains(&"list"))
    {
        let kind = format!("{}List", resource.kind);
        let items = [
            value!({"metadata": {"name": "a"}}),
            value!({"metadata": {"name": ("b".repeat(20_000))}}),
        ];
        let list = value!({"apiVersion": (resource.api_version), "kind": (&kind), "metadata": {"continue": "c"}, "items": (items.to_vec())});
        let messages = items.map(|item| message(resource.schema(), &item));
        let ListFrame {
            opening: mut built,
            closing,
        } = ListFrame::new(&list, messages.iter().map(Vec::len));
        for message in messages.iter() {
            write_list_item(message, &mut built);
        }
        built.extend(closing);
        assert!(
            built == encode(by_kind(resource.api_version, &kind).unwrap(), &list),
            "{kind}"
        );
    }
}

#[test]
fn a_watch_frame_holds_its_length_and_a_whole_object() {
    // Around these sizes, a length takes one more byte.
    for size in (1..200).chain(16_300..16_400) {
        let name = "n".repeat(size);
        let object = value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        let encoded = encode(by_kind("v1", "ConfigMap").unwrap(), &object);
        let mut frame = Vec::new();
        let append = |out: &mut Vec<u8>| std::io::Write::write_all(out, &encoded);
        write_watch_event("ADDED", append, &mut frame).unwrap();
        let (len, event) = frame.split_first_chunk().unwrap();
        assert_eq!(u32::from_be_bytes(*len) as usize, event.len());
        assert_eq!(
            decode_message(by_kind("v1", "WatchEvent").unwrap(), event),
            Ok(value!({"type": "ADDED", "object": object}))
        );
    }
}

#[test]
fn packed_numbers_are_read_and_unknown_fields_skipped() {
    let context = by_name("core.v1.PodSecurityContext").unwrap();
    assert_eq!(
        decode_message(context, b"\x22\x02\x01\x02\x20\x03\xf8\x07\x01"),
        Ok(value!({"supplementalGroups": [1, 2, 3]}))
    );
}

#[test]
fn malformed_deep_or_huge_messages_are_refused() {
    let spec = by_name("core.v1.PodSpec").unwrap();
    assert_eq!(decode(spec, b"{}"), Err(Error::NoMagic));
    assert_eq!(
        decode_message(spec, b"\x12\xff\xff\xff\xff\x0f"),
        Err(Error::Truncated)
    );
    assert_eq!(decode_message(spec, b"\x10\x01"), Err(Error::WireType(2)));
    assert_eq!(
        decode_message(spec, &b"\x12\x00".repeat(decode::MAX_MEMBERS + 1)),
        Err(Error::TooLarge)
    );

    const NOT: u32 = 28;
    let nested = (0..1000).fold(Vec::new(), |inner, _| {
        let mut outer = Vec::new();
        put_bytes(NOT, &inner, &mut outer);
        outer
    });
    assert_eq!(
        decode_message(
            by_name("apiextensions.v1.JSONSchemaProps").unwrap(),
            &nested
        ),
        Err(Error::TooDeep)
    );
}
