//! Merges an apply configuration into an object without tracking owners, which is how a
//! MutatingAdmissionPolicy changes one.

use skeg_object::Value;
use skeg_schema::Schema;

use crate::ManagedFieldsError;
use crate::fields::{claim, merge};
use crate::shape::Shape;

/// Why an apply configuration cannot be merged into an object.
#[derive(Debug, thiserror::Error)]
pub enum ConfigurationError {
    /// It has an unknown field, a wrong type, or a list item with a missing or repeated key.
    #[error("failed to convert patch object to typed object: {path}: {why}")]
    Mistyped {
        /// The path of the field at fault, such as `.spec.replicas`.
        path: String,
        /// What is wrong with the field.
        why: String,
    },
    /// It sets the atomic fields at these paths, which would drop all that they hold.
    #[error(
        "invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}",
        .0.join(", ")
    )]
    Atomic(Vec<String>),
    /// The items of one of the object's own lists cannot be told apart.
    #[error("failed to merge patch: {0}")]
    Merge(#[from] ManagedFieldsError),
}

/// Merges `config` into `object` as a server-side apply does, but removes nothing.
pub fn merge_configuration(
    mut object: Value,
    config: Value,
    schema: &Schema,
) -> Result<Value, ConfigurationError> {
    let shape = Shape::of(schema);
    claim(&config, shape).map_err(|violation| ConfigurationError::Mistyped {
        path: violation.path,
        why: violation.why,
    })?;
    let mut atomic = Vec::new();
    find_atomic(&config, shape, "", &mut atomic);
    if !atomic.is_empty() {
        return Err(ConfigurationError::Atomic(atomic));
    }
    merge(&mut object, config, shape)?;
    Ok(object)
}

/// Collects the paths of the atomic lists and maps in `value`, among the declared fields.
fn find_atomic(value: &Value, shape: Shape<'_>, path: &str, found: &mut Vec<String>) {
    if matches!(value, Value::Map(_) | Value::List(_)) && shape.is_atomic() {
        found.push(path.to_owned());
    }
    for (name, field) in value.entries() {
        if let Some(shape) = shape.declared(name) {
            find_atomic(field, shape, &format!("{path}.{name}"), found);
        }
    }
    for (index, item) in value.items().iter().enumerate() {
        find_atomic(item, shape.item(), &format!("{path}[{index}]"), found);
    }
}
