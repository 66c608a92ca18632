//! Allocates addresses from a range, for pods and load balancers. An address is an offset in its
//! range. The objects themselves record what is taken, so a restart loses nothing.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use skeg_object::Str;

#[derive(Default)]
pub(crate) struct Pool {
    /// The offsets that have been handed out and that their objects do not show yet, by UID.
    assumed: HashMap<Str, u128>,
    /// Where the next search starts, so that an offset that was just freed is the last to be
    /// reused.
    next: u128,
}

impl Pool {
    /// Allocates one of `places` for the object `uid`. `holders` are the UIDs of all objects that
    /// have or want an address, each with the offset that it shows.
    pub(crate) fn take<'a>(
        &mut self,
        uid: &str,
        places: Range<u128>,
        holders: impl Iterator<Item = (&'a str, Option<u128>)>,
    ) -> Option<u128> {
        let holders: HashMap<_, _> = holders.collect();
        self.assumed
            .retain(|uid, _| holders.get(uid.as_str()) == Some(&None));
        if let Some(&place) = self.assumed.get(uid) {
            return Some(place);
        }
        let taken: HashSet<_> = holders
            .values()
            .flatten()
            .chain(self.assumed.values())
            .copied()
            .collect();
        let next = self.next.min(places.end).max(places.start);
        let place = (next..places.end)
            .chain(places.start..next)
            .find(|place| !taken.contains(place))?;
        self.assumed.insert(uid.into(), place);
        self.next = place + 1;
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_that_is_shown_or_promised_is_not_given_again() {
        let mut pool = Pool::default();
        let holders = [("old", Some(2)), ("a", None), ("b", None), ("c", None)];
        let places = ["a", "b", "a", "c"].map(|uid| pool.take(uid, 2..5, holders.into_iter()));
        assert_eq!(places, [Some(3), Some(4), Some(3), None]);
        assert_eq!(
            pool.take(
                "c",
                2..5,
                [("old", Some(2)), ("b", Some(4)), ("c", None)].into_iter()
            ),
            Some(3)
        );
    }
}
