//! A report as a comment on a pull request.
//!
//! All text from the cluster or from a manifest stands in code blocks. Anywhere else GitHub and
//! GitLab would make links, mentions and quick actions of it, even if it were escaped.

use anstream::adapter::strip_str;
use itertools::Itertools;

use super::Report;
use super::text::finding_lines;

/// GitHub refuses a comment of over 65,536 characters, so each of the three blocks has a limit.
const MAX_FINDINGS_BYTES: usize = 36_000;
const MAX_PLAN_BYTES: usize = 20_000;
const MAX_SCOPE_BYTES: usize = 4_000;
/// A longer run of backticks is cut, as the fence around it would have to be longer still.
const MAX_BACKTICKS: usize = 8;

impl Report {
    /// The report in GitHub's and GitLab's Markdown.
    pub fn to_markdown(&self) -> String {
        let mut parts = vec![format!("### Skeg: {}\n", self.verdict())];
        if !self.findings.is_empty() {
            let paragraphs = self.findings.iter().map(finding_lines).collect_vec();
            parts.push(code_block(
                &paragraphs.join(&String::new()),
                MAX_FINDINGS_BYTES,
            ));
        }
        let plan = self.change_lines();
        if !plan.is_empty() {
            let counts = self
                .changes
                .iter()
                .map(|change| change.action)
                .dedup_with_count();
            let summary = counts
                .map(|(count, action)| format!("{count} {}", action.name()))
                .join(", ");
            let block = code_block(&plan, MAX_PLAN_BYTES);
            parts.push(format!(
                "<details><summary>Plan: {summary}</summary>\n\n{block}\n</details>\n"
            ));
        }
        parts.push(code_block(&self.scope_lines(), MAX_SCOPE_BYTES));
        parts.join("\n")
    }
}

fn code_block(lines: &[String], max_bytes: usize) -> String {
    let mut text = strip_str(&lines.join("\n")).to_string();
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text += "\n… cut here; -o json has the rest";
    }
    let too_many = "`".repeat(MAX_BACKTICKS + 1);
    let text = text.replace(&too_many, "`…");
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_a_code_block_or_outgrows_a_comment() {
        let block = code_block(&["```".to_owned(), "@everyone".to_owned()], 100);
        assert_eq!(block, "````text\n```\n@everyone\n````\n");
        for text in ["`", "é"] {
            assert!(code_block(&[text.repeat(100_000)], 1_001).len() < 1_100);
        }
    }
}
