//! The group `storage.k8s.io`.

mod attachment;
mod classes;
mod csi;
pub mod matching;
pub mod migration;

pub(crate) use attachment::Attachments;
pub use classes::is_default_class;
pub(crate) use classes::{AttributeClasses, Classes};
pub(crate) use csi::{Capacities, Drivers, Nodes};
use skeg_object::Errors;
use skeg_schema::{Dict, Text, View};

/// Bounds the keys and values that are passed to or from a driver.
fn validate_size(parameters: Dict<'_, Text<'_>>, errors: &mut Errors) {
    const MAX_SIZE: usize = 256 * 1024;
    let size: usize = parameters
        .strs()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    errors.extend((size > MAX_SIZE).then(|| parameters.too_long(MAX_SIZE)));
}
