//! The times that a schedule names, in seconds since 1970.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Schedule, Values, split_zone, time_zone};

/// The 29th of February may be eight years away.
const HORIZON_SECONDS: i64 = 9 * 366 * 24 * 3600;

/// A schedule in a time zone. A local time that is skipped never comes, and one that is repeated
/// comes twice.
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
    /// A zone in the schedule itself wins. Without any, it is UTC.
    pub fn new(schedule: &str, zone: Option<&str>) -> Result<Self, String> {
        let (own_zone, schedule) = split_zone(schedule);
        let zone = match own_zone.or(zone) {
            Some(name) => {
                time_zone(name).ok_or_else(|| format!("there is no time zone {name:?}"))?
            }
            None => TimeZone::UTC,
        };
        Ok(Self {
            schedule: schedule
                .parse::<Schedule>()
                .map_err(|why| why.to_string())?,
            zone,
        })
    }

    /// The first time that is later than `after`.
    pub fn next(&self, after: i64) -> Option<i64> {
        let [minutes, hours, days, months, weekdays] = match self.schedule {
            Schedule::Calendar(fields) => fields,
            Schedule::EverySeconds(seconds) => return after.checked_add(seconds),
        };
        // A lone comma names no minute, which the search would find out one minute at a time.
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
            time += 60
                * if !is_day || !months.has(local.month()) {
                    // Short of midnight, in case the clocks change today.
                    rest_of_hour + 60 * (21 - i64::from(local.hour())).max(0)
                } else if !hours.has(local.hour()) {
                    rest_of_hour
                } else if !minutes.has(local.minute()) {
                    1
                } else {
                    return Some(time);
                };
        }
        None
    }

    /// The last time that is later than `after` and not later than `now`. A long gap costs no more
    /// than a short one.
    pub fn latest(&self, after: i64, now: i64) -> Option<i64> {
        let first = self.next(after).filter(|&first| first <= now)?;
        if let Schedule::EverySeconds(seconds) = self.schedule {
            return Some(now - (now - first) % seconds);
        }
        let due = |after: i64| self.next(after).filter(|&time| time <= now);
        let recent = (6..62).find_map(|power| due(after.max(now - (1 << power))));
        std::iter::successors(recent, |&time| due(time)).last()
    }

    /// As RFC 3339, with the zone's offset.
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
