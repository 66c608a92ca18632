//! Hides secrets in Helm's errors. One may quote the installed values, which Helm keeps in a Secret,
//! a Secret that a template looks up, or one that it renders.

use std::cell::LazyCell;
use std::cmp::Reverse;

use anyhow::{Error, anyhow};
use itertools::Itertools;
use skeg_client::resources::SECRETS;
use skeg_object::Value;
use skeg_schema::Bytes;

use crate::report::{Code, Finding};
use crate::world::World;

/// A shorter text is no secret, and would be found all over the message.
const MIN_SECRET_BYTES: usize = 6;

/// Hides the installed `values`, and the data of the Secrets among `objects`.
pub(super) fn hide<'a>(
    error: &Error,
    values: &Value,
    objects: impl Iterator<Item = &'a Value>,
) -> Error {
    let message = format!("{error:#}")
        .lines()
        .map(without_quoted_yaml)
        .join("\n");
    anyhow!(without(&secrets_in(values, objects), message))
}

/// Hides the cluster's Secrets in the findings that quote a field, which a template may have looked up.
pub(super) fn hide_in_findings(findings: &mut [Finding], world: &World) {
    let may_quote = |finding: &&mut Finding| {
        matches!(
            finding.code,
            Code::InvalidField | Code::ImmutableField | Code::PolicyDenied | Code::ApiWarning
        )
    };
    let secrets = LazyCell::new(|| secrets_in(&Value::Null, world.all(SECRETS)));
    for finding in findings.iter_mut().filter(may_quote) {
        finding.cause = without(&secrets, std::mem::take(&mut finding.cause));
    }
}

/// The longest comes first, as one may contain another.
fn secrets_in<'a>(values: &Value, objects: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut secrets = Vec::new();
    collect_scalars(values, &mut secrets);
    for secret in objects.filter(|object| object.kind() == SECRETS.kind) {
        // A rendered Secret may be invalid, so its fields are read without the schema.
        collect_scalars(&secret["stringData"], &mut secrets);
        collect_scalars(&secret["data"], &mut secrets);
        let decoded = secret["data"]
            .entries()
            .filter_map(|(_, data)| Bytes::decode(data));
        secrets.extend(decoded.filter_map(|bytes| String::from_utf8(bytes).ok()));
    }
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets
}

fn without(secrets: &[String], mut text: String) -> String {
    for secret in secrets {
        text = text.replace(secret, "<hidden>");
    }
    text
}

/// Cuts a message of Helm's YAML parser where it begins to quote the document. That may be a part
/// of any value, such as a password that starts with `*` and was rendered without quotes.
fn without_quoted_yaml(line: &str) -> String {
    let Some(start) = ["YAML parse error", "error converting YAML"]
        .iter()
        .find_map(|mark| line.find(mark))
    else {
        return line.to_owned();
    };
    let mut rest = &line[start..];
    while let Some(at) = rest.find(['\'', '"', '`', '{']) {
        // One character in quotes is syntax that the parser expected, such as ':'.
        let [b'\'', _, b'\'', ..] = rest.as_bytes()[at..] else {
            return format!("{}<hidden>", &line[..line.len() - rest.len() + at]);
        };
        rest = &rest[at + 3..];
    }
    line.to_owned()
}

fn collect_scalars(value: &Value, scalars: &mut Vec<String>) {
    match value {
        Value::Str(text) => scalars.push(text.to_string()),
        Value::Int(number) => scalars.push(number.to_string()),
        _ => {
            let fields = value.entries().map(|(_, field)| field);
            for member in value.items().iter().chain(fields) {
                collect_scalars(member, scalars);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yaml_error_keeps_its_file_and_cause_and_quotes_no_value() {
        let opening =
            "Error: YAML parse error on app/templates/secret.yaml: error converting YAML to JSON";
        for (cause, shown) in [
            (
                "yaml: unknown anchor 'hunter2' referenced",
                "yaml: unknown anchor <hidden>",
            ),
            (
                r#"yaml: invalid map key: map[interface {}]interface {}{"hunter2":nil}"#,
                "yaml: invalid map key: map[interface <hidden>",
            ),
            (
                "yaml: cannot decode !!str `hunter2` as a !!int",
                "yaml: cannot decode !!str <hidden>",
            ),
            (
                "yaml: line 7: did not find expected ',' or '}'",
                "yaml: line 7: did not find expected ',' or '}'",
            ),
        ] {
            assert_eq!(
                without_quoted_yaml(&format!("{opening}: {cause}")),
                format!("{opening}: {shown}")
            );
        }
    }
}
