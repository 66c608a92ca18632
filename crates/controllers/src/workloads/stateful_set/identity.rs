//! The stable identity of a StatefulSet's pods, which is in their names and labels, and the Events
//! that name them.

use skeg_client::{Entry, Result};
use skeg_object::Value;

use crate::workloads::control::WorkloadControl;

pub(super) const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
pub(super) const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// The ordinal in a pod's name, if that name is `SET-ORDINAL`.
pub(super) fn ordinal(set: &Value, pod: &Entry) -> Option<i64> {
    let digits = pod.key.name.strip_prefix(set.name())?.strip_prefix('-')?;
    let ordinal = digits.parse::<u32>().ok()?;
    // `web-01` and `web-+1` are not the pod `web-1`.
    (ordinal.to_string() == digits).then_some(ordinal.into())
}

/// Whether a pod has the label with its own name. An adopted pod may not.
pub(super) fn has_identity(pod: &Entry) -> bool {
    pod.labels()[NAME_LABEL] == pod.key.name.as_str()
}

pub(super) fn pod_name(set: &Value, ordinal: i64) -> String {
    format!("{}-{ordinal}", set.name())
}

/// Records an Event, such as `SuccessfulCreate` or `FailedDelete`, for a write to a pod or a PVC.
pub(super) fn record_write<T>(
    control: &WorkloadControl,
    set: &Value,
    verb: &str,
    what: &str,
    outcome: Result<T>,
) -> Result<()> {
    let recorder = &control.recorder;
    let write = format!(
        "{} {what} in StatefulSet {}",
        verb.to_lowercase(),
        set.name()
    );
    if let Err(error) = outcome {
        recorder.warning(
            set,
            &format!("Failed{verb}"),
            format_args!("{write} failed: {error}"),
        );
        return Err(error);
    }
    recorder.normal(
        set,
        &format!("Successful{verb}"),
        format_args!("{write} successful"),
    );
    Ok(())
}
