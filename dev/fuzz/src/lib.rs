//! The fuzz targets: properties that each parser must have for any input.
//!
//! A target panics if a property does not hold, and returns `None` for input that its parser
//! rejects. If it needs several texts as input, tabs separate them.

mod cron;
mod frames;
mod patches;
mod paths;
mod protobuf;
mod quantities;
mod selectors;

/// A fuzz target, which checks one input.
pub type Target = fn(&[u8]) -> Option<()>;

/// All targets, by name.
pub const TARGETS: [(&str, Target); 7] = [
    ("cron", cron::check),
    ("jsonpath", paths::check),
    ("patches", patches::check),
    ("protobuf", protobuf::check),
    ("quantities", quantities::check),
    ("selectors", selectors::check),
    ("spdy", frames::check),
];

/// Splits the input at tabs into `N` texts.
fn parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    str::from_utf8(input)
        .ok()?
        .splitn(N, '\t')
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}
