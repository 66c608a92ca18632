//! Checks that each target accepts its seeds, so that the fuzzer starts from inputs that reach the
//! properties.

use std::path::Path;

/// Decodes a seed, which is one line in which `\xHH` stands for a byte.
fn bytes_of(line: &str) -> Vec<u8> {
    let mut pieces = line.split(r"\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for (digits, rest) in pieces.map(|piece| piece.split_at(2)) {
        bytes.push(u8::from_str_radix(digits, 16).expect("two hexadecimal digits"));
        bytes.extend(rest.bytes());
    }
    bytes
}

#[test]
fn the_properties_hold_for_every_seed() {
    for (name, target) in skeg_fuzz::TARGETS {
        let seeds = std::fs::read_to_string(Path::new("seeds").join(name)).unwrap();
        for line in seeds.lines() {
            assert!(target(&bytes_of(line)).is_some(), "{name} refuses {line}");
        }
    }
}
