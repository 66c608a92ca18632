//! Parses the flags that take a duration, which is written as in Go: `50s`, `1m30s`.

use std::time::Duration;

/// A duration above zero.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    match duration_or_zero(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("give a time such as 50s or 1m30s"),
    }
}

/// A duration that is not negative. Zero needs no unit.
pub(super) fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    match text.parse::<jiff::SignedDuration>().map(Duration::try_from) {
        Ok(Ok(duration)) => Ok(duration),
        _ => Err("give a time such as 0, 50s or 1m30s"),
    }
}
