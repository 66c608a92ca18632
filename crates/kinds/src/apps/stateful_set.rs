//! The strategy of StatefulSets.

use std::collections::BTreeSet;

use skeg_object::{Errors, Path, Time, Value, Warning, names, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{
    StatefulSet, StatefulSetMut, StatefulSetSpec, StatefulSetSpecMut, StatefulSetUpdateStrategy,
};

use crate::check::Check;
use crate::core::{claim, pod};
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{ScalePaths, Strategy, Traits, Write, workload};

const MAX_UNAVAILABLE_STATEFUL_SET: Gate = Gate(
    Feature::MaxUnavailableStatefulSet,
    &["spec.updateStrategy.rollingUpdate.maxUnavailable"],
);

const WITHOUT_RECREATE: &str = "must be 'RollingUpdate' or 'OnDelete'";

pub(crate) struct StatefulSets;

impl Strategy for StatefulSets {
    fn traits(&self) -> Traits {
        Traits {
            name: names::dns_label,
            ..workload::TRAITS
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        default_spec(StatefulSetMut::of(object).spec(), release);
    }

    fn default_except_spec(&self, _: &mut Value, _: Release) {}

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
        MAX_UNAVAILABLE_STATEFUL_SET.drop_disabled_fields(object, write.old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let set = StatefulSet::of(object);
        let old = write.old.map(StatefulSet::of);
        let spec = set.spec();
        match old {
            Some(old) if write.is_status() => return validate_status(set, old, errors),
            Some(_) => {}
            None => {
                errors.optional_format(spec.service_name(), names::dns_label);
                for claim in spec.volume_claim_templates().iter() {
                    claim::validate_spec(claim.spec(), errors);
                }
            }
        }
        if workload::require_selection("statefulset", spec.selector(), spec.template(), errors) {
            errors.ratcheted("template of a StatefulSet", |errors| {
                pod::validate_template(
                    StatefulSet::of(&as_controller_sees(spec)).spec().template(),
                    write,
                    errors,
                );
            });
        }
        validate_spec(spec, write.release, errors);
        if let Some(old) = old {
            validate_update(spec, old.spec(), write.release, errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.is_status() {
            return;
        }
        let spec = StatefulSet::of(object).spec();
        workload::warn(object, spec.template(), write, warnings);
        for claim in spec.volume_claim_templates().iter() {
            claim::warn_about_spec(claim.spec(), warnings);
        }
        if spec.revision_history_limit().get() < 0 {
            let field = Path::from("spec.revisionHistoryLimit");
            warnings.push(field.warning("is negative, so every revision is kept for ever"));
        }
    }

    fn scale(&self) -> Option<ScalePaths> {
        Some(workload::scale_paths())
    }

    fn columns(&self) -> Vec<Column> {
        let ready = Column::text(
            "Ready",
            "How many pods are ready, of how many that are wanted.",
        );
        [Column::NAME, ready, Column::AGE]
            .into_iter()
            .chain(pod::container_columns())
            .collect()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = StatefulSet::of(object).spec();
        let status = StatefulSet::of(object).status();
        table::row![
            object.name(),
            format!(
                "{}/{}",
                status.ready_replicas().get(),
                spec.replicas().get()
            ),
            table::age(object, now),
            pod::container_names(spec.template().spec()),
            pod::images(spec.template().spec()),
        ]
    }
}

fn default_spec(mut spec: StatefulSetSpecMut<'_>, release: Release) {
    spec.replicas().set_if_unset(1);
    spec.revision_history_limit().set_if_unset(10);
    spec.pod_management_policy().set_if_unset("OrderedReady");
    pod::default_template(spec.template(), release);

    let mut strategy = spec.update_strategy();
    let kind = strategy.view().r#type();
    let rolling = strategy.view().rolling_update();
    if !kind.is_set() || (kind == "RollingUpdate" && rolling.is_set()) {
        strategy.r#type().set("RollingUpdate");
        let mut rolling = strategy.rolling_update().edit();
        rolling.partition().set_if_unset(0);
        if release.is_enabled(Feature::MaxUnavailableStatefulSet) {
            rolling.max_unavailable().set_if_unset(1);
        }
    }
    let mut retention = spec.persistent_volume_claim_retention_policy().edit();
    retention.when_deleted().set_if_unset("Retain");
    retention.when_scaled().set_if_unset("Retain");
    for mut template in spec.volume_claim_templates().iter() {
        // Protobuf does not carry a nested object's `apiVersion` and `kind`, so they are always
        // set.
        template.api_version().set("v1");
        template.kind().set("PersistentVolumeClaim");
        claim::default_claim(template);
    }
}

/// Builds a StatefulSet that holds only the pod template, changed as the controller will change it.
/// The controller sets each pod's host name, and adds a volume for each claim template, replacing
/// any volume of the same name.
fn as_controller_sees(spec: StatefulSetSpec<'_>) -> Value {
    let mut object = Value::map();
    let mut set = StatefulSetMut::of(&mut object);
    *set.spec().template().raw() = spec.template().to_value();

    let claims: BTreeSet<_> = spec
        .volume_claim_templates()
        .iter()
        .map(|claim| claim.metadata().name().get())
        .collect();
    let claimed = claims
        .iter()
        .map(|&name| value!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let others = spec
        .template()
        .spec()
        .volumes()
        .iter()
        .filter(|volume| !claims.contains(volume.name().get()));
    set.spec()
        .template()
        .spec()
        .volumes()
        .set(claimed.chain(others.map(View::to_value)).collect::<Value>());
    set.spec().template().spec().hostname().clear();
    set.spec().template().spec().subdomain().clear();
    object
}

fn validate_spec(spec: StatefulSetSpec<'_>, release: Release, errors: &mut Errors) {
    let policy = spec.pod_management_policy();
    let is_supported = matches!(policy.get(), "OrderedReady" | "Parallel");
    errors.invalid_if(
        !is_supported,
        policy,
        "must be 'OrderedReady' or 'Parallel'",
    );
    validate_strategy(spec.update_strategy(), release, errors);
    let retention = spec.persistent_volume_claim_retention_policy();
    errors.one_of(retention.when_deleted(), &["Retain", "Delete"]);
    errors.one_of(retention.when_scaled(), &["Retain", "Delete"]);
    for number in [
        spec.replicas(),
        spec.min_ready_seconds(),
        spec.ordinals().start(),
    ] {
        errors.non_negative(number);
    }
    workload::validate_long_running(spec.template(), "StatefulSet", errors);
}

fn validate_strategy(
    strategy: StatefulSetUpdateStrategy<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let may_recreate = release.is_enabled(Feature::StatefulSetRecreateStrategy);
    let rolling = strategy.rolling_update();
    match strategy.r#type().get() {
        "Recreate" if !may_recreate => {
            errors.ratcheted("gate StatefulSetRecreateStrategy", |errors| {
                errors.push(strategy.path().invalid("Recreate", WITHOUT_RECREATE));
            })
        }
        "OnDelete" | "Recreate" => errors.invalid_if(
            rolling.is_set(),
            rolling,
            "only allowed for updateStrategy 'RollingUpdate'",
        ),
        "RollingUpdate" => {
            errors.non_negative(rolling.partition());
            if let Some(unavailable) = rolling.max_unavailable().present() {
                crate::amounts::validate_int_or_percent(unavailable, true, errors);
                errors.invalid_if(
                    crate::amounts::count_or_percentage(unavailable) == 0,
                    unavailable,
                    "cannot be 0",
                );
            }
        }
        other => {
            let why = if may_recreate {
                "must be 'RollingUpdate', 'OnDelete', or 'Recreate'"
            } else {
                WITHOUT_RECREATE
            };
            errors.push(strategy.path().invalid(other, why));
        }
    }
}

fn validate_update(
    spec: StatefulSetSpec<'_>,
    old: StatefulSetSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    if release.is_at_least(Minor::V1_37) {
        errors.immutable(spec.selector(), old.selector());
        errors.immutable(spec.volume_claim_templates(), old.volume_claim_templates());
        errors.immutable(spec.service_name(), old.service_name());
        return errors.immutable(spec.pod_management_policy(), old.pod_management_policy());
    }
    let is_unchanged = spec.selector().same(old.selector())
        && spec.service_name().same(old.service_name())
        && spec
            .pod_management_policy()
            .same(old.pod_management_policy())
        && spec
            .volume_claim_templates()
            .same(old.volume_claim_templates());
    // Operators match the start of this message to learn that they must recreate the StatefulSet.
    let why = "updates to statefulset spec for fields other than 'replicas', 'ordinals', \
               'template', 'updateStrategy', 'revisionHistoryLimit', \
               'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden";
    errors.forbidden_change_if(!is_unchanged, spec, why);
}

fn validate_status(set: StatefulSet<'_>, old: StatefulSet<'_>, errors: &mut Errors) {
    let status = set.status();
    errors.non_negative(status.observed_generation());
    let by_revision = [status.current_replicas(), status.updated_replicas()];
    workload::validate_replicas(
        status.replicas(),
        by_revision,
        status.ready_replicas(),
        status.available_replicas(),
        errors,
    );
    workload::validate_collisions(
        status.collision_count(),
        old.status().collision_count(),
        errors,
    );
}
