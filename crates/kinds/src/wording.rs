//! The wording of errors about names and labels, where it differs between releases. Clients match on
//! these messages, and every kind can produce them.

use skeg_object::{Errors, Problem, names};
use skeg_release::{Minor, Release};

const OVER_63_BYTES: &str = "must be no more than 63 bytes";

/// How a message starts in 1.34, and how it starts since 1.35.
const CHANGED_IN_1_35: [(&str, &str); 4] = [
    ("must be no more than 63 characters", OVER_63_BYTES),
    (
        "name part must be no more than 63 characters",
        "name part must be no more than 63 bytes",
    ),
    (
        "prefix part must be no more than 253 characters",
        "prefix part must be no more than 253 bytes",
    ),
    ("a qualified name must", "a valid label key must"),
];

/// Like [`names::label_value`]. It counts in bytes, which is how [`adapt`] tells its error from that
/// of a DNS label.
pub(crate) fn label_value(text: &str) -> Result<(), &'static str> {
    names::ensure(text.len() <= 63, OVER_63_BYTES)?;
    names::label_value(text)
}

/// A DNS label, as upstream's declarative `k8s-short-name` format reports it.
pub(crate) fn short_name(text: &str) -> Result<(), &'static str> {
    names::ensure(text.len() <= 63, OVER_63_BYTES)?;
    names::dns_label(text)
}

/// A DNS subdomain, as upstream's declarative `k8s-long-name` format reports it.
pub(crate) fn long_name(text: &str) -> Result<(), &'static str> {
    names::ensure(text.len() <= 253, "must be no more than 253 bytes")?;
    names::dns_subdomain(text)
}

/// Gives the errors about label keys, label values and the names of CSI drivers the words of `release`.
pub(crate) fn adapt(errors: &mut Errors, release: Release) {
    let [(in_characters, in_bytes), about_keys @ ..] = CHANGED_IN_1_35;
    if release.is_at_least(Minor::V1_35) {
        // A driver that is missing is only reported as required, and not as malformed too.
        errors.dedup_by(|next, first| {
            first.problem == Problem::Required
                && first.path == next.path
                && first.field().ends_with("csi.driver")
        });
    }
    for error in errors {
        if !release.is_at_least(Minor::V1_35) {
            replace_start(&mut error.detail, in_bytes, in_characters);
            continue;
        }
        for (earlier, later) in about_keys {
            replace_start(&mut error.detail, earlier, later);
        }
    }
}

fn replace_start(detail: &mut String, from: &str, to: &str) {
    if detail.starts_with(from) {
        detail.replace_range(..from.len(), to);
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::Path;

    use super::*;

    #[test]
    fn labels_are_measured_in_bytes_since_1_35_and_names_never_are() {
        let long = "a".repeat(64);
        let unit = |rule: names::Rule, minor| {
            let mut errors = vec![Path::default().invalid("", rule(&long).unwrap_err())];
            adapt(&mut errors, Release::of(minor));
            errors[0].detail.rsplit(' ').next().unwrap().to_owned()
        };
        for rule in [label_value, names::qualified_name] {
            assert_eq!(unit(rule, Minor::V1_34), "characters");
            assert_eq!(unit(rule, Minor::V1_35), "bytes");
        }
        assert_eq!(unit(names::dns_label, Minor::V1_37), "characters");
    }
}
