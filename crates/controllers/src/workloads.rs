//! The controllers that make pods, and those that size or guard them.

pub(crate) mod autoscaler;
pub(crate) mod cron_job;
pub(crate) mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod disruption;
mod history;
pub(crate) mod job;
mod keeper;
mod member;
pub(crate) mod replicas;
mod scale;
pub(crate) mod stateful_set;
mod template;

use skeg_object::Value;
use skeg_schema::api::meta::v1::{ObjectMeta, ObjectMetaMut};
use skeg_schema::{IntOrString, View};

fn metadata(object: &Value) -> ObjectMeta<'_> {
    ObjectMeta::of(&object["metadata"])
}

fn metadata_mut(object: &mut Value) -> ObjectMetaMut<'_> {
    ObjectMetaMut::of(object.entry("metadata"))
}

#[derive(Clone, Copy)]
enum Round {
    Down,
    Up,
}

/// A count, or a percentage of `total`. It is 0 if unset.
fn share(share: IntOrString<'_>, total: i64, round: Round) -> i64 {
    let Some(percentage) = share.text() else {
        return share.to_value().as_int().unwrap_or(0);
    };
    let hundredths = percentage
        .trim_end_matches('%')
        .parse::<i64>()
        .unwrap_or(0)
        .saturating_mul(total);
    hundredths.saturating_add(if matches!(round, Round::Up) { 99 } else { 0 }) / 100
}

/// The length of something, as the type that objects count in.
fn count<T>(items: impl IntoIterator<Item = T>) -> i64 {
    items.into_iter().count() as i64
}

/// A count as a length. A negative one is 0.
fn length(count: i64) -> usize {
    count.try_into().unwrap_or(0)
}
