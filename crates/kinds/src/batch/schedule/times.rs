//! Finds the times at which a schedule fires, for the CronJob controller. Times are in seconds
//! since 1970.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Schedule, ScheduleError, Values, split_zone, time_zone};

/// How far ahead to search. The next 29th of February may be eight years away.
const HORIZON_SECONDS: i64 = 9 * 366 * 24 * 3600;

/// Why a CronJob's schedule and time zone cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimetableError {
    /// The time zone is not in the IANA database.
    #[error("there is no time zone {0:?}")]
    UnknownZone(String),
    /// The schedule does not parse.
    #[error(transparent)]
    Parse(#[from] ScheduleError),
}

/// A schedule in a time zone. When the clocks change, a local time that is skipped never fires, and
/// one that is repeated fires twice.
pub struct Timetable {
    schedule: Schedule,
    zone: TimeZone,
}

impl Values {
    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }
}

impl Timetable {
    /// Parses a schedule. A zone in the schedule itself wins over `zone`, and the default is UTC.
    pub fn new(schedule: &str, zone: Option<&str>) -> Result<Self, TimetableError> {
        let (own_zone, schedule) = split_zone(schedule);
        let zone = match own_zone.or(zone) {
            Some(name) => {
                time_zone(name).ok_or_else(|| TimetableError::UnknownZone(name.to_owned()))?
            }
            None => TimeZone::UTC,
        };
        Ok(Self {
            schedule: schedule.parse()?,
            zone,
        })
    }

    /// The first time later than `after` at which the schedule fires.
    pub fn next(&self, after: i64) -> Option<i64> {
        let [minutes, hours, days, months, weekdays] = match self.schedule {
            Schedule::Calendar(fields) => fields,
            Schedule::EverySeconds(seconds) => return after.checked_add(seconds),
        };
        // A lone comma selects no minute. Return now, rather than search years one minute at a
        // time.
        if minutes.bits == 0 {
            return None;
        }
        let mut time = after.div_euclid(60) * 60 + 60;
        while time - after < HORIZON_SECONDS {
            let local = self.zone.to_datetime(Timestamp::from_second(time).ok()?);
            let day = days.has(local.day());
            let weekday = weekdays.has(local.weekday().to_sunday_zero_offset());
            let is_day = if days.is_wildcard || weekdays.is_wildcard {
                day && weekday
            } else {
                day || weekday
            };
            let rest_of_hour = 60 - i64::from(local.minute());
            let skipped_minutes = if !is_day || !months.has(local.month()) {
                // Stop short of midnight, in case the clocks change today.
                rest_of_hour + 60 * (21 - i64::from(local.hour())).max(0)
            } else if !hours.has(local.hour()) {
                rest_of_hour
            } else if !minutes.has(local.minute()) {
                1
            } else {
                return Some(time);
            };
            time += 60 * skipped_minutes;
        }
        None
    }

    /// The last time at which the schedule fired that is later than `after` and not later than
    /// `now`. The search goes back from `now` in doubling steps, so a long gap costs no more than a
    /// short one.
    pub fn latest(&self, after: i64, now: i64) -> Option<i64> {
        let first = self.next(after).filter(|&first| first <= now)?;
        if let Schedule::EverySeconds(seconds) = self.schedule {
            return Some(now - (now - first) % seconds);
        }
        let due = |after: i64| self.next(after).filter(|&time| time <= now);
        let recent = (6..62).find_map(|power| due(after.max(now - (1 << power))));
        std::iter::successors(recent, |&time| due(time)).last()
    }

    /// Formats a time as RFC 3339, with the zone's offset.
    pub fn local(&self, time: i64) -> String {
        let time = Timestamp::from_second(time).unwrap_or_default();
        match self.zone.to_offset(time) {
            offset if offset.is_zero() => time.to_string(),
            offset => time.display_with_offset(offset).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn the_next_time_follows_the_calendar_and_the_clocks_of_the_zone() {
        for (schedule, after, expected) in [
            (
                "*/15 * * * *",
                "2025-01-01T10:15:00Z",
                Some("2025-01-01T10:30:00Z"),
            ),
            (
                "0 0 13 * fri",
                "2025-01-04T00:00:00Z",
                Some("2025-01-10T00:00:00Z"),
            ),
            (
                "0 0 13 * *",
                "2025-01-04T00:00:00Z",
                Some("2025-01-13T00:00:00Z"),
            ),
            (
                "0 0 29 2 *",
                "2025-01-01T00:00:00Z",
                Some("2028-02-29T00:00:00Z"),
            ),
            ("0 0 31 2 *", "2025-01-01T00:00:00Z", None),
            ("TZ=Europe/Oslo , * * * *", "2025-01-01T00:00:00Z", None),
            (
                "@every 90s",
                "2025-01-01T00:00:07Z",
                Some("2025-01-01T00:01:37Z"),
            ),
            (
                "TZ=Asia/Kathmandu @daily",
                "2025-01-01T00:00:00Z",
                Some("2025-01-02T00:00:00+05:45"),
            ),
            (
                "TZ=Europe/Oslo 30 2 * * *",
                "2025-03-29T12:00:00Z",
                Some("2025-03-31T02:30:00+02:00"),
            ),
            (
                "TZ=Europe/Oslo 0 0 * * mon",
                "2025-03-29T12:00:00Z",
                Some("2025-03-31T00:00:00+02:00"),
            ),
            (
                "TZ=Europe/Oslo 30 2 * * *",
                "2025-10-26T02:30:00+02:00",
                Some("2025-10-26T02:30:00+01:00"),
            ),
        ] {
            let timetable = Timetable::new(schedule, None).unwrap();
            let next = timetable
                .next(second(after))
                .map(|time| timetable.local(time));
            assert_eq!(next.as_deref(), expected, "{schedule}");
        }
    }

    #[test]
    fn of_many_missed_times_the_latest_is_found() {
        for (schedule, after, expected) in [
            (
                "* * * * *",
                "1990-01-01T00:00:00Z",
                Some("2025-06-01T12:00:00Z"),
            ),
            (
                "* 3 1 1 *",
                "1990-01-01T00:00:00Z",
                Some("2025-01-01T03:59:00Z"),
            ),
            (
                "@every 1h",
                "2025-01-01T00:20:00Z",
                Some("2025-06-01T11:20:00Z"),
            ),
            ("@hourly", "2025-06-01T12:00:00Z", None),
        ] {
            let latest = Timetable::new(schedule, None)
                .unwrap()
                .latest(second(after), second("2025-06-01T12:00:30Z"));
            assert_eq!(latest, expected.map(second), "{schedule}");
        }
    }
}
