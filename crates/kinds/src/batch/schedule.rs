//! The schedules of CronJobs: five cron fields, a name such as `@daily`, or `@every 90m`.

mod times;

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::tz::TimeZone;

pub use self::times::Timetable;

/// When a CronJob runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The minutes, hours, days of the month, months and days of the week.
    Calendar([Values; 5]),
    /// At least 1.
    EverySeconds(i64),
}

/// What one field selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Values {
    /// A bit for each value.
    pub bits: u64,
    /// Whether it was written as `*`. A day need match only one of the two day fields, unless either is a wildcard.
    pub is_wildcard: bool,
}

struct Field {
    label: &'static str,
    range: RangeInclusive<u32>,
    /// For the values from the start of the range on.
    names: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { label: "minute", range: 0..=59, names: &[] },
    Field { label: "hour", range: 0..=23, names: &[] },
    Field { label: "day of the month", range: 1..=31, names: &[] },
    Field {
        label: "month",
        range: 1..=12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field { label: "day of the week", range: 0..=6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds = seconds(interval).ok_or_else(|| format!("{interval:?} is not a duration such as 1h30m"))?;
            return Ok(Self::EverySeconds((seconds as i64).max(1)));
        }
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            other => other,
        };
        let words: Vec<_> = text.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            return Err("must have five fields (minute, hour, day, month, weekday), or be a name such as @daily".into());
        }
        let mut all = [Values::default(); 5];
        for ((field, word), values) in FIELDS.iter().zip(words).zip(&mut all) {
            for term in word.split(',').filter(|term| !term.is_empty()) {
                field.add(term, values).ok_or_else(|| field.complaint(term))?;
            }
        }
        Ok(Self::Calendar(all))
    }
}

impl Field {
    /// Adds a term such as `*`, `5`, `mon-fri` or `10-30/5`. `5/15` runs from 5 to the end.
    fn add(&self, term: &str, values: &mut Values) -> Option<()> {
        let (span, step) = match term.split_once('/') {
            Some((span, step)) => (span, Some(step.parse::<usize>().ok().filter(|step| *step > 0)?)),
            None => (term, None),
        };
        let (first, last) = span.split_once('-').map_or((span, None), |(first, last)| (first, Some(last)));
        let is_wildcard = matches!(first, "*" | "?");
        let span = match last {
            _ if is_wildcard => self.range.clone(),
            Some(last) => self.value(first)?..=self.value(last)?,
            None if step.is_some() => self.value(first)?..=*self.range.end(),
            None => self.value(first)?..=self.value(first)?,
        };
        let step = step.unwrap_or(1);
        values.is_wildcard |= is_wildcard && step == 1;
        values.bits |= span.clone().step_by(step).fold(0, |bits, value| bits | 1 << value);
        (!span.is_empty()).then_some(())
    }

    fn value(&self, text: &str) -> Option<u32> {
        let named = self.range.clone().zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map(|(value, _)| value).or(text.parse().ok()).filter(|value| self.range.contains(value))
    }

    fn complaint(&self, term: &str) -> String {
        let (label, first, last) = (self.label, self.range.start(), self.range.end());
        format!(
            "the {label} {term:?} must be *, or a value or rising range within {first}-{last}, with an optional /step"
        )
    }
}

/// A duration as Go writes it.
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
            return (total * 1e9 <= i64::MAX as f64).then_some(if text.starts_with('-') { -total } else { total });
        }
    }
}

/// The zone of an IANA name, in its exact spelling. The database is built in, so every host gives the same answer.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name))
}

/// Splits off a zone given the old way, as in `CRON_TZ=Asia/Tokyo 0 9 * * *`.
pub fn split_zone(schedule: &str) -> (Option<&str>, &str) {
    let zoned =
        schedule.strip_prefix("TZ=").or(schedule.strip_prefix("CRON_TZ=")).and_then(|rest| rest.split_once(' '));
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
        assert_ne!("0 0 1-31 * 1".parse::<Schedule>().unwrap(), "0 0 * * 1".parse().unwrap());
    }

    #[test]
    fn malformed_schedules_are_refused() {
        let fields = ["* * * *", "* * * * * *", "60 * * * *", "* * 0 * *", "* * * * 7", "5-1 * * * *", "*/0 * * * *"];
        let others = ["1/2/3 * * * *", "1-2-3 * * * *", "* * L * *", "@reboot", "@every 5", "@every 1d", "@every ", ""];
        for text in fields.into_iter().chain(others) {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }

    #[test]
    fn zones_have_one_spelling() {
        for (name, known) in [("Europe/Oslo", true), ("UTC", true), ("utc", false), ("Local", false), ("../UTC", false)]
        {
            assert_eq!(time_zone(name).is_some(), known, "{name}");
        }
    }
}
