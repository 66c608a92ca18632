//! The lists and maps of a running expression. Each is either borrowed from an input's tree or
//! built by the expression.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use skeg_object::Value;

use super::{Text, Val, enclose};
use crate::error::{EvalResult, fail};
use crate::shape::{ANY, escape, unescape};
use crate::{Budget, Form, Identity, Shape};

#[derive(Clone)]
pub(crate) enum List<'a> {
    /// Borrowed items, with the shape of the list itself.
    Tree(&'a [Value], &'a Shape),
    Built(Rc<BuiltList<'a>>),
}

pub(crate) struct BuiltList<'a> {
    items: Vec<Val<'a>>,
    identity: &'a Identity,
    pub(super) depth: usize,
}

impl<'a> List<'a> {
    pub(crate) const EMPTY: Self = Self::Tree(&[], &ANY);

    /// Builds a list, charging for each item as it arrives.
    pub(crate) fn build(
        items: impl IntoIterator<Item = EvalResult<Val<'a>>>,
        budget: &mut Budget,
    ) -> EvalResult<Val<'a>> {
        let paid = items
            .into_iter()
            .map(|item| budget.allocate(size_of::<Val<'_>>()).and(item));
        Self::wrap(paid.collect::<EvalResult<_>>()?, &Identity::Position)
    }

    fn wrap(items: Vec<Val<'a>>, identity: &'a Identity) -> EvalResult<Val<'a>> {
        Ok(Val::List(Self::Built(
            BuiltList {
                depth: enclose(&items)?,
                items,
                identity,
            }
            .into(),
        )))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tree(items, _) => items.len(),
            Self::Built(built) => built.items.len(),
        }
    }

    pub(crate) fn get(&self, index: usize) -> Option<EvalResult<Val<'a>>> {
        match self {
            Self::Tree(items, shape) => {
                // The items of a device's attribute are read as attributes too.
                let element = match shape.form {
                    Form::Attribute => shape,
                    _ => shape.element().unwrap_or(&ANY),
                };
                Some(Val::from_tree(items.get(index)?, element))
            }
            Self::Built(built) => built.items.get(index).cloned().map(Ok),
        }
    }

    pub(crate) fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = EvalResult<Val<'a>>> + use<'_, 'a> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub(super) fn identity(&self) -> &'a Identity {
        match self {
            Self::Tree(
                _,
                Shape {
                    form: Form::List(_, identity),
                    ..
                },
            ) => identity,
            Self::Tree(..) => &Identity::Position,
            Self::Built(built) => built.identity,
        }
    }

    /// The position of each item, by what identifies it.
    pub(super) fn positions(&self, budget: &mut Budget) -> EvalResult<HashMap<Vec<u8>, usize>> {
        self.iter()
            .zip(0..)
            .map(|(item, index)| Ok((item?.identify(self.identity(), budget)?, index)))
            .collect()
    }

    /// Concatenates two lists. If this one is a set or of type `map`, an item of `other` replaces
    /// the one with the same identity.
    pub(crate) fn concat(&self, other: &Self, budget: &mut Budget) -> EvalResult<Val<'a>> {
        let identity = self.identity();
        if matches!(identity, Identity::Position) {
            return Self::build(self.iter().chain(other.iter()), budget);
        }
        budget.allocate((self.len() + other.len()) * size_of::<Val<'_>>())?;
        let mut positions = self.positions(budget)?;
        let mut items: Vec<_> = self.iter().collect::<EvalResult<_>>()?;
        for item in other.iter() {
            let item = item?;
            let position = *positions
                .entry(item.identify(identity, budget)?)
                .or_insert(items.len());
            match items.get_mut(position) {
                Some(present) => *present = item,
                None => items.push(item),
            }
        }
        Self::wrap(items, identity)
    }
}

#[derive(Clone)]
pub(crate) enum Map<'a> {
    /// An object or a map, as its shape says.
    Tree(&'a skeg_object::Map, &'a Shape),
    Built(Rc<MapBuilder<'a>>),
}

/// The entries of a map. Converting a value from the tree may fail.
pub(crate) type Entries<'m, 'a> = Box<dyn Iterator<Item = (Val<'a>, EvalResult<Val<'a>>)> + 'm>;

