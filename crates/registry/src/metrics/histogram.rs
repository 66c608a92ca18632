//! Histograms that count each value twice: in fixed buckets, and in the exponential buckets of a
//! Prometheus [native histogram](https://prometheus.io/docs/specs/native_histograms/).
//!
//! The `prometheus` crate has only the first kind. Both are counted under one lock, because
//! Prometheus rejects a scrape in which the native buckets do not add up to the count.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::{Mutex, RwLock};
use prometheus::proto::{self, Metric, MetricFamily, MetricType};
use skeg_object::Str;

use super::{Definition, Gathered};

/// Upstream's resolution: each bucket's bound is about 1.1 times that of the one before.
const FINEST_SCHEMA: i32 = 3;
/// The lowest resolution that Prometheus defines.
const COARSEST_SCHEMA: i32 = -4;
/// With more native buckets than this, a histogram halves its resolution, as upstream's do.
const MAX_NATIVE_BUCKETS: usize = 160;

/// A histogram for each set of label values. Clones share the histograms.
#[derive(Clone)]
pub struct HistogramVec(Arc<Family>);

struct Family {
    name: String,
    help: String,
    label_names: Vec<String>,
    bounds: Arc<[f64]>,
    has_native_buckets: bool,
    hasher: DefaultHashBuilder,
    series: RwLock<HashTable<(Vec<Str>, Histogram)>>,
}

/// One series of a [`HistogramVec`]. Clones share the counts.
#[derive(Clone)]
pub struct Histogram(Arc<Mutex<Counts>>);

struct Counts {
    bounds: Arc<[f64]>,
    /// A value counts only in the first bucket that holds it.
    buckets: Box<[u64]>,
    count: u64,
    sum: f64,
    native: Option<NativeBuckets>,
}

/// The exponential buckets of a native histogram, for values that are not negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeBuckets {
    /// The resolution: each power of two is divided into 2^`schema` buckets.
    pub schema: i32,
    /// How many values were at most [`Self::ZERO_THRESHOLD`].
    pub zero_count: u64,
    /// The buckets that are not empty, by index. Bucket 0 ends at 1.
    pub counts: BTreeMap<i32, u64>,
}

impl HistogramVec {
    pub(super) fn new(definition: &Definition<'_>, bounds: &[f64], is_native: bool) -> Self {
        Self(Arc::new(Family {
            name: definition.name.to_owned(),
            help: definition.help.to_owned(),
            label_names: definition.labels.iter().map(|&name| name.into()).collect(),
            bounds: bounds.into(),
            has_native_buckets: is_native,
            hasher: DefaultHashBuilder::default(),
            series: RwLock::default(),
        }))
    }

    /// The series with these label values, in the order of the definition. It is made if it is new.
    pub fn with_label_values(&self, values: &[&str]) -> Histogram {
        let family = &*self.0;
        debug_assert_eq!(values.len(), family.label_names.len(), "{}", family.name);
        let hash = family.hasher.hash_one(values);
        let is_wanted = |(known, _): &(Vec<Str>, Histogram)| known.iter().eq(values);
        if let Some((_, histogram)) = family.series.read().find(hash, is_wanted) {
            return histogram.clone();
        }
        let rehash = |(known, _): &(Vec<Str>, Histogram)| family.hasher.hash_one(known);
        let new_series = || {
            let values = values.iter().map(|&value| value.into()).collect();
            (values, family.new_histogram())
        };
        let mut series = family.series.write();
        let entry = series.entry(hash, is_wanted, rehash);
        entry.or_insert_with(new_series).get().1.clone()
    }

    /// The present counts of every series, in the order of their label values.
    pub(super) fn gather(&self) -> Gathered {
        let mut series = Vec::from_iter(self.0.series.read().iter().cloned());
        series.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut metrics = Vec::new();
        let mut native = Vec::new();
        for (values, histogram) in series {
            let counts = histogram.0.lock();
            let mut metric =
                histogram_metric(&counts.bounds, &counts.buckets, counts.count, counts.sum);
            metric.set_label(self.0.label_pairs(&values));
            metrics.push(metric);
            native.extend(counts.native.clone());
        }
        let mut family = MetricFamily::default();
        family.set_name(self.0.name.clone());
        family.set_help(self.0.help.clone());
        family.set_field_type(MetricType::HISTOGRAM);
        family.set_metric(metrics);
        Gathered { family, native }
    }
}

