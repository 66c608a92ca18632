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
        paragraphs.push(self.verdict_lines());
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs
            .iter()
            .map(|lines| lines.join("\n") + "\n")
            .join("\n")
    }

    fn change_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for changes in self.changes.chunk_by(|one, next| one.action == next.action) {
            let action = painted(BOLD, format_args!("{:9}", changes[0].action.name()));
            for change in changes.iter().take(MAX_CHANGES) {
                let object = plain(&change.object);
                let colon = if change.detail.is_empty() { "" } else { ": " };
                lines.push(format!("{action}{object}{colon}{}", plain(&change.detail)));
            }
            let more = changes.len().saturating_sub(MAX_CHANGES);
            if more > 0 {
                lines.push(format!("{action}{more} more, which -o json lists"));
            }
        }
        lines
    }

    fn verdict_lines(&self) -> Vec<String> {
        let verdict = if self.is_clean() {
            "No findings".to_owned()
        } else {
            let severities = self.findings.iter().map(|finding| finding.severity);
            let counts = severities.sorted().dedup_with_count();
            counts
                .map(|(count, severity)| counted(count, severity.name()))
                .join(" and ")
        };
        let mut lines = self
            .notes
            .iter()
            .map(|note| painted(DIM, note))
            .collect_vec();
        lines.push(painted(DIM, self.scope.describe()));
        // The verdict is the last line, which is all that some readers see.
        if self.gaps.is_empty() {
            lines.push(painted(BOLD, format_args!("{verdict}.")));
        } else {
            lines.push("What could not be checked:".to_owned());
            lines.extend(self.gaps.iter().map(|gap| format!("  {}", plain(gap))));
            lines.push(painted(
                BOLD,
                format_args!("{verdict}. This verdict is partial."),
            ));
        }
        lines
    }
}

fn finding_lines(finding: &Finding) -> Vec<String> {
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
