//! Sets of an Indexed Job's completion indexes, written like `1,3-5,7`. Validation and the Job
//! controller both use them.

use std::fmt;
use std::ops::RangeInclusive;

/// A set of indexes, kept as ascending ranges that do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexes(Vec<RangeInclusive<i64>>);

/// Why a text is not a set of indexes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IndexesError {
    /// An index is not an integer.
    #[error("cannot convert string to integer for index: {0:?}")]
    NotANumber(String),
    /// An index is not below the Job's `completions`.
    #[error("too large index: {0:?}")]
    TooLarge(String),
    /// The second index is not greater than the first, which precedes it.
    #[error("non-increasing order, previous: {0}, current: {1}")]
    OutOfOrder(i64, i64),
}

impl Indexes {
    /// Parses a set in which every index must be below `completions`.
    pub fn parse(text: &str, completions: i64) -> Result<Self, IndexesError> {
        let index = |text: &str| match text.parse() {
            Ok(index) if (0..completions).contains(&index) => Ok(index),
            Ok(_) => Err(IndexesError::TooLarge(text.to_owned())),
            Err(_) => Err(IndexesError::NotANumber(text.to_owned())),
        };
        let mut ranges: Vec<RangeInclusive<i64>> = Vec::new();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let first = index(first)?;
            let last = index(last)?;
            if let Some(earlier) = ranges.last().filter(|earlier| *earlier.end() >= first) {
                return Err(IndexesError::OutOfOrder(*earlier.end(), first));
            }
            if part.contains('-') && first >= last {
                return Err(IndexesError::OutOfOrder(first, last));
            }
            ranges.push(first..=last);
        }
        Ok(Self(ranges))
    }

    /// The number of indexes in the set.
    pub fn count(&self) -> i64 {
        self.0
            .iter()
            .map(|range| range.end() - range.start() + 1)
            .sum()
    }

    /// Whether `index` is in the set.
    pub fn contains(&self, index: i64) -> bool {
        self.0
            .get(self.0.partition_point(|range| *range.end() < index))
            .is_some_and(|range| range.contains(&index))
    }

    /// The indexes below `end` that are in either set.
    pub fn union(&self, other: &Self, end: i64) -> Self {
        Self::merged(
            self.0
                .iter()
                .chain(&other.0)
                .map(|range| *range.start()..=*range.end().min(&(end - 1)))
                .collect(),
        )
    }

    fn merged(mut ranges: Vec<RangeInclusive<i64>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|later, earlier| {
            let touches = *later.start() <= earlier.end().saturating_add(1);
            if touches {
                *earlier = *earlier.start()..=*later.end().max(earlier.end());
            }
            touches
        });
        Self(ranges)
    }

    /// The indexes below `end` that are not in the set, in order.
    pub fn gaps(&self, end: i64) -> impl Iterator<Item = i64> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|range| range.end() + 1));
        starts
            .zip(self.0.iter().map(|range| *range.start()).chain([end]))
            .flat_map(move |(from, to)| from..to.min(end))
    }

    /// Whether the two sets have an index in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|range| {
            let candidate = other.0.partition_point(|other| other.end() < range.start());
            other
                .0
                .get(candidate)
                .is_some_and(|other| other.start() <= range.end())
        })
    }
}

impl FromIterator<i64> for Indexes {
    fn from_iter<I: IntoIterator<Item = i64>>(indexes: I) -> Self {
        Self::merged(indexes.into_iter().map(|index| index..=index).collect())
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |range: &RangeInclusive<i64>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) if first + 1 == *last => format!("{first},{last}"),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_counted_if_they_ascend_within_the_completions() {
        let cases = [
            ("", Some(0)),
            ("0", Some(1)),
            ("1,3-5,9", Some(5)),
            ("10", None),
            ("2,2", None),
            ("3-3", None),
        ];
        for (text, count) in cases
            .into_iter()
            .chain(["1,", "-1", "1-2-3", "a", "0--1", "1-4,4"].map(|text| (text, None)))
        {
            assert_eq!(
                Indexes::parse(text, 10).ok().map(|indexes| indexes.count()),
                count,
                "{text}"
            );
        }
    }

    #[test]
    fn a_union_is_written_in_its_shortest_form_and_has_the_other_indexes_as_gaps() {
        let union = Indexes::parse("1,2,6-12", 20)
            .unwrap()
            .union(&Indexes::from_iter([7, 5, 2, 15]), 9);
        assert_eq!(union.to_string(), "1,2,5-8");
        assert_eq!(union.gaps(10).collect::<Vec<_>>(), [0, 3, 4, 9]);
        assert_eq!(
            [0, 1, 4, 8, 9].map(|index| union.contains(index)),
            [false, true, false, true, false]
        );
    }

    #[test]
    fn sets_overlap_if_they_share_an_index() {
        for (a, b, overlap) in [
            ("1,5-7", "2-4,8", false),
            ("1,5-7", "0,7", true),
            ("0-9", "4", true),
            ("", "1", false),
        ] {
            let [a, b] = [a, b].map(|text| Indexes::parse(text, 10).unwrap());
            assert_eq!(
                [a.overlaps(&b), b.overlaps(&a)],
                [overlap; 2],
                "{a:?} {b:?}"
            );
        }
    }
}
