//! The strategy of ResourcePoolStatusRequests, which ask once how many of a driver's devices are
//! free. Neither the question nor the answer can be changed.

use skeg_object::{Errors, Time, Value};
use skeg_release::{Feature, Release};
use skeg_schema::api::resource::v1alpha3::{
    PoolStatus, ResourcePoolStatusRequest, ResourcePoolStatusRequestMut,
    ResourcePoolStatusRequestSpec, ResourcePoolStatusRequestStatus, ShareableSummaryStatus,
};
use skeg_schema::{Int, View};

use super::{MAX_ITEMS, attributes, validate_pool_segments};
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata};

const DRA_PARTITIONABLE_DEVICES_TYPE: Gate = Gate(
    Feature::DRAPartitionableDevicesType,
    &["spec.defaultPartitionTypeAttribute"],
);

pub(crate) struct ResourcePoolStatusRequests;

impl Strategy for ResourcePoolStatusRequests {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut request = ResourcePoolStatusRequestMut::of(object);
        request.spec().limit().set_if_unset(100);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        DRA_PARTITIONABLE_DEVICES_TYPE.drop_disabled_fields(object, write.old, write.release);
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let request = ResourcePoolStatusRequest::of(object);
        let old = write.old.map(ResourcePoolStatusRequest::of);
        if errors.write_once(request.spec(), old.map(ResourcePoolStatusRequest::spec)) {
            validate_spec(request.spec(), write.release, errors);
        }
        if !write.is_status() {
            return;
        }
        let status = request.status();
        match old.and_then(|old| old.status().present()) {
            Some(old) => errors.immutable(status, old),
            None => conditions::validate(status.conditions(), write.release, errors),
        }
        if status.is_set() {
            validate_status(status, errors);
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Driver", "The driver that is asked about."),
            Column::text("Total", "How many devices the listed pools have."),
            Column::text("Available", "How many of them are free."),
            Column::text("Allocated", "How many of them claims have."),
            Column::text("Unavailable", "How many of them cannot be allocated."),
            Column::text("Errors", "How many pools are invalid."),
            Column::integer("Pools", "How many pools match."),
            Column::text("Status", "Whether the answer is there."),
            Column::text("Completed", "The time since the answer."),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let request = ResourcePoolStatusRequest::of(object);
        let status = request.status();
        let pools = status.pools();
        let pool_count = status.pool_count().get();
        let outcome = status.conditions().iter().find(|condition| {
            condition.status() == "True"
                && matches!(condition.r#type().get(), "Complete" | "Failed")
        });
        let mut state = outcome
            .map_or("Pending", |outcome| outcome.r#type().get())
            .to_owned();
        let has_counts = status.is_set() && state != "Failed";
        let sum = |count: fn(PoolStatus<'_>) -> i64| {
            if has_counts {
                pools.iter().map(count).sum::<i64>().to_string()
            } else {
                "-".to_owned()
            }
        };
        let completion = outcome.filter(|outcome| outcome.r#type() == "Complete");
        if completion.is_some() && usize::try_from(pool_count).is_ok_and(|all| all > pools.len()) {
            state = format!("Complete ({}/{pool_count} pools)", pools.len());
        }
        let completed = completion.map(|done| table::since(done.last_transition_time().opt(), now));
        table::row![
            object.name(),
            request.spec().driver().get(),
            sum(|pool| pool.total_devices().get()),
            sum(|pool| pool.available_devices().get()),
            sum(|pool| pool.allocated_devices().get()),
            sum(|pool| pool.unavailable_devices().get()),
            sum(|pool| pool.validation_error().is_set().into()),
            pool_count,
            state,
            table::or_none(completed.unwrap_or_default()),
        ]
    }
}

fn validate_spec(spec: ResourcePoolStatusRequestSpec<'_>, release: Release, errors: &mut Errors) {
    errors.required_format(spec.driver(), declarative::caseless_long_name);
    if spec.pool_name().is_set() {
        validate_pool_segments(spec.pool_name(), errors);
    }
    errors.minimum(spec.limit(), 1);
    errors.maximum(spec.limit(), 1000);
    if let Some(attribute) = spec.default_partition_type_attribute().present() {
        attributes::validate_full_name(attribute, release, errors);
    }
}

fn validate_status(status: ResourcePoolStatusRequestStatus<'_>, errors: &mut Errors) {
    validate_required_count(status.pool_count(), errors);
    errors.max_items(status.conditions(), 10);
    errors.max_items(status.pools(), 1000);
    for pool in status.pools() {
        validate_pool_status(pool, errors);
    }
}

fn validate_required_count(count: Int<'_>, errors: &mut Errors) {
    errors.required(count);
    errors.minimum(count, 0);
}

fn validate_pool_status(pool: PoolStatus<'_>, errors: &mut Errors) {
    errors.required_format(pool.driver(), declarative::caseless_long_name);
    if errors.required(pool.pool_name()) {
        validate_pool_segments(pool.pool_name(), errors);
    }
    errors.required_if(pool.generation().get() == 0, pool.generation(), "");
    errors.minimum(pool.resource_slice_count(), 1);
    for count in [
        pool.generation(),
        pool.total_devices(),
        pool.allocated_devices(),
        pool.available_devices(),
        pool.unavailable_devices(),
    ] {
        errors.minimum(count, 0);
    }
    errors.optional_format(pool.node_name(), declarative::long_name);
    errors.max_length(pool.validation_error(), 256);
    let partitions = pool.partition_summary();
    errors.max_items(partitions, MAX_ITEMS);
    errors.unique_by(partitions, |one| {
        (one.attribute().get(), one.r#type().get())
    });
    for partition in partitions {
        errors.required(partition.attribute());
        errors.required(partition.r#type());
        validate_required_count(partition.total(), errors);
        validate_required_count(partition.allocatable(), errors);
    }
    if let Some(summary) = pool.shareable_summary().present() {
        validate_shareable_summary(summary, errors);
    }
}

fn validate_shareable_summary(summary: ShareableSummaryStatus<'_>, errors: &mut Errors) {
    validate_required_count(summary.fully_available_devices(), errors);
    validate_required_count(summary.partially_available_devices(), errors);
    errors.max_items(summary.capacity(), MAX_ITEMS);
    for capacity in summary.capacity() {
        errors.required(capacity.name());
        for amount in [capacity.total(), capacity.consumed(), capacity.available()] {
            errors.required(amount);
        }
    }
}
