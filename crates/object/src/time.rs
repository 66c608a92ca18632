//! [`Time`], the timestamps in objects: upstream's `metav1.Time` and `metav1.MicroTime`.

use std::fmt;
use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::Value;

/// A point in time. It displays as RFC 3339 in UTC, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Time(DateTime);

// `Time` holds a `DateTime` in UTC. A `Timestamp` would end a day before 9999-12-31T23:59:59Z,
// which objects use for "never".
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The error for a text that is not an RFC 3339 time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an RFC 3339 time such as 2006-01-02T15:04:05Z")]
pub struct TimeError;

impl Time {
    /// The current time of the system's clock.
    pub fn now() -> Self {
        Self(EPOCH.saturating_add(jiff::Timestamp::now().as_duration()))
    }

    /// The time this long after the start of 1970, or `None` outside the years -9999 to 9999.
    pub fn from_unix(seconds: i64, nanos: i32) -> Option<Self> {
        let since = SignedDuration::from_secs(seconds)
            .checked_add(SignedDuration::from_nanos(nanos.into()))?;
        EPOCH.checked_add(since).ok().map(Self)
    }

    /// Whole seconds since 1970, rounded down.
    pub fn unix(self) -> i64 {
        (self.0.duration_since(EPOCH) - SignedDuration::from_nanos(self.nanos().into())).as_secs()
    }

    /// Nanoseconds past [`Self::unix`].
    pub fn nanos(self) -> i32 {
        self.0.subsec_nanosecond()
    }

    /// Adds seconds, which may be negative. It saturates at the ends of the range.
    pub fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(SignedDuration::from_secs(seconds)))
    }

    /// Formats the time as RFC 3339 with six decimals, as a `MicroTime` is written.
    pub fn to_micro_string(self) -> String {
        format!("{:.6}Z", self.0)
    }
}

impl FromStr for Time {
    type Err = TimeError;

    /// Accepts only what Go's RFC 3339 layout accepts. jiff alone would accept most of ISO 8601.
    fn from_str(text: &str) -> Result<Self, TimeError> {
        let fits = |part: &str, shape: &str| {
            part.len() == shape.len()
                && part
                    .bytes()
                    .zip(shape.bytes())
                    .all(|(byte, want)| byte == want || (want == b'0' && byte.is_ascii_digit()))
        };
        let (clock, rest) = text.split_at_checked(19).ok_or(TimeError)?;
        let zone = rest.strip_prefix(['.', ',']).map_or(rest, |rest| {
            rest.trim_start_matches(|c: char| c.is_ascii_digit())
        });
        let well_formed = fits(clock, "0000-00-00T00:00:00")
            && !clock.ends_with("60")
            && ["Z", "+00:00", "-00:00"]
                .iter()
                .any(|shape| fits(zone, shape));
        if !well_formed {
            return Err(TimeError);
        }
        let local: DateTime = text[..text.len() - zone.len()]
            .parse()
            .map_err(|_| TimeError)?;
        if zone == "Z" {
            return Ok(Self(local));
        }
        let offset = zone_offset(zone).ok_or(TimeError)?;
        local.checked_sub(offset).map(Self).map_err(|_| TimeError)
    }
}

/// Parses a zone of the form `+01:00` or `-01:00`.
fn zone_offset(zone: &str) -> Option<SignedDuration> {
    let hours: i64 = zone.get(1..3)?.parse().ok()?;
    let minutes: i64 = zone.get(4..6)?.parse().ok()?;
    if hours > 24 || minutes > 60 {
        return None;
    }
    let offset = SignedDuration::from_mins(hours * 60 + minutes);
    Some(if zone.starts_with('-') {
        -offset
    } else {
        offset
    })
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}Z", self.0)
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::Str(compact_str::format_compact!("{time}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_in_utc_and_cut_to_their_precision() {
        let time: Time = "2024-01-01T00:30:00.9999999+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2023-12-31T23:30:00Z");
        assert_eq!(time.to_micro_string(), "2023-12-31T23:30:00.999999Z");
    }

    #[test]
    fn the_range_runs_from_gos_zero_time_to_the_end_of_9999() {
        for (text, unix) in [
            ("0001-01-01T00:00:00.500000Z", -62_135_596_800),
            ("9999-12-31T23:59:59.500000Z", 253_402_300_799),
        ] {
            let time: Time = text.parse().unwrap();
            assert_eq!(
                (time.unix(), time.to_micro_string()),
                (unix, text.to_owned())
            );
            assert_eq!(Time::from_unix(unix, time.nanos()), Some(time));
        }
    }

    #[test]
    fn other_iso_8601_forms_are_refused() {
        for text in [
            "2024-01-01",
            "2024-01-01 00:00:00Z",
            "2024-01-01T00:00:00",
            "2024-01-01T00:00:00+01",
            "2023-02-29T00:00:00Z",
        ] {
            assert_eq!(text.parse::<Time>(), Err(TimeError), "{text}");
        }
    }
}