#[derive(Default)]
pub(crate) struct MapBuilder<'a> {
    /// The keys and values, by the fingerprint of each key.
    entries: BTreeMap<Vec<u8>, (Val<'a>, Val<'a>)>,
    pub(super) depth: usize,
    /// The name before the braces, if this is an object literal.
    pub(super) type_name: Option<&'a str>,
}

impl<'a> MapBuilder<'a> {
    /// Starts an object literal of the named type.
    pub(crate) fn object(type_name: &'a str) -> Self {
        Self {
            type_name: Some(type_name),
            ..Self::default()
        }
    }

    /// Sets an entry, and returns whether its key is new.
    pub(crate) fn insert(
        &mut self,
        key: Val<'a>,
        value: Val<'a>,
        budget: &mut Budget,
    ) -> EvalResult<bool> {
        if !matches!(
            key,
            Val::Bool(_) | Val::Int(_) | Val::Uint(_) | Val::Double(_) | Val::Str(_)
        ) {
            return fail(format!("a {} cannot be the key of a map", key.type_name()));
        }
        budget.allocate(4 * size_of::<Val<'_>>())?;
        self.depth = self.depth.max(enclose([&value])?);
        Ok(self
            .entries
            .insert(key.identify(&Identity::Value, budget)?, (key, value))
            .is_none())
    }

    pub(crate) fn finish(self) -> Val<'a> {
        Val::Map(Map::Built(self.into()))
    }
}

impl<'a> Map<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tree(map, _) => map.len(),
            Self::Built(built) => built.entries.len(),
        }
    }

    pub(crate) fn get(&self, key: &Val<'_>, budget: &mut Budget) -> EvalResult<Option<Val<'a>>> {
        let (map, shape, name) = match (self, key) {
            (Self::Tree(map, shape), Val::Str(name)) => (map, shape, name),
            (Self::Tree(..), _) => return Ok(None),
            (Self::Built(built), _) => {
                return Ok(built
                    .entries
                    .get(&key.identify(&Identity::Value, budget)?)
                    .map(|entry| entry.1.clone()));
            }
        };
        budget.read(name.len())?;
        let found = match &shape.form {
            // A field that is null counts as absent.
            Form::Object(fields) => unescape(name).and_then(|name| {
                Some((
                    map.get(&name).filter(|value| !value.is_null())?,
                    &**fields.get(&*name)?,
                ))
            }),
            Form::Claims => map
                .get(&unescape(name).unwrap_or((&**name).into()))
                .map(|value| (value, *shape)),
            _ => map
                .get(name)
                .map(|value| (value, shape.element().unwrap_or(&ANY))),
        };
        found
            .map(|(value, shape)| Val::from_tree(value, shape))
            .transpose()
    }

    /// The value of a missing key, if there is one. A device's `attributes` and `capacity` have an
    /// empty map for every unknown domain.
    pub(crate) fn fallback(&self) -> Option<Val<'a>> {
        static EMPTY: skeg_object::Map = skeg_object::Map::new();
        let Self::Tree(
            _,
            Shape {
                form: Form::Map(domain),
                ..
            },
        ) = self
        else {
            return None;
        };
        matches!(domain.element()?.form, Form::Attribute | Form::Quantity)
            .then(|| Val::Map(Self::Tree(&EMPTY, domain)))
    }

    pub(crate) fn iter(&self) -> Entries<'_, 'a> {
        match *self {
            Self::Tree(
                map,
                Shape {
                    form: Form::Object(fields),
                    ..
                },
            ) => Box::new(map.iter().filter_map(|(name, value)| {
                Some((
                    Val::Str(Text::Shared(escape(name).into())),
                    Val::from_tree(value, fields.get(name)?),
                ))
            })),
            Self::Tree(map, shape) => {
                let element = shape.element().unwrap_or(&ANY);
                Box::new(map.iter().map(move |(key, value)| {
                    (
                        Val::Str(Text::Borrowed(key)),
                        Val::from_tree(value, element),
                    )
                }))
            }
            Self::Built(ref built) => Box::new(
                built
                    .entries
                    .values()
                    .map(|(key, value)| (key.clone(), Ok(value.clone()))),
            ),
        }
    }
}
