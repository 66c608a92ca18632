//! Parses the schedules of CronJobs: five cron fields, a name such as `@daily`, or `@every 90m`.
//! The syntax and the error messages follow `robfig/cron`, which upstream uses.

mod times;

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::tz::TimeZone;

pub use self::times::{Timetable, TimetableError};

/// When a CronJob runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The minutes, hours, days of the month, months and days of the week.
    Calendar([Values; 5]),
    /// A fixed interval of at least one second.
    EverySeconds(i64),
}

/// The values that one cron field selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Values {
    /// Bit `n` is set if the value `n` is selected.
    pub bits: u64,
    /// Whether the field was written as `*`. A date must match both day fields if either is a
    /// wildcard, and otherwise only one of them.
    pub is_wildcard: bool,
}

/// Why a schedule does not parse. The last field of most variants is the term at fault.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    /// There are not five fields.
    #[error("expected exactly 5 fields, found {0}: [{1}]")]
    FieldCount(usize, String),
    /// A name that starts with `@` is unknown.
    #[error("unrecognized descriptor: {0}")]
    Descriptor(String),
    /// The interval after `@every` is malformed.
    #[error("failed to parse duration @every {0}: time: invalid duration {0:?}")]
    Duration(String),
    /// A value is neither a number nor the name of a month or weekday.
    #[error("failed to parse int from {0}: strconv.Atoi: parsing {0:?}: invalid syntax")]
    NotANumber(String),
    /// A term has too many hyphens or slashes.
    #[error("too many {0}: {1}")]
    TooMany(&'static str, String),
    /// A range starts below the field's minimum.
    #[error("beginning of range ({0}) below minimum ({1}): {2}")]
    BelowMinimum(u32, u32, String),
    /// A range ends above the field's maximum.
    #[error("end of range ({0}) above maximum ({1}): {2}")]
    AboveMaximum(u32, u32, String),
    /// A range ends before it starts.
    #[error("beginning of range ({0}) beyond end of range ({1}): {2}")]
    Backwards(u32, u32, String),
    /// A step is zero or negative.
    #[error("step of range should be a positive number: {0}")]
    Step(String),
}

struct Field {
    range: RangeInclusive<u32>,
    /// The names of the values, from the start of the range on.
    names: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field {
        range: 0..=59,
        names: &[],
    },
    Field {
        range: 0..=23,
        names: &[],
    },
    Field {
        range: 1..=31,
        names: &[],
    },
    Field {
        range: 1..=12,
        names: &[
            "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
        ],
    },
    Field {
        range: 0..=6,
        names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
    },
];

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds =
                seconds(interval).ok_or_else(|| ScheduleError::Duration(interval.to_owned()))?;
            return Ok(Self::EverySeconds((seconds as i64).max(1)));
        }
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            other if other.starts_with('@') => {
                return Err(ScheduleError::Descriptor(other.to_owned()));
            }
            other => other,
        };
        let words: Vec<_> = text.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            return Err(ScheduleError::FieldCount(words.len(), words.join(" ")));
        }
        let mut selected = [Values::default(); 5];
        for ((field, word), values) in FIELDS.iter().zip(words).zip(&mut selected) {
            for term in word.split(',').filter(|term| !term.is_empty()) {
                field.add(term, values)?;
            }
        }
        Ok(Self::Calendar(selected))
    }
}

impl Field {
    /// Adds a term such as `*`, `5`, `mon-fri` or `10-30/5`. `5/15` runs from 5 to the end.
    fn add(&self, term: &str, values: &mut Values) -> Result<(), ScheduleError> {
        let (span, step) = term
            .split_once('/')
            .map_or((term, None), |(span, step)| (span, Some(step)));
        let (first, last) = span
            .split_once('-')
            .map_or((span, None), |(first, last)| (first, Some(last)));
        let is_wildcard = matches!(first, "*" | "?");
        if !is_wildcard && last.is_some_and(|last| last.contains('-')) {
            return Err(ScheduleError::TooMany("hyphens", term.to_owned()));
        }
        if step.is_some_and(|step| step.contains('/')) {
            return Err(ScheduleError::TooMany("slashes", term.to_owned()));
        }
        let span = match last {
            _ if is_wildcard => self.range.clone(),
            Some(last) => self.value(first)?..=self.value(last)?,
            None if step.is_some() => self.value(first)?..=*self.range.end(),
            None => self.value(first)?..=self.value(first)?,
        };
        self.check_span(&span, term)?;
        let step = match step {
            Some(step) => step
                .parse::<i64>()
                .map_err(|_| ScheduleError::NotANumber(step.to_owned()))?,
            None => 1,
        };
        let step = usize::try_from(step).ok().filter(|step| *step > 0);
        let step = step.ok_or_else(|| ScheduleError::Step(term.to_owned()))?;
        values.is_wildcard |= is_wildcard && step == 1;
        values.bits |= span.step_by(step).fold(0, |bits, value| bits | 1 << value);
        Ok(())
    }

