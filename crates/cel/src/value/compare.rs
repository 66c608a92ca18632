//! Equality and order of values, and the fingerprints that identify list items and map keys.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{List, Map, Val};
use crate::error::{EvalResult, fail};
use crate::shape::ANY;
use crate::{Budget, Form, Identity, Shape};

impl Val<'_> {
    fn integer(&self) -> Option<i128> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            _ => None,
        }
    }

    /// The value of a number of any type, if it is whole.
    pub(crate) fn whole(&self) -> Option<i128> {
        match *self {
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 1e30 => {
                Some(number as i128)
            }
            _ => self.integer(),
        }
    }

    /// Compares two values, if their types allow it. Numbers of different types compare by value.
    fn partial_order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Str(_), Self::Str(_)) | (Self::Bytes(_), Self::Bytes(_)) => {
                Some(self.bytes().cmp(other.bytes()))
            }
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(a.utc.cmp(&b.utc)),
            (Self::Double(a), Self::Double(b)) => a.partial_cmp(b),
            (Self::Double(a), b) => a.partial_cmp(&(b.integer()? as f64)),
            (a, Self::Double(b)) => (a.integer()? as f64).partial_cmp(b),
            (a, b) => Some(a.integer()?.cmp(&b.integer()?)),
        }
    }

    pub(crate) fn order(&self, other: &Self) -> EvalResult<Ordering> {
        match (self.partial_order(other), self, other) {
            (Some(order), ..) => Ok(order),
            (_, Self::Double(number), _) | (_, _, Self::Double(number)) if number.is_nan() => {
                fail("NaN has no order")
            }
            _ => fail(format!(
                "{} and {} cannot be compared",
                self.type_name(),
                other.type_name()
            )),
        }
    }

    pub(crate) fn equals(&self, other: &Self, budget: &mut Budget) -> EvalResult<bool> {
        budget.work(1)?;
        budget.read(
            self.text().len().min(other.text().len()) + self.decoded_size() + other.decoded_size(),
        )?;
        match (self, other) {
            (Self::Null, Self::Null) | (Self::Variables, Self::Variables) => Ok(true),
            (Self::List(a), Self::List(b)) => Ok(a.len() == b.len() && same_items(a, b, budget)?),
            (Self::Map(a), Self::Map(b)) => Ok(a.len() == b.len() && same_entries(a, b, budget)?),
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => a.equals(b, budget),
            (Self::Optional(a), Self::Optional(b)) => Ok(a.is_none() && b.is_none()),
            (Self::Type(a), Self::Type(b)) => Ok(a == b),
            (Self::Opaque(a), Self::Opaque(b)) => Ok(Rc::ptr_eq(a, b) || a == b),
            _ => Ok(self.partial_order(other).is_some_and(Ordering::is_eq)),
        }
    }

    /// A fingerprint that is the same for two items of a list exactly when they have the same
    /// identity.
    pub(super) fn identify(&self, identity: &Identity, budget: &mut Budget) -> EvalResult<Vec<u8>> {
        let mut fingerprint = Vec::new();
        match (identity, self) {
            (Identity::Keys(keys), Self::Map(Map::Tree(map, _))) => {
                for key in keys {
                    map.get(key)
                        .map_or(Ok(Val::Null), Val::from_json)?
                        .fingerprint(&mut fingerprint, budget)?;
                }
            }
            _ => self.fingerprint(&mut fingerprint, budget)?,
        }
        Ok(fingerprint)
    }

    fn fingerprint(&self, fingerprint: &mut Vec<u8>, budget: &mut Budget) -> EvalResult<()> {
        budget.allocate(size_of::<Self>() + self.bytes().len())?;
        let (tag, number) = match (self, self.whole()) {
            (_, Some(number)) => ("int", number),
            (Self::Bool(flag), _) => ("bool", (*flag).into()),
            (Self::Double(number), _) => ("double", number.to_bits().into()),
            (Self::Duration(nanos), _) => ("duration", (*nanos).into()),
            (Self::Timestamp(timestamp), _) => ("timestamp", timestamp.since_epoch().as_nanos()),
            _ => (self.type_name(), self.size().into()),
        };
        fingerprint.extend(tag.bytes().chain(number.to_be_bytes()));
        fingerprint.extend(self.bytes());
        match self {
            Self::List(list) => {
                for item in list.iter() {
                    item?.fingerprint(fingerprint, budget)?;
                }
            }
            Self::Map(map) => {
                for (key, value) in map.iter() {
                    key.fingerprint(fingerprint, budget)?;
                    value?.fingerprint(fingerprint, budget)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Compares the items of two lists of equal length. The type of the left one decides whether order
/// matters.
fn same_items<'a>(a: &List<'a>, b: &List<'a>, budget: &mut Budget) -> EvalResult<bool> {
    let identity = a.identity();
    let positions = if matches!(identity, Identity::Position) {
        None
    } else {
        Some(a.positions(budget)?)
    };
    for (index, item) in b.iter().enumerate() {
        let item = item?;
        let position = match &positions {
            Some(positions) => positions.get(&item.identify(identity, budget)?).copied(),
            None => Some(index),
        };
        let Some(counterpart) = position.and_then(|position| a.get(position)) else {
            return Ok(false);
        };
        if !counterpart?.equals(&item, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn same_entries<'a>(a: &Map<'a>, b: &Map<'a>, budget: &mut Budget) -> EvalResult<bool> {
    // Two objects are compared on their trees, so that fields that no schema declares count too.
    if let (
        Map::Tree(
            a,
            Shape {
                form: Form::Object(fields),
                ..
            },
        ),
        Map::Tree(b, _),
    ) = (a, b)
    {
        for ((name, mine), (other_name, theirs)) in a.iter().zip(b.iter()) {
            let shape = fields.get(name).map_or(&ANY, |shape| shape);
            if name != other_name
                || !Val::from_tree(mine, shape)?.equals(&Val::from_tree(theirs, shape)?, budget)?
            {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    for (key, value) in a.iter() {
        let Some(counterpart) = b.get(&key, budget)? else {
            return Ok(false);
        };
        if !value?.equals(&counterpart, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}
