//! [`Node`], which every read view wraps: a value and its field path. The path is packed into a
//! fixed array, so that views are `Copy` and never allocate.

use skeg_object::{Path, Value};

use crate::api::FIELD_NAMES;
use crate::conform::is_zero;

/// The most steps that a path records. Only recursive types nest deeper, and their paths stop
/// growing here.
const MAX_STEPS: usize = 23;

/// The step into a map's entry. Any smaller step is an index into [`FIELD_NAMES`].
const KEY: u16 = 0x3FFF;
/// Marks a step that holds the upper bits of the index that follows it.
const UPPER: u16 = 0x4000;
/// Marks a step that holds the lower bits of a list index.
const INDEX: u16 = 0x8000;
const INDEX_BITS: u32 = 15;

/// A value that may be absent, with its path from the root view.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) value: Option<&'a Value>,
    /// The last map key in the path. One is enough, since only JSON schemas have maps within maps.
    key: &'a str,
    steps: [u16; MAX_STEPS],
    len: u16,
}

impl<'a> Node<'a> {
    /// A node with an empty path.
    #[inline]
    pub fn root(value: &'a Value) -> Self {
        Self {
            value: Some(value).filter(|value| !value.is_null()),
            key: "",
            steps: [0; MAX_STEPS],
            len: 0,
        }
    }

    #[inline]
    fn step(mut self, step: u16, value: Option<&'a Value>) -> Self {
        if let Some(free) = self.steps.get_mut(usize::from(self.len)) {
            *free = step;
            self.len += 1;
        }
        self.value = value.filter(|value| !value.is_null());
        self
    }

    #[inline]
    pub(crate) fn field(self, number: u16, name: &str) -> Self {
        self.step(number, self.value.and_then(|value| value.get(name)))
    }

    /// Like [`Self::field`], for a scalar in which Go cannot tell zero from unset.
    #[inline]
    pub(crate) fn scalar(self, number: u16, name: &str) -> Self {
        self.step(
            number,
            self.value
                .and_then(|value| value.get(name))
                .filter(|value| !is_zero(value)),
        )
    }

    #[inline]
    pub(super) fn item(self, index: usize) -> Self {
        let item = self.value.and_then(|value| value.items().get(index));
        let upper = (index >> INDEX_BITS) as u16 & (UPPER - 1);
        let parent = if upper == 0 {
            self
        } else {
            self.step(UPPER | upper, None)
        };
        parent.step(INDEX | index as u16, item)
    }

    #[inline]
    pub(super) fn entry(self, key: &'a str, value: Option<&'a Value>) -> Self {
        Self {
            key,
            ..self.step(KEY, value)
        }
    }

    pub(super) fn path(&self) -> Path {
        let steps = &self.steps[..usize::from(self.len)];
        let last_key = steps.iter().rposition(|&step| step == KEY);
        let mut path = Path::default();
        let mut upper = 0;
        for (at, &step) in steps.iter().enumerate() {
            match step {
                ..KEY => path = path.child(FIELD_NAMES[usize::from(step)]),
                KEY => path = path.key(if Some(at) == last_key { self.key } else { "*" }),
                UPPER..INDEX => upper = usize::from(step - UPPER) << INDEX_BITS,
                INDEX.. => {
                    path = path.index(std::mem::take(&mut upper) | usize::from(step - INDEX))
                }
            }
        }
        path
    }
}
