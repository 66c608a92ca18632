//! Hides secrets in what Helm says, and in a report about objects that a program has written.
//!
//! Helm, Flux, a script or an operator may copy a Secret's value into another object. Helm may also
//! quote the installed values, which it keeps in a Secret.

use std::cmp::Reverse;

use itertools::Itertools;
use skeg_client::resources::SECRETS;
use skeg_object::Value;
use skeg_schema::Bytes;

use crate::fields;
use crate::forecast::Forecast;
use crate::report::{Action, CUT_MARK, Code, Report};

/// A shorter text is no secret, and would be found all over the message.
const MIN_SECRET_BYTES: usize = 6;

/// Hides in a program's message the scalars of `values`, and the data of the Secrets among `objects`.
pub(crate) fn hide<'a>(
    message: &str,
    values: &Value,
    objects: impl Iterator<Item = &'a Value>,
) -> String {
    let message = message.lines().map(without_quoted_yaml).join("\n");
    without(&secrets_in(values, objects), message)
}

/// Hides the data of the cluster's Secrets wherever a report quotes a field. `substituted` are texts
/// that are known to have been copied from a Secret. A field that is one is hidden, however short.
pub(crate) fn hide_in_report(report: &mut Report, forecast: &Forecast, substituted: &[String]) {
    let stored = forecast
        .before
        .all(SECRETS)
        .chain(forecast.after.all(SECRETS));
    let secrets = secrets_in(&substituted.iter().map(String::as_str).collect(), stored);
    let quoting = [
        Code::InvalidField,
        Code::ImmutableField,
        Code::UnknownField,
        Code::PolicyDenied,
        Code::Refused,
        Code::ApiWarning,
        Code::HelmFailed,
        Code::OperatorRefused,
    ];
    let findings = report.findings.iter_mut();
    for finding in findings.filter(|it| quoting.contains(&it.code)) {
        for text in finding.evidence.iter_mut().chain([&mut finding.cause]) {
            *text = without(&secrets, std::mem::take(text));
        }
    }
    for change in report.changes.iter_mut().filter(|it| !it.fields.is_empty()) {
        for field in &mut change.fields {
            field.path = without(&secrets, std::mem::take(&mut field.path));
            hide_within(&mut field.old, &secrets, substituted);
            hide_within(&mut field.new, &secrets, substituted);
        }
        if change.action == Action::Changed {
            change.detail = fields::summary(&change.fields);
        }
    }
}

fn hide_within(value: &mut Value, secrets: &[String], substituted: &[String]) {
    match value {
        Value::Str(text) if substituted.iter().any(|it| it == text.as_str()) => {
            *value = fields::HIDDEN.into();
        }
        Value::Str(text) => *value = without(secrets, text.to_string()).into(),
        Value::Int(number) if secrets.contains(&number.to_string()) => {
            *value = fields::HIDDEN.into();
        }
        Value::List(items) => {
            for item in items {
                hide_within(item, secrets, substituted);
            }
        }
        Value::Map(_) => {
            let mut hidden = Value::map();
            for (key, field) in value.entries() {
                let mut field = field.clone();
                hide_within(&mut field, secrets, substituted);
                hidden.set(&without(secrets, key.to_owned()), field);
            }
            *value = hidden;
        }
        _ => {}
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
    // A shell drops the newline that ends many a value, and a message escapes what it quotes.
    let spellings = secrets.iter().flat_map(|secret| {
        let trimmed = secret.trim();
        let quoted = Value::from(trimmed).to_string();
        [trimmed.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
    });
    secrets.extend(spellings.collect_vec());
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    let distinct = secrets.into_iter().unique();
    distinct
        .sorted_by_key(|secret| Reverse(secret.len()))
        .collect()
}

fn without(secrets: &[String], mut text: String) -> String {
    for secret in secrets {
        text = text.replace(secret, fields::HIDDEN);
    }
    let Some((mut head, mut tail)) = text.split_once(CUT_MARK) else {
        return text;
    };
    // The middle of a long message has been cut out, perhaps from within a secret.
    let whole_length = head.len() + tail.len();
    for secret in secrets {
        let ends = (MIN_SECRET_BYTES..=secret.len().min(head.len())).rev();
        let mut starts = ends.filter_map(|end| secret.get(..end));
        head = starts
            .find_map(|start| head.strip_suffix(start))
            .unwrap_or(head);
        let lengths = (MIN_SECRET_BYTES..=secret.len().min(tail.len())).rev();
        let mut rests = lengths.filter_map(|length| secret.get(secret.len() - length..));
        tail = rests
            .find_map(|rest| tail.strip_prefix(rest))
            .unwrap_or(tail);
    }
    if head.len() + tail.len() == whole_length {
        return text;
    }
    format!("{head}{}{CUT_MARK}{tail}", fields::HIDDEN)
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

pub(crate) fn collect_scalars(value: &Value, scalars: &mut Vec<String>) {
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
    use skeg_object::value;

    use super::*;
    use crate::report::shortened;

    #[test]
    fn a_secret_is_hidden_when_it_is_trimmed_escaped_or_cut() {
        let long: String = (0..200).map(|number| format!("{number}é")).collect();
        let values = value!(["hunter2\n", r#"pa"ss\word"#, (long.as_str())]);
        let hidden = |message: &str| hide(&shortened(message), &values, [].into_iter());
        assert_eq!(hidden("it is hunter2."), "it is <hidden>.");
        assert_eq!(hidden(r#"it is "pa\"ss\\word""#), r#"it is "<hidden>""#);
        assert_eq!(
            hidden(&format!("it is {long}: bad")),
            "it is <hidden> … : bad"
        );
    }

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
