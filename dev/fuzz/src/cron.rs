//! Fuzzes CronJob schedules. The input is a time in seconds since 1970, and a schedule.

use skeg_kinds::batch::schedule::Timetable;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let [after, schedule] = crate::parts(input)?;
    let timetable = Timetable::new(schedule, None).ok()?;
    // Skip early times: until 1972, some time zones were not a whole number of minutes from UTC.
    let after = after
        .parse::<i64>()
        .ok()
        .filter(|after| (100_000_000..250_000_000_000).contains(after))?;
    let Some(next) = timetable.next(after) else {
        assert_eq!(timetable.latest(after, after + 100_000), None);
        return Some(());
    };
    assert!(next > after);
    assert_eq!(timetable.latest(after, next), Some(next));
    assert_eq!(timetable.latest(after, next - 1), None);
    if !schedule.contains("@every") {
        // The search skips ahead in large steps. It must find the same time from any start.
        for start in [
            after + 1,
            after + 3600,
            after.midpoint(next),
            next - 3600,
            next - 1,
        ] {
            assert_eq!(
                timetable.next(start.clamp(after, next - 1)),
                Some(next),
                "from {start}"
            );
        }
    }
    Some(())
}
