//! Turns what the server says of a manifest into findings.

use std::fmt::Display;

use itertools::Itertools;
use skeg_object::{Cause, Status, Value, names};

use crate::Manifest;
use crate::report::{Code, Finding, Subject};

const IMMUTABLE: [&str; 5] = [
    "immutable",
    "may not change",
    "are forbidden",
    "cannot change",
    "may not be changed",
];
/// What is kept of each end of a message that quotes a whole template.
const END_BYTES: usize = 160;

/// A manifest, and its object as it is sent.
pub(super) struct Sent<'a> {
    pub manifest: &'a Manifest,
    pub object: Value,
}

impl Sent<'_> {
    pub(super) fn finding(&self, code: Code, field: &str, cause: impl Display) -> Finding {
        Finding::new(code, &self.object, cause)
            .at(self.manifest.place_of(field))
            .fixed_by(code.usual_fix())
    }

    /// Decoders and validation quote what they refuse, which for a Secret must not be shown.
    pub(super) fn invalid(&self, field: &str, complaint: &str) -> Finding {
        let is_payload = self.object.kind() == "Secret"
            && ["data", "stringData"]
                .iter()
                .any(|it| field.starts_with(it));
        let quotes_nothing = [": Required value", ": Too long"]
            .iter()
            .any(|start| complaint.starts_with(&format!("{field}{start}")));
        let key = field
            .split_once(['.', '['])
            .map(|(_, key)| key.trim_end_matches(']'));
        // A comma in a value, or a missing space before it, makes it part of a key.
        if is_payload && key.is_some_and(|key| names::config_key(key).is_err()) {
            let holder = if self.manifest.object["stringData"].is_null() {
                "data"
            } else {
                "stringData"
            };
            let cause = "One of its keys is not valid, and is not shown as it may hold a value.";
            let fix = "Use only letters, digits, '-', '_' and '.' in keys, put a space after each colon, and quote values.";
            return self
                .finding(Code::InvalidField, holder, cause)
                .fixed_by(fix);
        }
        match is_payload && !quotes_nothing {
            true => self.finding(
                Code::InvalidField,
                field,
                format_args!("{field} is not valid; data takes base64, and stringData strings."),
            ),
            false => self.finding(Code::InvalidField, field, complaint),
        }
    }

    pub(super) fn refused(&self, error: &Status) -> Vec<Finding> {
        let causes = error
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .filter(|cause| !cause.field.is_empty());
        let is_invalid =
            error.reason == "Invalid" && Code::of_refusal(&error.message) == Code::Refused;
        let findings = causes
            .filter(|_| is_invalid)
            .map(|cause| self.fault(cause))
            .collect_vec();
        if !findings.is_empty() {
            return findings;
        }
        let why = match error.code {
            400 | 500 if self.object.kind() == "Secret" => "The server cannot decode it.",
            _ => error
                .message
                .split_once(" is forbidden: ")
                .map_or(error.message.as_str(), |(_, why)| why),
        };
        vec![self.finding(Code::of_refusal(why), "kind", why)]
    }

    fn fault(&self, Cause { field, message, .. }: &Cause) -> Finding {
        let complaint = format!("{field}: {}", shortened(message));
        if !IMMUTABLE.iter().any(|words| message.contains(words)) {
            return self.invalid(field, &complaint);
        }
        let delete = Subject::of(&self.object).kubectl("delete");
        self.finding(Code::ImmutableField, field, complaint)
            .fixed_by(format_args!(
                "Keep the value that it has, or make it anew after {delete}"
            ))
    }
}

fn shortened(message: &str) -> String {
    if message.len() <= 3 * END_BYTES {
        return message.to_owned();
    }
    let [head, tail] =
        [END_BYTES, message.len() - END_BYTES].map(|at| message.floor_char_boundary(at));
    format!("{} … {}", &message[..head], &message[tail..])
}
