//! A report as `-o json` prints it. Scripts rely on its fields: more may be added, but none may
//! change.

use skeg_object::{Value, printable, value};

use super::{Availability, Change, Excuse, FieldChange, Finding, Location, ObjectRef, Report};

impl Report {
    /// The report as one line of JSON.
    pub fn to_json(&self) -> String {
        let report = value!({
            "findings": (self.findings.iter().map(finding).collect::<Value>()),
            "ignored": (self.ignored.iter().map(ignored).collect::<Value>()),
            "changes": (self.changes.iter().map(|it| change(it, self.shows_fields)).collect::<Value>()),
            "availability": (self.availability.iter().map(availability).collect::<Value>()),
            "spareNodes": (self.spare_nodes.map(|count| count as i64)),
            "partial": (!self.gaps.is_empty()),
            "gaps": (self.gaps.clone()),
            "notes": (self.notes.clone()),
            "examined": {
                "objects": (self.scope.objects as i64),
                "kinds": (self.scope.kinds.iter().collect::<Value>()),
                "user": (self.scope.user.as_ref()),
            },
            "notExamined": (self.scope.not_examined.clone()),
        });
        format!("{}\n", printable(&report.to_string()))
    }
}

fn finding(finding: &Finding) -> Value {
    value!({
        "code": (finding.code.name()),
        "severity": (finding.severity.name()),
        "object": (object(&finding.object)),
        "owners": (finding.owners.iter().map(object).collect::<Value>()),
        "place": (finding.location.as_ref().map(location)),
        "cause": (finding.cause.as_str()),
        "evidence": (finding.evidence.clone()),
        "fix": (finding.fix.as_str()),
    })
}

fn location(location: &Location) -> Value {
    value!({
        "file": (location.file.as_str()),
        "line": (location.line as i64),
        "rendered": (location.is_rendered),
    })
}

fn ignored((ignored, excuse): &(Finding, Excuse)) -> Value {
    let mut ignored = finding(ignored);
    ignored.set("ignoredBy", excuse.name());
    ignored
}

fn change(change: &Change, shows_fields: bool) -> Value {
    let mut entry = value!({
        "action": (change.action.name()),
        "object": (object(&change.object)),
        "detail": (change.detail.as_str()),
    });
    if shows_fields {
        entry.set("fields", change.fields.iter().map(field).collect::<Value>());
    }
    entry
}

fn field(field: &FieldChange) -> Value {
    value!({"path": (field.path.as_str()), "old": (&field.old), "new": (&field.new)})
}

fn availability(availability: &Availability) -> Value {
    value!({
        "object": (object(&availability.object)),
        "before": (availability.before as i64),
        "lowest": (availability.lowest as i64),
        "after": (availability.after as i64),
        "downSeconds": (availability.downtime.map(|time| time.as_secs() as i64)),
    })
}

fn object(object: &ObjectRef) -> Value {
    value!({
        "group": (&object.group),
        "kind": (&object.kind),
        "namespace": (&object.namespace),
        "name": (&object.name),
    })
}