impl Family {
    fn new_histogram(&self) -> Histogram {
        Histogram(Arc::new(Mutex::new(Counts {
            bounds: self.bounds.clone(),
            buckets: vec![0; self.bounds.len()].into(),
            count: 0,
            sum: 0.0,
            native: self.has_native_buckets.then(NativeBuckets::new),
        })))
    }

    /// The labels of a series, in the order of their names.
    fn label_pairs(&self, values: &[Str]) -> Vec<proto::LabelPair> {
        let mut pairs = Vec::new();
        for (name, value) in BTreeMap::from_iter(self.label_names.iter().zip(values)) {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.clone());
            pair.set_value(value.to_string());
            pairs.push(pair);
        }
        pairs
    }
}

impl Histogram {
    /// Counts a value, which must not be negative.
    pub fn observe(&self, value: f64) {
        let mut counts = self.0.lock();
        if let Some(index) = counts.bounds.iter().position(|&bound| value <= bound) {
            counts.buckets[index] += 1;
        }
        counts.count += 1;
        counts.sum += value;
        if let Some(native) = &mut counts.native {
            native.observe(value);
        }
    }
}

impl NativeBuckets {
    /// 2^-128, as in Prometheus' own clients.
    pub const ZERO_THRESHOLD: f64 = 2.938_735_877_055_719e-39;

    fn new() -> Self {
        Self {
            schema: FINEST_SCHEMA,
            zero_count: 0,
            counts: BTreeMap::new(),
        }
    }

    fn observe(&mut self, value: f64) {
        if value <= Self::ZERO_THRESHOLD {
            self.zero_count += 1;
            return;
        }
        let index = (value.log2() * 2_f64.powi(self.schema)).ceil() as i32;
        *self.counts.entry(index).or_default() += 1;
        while self.counts.len() > MAX_NATIVE_BUCKETS && self.schema > COARSEST_SCHEMA {
            self.halve_resolution();
        }
    }

    /// Merges the buckets in pairs: 1 and 2 become 1, and -1 and 0 become 0.
    fn halve_resolution(&mut self) {
        self.schema -= 1;
        for (index, count) in std::mem::take(&mut self.counts) {
            *self.counts.entry((index + 1).div_euclid(2)).or_default() += count;
        }
    }
}

/// A series with fixed buckets, and no labels yet. In `buckets`, a value counts only in the first
/// one that holds it.
pub fn histogram_metric(bounds: &[f64], buckets: &[u64], count: u64, sum: f64) -> Metric {
    let mut cumulative_buckets = Vec::new();
    let mut cumulative = 0;
    for (&bound, count) in bounds.iter().zip(buckets) {
        cumulative += count;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(cumulative);
        cumulative_buckets.push(bucket);
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(cumulative_buckets);
    histogram.set_sample_count(count);
    histogram.set_sample_sum(sum);
    let mut metric = Metric::default();
    metric.set_histogram(histogram);
    metric
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Families;

    fn buckets_of(values: impl IntoIterator<Item = f64>) -> NativeBuckets {
        let mut buckets = NativeBuckets::new();
        for value in values {
            buckets.observe(value);
        }
        buckets
    }

    #[test]
    fn a_value_counts_in_the_first_native_bucket_whose_bound_is_not_below_it() {
        let buckets = buckets_of([0.0, 0.5, 1.0, 1.05, 2.0, 10.0, 10.0]);
        assert_eq!(buckets.zero_count, 1);
        assert_eq!(
            Vec::from_iter(buckets.counts),
            [(-8, 1), (0, 1), (1, 1), (8, 1), (27, 2)]
        );
    }

    #[test]
    fn too_many_native_buckets_are_merged_and_no_value_is_lost() {
        // One value in the middle of each of 200 buckets.
        let values = (-99..=100).map(|index| 2_f64.powf((f64::from(index) - 0.5) / 8.0));
        let buckets = buckets_of(values);
        assert_eq!(buckets.schema, 2);
        assert_eq!(buckets.counts, (-49..=50).map(|index| (index, 2)).collect());
    }

    #[test]
    fn equal_label_values_find_the_same_series_after_the_table_has_grown() {
        let families = Families::default();
        let histograms = families.native_histogram("sizes{number} Sizes", &[1.0]);
        for number in (0..100).chain(0..100) {
            histograms
                .with_label_values(&[&number.to_string()])
                .observe(1.0);
        }
        let native = histograms.gather().native;
        assert_eq!(native, vec![buckets_of([1.0, 1.0]); 100]);
    }
}
