//! The formats of names, labels and hosts, like upstream's `IsDNS1123Label` and its relatives. Each
//! rule returns the detail of a field error.

/// A function that checks the format of a string, and otherwise says what that format is.
pub type Rule = fn(&str) -> Result<(), &'static str>;

/// Fails with `otherwise` unless `holds`. A [`Rule`] is usually a sequence of these.
pub fn ensure(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Whether `text` starts and ends with `edge` bytes, and has only those and `inner` ones between.
fn shaped(text: &str, edge: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&edge)
        && bytes.last().is_some_and(&edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_part(text: &str) -> bool {
    shaped(
        text,
        |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(),
        b"-",
    )
}

fn is_label_part(text: &str) -> bool {
    shaped(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Makes a name from a `generateName`: `prefix`, truncated so that the result fits in a label, and
/// five random characters that cannot spell a word.
pub fn generate(prefix: &str) -> crate::Str {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut name = crate::Str::from(&prefix[..prefix.floor_char_boundary(58)]);
    name.extend((0..5).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])));
    name
}

/// Checks an RFC 1123 label, such as `my-name` or `123-abc`.
pub fn dns_label(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 63, "must be no more than 63 characters")?;
    ensure(
        !text.contains('.') || dns_subdomain(text).is_err(),
        "must not contain dots",
    )?;
    ensure(
        is_dns_part(text),
        "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', \
         with a letter or digit at each end",
    )
}

/// Checks an RFC 1035 label, which is a [`dns_label`] that starts with a letter.
pub fn dns_1035_label(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 63, "must be no more than 63 characters")?;
    ensure(
        is_dns_part(text) && text.starts_with(|first: char| first.is_ascii_lowercase()),
        "a DNS-1035 label must consist of lower case alphanumeric characters or '-', \
         with a letter first and a letter or digit last",
    )
}

/// Checks the name of a kind, which is a [`dns_1035_label`] in any case.
pub fn kind(text: &str) -> Result<(), &'static str> {
    ensure(
        text.len() <= 63,
        "may have mixed case, but should otherwise match: must be no more than 63 characters",
    )?;
    ensure(
        dns_1035_label(&text.to_lowercase()).is_ok(),
        "may have mixed case, but should otherwise match: a DNS-1035 label must consist of \
         letters, digits and '-', with a letter first and a letter or digit last",
    )
}

/// Checks an RFC 1123 subdomain, such as `example.com`.
pub fn dns_subdomain(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 253, "must be no more than 253 characters")?;
    ensure(
        text.split('.').all(is_dns_part),
        "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or \
         '.', with a letter or digit at each end and around each dot",
    )
}

/// Checks the key of a label, annotation or taint, such as `tier` or `example.com/Tier`.
pub fn qualified_name(text: &str) -> Result<(), &'static str> {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    ensure(
        !name.contains('/'),
        "a qualified name must consist of alphanumeric characters, '-', '_' or '.', \
         after at most one prefix such as example.com/",
    )?;
    if let Some(prefix) = prefix {
        ensure(!prefix.is_empty(), "prefix part must be non-empty")?;
        ensure(
            prefix.len() <= 253,
            "prefix part must be no more than 253 characters",
        )?;
        ensure(
            dns_subdomain(prefix).is_ok(),
            "prefix part a lowercase RFC 1123 subdomain must consist of lower case alphanumeric \
             characters, '-' or '.'",
        )?;
    }
    ensure(!name.is_empty(), "name part must be non-empty")?;
    ensure(
        name.len() <= 63,
        "name part must be no more than 63 characters",
    )?;
    ensure(
        is_label_part(name),
        "name part must consist of alphanumeric characters, '-', '_' or '.', and have a letter or \
         digit at each end",
    )
}

/// Checks the value of a label, which may be empty.
pub fn label_value(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 63, "must be no more than 63 characters")?;
    ensure(
        text.is_empty() || is_label_part(text),
        "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or \
         '.', with a letter or digit at each end",
    )
}

/// Checks that a name can be one segment of a URL's path.
pub fn path_segment(text: &str) -> Result<(), &'static str> {
    ensure(text != ".", "may not be '.'")?;
    ensure(text != "..", "may not be '..'")?;
    ensure(!text.contains('/'), "may not contain '/'")?;
    ensure(!text.contains('%'), "may not contain '%'")
}

/// Checks a key in a ConfigMap or Secret, which becomes a file name.
pub fn config_key(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 253, "must be no more than 253 characters")?;
    ensure(
        shaped(
            text,
            |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte),
            b"",
        ),
        "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    )?;
    ensure(text != ".", "must not be '.'")?;
    ensure(text != "..", "must not be '..'")?;
    ensure(!text.starts_with(".."), "must not start with '..'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_takes_its_form_and_no_other() {
        let cases: [(Rule, &[&str], &[&str]); 7] = [
            (
                dns_label,
                &["a", "1-b"],
                &["", "a.b", "-a", "A", &"a".repeat(64)],
            ),
            (dns_1035_label, &["a1"], &["1a"]),
            (dns_subdomain, &["a.b-c"], &["a..b", "a-.b", "a_b"]),
            (
                qualified_name,
                &["A_b", "example.com/A.b"],
                &["", "/a", "a/", "a/b/c", "A/b"],
            ),
            (label_value, &["", "A.b"], &["a b", "_a"]),
            (path_segment, &["system:a b"], &["..", "a/b", "a%2F"]),
            (config_key, &[".env", "A-b_c"], &["", ".", "..a", "a/b"]),
        ];
        for (rule, good, bad) in cases {
            for text in good.iter() {
                assert_eq!(rule(text), Ok(()), "{text}");
            }
            for text in bad.iter() {
                assert!(rule(text).is_err(), "{text}");
            }
        }
    }
}