    fn value(&self, text: &str) -> Result<u32, ScheduleError> {
        let named = self
            .range
            .clone()
            .zip(self.names)
            .find(|(_, name)| name.eq_ignore_ascii_case(text));
        let value = named.map(|(value, _)| value).or(text.parse().ok());
        value.ok_or_else(|| ScheduleError::NotANumber(text.to_owned()))
    }

    fn check_span(&self, span: &RangeInclusive<u32>, term: &str) -> Result<(), ScheduleError> {
        if span.start() < self.range.start() {
            return Err(ScheduleError::BelowMinimum(
                *span.start(),
                *self.range.start(),
                term.to_owned(),
            ));
        }
        if span.end() > self.range.end() {
            return Err(ScheduleError::AboveMaximum(
                *span.end(),
                *self.range.end(),
                term.to_owned(),
            ));
        }
        if span.is_empty() {
            return Err(ScheduleError::Backwards(
                *span.start(),
                *span.end(),
                term.to_owned(),
            ));
        }
        Ok(())
    }
}

/// Parses a duration in Go's syntax, such as `1h30m`, into seconds.
fn seconds(text: &str) -> Option<f64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = 0.0;
    if rest == "0" {
        return Some(total);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        total += number.parse::<f64>().ok()?
            * match unit {
                "ns" => 1e-9,
                "us" | "µs" | "μs" => 1e-6,
                "ms" => 1e-3,
                "s" => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                _ => return None,
            };
        if rest.is_empty() {
            return (total * 1e9 <= i64::MAX as f64).then_some(if text.starts_with('-') {
                -total
            } else {
                total
            });
        }
    }
}

/// Looks up a time zone by the exact spelling of its IANA name. The database is built in, so every
/// host gives the same answer.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name)
        .ok()
        .filter(|zone| zone.iana_name() == Some(name))
}

/// Splits off a time zone that is given in the schedule itself, as in
/// `CRON_TZ=Asia/Tokyo 0 9 * * *`.
pub fn split_zone(schedule: &str) -> (Option<&str>, &str) {
    let zoned = schedule
        .strip_prefix("TZ=")
        .or(schedule.strip_prefix("CRON_TZ="))
        .and_then(|rest| rest.split_once(' '));
    zoned.map_or((None, schedule), |(zone, rest)| (Some(zone), rest.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_spellings_give_the_same_schedule() {
        for (a, b) in [
            ("@weekly", "0 0 ? * SUN"),
            ("*/20 9-11 * jan-Mar mon", "0,20,40 9,10,11 * 1,2,3 1"),
            ("50/4 0-23/12 */1 * *", "50,54,58  0,12, * * *"),
            ("@every 1h30m", "@every 5400.9s"),
            ("@every -5m", "@every 1s"),
        ] {
            assert_eq!(a.parse::<Schedule>().unwrap(), b.parse().unwrap(), "{a}");
        }
    }

    #[test]
    fn a_full_range_is_not_a_wildcard() {
        assert_ne!(
            "0 0 1-31 * 1".parse::<Schedule>().unwrap(),
            "0 0 * * 1".parse().unwrap()
        );
    }

    #[test]
    fn malformed_schedules_are_refused() {
        let fields = [
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "* * 0 * *",
            "* * * * 7",
            "5-1 * * * *",
            "*/0 * * * *",
        ];
        let others = [
            "1/2/3 * * * *",
            "1-2-3 * * * *",
            "* * L * *",
            "@reboot",
            "@every 5",
            "@every 1d",
            "@every ",
            "",
        ];
        for text in fields.into_iter().chain(others) {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }

    #[test]
    fn zones_have_one_spelling() {
        for (name, known) in [
            ("Europe/Oslo", true),
            ("UTC", true),
            ("utc", false),
            ("Local", false),
            ("../UTC", false),
        ] {
            assert_eq!(time_zone(name).is_some(), known, "{name}");
        }
    }
}
