//! Checks an applied configuration against its schema, and collects the fields that it sets, in one
//! walk. Upstream's counterpart is `TypedValue.ToFieldSet`.

use skeg_object::{Map, Value};

use super::{FieldSet, step};
use crate::shape::{Parts, Shape};

/// Where a configuration does not fit its schema, and how.
pub(crate) struct SchemaViolation {
    pub path: String,
    pub why: String,
}

impl SchemaViolation {
    fn new(why: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            why: why.into(),
        }
    }

    /// Prefixes the path with the path element (`step`) that led to it, as the walk unwinds.
    fn below(self, step: &str) -> Self {
        Self {
            path: step::describe(step) + &self.path,
            ..self
        }
    }
}

/// The fields that the applier of `config` comes to own, or the first place where it violates the
/// schema.
pub(crate) fn claim(config: &Value, shape: Shape<'_>) -> Result<FieldSet, SchemaViolation> {
    walk(config, shape)
}

fn walk(value: &Value, shape: Shape<'_>) -> Result<FieldSet, SchemaViolation> {
    if let Some(expected) = shape.mismatch(value) {
        return Err(SchemaViolation::new(format!(
            "expected {expected}, got {}",
            value.type_name()
        )));
    }
    match (value, shape.parts(value)) {
        (Value::Map(map), Parts::Entries(_)) => entries(map, shape),
        (Value::Map(map), _) => entries(map, shape).map(|_| FieldSet::leaf(true)),
        (Value::List(items), Parts::Items(_)) => keyed_items(items, shape),
        (Value::List(items), _) => {
            for (index, item) in items.iter().enumerate() {
                walk(item, shape.item())
                    .map_err(|violation| violation.below(&format!("i:{index}")))?;
            }
            Ok(FieldSet::leaf(true))
        }
        _ => Ok(FieldSet::leaf(true)),
    }
}

/// Collects the fields of a map. The applier owns a field that the schema declares, such as `spec`,
/// only if its value is a scalar, atomic, null or an empty map. Otherwise it owns just what is
/// inside. It always owns an entry that the schema does not name, such as a label.
fn entries(map: &Map, shape: Shape<'_>) -> Result<FieldSet, SchemaViolation> {
    let mut set = FieldSet::leaf(map.is_empty());
    for (name, value) in map.iter() {
        let step = step::field(name);
        let declared = shape.declared(name);
        let field = declared
            .or_else(|| shape.undeclared())
            .ok_or_else(|| SchemaViolation::new("field not declared in schema"));
        let mut child = field
            .and_then(|field| walk(value, field))
            .map_err(|violation| violation.below(&step))?;
        if declared.is_none() {
            child.set_member(true);
        }
        set.push(|| step, child);
    }
    Ok(set)
}

/// Collects the items of a list of type `set` or `map`. The applier owns each item, and the fields
/// that it sets in it.
fn keyed_items(items: &[Value], shape: Shape<'_>) -> Result<FieldSet, SchemaViolation> {
    let mut children = Vec::with_capacity(items.len());
    let steps =
        step::items(items, shape).map_err(|error| SchemaViolation::new(error.to_string()))?;
    for (step, item) in steps.into_iter().zip(items) {
        let mut child = walk(item, shape.item()).map_err(|violation| violation.below(&step))?;
        child.set_member(true);
        children.push((step, child));
    }
    children.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some(pair) = children.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let key = step::describe(&pair[0].0);
        return Err(SchemaViolation::new(format!(
            "duplicate entries for key {key}"
        )));
    }
    let mut set = FieldSet::default();
    for (step, child) in children {
        set.push(|| step, child);
    }
    Ok(set)
}
