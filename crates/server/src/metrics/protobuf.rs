//! Prometheus' protobuf format, which is the only one that can carry native histograms.
//!
//! The messages have the names and numbers of `io.prometheus.client`, and only the fields that Skeg
//! fills.

use prometheus::proto::{self, MetricType};
use prost::Message;
use skeg_registry::{Gathered, NativeBuckets};

use crate::negotiation::clauses;

pub(super) const MEDIA_TYPE: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

#[derive(Message)]
struct MetricFamily {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    help: String,
    #[prost(int32, required, tag = "3")]
    r#type: i32,
    #[prost(message, repeated, tag = "4")]
    metric: Vec<Metric>,
}

#[derive(Message)]
struct Metric {
    #[prost(message, repeated, tag = "1")]
    label: Vec<LabelPair>,
    #[prost(message, tag = "2")]
    gauge: Option<Number>,
    #[prost(message, tag = "3")]
    counter: Option<Number>,
    #[prost(message, tag = "7")]
    histogram: Option<Histogram>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

/// A `Gauge` or a `Counter`.
#[derive(Message)]
struct Number {
    #[prost(double, required, tag = "1")]
    value: f64,
}

#[derive(Message)]
struct Histogram {
    #[prost(uint64, required, tag = "1")]
    sample_count: u64,
    #[prost(double, required, tag = "2")]
    sample_sum: f64,
    #[prost(message, repeated, tag = "3")]
    bucket: Vec<Bucket>,
    #[prost(sint32, optional, tag = "5")]
    schema: Option<i32>,
    #[prost(double, optional, tag = "6")]
    zero_threshold: Option<f64>,
    #[prost(uint64, optional, tag = "7")]
    zero_count: Option<u64>,
    #[prost(message, repeated, tag = "12")]
    positive_span: Vec<BucketSpan>,
    /// For each bucket of the spans, how much its count exceeds that of the bucket before it.
    #[prost(sint64, repeated, packed = "false", tag = "13")]
    positive_delta: Vec<i64>,
}

#[derive(Message)]
struct Bucket {
    #[prost(uint64, required, tag = "1")]
    cumulative_count: u64,
    #[prost(double, required, tag = "2")]
    upper_bound: f64,
}

/// A run of native buckets with consecutive indexes.
#[derive(Message)]
struct BucketSpan {
    /// The gap after the span before it. For the first span, this is its first index.
    #[prost(sint32, required, tag = "1")]
    offset: i32,
    #[prost(uint32, required, tag = "2")]
    length: u32,
}

/// Whether an `Accept` header ranks this format above the text format.
pub(super) fn is_preferred(accept: &str) -> bool {
    for clause in clauses(accept) {
        if clause.media_type == "application/vnd.google.protobuf"
            && clause.parameter("proto") == "io.prometheus.client.MetricFamily"
            && clause.parameter("encoding") == "delimited"
        {
            return true;
        }
        if clause.media_type == "text/plain" {
            return false;
        }
    }
    false
}

/// Encodes each metric as one message, after its length.
pub(super) fn encode(metrics: &[Gathered], shows_native: bool) -> Vec<u8> {
    let mut body = Vec::new();
    for Gathered { family, native } in metrics {
        let kind = family.get_field_type();
        let mut message = MetricFamily {
            name: family.name().to_owned(),
            help: family.help().to_owned(),
            r#type: kind as i32,
            metric: Vec::new(),
        };
        for (index, series) in family.get_metric().iter().enumerate() {
            let native = native.get(index).filter(|_| shows_native);
            message.metric.push(Metric::of(kind, series, native));
        }
        body.extend(message.encode_length_delimited_to_vec());
    }
    body
}

impl Metric {
    fn of(kind: MetricType, series: &proto::Metric, native: Option<&NativeBuckets>) -> Self {
        let mut metric = Self::default();
        for pair in series.get_label() {
            metric.label.push(LabelPair {
                name: pair.name().to_owned(),
                value: pair.value().to_owned(),
            });
        }
        let number = |value| Some(Number { value });
        match kind {
            MetricType::COUNTER => metric.counter = number(series.get_counter().get_value()),
            MetricType::HISTOGRAM => {
                metric.histogram = Some(Histogram::of(series.get_histogram(), native));
            }
            // Skeg has no summaries, and no metrics without a type.
            _ => metric.gauge = number(series.get_gauge().get_value()),
        }
        metric
    }
}

impl Histogram {
    fn of(fixed: &proto::Histogram, native: Option<&NativeBuckets>) -> Self {
        let mut histogram = Self {
            sample_count: fixed.get_sample_count(),
            sample_sum: fixed.get_sample_sum(),
            ..Self::default()
        };
        for bucket in fixed.get_bucket() {
            histogram.bucket.push(Bucket {
                cumulative_count: bucket.cumulative_count(),
                upper_bound: bucket.upper_bound(),
            });
        }
        if let Some(native) = native {
            histogram.set_native(native);
        }
        histogram
    }

    fn set_native(&mut self, native: &NativeBuckets) {
        self.schema = Some(native.schema);
        self.zero_threshold = Some(NativeBuckets::ZERO_THRESHOLD);
        self.zero_count = Some(native.zero_count);
        let mut next_index = 0;
        let mut last_count = 0;
        for (&index, &count) in &native.counts {
            let offset = index - next_index;
            match self.positive_span.last_mut() {
                Some(span) if offset == 0 => span.length += 1,
                _ => self.positive_span.push(BucketSpan { offset, length: 1 }),
            }
            self.positive_delta.push(count.cast_signed() - last_count);
            next_index = index + 1;
            last_count = count.cast_signed();
        }
    }
}

#[cfg(test)]
mod tests {
    use skeg_registry::Families;

    use super::*;

    fn scrape(shows_native: bool) -> Histogram {
        let families = Families::default();
        let sizes = families.native_histogram("sizes Sizes", &[1.0]);
        for value in [0.0, 0.5, 1.0, 1.0, 1.0, 1.05] {
            sizes.with_label_values(&[]).observe(value);
        }
        let body = encode(&families.gather(), shows_native);
        let mut family = MetricFamily::decode_length_delimited(&body[..]).unwrap();
        assert_eq!((family.name.as_str(), family.r#type), ("sizes", 4));
        family.metric.remove(0).histogram.unwrap()
    }

    #[test]
    fn native_buckets_are_spans_and_differences_beside_the_fixed_buckets() {
        let histogram = scrape(true);
        let spans = histogram.positive_span.iter();
        let spans = Vec::from_iter(spans.map(|span| (span.offset, span.length)));
        assert_eq!(spans, [(-8, 1), (7, 2)]);
        assert_eq!(histogram.positive_delta, [1, 2, -2]);
        assert_eq!((histogram.schema, histogram.zero_count), (Some(3), Some(1)));
        assert_eq!(histogram.bucket[0].cumulative_count, 5);
        assert_eq!(histogram.sample_count, 6);
    }

    #[test]
    fn without_the_gate_there_are_only_fixed_buckets() {
        let histogram = scrape(false);
        assert_eq!((histogram.schema, histogram.bucket.len()), (None, 1));
        assert!(histogram.positive_span.is_empty());
    }

    #[test]
    fn protobuf_is_served_only_to_a_scraper_that_prefers_it() {
        assert!(is_preferred(&format!(
            "text/plain;q=0.3,{MEDIA_TYPE};q=0.7"
        )));
        assert!(!is_preferred(&format!("text/plain,{MEDIA_TYPE};q=0.7")));
        assert!(!is_preferred("application/vnd.google.protobuf"));
        assert!(!is_preferred(""));
    }
}
