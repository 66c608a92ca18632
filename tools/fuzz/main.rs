//! Feeds the target that `FUZZ_TARGET` names.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// In CPU time, which a busy machine does not stretch.
const LONGEST: Duration = Duration::from_secs(1);

static TARGET: LazyLock<skeg_fuzz::Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    skeg_fuzz::TARGETS
        .iter()
        .find(|(name, _)| *name == wanted)
        .expect("FUZZ_TARGET names a target")
        .1
});

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let start = cpu_time();
    TARGET(input);
    let spent = cpu_time() - start;
    assert!(spent < LONGEST, "one input took {spent:?}");
});
