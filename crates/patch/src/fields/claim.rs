//! Checks an applied configuration against its schema, and finds the fields that it claims, in one
//! walk.

use skeg_object::{Map, Value};

use super::{FieldSet, step};
use crate::shape::{Parts, Shape};

pub(crate) struct Mistake {
    pub path: String,
    pub why: String,
}

impl Mistake {
    fn new(why: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            why: why.into(),
        }
    }

    fn below(self, step: &str) -> Self {
        Self {
            path: step::describe(step) + &self.path,
            ..self
        }
    }
}

/// The fields that applying `config` claims, or its first mistake.
pub(crate) fn claim(config: &Value, shape: Shape<'_>) -> Result<FieldSet, Mistake> {
    walk(config, shape)
}

fn walk(value: &Value, shape: Shape<'_>) -> Result<FieldSet, Mistake> {
    if let Some(expected) = shape.mismatch(value) {
        return Err(Mistake::new(format!(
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
                walk(item, shape.item()).map_err(|mistake| mistake.below(&format!("i:{index}")))?;
            }
            Ok(FieldSet::leaf(true))
        }
        _ => Ok(FieldSet::leaf(true)),
    }
}

/// A declared field with parts is claimed only through them; any other entry is also claimed
/// itself.
fn entries(map: &Map, shape: Shape<'_>) -> Result<FieldSet, Mistake> {
    let mut set = FieldSet {
        member: map.is_empty(),
        children: Vec::with_capacity(map.len()),
    };
    for (name, value) in map.iter() {
        let step = step::field(name);
        let declared = shape.declared(name);
        let field = declared
            .or_else(|| shape.undeclared())
            .ok_or_else(|| Mistake::new("field not declared in schema"));
        let mut child = field
            .and_then(|field| walk(value, field))
            .map_err(|mistake| mistake.below(&step))?;
        child.member |= declared.is_none();
        set.push(|| step, child);
    }
    Ok(set)
}

fn keyed_items(items: &[Value], shape: Shape<'_>) -> Result<FieldSet, Mistake> {
    let mut children = Vec::with_capacity(items.len());
    for (step, item) in step::items(items, shape)
        .map_err(Mistake::new)?
        .into_iter()
        .zip(items)
    {
        let child = walk(item, shape.item()).map_err(|mistake| mistake.below(&step))?;
        children.push((
            step,
            FieldSet {
                member: true,
                ..child
            },
        ));
    }
    children.sort_by(|a, b| a.0.cmp(&b.0));
    match children.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Mistake::new(format!(
            "duplicate entries for key {}",
            step::describe(&pair[0].0)
        ))),
        None => Ok(FieldSet {
            member: false,
            children,
        }),
    }
}
