//! Validators for the `format` of a string in a CRD's schema, such as `uuid` or `date-time`. Each
//! accepts what upstream's accepts, which is not always what the standard says. CEL's format
//! library uses them too.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use regex::Regex;

use crate::{Time, names};

/// Whether `$text` matches `$pattern`, which is compiled on first use.
macro_rules! fits {
    ($text:expr, $pattern:expr) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
        REGEX.is_match($text)
    }};
}

/// Whether upstream has a validator for a string format.
pub fn is_known(format: &str) -> bool {
    allows(format, "").is_some()
}

/// Whether `text` is valid in `format`, or `None` if that format has no validator. Dashes in the
/// format's name are ignored.
pub fn allows(format: &str, text: &str) -> Option<bool> {
    Some(match format.replace('-', "").as_str() {
        "bsonobjectid" => text.len() == 24 && is_hex(text),
        "uri" => is_uri(text),
        "email" => is_email(text),
        "hostname" => is_hostname(text),
        "ipv4" => is_ipv4(text) || is_ipv6(text) && text.contains('.'),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => is_cidr(text),
        "mac" => is_mac(text),
        "uuid" => uuid_digits(text).is_some(),
        "uuid3" => uuid_digits(text).is_some_and(|digits| digits[12] == b'3'),
        name @ ("uuid4" | "uuid5") => uuid_digits(text).is_some_and(|digits| {
            digits[12] == name.as_bytes()[4] && b"89abAB".contains(&digits[16])
        }),
        "isbn" => is_isbn10(text) || is_isbn13(text),
        "isbn10" => is_isbn10(text),
        "isbn13" => is_isbn13(text),
        "creditcard" => is_card(text),
        "ssn" => fits!(text, "^[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}$"),
        "hexcolor" => {
            let digits = text.strip_prefix('#').unwrap_or(text);
            matches!(digits.len(), 3 | 6) && is_hex(digits)
        }
        "rgbcolor" => is_rgb(text),
        "byte" => fits!(text, "^[A-Za-z0-9+/]+={0,2}$") && text.len().is_multiple_of(4),
        "date" => is_date(text),
        "datetime" => is_date_time(text),
        "duration" => is_duration(text),
        "k8sshortname" => names::dns_label(text).is_ok(),
        "k8slongname" => names::dns_subdomain(text).is_ok(),
        "password" => true,
        _ => return None,
    })
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Parses an unsigned decimal number, which may have leading zeros.
fn decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn is_ipv4(text: &str) -> bool {
    text.split('.').count() == 4
        && text
            .split('.')
            .all(|part| decimal(part).is_some_and(|part| part <= 255))
}

fn is_ipv6(text: &str) -> bool {
    match text.rsplit_once(':') {
        Some((head, tail)) if is_ipv4(tail) => format!("{head}:0:0").parse::<Ipv6Addr>().is_ok(),
        _ => text.parse::<Ipv6Addr>().is_ok(),
    }
}

fn is_cidr(text: &str) -> bool {
    let Some((address, bits)) = text.split_once('/') else {
        return false;
    };
    let Some(bits) = decimal(bits) else {
        return false;
    };
    is_ipv4(address) && bits <= 32 || is_ipv6(address) && bits <= 128
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)]
        .iter()
        .any(|&(separator, width)| {
            let groups = text.split(separator);
            matches!(groups.clone().count() * width / 2, 6 | 8 | 20)
                && groups
                    .into_iter()
                    .all(|group| group.len() == width && is_hex(group))
        })
}

fn uuid_digits(text: &str) -> Option<Vec<u8>> {
    fits!(
        text,
        "^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$"
    )
    .then(|| text.replace('-', "").into_bytes())
}

/// An absolute URI or an absolute path.
fn is_uri(text: &str) -> bool {
    let before_query = text.split('?').next().unwrap_or_default();
    let authority = before_query
        .split_once(':')
        .and_then(|(_, rest)| rest.strip_prefix("//"))
        .filter(|_| !text.starts_with('/'));
    let host = authority
        .and_then(|rest| rest.split('/').next()?.rsplit('@').next())
        .unwrap_or_default();
    (text == "*" || fits!(text, "^(/|[A-Za-z][A-Za-z0-9+.-]*:)"))
        && !text.contains(|character: char| character.is_ascii_control())
        && before_query
            .split('%')
            .skip(1)
            .all(|escape| escape.get(..2).is_some_and(is_hex))
        && fits!(
            host,
            r"^(\[[^\]]*\]|[^ #\[\\^`{|}]*:|[^ #\[\\^`{|}:]*)(:?[0-9]*)$"
        )
}

