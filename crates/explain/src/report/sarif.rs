//! A report in SARIF 2.1.0, which code scanning shows beside the lines of a pull request.

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skeg_object::{Value, printable, value};

use super::{Code, Excuse, Finding, Location, Report};
use crate::manifests::kustomize::from_working_folder;

/// What has to be escaped in the path of a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

impl Report {
    /// The report as one line of JSON.
    pub fn to_sarif(&self) -> String {
        let ignored = self
            .ignored
            .iter()
            .map(|(finding, excuse)| (finding, Some(*excuse)));
        let findings = self
            .findings
            .iter()
            .map(|finding| (finding, None))
            .chain(ignored);
        let codes = findings.clone().map(|(finding, _)| finding.code).unique();
        let rules: Value = codes.map(rule).collect();
        let results: Value = findings
            .map(|(finding, excuse)| result(finding, excuse))
            .collect();
        let gaps = self
            .gaps
            .iter()
            .map(|gap| value!({"level": "warning", "message": (message(gap))}));
        let driver =
            value!({"name": "Skeg", "version": (env!("CARGO_PKG_VERSION")), "rules": rules});
        let invocation = value!({
            "executionSuccessful": true,
            "toolExecutionNotifications": (gaps.collect::<Value>()),
        });
        let log = value!({
            "version": "2.1.0",
            "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
        });
        format!("{}\n", printable(&log.to_string()))
    }
}

fn rule(code: Code) -> Value {
    value!({"id": (code.name()), "defaultConfiguration": {"level": (code.severity().name())}})
}

fn result(finding: &Finding, excuse: Option<Excuse>) -> Value {
    let mut lines = vec![format!("{}: {}", finding.object, finding.cause)];
    lines.extend(finding.evidence.iter().cloned());
    lines.extend((!finding.fix.is_empty()).then(|| format!("Fix: {}", finding.fix)));
    let name = finding.object.to_string();
    // Code scanning refuses a result without a file, so an object in the cluster stands for one.
    let in_cluster = Location {
        file: format!("cluster/{}", name.replace(' ', "/")),
        line: 1,
        is_rendered: false,
    };
    let location = value!({
        "logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}],
        "physicalLocation": (physical_location(finding.location.as_ref().unwrap_or(&in_cluster))),
    });
    let mut result = value!({
        "ruleId": (finding.code.name()),
        "level": (finding.severity.name()),
        "message": (message(&lines.iter().map(|line| printable(line)).join("\n"))),
        "locations": [location],
    });
    if let Some(excuse) = excuse {
        let kind = if matches!(excuse, Excuse::Annotation) {
            "inSource"
        } else {
            "external"
        };
        result.set("suppressions", value!([{"kind": kind}]));
    }
    result
}

fn physical_location(location: &Location) -> Value {
    let path = from_working_folder(location.file.as_str().into());
    let path = path.to_string_lossy();
    let path = path.trim_start_matches("./");
    // A line of what a template renders is not a line of the template.
    let line = if location.is_rendered {
        1
    } else {
        location.line
    };
    value!({
        "artifactLocation": {"uri": (utf8_percent_encode(path, ESCAPED).to_string())},
        "region": {"startLine": (line as i64)},
    })
}

/// In SARIF's plain text, brackets make links and braces make placeholders.
fn message(text: &str) -> Value {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\\' | '[' | ']' => escaped.push('\\'),
            '{' | '}' => escaped.push(character),
            _ => {}
        }
        escaped.push(character);
    }
    value!({"text": escaped})
}
