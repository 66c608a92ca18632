//! A report as the terminal shows it: the changes, a paragraph for each finding, and the verdict.

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use skeg_object::printable;

use super::{Finding, Report, Severity, counted};

/// How many changes of one action are shown. JSON has them all.
const MAX_CHANGES: usize = 40;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// Styles a text, and escapes the control characters that an object could smuggle into it.
fn painted(style: Style, text: impl ToString) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

fn plain(text: impl ToString) -> String {
    painted(Style::new(), text)
}

impl Report {
    /// The report as text with colours, which the caller strips where they are not wanted.
    pub fn to_text(&self) -> String {
        let mut paragraphs = vec![self.change_lines()];
        paragraphs.extend(self.findings.iter().map(finding_lines));
        // The verdict is the last line, which is all that some readers see.
        paragraphs.push([self.scope_lines(), vec![painted(BOLD, self.verdict())]].concat());
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs
            .iter()
            .map(|lines| lines.join("\n") + "\n")
            .join("\n")
    }

    pub(super) fn change_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for changes in self.changes.chunk_by(|one, next| one.action == next.action) {
            let action = painted(BOLD, format_args!("{:9}", changes[0].action.name()));
            let limit = if self.shows_fields {
                usize::MAX
            } else {
                MAX_CHANGES
            };
            for change in changes.iter().take(limit) {
                let object = plain(&change.object);
                if self.shows_fields && !change.fields.is_empty() {
                    lines.push(format!("{action}{object}"));
                    lines.extend(
                        change
                            .fields
                            .iter()
                            .map(|field| format!("{:11}{}", "", plain(field))),
                    );
                    continue;
                }
                let colon = if change.detail.is_empty() { "" } else { ": " };
                lines.push(format!("{action}{object}{colon}{}", plain(&change.detail)));
            }
            let more = changes.len().saturating_sub(limit);
            if more > 0 {
                lines.push(format!("{action}{more} more, which -o json lists"));
            }
        }
        let label = painted(BOLD, format_args!("{:9}", "lowest"));
        for dip in self.availability.iter().take(MAX_CHANGES) {
            let object = plain(&dip.object);
            lines.push(format!(
                "{label}{object}: {} of {} ready",
                dip.lowest,
                counted(dip.before, "pod")
            ));
        }
        if let Some(more @ 1..) = self.availability.len().checked_sub(MAX_CHANGES) {
            lines.push(format!("{label}{more} more, which -o json lists"));
        }
        lines
    }

    /// Such as `1 error and 2 warnings.` It has no text from the cluster.
    pub(super) fn verdict(&self) -> String {
        let mut verdict = if self.findings.is_empty() {
            "No findings".to_owned()
        } else {
            let severities = self.findings.iter().map(|finding| finding.severity);
            let counts = severities.sorted().dedup_with_count();
            counts
                .map(|(count, severity)| counted(count, severity.name()))
                .join(" and ")
        };
        if !self.ignored.is_empty() {
            verdict += &format!(", apart from {} ignored", self.ignored.len());
        }
        let caveat = if self.gaps.is_empty() {
            ""
        } else {
            " This verdict is partial."
        };
        format!("{verdict}.{caveat}")
    }

    /// The notes, what was examined, and what could not be.
    pub(super) fn scope_lines(&self) -> Vec<String> {
        let mut lines = self
            .notes
            .iter()
            .map(|note| painted(DIM, note))
            .collect_vec();
        lines.push(painted(DIM, self.scope.describe()));
        if !self.gaps.is_empty() {
            lines.push("What could not be checked:".to_owned());
            lines.extend(self.gaps.iter().map(|gap| format!("  {}", plain(gap))));
        }
        lines
    }
}

pub(super) fn finding_lines(finding: &Finding) -> Vec<String> {
    let colour = match finding.severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
    };
    let label = format!("{}[{}]", finding.severity.name(), finding.code.name());
    let label = painted(colour.on_default().bold(), label);
    let mut heading = format!("{label} {}", painted(BOLD, &finding.object));
    if let Some(root) = finding.owners.last() {
        heading += &plain(format_args!(", of {root}"));
    }

    let mut lines = vec![heading];
    if let Some(location) = &finding.location {
        lines.push(format!("  {}", painted(DIM, format_args!("at {location}"))));
    }
    lines.push(format!("  {}", plain(&finding.cause)));
    for line in &finding.evidence {
        lines.push(format!("  - {}", plain(line)));
    }
    if !finding.fix.is_empty() {
        let label = painted(AnsiColor::Green.on_default(), "Fix:");
        lines.push(format!("  {label} {}", plain(&finding.fix)));
    }
    lines
}