/// An address, bare or in angle brackets after a name.
fn is_email(text: &str) -> bool {
    let text = text.trim_matches([' ', '\t']);
    let address = text
        .strip_suffix('>')
        .and_then(|text| text.rsplit_once('<'))
        .map_or(text, |(_, address)| address);
    let is_atoms = |text: &str| {
        text.split('.')
            .all(|atom| fits!(atom, r#"^[^\x00-\x20\x7F()<>\[\]:;@\\,"]+$"#))
    };
    address.rsplit_once('@').is_some_and(|(local, domain)| {
        let literal = domain
            .strip_prefix('[')
            .and_then(|domain| domain.strip_suffix(']'));
        (is_atoms(local) || fits!(local, r#"^"([^"\\]|\\.)+"$"#))
            && literal.map_or_else(|| is_atoms(domain), |ip| is_ipv4(ip) || is_ipv6(ip))
    })
}

/// Checks a host name. In a name without dots, upstream allows a dash only as the second character.
fn is_hostname(text: &str) -> bool {
    let shaped = match text.rsplit_once('.') {
        None => fits!(text, r"^[0-9\pS\pL]-?[0-9\pS\pL]*$"),
        Some((labels, top)) => {
            let is_label =
                |label: &str| fits!(label, r"^[0-9\pS\pL-]+$") && label.trim_matches('-') == label;
            labels.split('.').all(is_label) && fits!(top, r"^\pL\pL+$")
        }
    };
    shaped && text.len() <= 255 && text.split('.').all(|label| label.len() <= 63)
}

fn isbn_digits(text: &str) -> Option<Vec<u32>> {
    let characters = text
        .chars()
        .filter(|character| !character.is_ascii_whitespace() && *character != '-');
    characters
        .map(|character| {
            if character == 'X' {
                Some(10)
            } else {
                character.to_digit(10)
            }
        })
        .collect()
}

/// The sum of the digits, each multiplied by its weight.
fn checksum(digits: &[u32], weights: impl Iterator<Item = u32>) -> u32 {
    digits
        .iter()
        .zip(weights)
        .map(|(digit, weight)| digit * weight)
        .sum()
}

fn is_isbn10(text: &str) -> bool {
    let Some(digits) = isbn_digits(text) else {
        return false;
    };
    digits.len() == 10 && !digits[..9].contains(&10) && checksum(&digits, 1..).is_multiple_of(11)
}

fn is_isbn13(text: &str) -> bool {
    let Some(digits) = isbn_digits(text) else {
        return false;
    };
    let weights = [1, 3].into_iter().cycle();
    digits.len() == 13 && !digits.contains(&10) && checksum(&digits, weights).is_multiple_of(10)
}

/// Checks a credit card number: it has the prefix of a large issuer, and passes Luhn's check.
fn is_card(text: &str) -> bool {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let issued = match digits.len() {
        13 => digits.starts_with('4'),
        14 => fits!(&digits, "^3(0[0-5]|[68])"),
        15 => fits!(&digits, "^(3[47]|2131|1800)"),
        16 => fits!(&digits, "^(4|5[1-5]|6011|65|35)"),
        _ => false,
    };
    let weighted = digits
        .bytes()
        .rev()
        .zip([1, 2].iter().cycle())
        .map(|(digit, weight)| u32::from(digit - b'0') * weight);
    let digit_sums = weighted.map(|product| product / 10 + product % 10);
    issued && digit_sums.sum::<u32>().is_multiple_of(10)
}

fn is_rgb(text: &str) -> bool {
    let is_level = |level: &str| {
        level
            .parse::<u8>()
            .is_ok_and(|number| number.to_string() == level)
    };
    let levels = text
        .strip_prefix("rgb(")
        .and_then(|rest| rest.strip_suffix(')'))
        .unwrap_or_default()
        .split(',');
    levels.clone().count() == 3 && levels.map(str::trim_ascii).all(is_level)
}

/// Checks a date. It substitutes a year with the same calendar, so that the limits of [`Time`] do
/// not matter.
fn is_date(text: &str) -> bool {
    let Some((year, rest)) = text.split_at_checked(4) else {
        return false;
    };
    let Some(year) = decimal(year) else {
        return false;
    };
    text.len() == 10
        && format!("{}{rest}T00:00:00Z", 2000 + year % 400)
            .parse::<Time>()
            .is_ok()
}

fn is_date_time(text: &str) -> bool {
    text.split_once(['T', 't']).is_some_and(|(date, clock)| {
        is_date(date)
            && fits!(
                clock,
                "^([01][0-9]|2[0-3])(:[0-5][0-9]){2}(.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})$"
            )
    })
}

/// Checks a duration: in Go's syntax, or any text with a count and a unit in it, such as `3 days`.
fn is_duration(text: &str) -> bool {
    fits!(
        text,
        r"^[+-]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$"
    ) || fits!(
        text,
        r"(?i)[0-9][\t\n\f\r ]*((ns|us|µs|ms|s|m|h|hr|d|w|wk)($|[^a-zµ])|nano|micro|milli|sec|min|hour|day|week)"
    )
}

/// Parses a boolean in any of the spellings that Go's `strconv.ParseBool` accepts.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_tells_good_from_bad() {
        for (format, good, bad) in [
            ("bsonobjectid", "507f1f77bcf86cd799439011", "507f"),
            ("uri", "https://example.com:8/a?b", "example.com"),
            ("email", "A <a@example.com>", "a@b@c"),
            ("hostname", "a-b.example.com", "-a.example.com"),
            ("ipv4", "010.0.0.1", "1.2.3.256"),
            ("ipv6", "::1", "1.2.3.4"),
            ("cidr", "::/128", "10.0.0.0/33"),
            ("mac", "0000.5e00.5301", "00:00:5e"),
            ("uuid", "A987FBC94BED3078CF079141BA07C9F3", "a987"),
            (
                "uuid4",
                "57b73598-8764-4ad0-a76a-679bb6640eb1",
                "57b73598-8764-3ad0-a76a-679bb6640eb1",
            ),
            ("isbn", "978-0321751041", "0321751044"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("ssn", "111-22-3333", "111223333"),
            ("hexcolor", "#fff", "#ffff"),
            ("rgbcolor", "rgb(0, 1,255)", "rgb(0,1,256)"),
            ("byte", "YQ==", "YQ"),
            ("date", "9999-12-31", "2023-02-29"),
            (
                "date-time",
                "2024-02-29t23:59:59.5z",
                "2024-02-29T24:00:00Z",
            ),
            ("duration", "3 days", "3"),
            ("k8s-short-name", "a-b", "a.b"),
        ] {
            assert_eq!(
                [good, bad].map(|text| allows(format, text)),
                [Some(true), Some(false)],
                "{format}"
            );
        }
    }
}
