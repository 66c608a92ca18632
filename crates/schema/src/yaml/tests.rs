//! Tests of reading and writing YAML.

use skeg_object::value;

use super::*;

#[test]
fn yaml_is_read_as_upstream_reads_it() {
    for (text, json) in [
        (
            "[0755, 0o17, 0x1F, -0b11, 1_000, 08, +1, 1e3, 1.50, .5, 1.]",
            "[493,15,31,-3,1000,8,1,1000,1.5,0.5,1]",
        ),
        (
            "[yes, No, on, OFF, y, 'yes', tRue, ~, Null, '']",
            r#"[true,false,true,false,true,"yes","tRue",null,null,""]"#,
        ),
        (
            "[2024-01-01, 12:30, 1.2.3, 0x, -inf, 1e999, +]",
            r#"["2024-01-01","12:30","1.2.3","0x","-inf","1e999","+"]"#,
        ),
        (
            "{on: a, 0x10: b, 1.5: c, d: }",
            r#"{"1.5":"c","16":"b","d":null,"true":"a"}"#,
        ),
        (
            "[!!str 1, !!int '2', !!binary aGk=, !mine 3]",
            r#"["1",2,"hi","3"]"#,
        ),
        (
            "[&a {x: 1}, &b {x: 2, z: 2}, {<<: [*a, *b], z: 3}, {'<<': 1}]",
            r#"[{"x":1},{"x":2,"z":2},{"x":1,"z":3},{"\u003c\u003c":1}]"#,
        ),
        (
            "\u{FEFF}a: |\r\n  one\r\n  two\r\n---\r\n}{",
            r#"{"a":"one\ntwo\n"}"#,
        ),
        ("a: |\n  no line feed", r#"{"a":"no line feed"}"#),
        ("# nothing", "null"),
    ] {
        assert_eq!(parse(text.as_bytes()).unwrap().to_string(), json, "{text}");
    }
}

#[test]
fn json_is_read_alike_with_and_without_a_comment_that_makes_it_yaml() {
    let cases = [
        r#"{"a": [1.0, 1e3, -0, 0.5, 9223372036854775807, 18446744073709551615, 1e400]}"#,
        r#"{"a": [1.0, 1e3, -0, 0.5, 9223372036854775807, 18446744073709551615, null, "null"]}"#,
        r#"{"<<": {"a": "\u003c\/\n\""}, "b": [{"c": 1, "c": 2}]}"#,
        r#"{"a": "\ud83d\ude00"}"#,
    ];
    let characters = ('\0'..='\u{a0}').flat_map(|character| {
        [
            format!(r#"{{"a": "b {character} c"}}"#),
            format!(r#"{{"a": "\{character}"}}"#),
        ]
    });
    for text in characters.chain(cases.map(String::from)) {
        let read = |text: &str| {
            parse_document(text.as_bytes())
                .ok()
                .map(|document| (document.value, document.duplicates))
        };
        assert_eq!(read(&text), read(&format!("# YAML\n{text}")), "{text:?}");
    }
}

#[test]
fn what_json_cannot_hold_is_refused() {
    for text in [
        "a: .inf", "~: a", "[a]: b", "<<: 1", "!!int a", "&a [*a]", "*a", "a: [", "a: b: c",
    ] {
        assert!(parse(text.as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn the_last_of_two_equal_keys_counts_and_is_reported() {
    let document = parse_document(b"a:\n- b: 1\n  b: 2\n").unwrap();
    assert_eq!(
        (document.value, document.duplicates),
        (value!({"a": [{"b": 2}]}), vec!["a[0].b".into()])
    );
}

#[test]
fn alias_bombs_and_deep_nesting_are_refused() {
    let levels = |width| {
        (1..300).map(move |level| {
            format!(
                "- &a{level} [{}]\n",
                format!("*a{},", level - 1).repeat(width)
            )
        })
    };
    let document = |width| format!("- &a0 x\n{}", levels(width).collect::<String>());
    assert!(matches!(
        parse(document(9).as_bytes()),
        Err(Error::TooManyAliases)
    ));
    assert!(matches!(parse(document(1).as_bytes()), Err(Error::TooDeep)));
    assert!(matches!(
        parse("- ".repeat(100_000).as_bytes()),
        Err(Error::TooDeep)
    ));
    assert!(parse("[".repeat(100_000).as_bytes()).is_err());
}

#[test]
fn output_is_in_block_style_and_quotes_only_what_it_must() {
    let value = value!({"a": [{"b": "on", "c": "x\ny\n"}, [], [1, 2]], "d": {"e": "500m", "f": "2024-01-01T00:00:00Z"}});
    let expected = "a:\n- b: \"on\"\n  c: |\n    x\n    y\n- []\n- - 1\n  - 2\nd:\n  e: 500m\n  \
                    f: \"2024-01-01T00:00:00Z\"\n";
    assert_eq!(String::from_utf8(to_vec(&value)).unwrap(), expected);
}
