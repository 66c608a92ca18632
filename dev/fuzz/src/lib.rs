//! What each parser must do with any input. A target panics if a property does not hold.
//!
//! It returns `None` for input that the parser refuses. Where it needs several inputs, tabs part
//! them.

mod cron;
mod frames;
mod patches;
mod paths;
mod protobuf;
mod quantities;
mod selectors;

pub type Target = fn(&[u8]) -> Option<()>;

pub const TARGETS: [(&str, Target); 7] = [
    ("cron", cron::check),
    ("jsonpath", paths::check),
    ("patches", patches::check),
    ("protobuf", protobuf::check),
    ("quantities", quantities::check),
    ("selectors", selectors::check),
    ("spdy", frames::check),
];

fn parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    str::from_utf8(input)
        .ok()?
        .splitn(N, '\t')
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}
