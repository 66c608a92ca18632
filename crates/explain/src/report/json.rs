//! A report for programs. Its fields may be added to, and never change.

use skeg_object::{Value, printable, value};

use super::{Change, Finding, Report, Subject};

impl Report {
    /// One line.
    pub fn to_json(&self) -> String {
        let report = value!({
            "findings": (self.findings.iter().map(finding).collect::<Value>()),
            "changes": (self.changes.iter().map(change).collect::<Value>()),
            "partial": (!self.gaps.is_empty()),
            "gaps": (self.gaps.clone()),
            "notes": (self.notes.clone()),
        });
        format!("{}\n", printable(&report.to_string()))
    }
}

fn finding(finding: &Finding) -> Value {
    let Finding {
        code,
        severity,
        subject,
        owners,
        place,
        cause,
        evidence,
        fix,
        ..
    } = finding;
    let place = place.as_ref().map(
        |it| value!({"file": (&*it.file), "line": (it.line as i64), "rendered": (it.is_rendered)}),
    );
    value!({
        "code": (code.name()), "severity": (severity.name()), "object": (object(subject)),
        "owners": (owners.iter().map(object).collect::<Value>()), "place": place,
        "cause": (cause.as_str()), "evidence": (evidence.clone()), "fix": (fix.as_str()),
    })
}

fn change(
    Change {
        action,
        subject,
        detail,
    }: &Change,
) -> Value {
    value!({"action": (action.name()), "object": (object(subject)), "detail": (detail.as_str())})
}

fn object(
    Subject {
        group,
        kind,
        namespace,
        name,
    }: &Subject,
) -> Value {
    value!({"group": group, "kind": kind, "namespace": namespace, "name": name})
}
