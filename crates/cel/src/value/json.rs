//! Turns what a mutation has built into JSON, and checks the names of its object literals.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skeg_object::Value;

use super::{Map, Val};
use crate::error::{EvalResult, fail};
use crate::library::conversions::to_text;
use crate::{Budget, EvalError, Type};

impl<'a> Val<'a> {
    /// Converts an `Object` to an apply configuration, or a list of `JSONPatch` to a JSON patch.
    pub(crate) fn to_patch(&self, budget: &mut Budget) -> EvalResult<Value> {
        match self {
            Self::List(operations) => operations
                .iter()
                .map(|operation| operation?.to_operation(budget))
                .collect(),
            _ if self.object_type().is_some() => self.to_json(Some(Type::OBJECT), budget),
            _ => fail(format!("a {} is no patch", self.type_name())),
        }
    }

    /// The name of the literal that built the value, if that was an object literal.
    fn object_type(&self) -> Option<&'a str> {
        match self {
            Self::Map(Map::Built(built)) => built.type_name,
            _ => None,
        }
    }

    fn to_operation(&self, budget: &mut Budget) -> EvalResult<Value> {
        let (Self::Map(fields), Some(Type::JSON_PATCH)) = (self, self.object_type()) else {
            let why = "each item of a JSON patch must be a JSONPatch";
            return Err(EvalError::Mismatch(why.to_owned()));
        };
        let mut operation = Value::map();
        operation.set("path", "");
        for (name, value) in fields.iter() {
            // The path may lead anywhere, so only the literals inside a value have a known name.
            let value = value?;
            operation.set(name.text(), value.to_json(value.object_type(), budget)?);
        }
        Ok(operation)
    }

    /// An object literal here must have the name `expected`, which is its path from the root, such
    /// as `Object.spec.containers`. With `None`, any name will do.
    fn to_json(&self, expected: Option<&str>, budget: &mut Budget) -> EvalResult<Value> {
        // A value may hold one part many times over, and the JSON has a copy of each.
        budget.allocate(size_of::<Value>() + self.bytes().len())?;
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            Self::Uint(number) => match i64::try_from(*number) {
                Ok(number) => number.into(),
                Err(_) => return fail("a number is out of range"),
            },
            Self::Double(number) if number.is_finite() => (*number).into(),
            Self::Str(text) => (&**text).into(),
            Self::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Self::Duration(_) | Self::Timestamp(_) => to_text(self)?.into(),
            Self::Optional(Some(inner)) => inner.to_json(expected, budget)?,
            Self::List(list) => list
                .iter()
                .map(|item| item?.to_json(expected, budget))
                .collect::<EvalResult<_>>()?,
            Self::Map(map) => map_to_json(map, self.object_type(), expected, budget)?,
            _ => return fail(format!("this {} has no form in JSON", self.type_name())),
        })
    }
}

fn map_to_json(
    map: &Map<'_>,
    object_type: Option<&str>,
    expected: Option<&str>,
    budget: &mut Budget,
) -> EvalResult<Value> {
    if let Some((found, expected)) = object_type.zip(expected)
        && found != expected
    {
        return Err(EvalError::Mismatch(format!(
            "unexpected type name {found:?}, expected {expected:?}, which is the path of its field"
        )));
    }
    let mut entries = Vec::new();
    for (key, value) in map.iter() {
        let Val::Str(key) = key else {
            return fail(format!("a {} cannot be a key in JSON", key.type_name()));
        };
        budget.allocate(key.len())?;
        // The keys of a plain map are no part of a type's name.
        let below = expected.map(|path| match object_type {
            Some(_) => format!("{path}.{}", &*key),
            None => path.to_owned(),
        });
        entries.push((key, value?.to_json(below.as_deref(), budget)?));
    }
    let entries = entries
        .iter_mut()
        .map(|(key, value)| (&**key, value.take()));
    Ok(Value::Map(entries.collect()))
}
