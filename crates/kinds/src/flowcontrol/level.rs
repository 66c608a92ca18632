//! The strategy of PriorityLevelConfigurations, which divide the API server's concurrency among
//! requests.

use skeg_object::{Errors, Time, Value};
use skeg_release::{Minor, Release};
use skeg_schema::api::flowcontrol::v1::{
    LimitedPriorityLevelConfiguration as Limited, PriorityLevelConfiguration as Level,
    PriorityLevelConfigurationMut as LevelMut, PriorityLevelConfigurationSpec as Spec,
    QueuingConfiguration,
};
use skeg_schema::{Int, Raw, Text, View};

use super::mandatory;
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, declarative};

/// An annotation that only `v1beta3` used, and that is forbidden in `v1`.
const ZERO_SHARES: &str = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares";
/// Shuffle sharding picks a flow's queues from one hash, and can use this many bits of it.
const HASH_BITS: f64 = 60.0;

pub(crate) struct PriorityLevels;

impl Strategy for PriorityLevels {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut level = LevelMut::of(object);
        let mut spec = level.spec();
        if let Some(mut exempt) = spec.exempt().existing() {
            exempt.nominal_concurrency_shares().set_if_unset(0);
            exempt.lendable_percent().set_if_unset(0);
        }
        let Some(mut limited) = spec.limited().existing() else {
            return;
        };
        limited.nominal_concurrency_shares().set_if_unset(30);
        limited.lendable_percent().set_if_unset(0);
        if let Some(mut queuing) = limited.limit_response().queuing().existing() {
            queuing.hand_size().set_if_unset(8);
            queuing.queues().set_if_unset(64);
            queuing.queue_length_limit().set_if_unset(50);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        super::keep_metadata(object, write);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return super::validate_status(object, errors);
        }
        let spec = Level::of(object).spec();
        let annotations = Level::of(object).metadata().annotations();
        if annotations.contains_key(ZERO_SHARES) {
            errors.push(annotations.forbidden(format!("annotation '{ZERO_SHARES}' is forbidden")));
        }
        let is_exempt = spec.r#type() == "Exempt";
        let why = "must be 'Exempt' if and only if `name` is 'exempt'";
        errors.invalid_if(is_exempt != (object.name() == "exempt"), spec.r#type(), why);
        let is_declarative = declarative::decides_everywhere(write.release);
        let members = [spec.exempt().cast(), spec.limited().cast()];
        validate_type(
            spec.r#type(),
            &["Exempt", "Limited"],
            &members,
            write.release,
            errors,
        );
        let detail = |why| if is_declarative { "" } else { why };
        if is_exempt {
            errors.forbidden(
                spec.limited(),
                detail("must be nil if the type is not Limited"),
            );
            errors.at_least(
                spec.exempt().nominal_concurrency_shares(),
                0,
                "must be a non-negative integer",
            );
            errors.within(spec.exempt().lendable_percent(), 0..=100);
        } else if spec.r#type() == "Limited" {
            errors.forbidden(spec.exempt(), detail("must be nil if the type is Limited"));
            if errors.required_because(
                spec.limited(),
                detail("must not be empty when type is Limited"),
            ) {
                validate_limited(spec.limited(), write.release, errors);
            }
        }
        if let Some(fixed) = mandatory::level(object.name()) {
            let fixed = Spec::of(&fixed);
            let is_unchanged = spec.r#type().same(fixed.r#type())
                && spec.limited().same(fixed.limited())
                && (fixed.exempt().is_set() || !spec.exempt().is_set());
            errors.invalid_if(
                !is_unchanged,
                spec,
                &format!(
                    "spec of '{}' except the 'spec.exempt' field must equal the fixed value",
                    object.name()
                ),
            );
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        super::ownable(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Type", "Whether its requests are limited."),
            Column::text(
                "NominalConcurrencyShares",
                "Its share of the requests in flight.",
            ),
            Column::text("Queues", "How many queues it has."),
            Column::text("HandSize", "How many of them one flow may use."),
            Column::text("QueueLengthLimit", "How many requests may wait in each."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Level::of(object).spec();
        let queuing = spec.limited().limit_response().queuing();
        let cell = |number: Int<'_>| number.opt().map_or_else(|| "<none>".into(), Value::from);
        table::row![
            object.name(),
            spec.r#type().get(),
            cell(spec.limited().nominal_concurrency_shares()),
            cell(queuing.queues()),
            cell(queuing.hand_size()),
            cell(queuing.queue_length_limit()),
            table::age(object, now),
        ]
    }
}

/// Validates the `type` that says which of `members` is in use. Declarative validation also forbids
/// them all if it is none of `choices`.
fn validate_type(
    kind: Text<'_>,
    choices: &[&str],
    members: &[Raw<'_>],
    release: Release,
    errors: &mut Errors,
) {
    if !release.is_at_least(Minor::V1_36) {
        return errors.one_of(kind, choices);
    }
    errors.required_one_of(kind, choices);
    if declarative::decides_everywhere(release) && !choices.contains(&kind.get()) {
        for &member in members {
            errors.forbidden(member, "");
        }
    }
}

fn validate_limited(limited: Limited<'_>, release: Release, errors: &mut Errors) {
    errors.at_least(
        limited.nominal_concurrency_shares(),
        0,
        "must be a non-negative integer",
    );
    errors.within(limited.lendable_percent(), 0..=100);
    errors.at_least(
        limited.borrowing_limit_percent(),
        0,
        "if specified, must be a non-negative integer",
    );
    let response = limited.limit_response().r#type();
    let queuing = limited.limit_response().queuing();
    validate_type(
        response,
        &["Queue", "Reject"],
        &[queuing.cast()],
        release,
        errors,
    );
    let is_declarative = declarative::decides_everywhere(release);
    let detail = |why| if is_declarative { "" } else { why };
    match response.get() {
        "Reject" => errors.forbidden(
            queuing,
            detail("must be nil if limited.limitResponse.type is not Limited"),
        ),
        "Queue" if queuing.is_set() => validate_queuing(queuing, errors),
        "Queue" => errors.push(queuing.required(detail(
            "must not be empty if limited.limitResponse.type is Limited",
        ))),
        _ => {}
    }
}

fn validate_queuing(queuing: QueuingConfiguration<'_>, errors: &mut Errors) {
    let queues = queuing.queues();
    let hand = queuing.hand_size();
    errors.at_least(queuing.queue_length_limit(), 1, "must be positive");
    errors.at_least(queues, 1, "must be positive");
    errors.invalid_if(
        queues.get() > 10_000_000,
        queues,
        "must not be greater than 10000000",
    );
    if hand.get() <= 0 {
        errors.push(hand.invalid("must be positive"));
    } else if hand.get() <= queues.get() {
        let bits = (queues.get() as f64).log2() * hand.get() as f64;
        let sizes = format!("deckSize {} and handSize {}", queues.get(), hand.get());
        errors.invalid_if(
            bits > HASH_BITS,
            hand,
            &format!("required entropy bits of {sizes} should not be greater than 60"),
        );
    } else {
        errors.push(hand.invalid(format!(
            "should not be greater than queues ({})",
            queues.get()
        )));
    }
}
