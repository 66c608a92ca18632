//! CEL's timestamps and durations, parsed and printed in Go's notation.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use jiff::tz::{Offset, TimeZone};

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;

/// For each unit: its nanoseconds, its symbols, and how its name starts. Go's own syntax has only
/// the symbols up to `h`.
const UNITS: [(i64, &[&str], &str); 8] = [
    (1, &["ns"], "nano"),
    (1_000, &["us", "µs", "μs"], "micro"),
    (1_000_000, &["ms"], "milli"),
    (SECOND, &["s"], "sec"),
    (60 * SECOND, &["m"], "min"),
    (HOUR, &["h", "hr"], "hour"),
    (24 * HOUR, &["d"], "day"),
    (168 * HOUR, &["w", "wk"], "week"),
];

/// A timestamp in the years 1 to 9999.
#[derive(Clone, Copy)]
pub(crate) struct Timestamp {
    pub utc: DateTime,
    /// The offset that it was written with, in seconds east of UTC.
    offset: i32,
}

impl Timestamp {
    pub(crate) fn from_unix(seconds: i64) -> Option<Self> {
        Self {
            utc: EPOCH,
            offset: 0,
        }
        .plus(SignedDuration::from_secs(seconds))
    }

    /// Reads RFC 3339.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (clock, offset) = match text.strip_suffix('Z') {
            Some(clock) => (clock, 0),
            None => {
                let (clock, zone) = text.split_at_checked(text.len().checked_sub(6)?)?;
                (
                    clock,
                    parse_offset(zone).filter(|_| zone.starts_with(['+', '-']))?,
                )
            }
        };
        let (whole, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, "0"));
        let marks = whole
            .bytes()
            .map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        if !marks.eq(*b"0000-00-00T00:00:00")
            || whole.ends_with("60")
            || !split_digits(fraction).1.is_empty()
        {
            return None;
        }
        let local = format!("{whole}.{fraction:.9}").parse().ok()?;
        Self { utc: local, offset }.plus(SignedDuration::from_secs((-offset).into()))
    }

    pub(crate) fn plus(self, duration: SignedDuration) -> Option<Self> {
        let utc = self
            .utc
            .checked_add(duration)
            .ok()
            .filter(|utc| utc.year() >= 1)?;
        Some(Self { utc, ..self })
    }

    pub(crate) fn since_epoch(self) -> SignedDuration {
        self.utc.duration_since(EPOCH)
    }

    pub(crate) fn unix(self) -> i64 {
        self.since_epoch().as_nanos().div_euclid(SECOND.into()) as i64
    }

    fn shifted(self, offset: i32) -> DateTime {
        self.utc
            .saturating_add(SignedDuration::from_secs(offset.into()))
    }

    /// The local time in a zone, which is a name such as `Europe/Paris` or an offset such as
    /// `-08:00`.
    pub(crate) fn in_zone(self, zone: &str) -> Option<DateTime> {
        let offset = match zone {
            "" | "UTC" => 0,
            _ if zone.contains(':') => parse_offset(zone)?,
            _ => {
                let timestamp = Offset::UTC.to_timestamp(self.utc).ok()?;
                TimeZone::get(zone).ok()?.to_offset(timestamp).seconds()
            }
        };
        Some(self.shifted(offset))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.offset < 0 { '-' } else { '+' };
        let minutes = self.offset.abs() / 60;
        match self.offset {
            0 => write!(f, "{}Z", self.utc),
            offset => write!(
                f,
                "{}{sign}{:02}:{:02}",
                self.shifted(offset),
                minutes / 60,
                minutes % 60
            ),
        }
    }
}

fn parse_offset(zone: &str) -> Option<i32> {
    let (hours, minutes) = zone.split_once(':')?;
    let hours = hours.parse::<i8>().ok()?;
    let minutes = minutes.parse::<u8>().ok()?;
    let seconds = (i32::from(hours).abs() * 60 + i32::from(minutes)) * 60;
    (hours.unsigned_abs() <= 24 && minutes <= 60).then_some(if zone.starts_with('-') {
        -seconds
    } else {
        seconds
    })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Parses a duration in Go's syntax, such as `1h30.5m`, into nanoseconds.
pub(crate) fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = 0i128;
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (whole, after) = split_digits(rest);
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), split_digits);
        let unit;
        (unit, rest) = after.split_at(
            after
                .find(|character: char| character == '.' || character.is_ascii_digit())
                .unwrap_or(after.len()),
        );
        let nanos = UNITS
            .iter()
            .find(|(nanos, symbols, _)| *nanos <= HOUR && unit != "hr" && symbols.contains(&unit))?
            .0;
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = &fraction[..fraction.len().min(18)];
        let number = |digits: &str| format!("0{digits}").parse::<u64>().ok().map(i128::from);
        total += number(whole)? * i128::from(nanos);
        total += number(fraction)? * i128::from(nanos) / 10i128.pow(fraction.len() as u32);
        if rest.is_empty() {
            return (if text.starts_with('-') { -total } else { total })
                .try_into()
                .ok();
        }
    }
}

/// Parses a text such as `3 days 4h`, which a field of format `duration` may hold, into
/// nanoseconds.
pub(super) fn parse_spoken_duration(mut text: &str) -> Option<i64> {
    let mut total = None;
    while let Some(start) = text.find(|character: char| character.is_ascii_digit()) {
        let count;
        (count, text) = split_digits(&text[start..]);
        let word: String = text
            .trim_start()
            .chars()
            .take_while(|character| character.is_alphabetic())
            .collect();
        let word = word.to_lowercase();
        if let Some((nanos, ..)) = UNITS
            .iter()
            .find(|(_, symbols, name)| symbols.contains(&&*word) || word.starts_with(name))
        {
            total = Some(
                count
                    .parse::<i64>()
                    .ok()?
                    .checked_mul(*nanos)?
                    .checked_add(total.unwrap_or(0))?,
            );
        }
    }
    total
}

pub(crate) fn format_duration(nanos: i64) -> String {
    format!(
        "{}s",
        (nanos / SECOND) as f64 + (nanos % SECOND) as f64 / 1e9
    )
}
