//! Runs the tests that the filter selects, and prints a line for each and the totals.

use std::time::Instant;

use anyhow::{Error, Result, anyhow, ensure};
use regex::Regex;

/// Something that certain tests need, and that not every machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Prerequisite {
    Corpus,
    Sandbox,
}

impl Prerequisite {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub(super) struct Report {
    only: Option<Regex>,
    waived: Vec<Prerequisite>,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    pub(super) fn new(only: Option<Regex>, waived: Vec<Prerequisite>) -> Report {
        Report {
            only,
            waived,
            passed: 0,
            failed: 0,
            skipped: 0,
        }
    }

    /// Runs a test and records its outcome, unless the filter excludes its name.
    pub(super) async fn test(&mut self, name: &str, test: impl Future<Output = Result<()>>) {
        if self.selects(name) {
            self.record(name, Instant::now(), test.await);
        }
    }

    pub(super) fn selects(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.is_match(name))
    }

    pub(super) fn record(&mut self, name: &str, started: Instant, outcome: Result<()>) {
        match outcome {
            Ok(()) => {
                self.passed += 1;
                println!("ok      {name} ({:.1} s)", started.elapsed().as_secs_f64());
            }
            Err(error) => self.fail(name, &error),
        }
    }

    pub(super) fn fail(&mut self, name: &str, error: &Error) {
        self.failed += 1;
        println!("FAILED  {name}");
        for cause in error.chain() {
            for line in cause.to_string().lines() {
                println!("        {line}");
            }
        }
    }

    /// Records a test that lacks a prerequisite. It fails, unless `--without` names that
    /// prerequisite.
    pub(super) fn missing_prerequisite(
        &mut self,
        name: &str,
        prerequisite: Prerequisite,
        why: &str,
    ) {
        if self.waived.contains(&prerequisite) {
            self.skip(name, why);
        } else {
            let word = prerequisite.name();
            let error = anyhow!("{why}; to skip such tests, pass --without {word}");
            self.fail(name, &error);
        }
    }

    /// Records a test as skipped, such as one that does not apply to the server under test.
    pub(super) fn skip(&mut self, name: &str, reason: &str) {
        self.skipped += 1;
        println!("skipped {name}: {reason}");
    }

    /// Prints the totals. Fails if any test failed, or if none passed.
    pub(super) fn close(self) -> Result<()> {
        let Report {
            passed,
            failed,
            skipped,
            ..
        } = self;
        match skipped {
            0 => println!("{passed} passed, {failed} failed"),
            _ => println!("{passed} passed, {failed} failed, {skipped} skipped"),
        }
        ensure!(failed == 0, "some tests failed");
        ensure!(passed > 0, "no test ran");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_prerequisite_fails_the_run_unless_it_is_waived() {
        for (waived, passes) in [(Prerequisite::Corpus, true), (Prerequisite::Sandbox, false)] {
            let mut report = Report::new(None, vec![waived]);
            report.record("another", Instant::now(), Ok(()));
            report.missing_prerequisite("one", Prerequisite::Corpus, "no --corpus");
            assert_eq!(report.close().is_ok(), passes);
        }
    }
}
