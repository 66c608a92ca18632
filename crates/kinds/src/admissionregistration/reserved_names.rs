//! The names that are kept for webhooks and policies which an API server reads from files.

use skeg_object::{Errors, Path, Value, Warning};
use skeg_release::{Feature, Minor};

use crate::Write;

const SUFFIX: &str = ".static.k8s.io";
const WHY: &str = "names ending with \".static.k8s.io\" are reserved for static manifest-based \
                   configurations and cannot be managed via the API";

/// Refuses a new object with such a name. One that is older than the rule stays editable.
pub(super) fn validate(object: &Value, write: &Write<'_>, errors: &mut Errors) {
    let is_reserved = write
        .release
        .is_enabled(Feature::ManifestBasedAdmissionControlConfig);
    if is_reserved && write.old.is_none() && object.name().ends_with(SUFFIX) {
        errors.push(Path::from("metadata.name").invalid(object.name(), WHY));
    }
}

pub(super) fn warn(object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
    if write.release.is_at_least(Minor::V1_36)
        && !write.is_status()
        && object.name().ends_with(SUFFIX)
    {
        warnings.push(format!("metadata.name: {WHY}").into());
    }
}
