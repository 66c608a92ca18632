//! The flags that say how a report is printed, and what makes it fail.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use skeg_explain::{FailOn, Gate, Report};

#[derive(clap::Args)]
pub(crate) struct OutputFlags {
    /// The format of the report
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    format: Format,
    /// The least severity that makes the exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "warning")]
    fail_on: Threshold,
    /// Leave out the findings with this code; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Leave out the findings that this earlier report from -o json has
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Sarif,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Threshold {
    Error,
    Warning,
    Never,
}

impl OutputFlags {
    pub(super) fn gate(&self) -> Result<Gate> {
        let fail_on = match self.fail_on {
            Threshold::Error => FailOn::Error,
            Threshold::Warning => FailOn::Warning,
            Threshold::Never => FailOn::Never,
        };
        Gate::new(fail_on, self.ignore.clone(), self.baseline.as_deref())
    }

    /// Whether a program reads the standard output, which must then hold nothing but the report.
    pub(super) fn is_for_a_program(&self) -> bool {
        self.format != Format::Text
    }

    pub(super) fn print(&self, report: &Report) {
        let text = match self.format {
            Format::Text => report.to_text(),
            Format::Json => report.to_json(),
            Format::Markdown => report.to_markdown(),
            Format::Sarif => report.to_sarif(),
        };
        // A reader such as `head` may have closed the pipe, and the exit status still counts.
        anstream::stdout()
            .write_all(text.as_bytes())
            .unwrap_or_default();
    }
}
