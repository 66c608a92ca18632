//! The search for a free address or port, which both allocators use.

use std::ops::Range;

/// Picks a free number below `size`.
///
/// The search starts at a random place, so that concurrent writers seldom collide. The first
/// `reserved` numbers are tried last, to leave them for users who choose their own.
pub(super) fn pick(size: u128, reserved: u128, is_free: impl Fn(u128) -> bool) -> Option<u128> {
    let reserved = if size > reserved { reserved } else { 0 };
    let search = |band: Range<u128>| {
        let start = (!band.is_empty()).then(|| fastrand::u128(band.clone()))?;
        (start..band.end)
            .chain(band.start..start)
            .find(|&number| is_free(number))
    };
    search(reserved..size).or_else(|| search(0..reserved))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_found_once_and_the_reserved_ones_last() {
        for (size, reserved) in [(0, 16), (1, 16), (16, 16), (40, 16)] {
            let mut taken = Vec::new();
            while let Some(number) = pick(size, reserved, |number| !taken.contains(&number)) {
                taken.push(number);
            }
            assert_eq!(taken.len() as u128, size);
            assert!(
                taken
                    .iter()
                    .take(size.saturating_sub(reserved) as usize)
                    .all(|&number| number >= reserved)
            );
        }
    }
}
