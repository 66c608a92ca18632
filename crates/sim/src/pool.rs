//! Hands out the places of a range of addresses. The objects themselves record what is taken, so a
//! restart loses nothing.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use skeg_object::Str;

#[derive(Default)]
pub(crate) struct Pool {
    /// By uid, until the object shows its address.
    promised: HashMap<Str, u128>,
    /// A place that was just given up is the last to be taken again.
    next: u128,
}

impl Pool {
    /// `holders` are the uids of all who have or want a place, each with the one that it shows.
    pub(crate) fn take<'a>(
        &mut self,
        uid: &str,
        places: Range<u128>,
        holders: impl Iterator<Item = (&'a str, Option<u128>)>,
    ) -> Option<u128> {
        let holders: HashMap<_, _> = holders.collect();
        self.promised
            .retain(|uid, _| holders.get(uid.as_str()) == Some(&None));
        if let Some(&place) = self.promised.get(uid) {
            return Some(place);
        }
        let taken: HashSet<_> = holders
            .values()
            .flatten()
            .chain(self.promised.values())
            .copied()
            .collect();
        let next = self.next.min(places.end).max(places.start);
        let place = (next..places.end)
            .chain(places.start..next)
            .find(|place| !taken.contains(place))?;
        self.promised.insert(uid.into(), place);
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
