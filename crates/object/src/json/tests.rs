//! Tests of reading and writing JSON.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::{Value, value};

#[test]
fn the_last_of_a_repeated_key_counts_and_is_reported_with_its_path() {
    let document = parse_document(br#"{"b":[0,{"k":1,"k":2}],"a":null}"#).unwrap();
    assert_eq!(document.value, value!({"a": null, "b": [0, {"k": 2}]}));
    assert_eq!(document.duplicates, ["b[1].k".into()]);
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(
        parse(nested(MAX_DEPTH).as_bytes()).unwrap().depth(),
        MAX_DEPTH
    );
    let error = parse(nested(1_000_000).as_bytes()).unwrap_err();
    assert!(
        error.to_string().contains("nested more than 200 levels"),
        "{error}"
    );
}

#[test]
fn a_byte_that_is_not_utf_8_is_replaced_and_a_byte_order_mark_is_refused() {
    assert_eq!(parse(b"\"caf\xe9 \xc3\xa9\"").unwrap(), "caf\u{fffd} é");
    assert!(parse("\u{feff}{}".as_bytes()).is_err());
}

#[test]
fn half_of_a_surrogate_pair_is_replaced() {
    let read = parse(br#"["a\ud83d", "\ude00\ud83d\ude00", "\\ud83d"]"#).unwrap();
    assert_eq!(
        read,
        crate::value!(["a\u{fffd}", "\u{fffd}\u{1f600}", "\\ud83d"])
    );
}

#[test]
fn numbers_and_escapes_are_written_as_go_writes_them() {
    let value = value!([4.0, 0.5, 1e21, 1e-7, (-3), "<a\u{2028}€\"\u{1}"]);
    assert_eq!(
        value.to_string(),
        r#"[4,0.5,1e+21,1e-7,-3,"\u003ca\u2028€\"\u0001"]"#
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_round_trips(chars in proptest::collection::vec(any::<char>(), 0..40)) {
        let value = Value::from(String::from_iter(chars));
        prop_assert_eq!(parse(&to_vec(&value)).unwrap(), value);
    }
}

#[test]
fn only_the_value_at_the_end_of_the_chain_is_passed_over() {
    let text = br#"{"a":{"a":{"b":1},"b":[{"c":"]"}],"c":[{"b":2}]},"b":3}"#;
    let parsed = super::parse_trusted_without(text, &["a", "b"]).unwrap();
    assert_eq!(
        parsed.to_string(),
        r#"{"a":{"a":{"b":1},"c":[{"b":2}]},"b":3}"#
    );
}
