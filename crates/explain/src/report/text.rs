//! A report for people.

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use skeg_object::printable;

use super::{Finding, Report, Severity, counted};

/// Of one action. JSON has them all.
const MAX_CHANGES: usize = 40;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

fn painted(style: Style, text: impl ToString) -> String {
    format!("{style}{}{style:#}", printable(&text.to_string()))
}

fn plain(text: impl ToString) -> String {
    painted(Style::new(), text)
}

impl Report {
    /// With colours, which the caller strips where they are not wanted.
    pub fn to_text(&self) -> String {
        let paragraphs = [self.change_lines()]
            .into_iter()
            .chain(self.findings.iter().map(finding_lines));
        let paragraphs = paragraphs
            .chain([self.verdict_lines()])
            .filter(|lines| !lines.is_empty());
        paragraphs.map(|lines| lines.join("\n") + "\n").join("\n")
    }

    fn change_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for alike in self.changes.chunk_by(|one, next| one.action == next.action) {
            let action = painted(BOLD, format_args!("{:9}", alike[0].action.name()));
            for change in alike.iter().take(MAX_CHANGES) {
                let colon = if change.detail.is_empty() { "" } else { ": " };
                lines.push(format!(
                    "{action}{}{colon}{}",
                    plain(&change.subject),
                    plain(&change.detail)
                ));
            }
            let more = alike.len().saturating_sub(MAX_CHANGES);
            lines.extend((more > 0).then(|| format!("{action}{more} more, which -o json lists")));
        }
        lines
    }

    fn verdict_lines(&self) -> Vec<String> {
        let counts = self
            .findings
            .iter()
            .map(|finding| finding.severity)
            .sorted()
            .dedup_with_count();
        let counts = counts
            .map(|(count, severity)| counted(count, severity.name()))
            .join(" and ");
        let verdict = if self.is_clean() {
            "No findings"
        } else {
            &counts
        };
        let caveat = if self.gaps.is_empty() {
            "."
        } else {
            ". This verdict is partial:"
        };
        let notes = self.notes.iter().map(|note| painted(DIM, note));
        let gaps = self.gaps.iter().map(|gap| format!("  {}", plain(gap)));
        notes
            .chain([painted(BOLD, format_args!("{verdict}{caveat}"))])
            .chain(gaps)
            .collect()
    }
}

fn finding_lines(finding: &Finding) -> Vec<String> {
    let colour = if finding.severity == Severity::Error {
        AnsiColor::Red
    } else {
        AnsiColor::Yellow
    };
    let label = format_args!("{}[{}]", finding.severity.name(), finding.code.name());
    let owner = finding
        .owners
        .last()
        .map(|root| plain(format_args!(", of {root}")))
        .unwrap_or_default();
    let mut lines = vec![format!(
        "{} {}{owner}",
        painted(colour.on_default().bold(), label),
        painted(BOLD, &finding.subject)
    )];
    lines.extend(
        finding
            .place
            .iter()
            .map(|place| format!("  {}", painted(DIM, format_args!("at {place}")))),
    );
    lines.push(format!("  {}", plain(&finding.cause)));
    lines.extend(
        finding
            .evidence
            .iter()
            .map(|line| format!("  - {}", plain(line))),
    );
    let fix = painted(AnsiColor::Green.on_default(), "Fix:");
    lines.extend((!finding.fix.is_empty()).then(|| format!("  {fix} {}", plain(&finding.fix))));
    lines
}
