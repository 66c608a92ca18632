//! The metrics of the whole process: Prometheus' standard `process_*`, read from `/proc`, and how
//! often objects were parsed and encoded.

use std::fs;

use prometheus::CounterVec;
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};
use skeg_object::counters;
use skeg_registry::Families;

const NO_LABELS: &[&str] = &[];

// Fields of `/proc/self/stat`, by their numbers and names in proc(5).
const UTIME: usize = 14;
const STIME: usize = 15;
const STARTTIME: usize = 22;
const VSIZE: usize = 23;
const RSS: usize = 24;

/// Adds the metrics of this process to `families`. Does nothing on a system without `/proc`.
pub(super) fn report(families: &Families) {
    let Ok(own) = fs::read_to_string("/proc/self/stat") else {
        return;
    };
    let Ok(system) = fs::read_to_string("/proc/stat") else {
        return;
    };
    // Fields are numbered as in proc(5). Splitting starts at the third, because the second is a
    // name in parentheses that may contain spaces.
    let fields: Vec<_> = own
        .rsplit(") ")
        .next()
        .unwrap_or_default()
        .split(' ')
        .collect();
    let field = |number: usize| {
        fields
            .get(number - 3)
            .and_then(|text| text.parse::<f64>().ok())
            .unwrap_or_default()
    };
    let seconds = |number| field(number) / clock_ticks_per_second() as f64;
    let booted = system
        .lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse::<f64>().ok())
        .unwrap_or_default();
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX) as f64;

    let cpu = families.add(
        "process_cpu_seconds_total User and system time",
        CounterVec::new,
    );
    cpu.with_label_values(NO_LABELS)
        .inc_by(seconds(UTIME) + seconds(STIME));
    let gauges = [
        (
            "process_start_time_seconds When it started, since 1970",
            booted + seconds(STARTTIME),
        ),
        ("process_virtual_memory_bytes Mapped memory", field(VSIZE)),
        (
            "process_virtual_memory_max_bytes The limit of mapped memory",
            limit(Resource::As),
        ),
        (
            "process_resident_memory_bytes Resident memory",
            field(RSS) * page_size() as f64,
        ),
        (
            "process_open_fds Open files",
            fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as f64,
        ),
        (
            "process_max_fds The limit of open files",
            limit(Resource::Nofile),
        ),
    ];
    for (definition, value) in gauges {
        families
            .gauge(definition)
            .with_label_values(NO_LABELS)
            .set(value);
    }
}

/// Adds the counts of [`counters`] to `families`.
pub(super) fn report_work_on_objects(families: &Families) {
    let counts = [
        (
            "skeg_object_parses_total Objects that were parsed",
            &counters::PARSES,
        ),
        (
            "skeg_object_encodes_total Objects that were encoded",
            &counters::ENCODES,
        ),
        (
            "skeg_object_map_copies_total Shared maps that were copied for an edit",
            &counters::MAP_COPIES,
        ),
    ];
    for (definition, counter) in counts {
        let family = families.add(definition, CounterVec::new);
        family
            .with_label_values(NO_LABELS)
            .inc_by(counter.get() as f64);
    }
}
