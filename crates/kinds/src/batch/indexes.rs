//! Sets of a Job's completion indexes, written like `1,3-5,7`.

use std::ops::RangeInclusive;

/// Ascending ranges that do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexes(Vec<RangeInclusive<i64>>);

impl Indexes {
    /// Every index must be below `completions`.
    pub fn parse(text: &str, completions: i64) -> Result<Self, &'static str> {
        let index = |text: &str| match text.parse() {
            Ok(index) if (0..completions).contains(&index) => Ok(index),
            Ok(_) => Err("every index must be below the number of completions"),
            Err(_) => Err("must be indexes and ranges of them, such as 1,3-5,7"),
        };
        let mut ranges: Vec<RangeInclusive<i64>> = Vec::new();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (index(first)?, index(last)?);
            if (part.contains('-') && first >= last) || ranges.last().is_some_and(|earlier| *earlier.end() >= first) {
                return Err("the indexes must be in increasing order");
            }
            ranges.push(first..=last);
        }
        Ok(Self(ranges))
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|range| range.end() - range.start() + 1).sum()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|range| {
            let candidate = other.0.partition_point(|other| other.end() < range.start());
            other.0.get(candidate).is_some_and(|other| other.start() <= range.end())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_counted_if_they_ascend_within_the_completions() {
        let cases = [("", Some(0)), ("0", Some(1)), ("1,3-5,9", Some(5)), ("10", None), ("2,2", None), ("3-3", None)];
        for (text, count) in
            cases.into_iter().chain(["1,", "-1", "1-2-3", "a", "0--1", "1-4,4"].map(|text| (text, None)))
        {
            assert_eq!(Indexes::parse(text, 10).ok().map(|indexes| indexes.count()), count, "{text}");
        }
    }

    #[test]
    fn sets_overlap_if_they_share_an_index() {
        for (a, b, overlap) in [("1,5-7", "2-4,8", false), ("1,5-7", "0,7", true), ("0-9", "4", true), ("", "1", false)]
        {
            let [a, b] = [a, b].map(|text| Indexes::parse(text, 10).unwrap());
            assert_eq!([a.overlaps(&b), b.overlaps(&a)], [overlap; 2], "{a:?} {b:?}");
        }
    }
}
