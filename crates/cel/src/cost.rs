//! The cost of calling a function, by upstream's formulas: an upper bound before it runs
//! ([`Cost::estimate`]), and the actual cost when it does ([`Cost::charge`]).

use crate::error::EvalResult;
use crate::value::{Opaque, Val};
use crate::{Budget, Type};

pub(crate) const NEW_LIST: u64 = 10;
pub(crate) const NEW_MAP: u64 = 30;
pub(crate) const NEW_OBJECT: u64 = 40;
const AUTHORIZATION: u64 = 350_000;
const ADDRESS_BYTES: u64 = 16;
/// The length that an estimate assumes for a named format's pattern, since the format is not known
/// yet.
const FORMAT_PATTERN: u64 = 128;

/// How the cost of a function depends on its arguments. A method's receiver counts as the first
/// argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    /// A constant cost of 1.
    Unit,
    /// Reads its first argument this many times.
    Read(u64),
    /// Reads its first argument, and returns at most this many times its size.
    Rewrite(u64),
    /// `startsWith` and `endsWith`.
    Affix,
    /// Equality, and the order of strings and bytes.
    Compare,
    /// `+` on strings and bytes.
    Concat,
    /// `+` on lists.
    Append,
    /// `in` a list.
    Membership,
    /// `contains` on a string.
    Substring,
    /// Matches a regular expression.
    Search,
    /// `matches` called as a function rather than a method, which upstream does not price.
    BareSearch,
    Replace,
    Split,
    Join,
    /// Visits every part of its first argument.
    Traverse,
    /// As `Traverse`, for a first argument that may be a list or a scalar.
    Includes,
    /// Compares each item of one list with each of another, this many times.
    Pairs(u64),
    /// Builds a list from the items of another.
    Copy,
    /// `lists.range`.
    Range,
    Sort,
    /// `containsCIDR` if `network`, and otherwise `containsIP`.
    Within {
        network: bool,
    },
    /// Validates a string against a named format.
    Validate,
    /// Adds a selector to an authorization check.
    Selector,
    /// Runs an authorization check.
    Authorize,
}

/// Bounds on the number of characters, bytes, items or entries in a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub min: u64,
    pub max: u64,
}

impl Size {
    pub(crate) const UNKNOWN: Self = Self::up_to(u64::MAX);

    pub(crate) const fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    pub(crate) fn exactly(size: usize) -> Self {
        Self {
            min: size as u64,
            max: size as u64,
        }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            min: self.min.saturating_add(other.min),
            max: self.max.saturating_add(other.max),
        }
    }
}

/// What an estimate knows about an argument.
pub(crate) struct Operand<'a> {
    pub ty: &'a Type,
    pub size: Size,
    /// The largest size of an item, if it is a list.
    pub item: u64,
    /// Its value, if it is a literal integer.
    pub count: Option<u64>,
}

/// The cost of reading a string of this size. The arithmetic is in floating point, as upstream's
/// is.
fn read(size: u64) -> u64 {
    (size as f64 * 0.1).ceil() as u64
}

fn search(text: u64, pattern: u64) -> u64 {
    read(text.saturating_add(1)).saturating_mul(pattern.div_ceil(4))
}

fn selector(length: u64) -> u64 {
    length
        .div_ceil(2)
        .saturating_mul(50)
        .saturating_add(NEW_LIST + read(length))
}

impl Cost {
    /// The cost, given the sizes of the first two arguments and whether the second is text.
    fn by_size(self, first: u64, second: u64, textual: bool) -> u64 {
        match self {
            Self::Unit | Self::Append | Self::BareSearch | Self::Join | Self::Traverse => 1,
            Self::Includes => first,
            Self::Read(times) => read(first.saturating_mul(times)),
            Self::Rewrite(_) | Self::Affix => read(first),
            Self::Compare => read(first.min(second)),
            Self::Concat => read(first.saturating_add(second)),
            Self::Membership => second,
            Self::Substring => read(first).saturating_mul(read(second)),
            Self::Search => search(first, second),
            Self::Replace | Self::Split => read(first.saturating_mul(2)),
            Self::Pairs(times) => first
                .saturating_mul(second)
                .saturating_mul(times)
                .saturating_add(1),
            Self::Copy | Self::Range => first.saturating_add(NEW_LIST + 1),
            Self::Sort => first
                .saturating_mul(first)
                .saturating_mul(2)
                .saturating_add(NEW_LIST + 1),
            Self::Within { network } => {
                let masking = if network { read(first) + 1 } else { 0 };
                read(first.saturating_mul(2)) + masking + if textual { read(second) } else { 0 }
            }
            Self::Validate => read(second).saturating_mul(FORMAT_PATTERN / 4),
            Self::Selector => selector(second),
            Self::Authorize => AUTHORIZATION,
        }
    }

    /// The most that a call can cost, and the size of its result if that is known.
    pub(crate) fn estimate(self, args: &[Operand<'_>]) -> (u64, Option<Size>) {
        let size = |index: usize| args.get(index).map_or(Size::up_to(0), |arg| arg.size);
        let first = size(0);
        let second = size(1);
        let third = size(2);
        let textual = args
            .get(1)
            .is_some_and(|arg| matches!(arg.ty, Type::String | Type::Dyn));
        let usual = self.by_size(first.max, second.max, textual);
        let sized = |cost, max| (cost, Some(Size::up_to(max)));
        match self {
            Self::Rewrite(times) => (
                usual,
                Some(Size {
                    max: first.max.saturating_mul(times),
                    ..first
                }),
            ),
            Self::Affix => (read(second.max), None),
            Self::Compare if matches!(args[0].ty, Type::Opaque(_)) && args[0].ty == args[1].ty => {
                (1, None)
            }
            Self::Concat | Self::Append => (usual, Some(first.plus(second))),
            Self::Search => sized(usual, first.max),
            Self::Replace if second.min == 0 => sized(
                usual,
                first
                    .max
                    .saturating_add(1)
                    .saturating_mul(third.max)
                    .saturating_add(first.max),
            ),
            Self::Replace if third.max <= second.min => sized(usual, first.max),
            Self::Replace => sized(
                usual,
                first.max.div_ceil(second.min).saturating_mul(third.max),
            ),
            Self::Split => sized(
                usual,
                args.get(2)
                    .and_then(|limit| limit.count)
                    .unwrap_or(first.max),
            ),
            Self::Join => {
                let separators = first.max.saturating_sub(1).saturating_mul(second.max);
                let items = if let Type::List(_) = args[0].ty {
                    first.max.saturating_mul(args[0].item)
                } else {
                    0
                };
                sized(
                    read(items.saturating_add(separators)),
                    items.saturating_add(separators),
                )
            }
            Self::Traverse => match args[0].ty.parameters() {
                [Type::String | Type::Bytes] => {
                    (first.max.saturating_mul(1 + read(args[0].item)), None)
                }
                [_] => (first.max, None),
                _ => (read(first.max), None),
            },
            Self::Copy | Self::Sort => sized(usual, first.max),
            Self::Range => {
                let count = args[0].count.unwrap_or(u64::MAX);
                sized(self.by_size(count, 0, false), count)
            }
            Self::Within { .. } => (self.by_size(ADDRESS_BYTES, second.max, textual), None),
            _ => (usual, None),
        }
    }

    /// Charges for a call that is about to run. `ambiguous` says that the checker left it more than
    /// one overload.
    pub(crate) fn charge(
        self,
        args: &[Val<'_>],
        ambiguous: bool,
        budget: &mut Budget,
    ) -> EvalResult<()> {
        let first = args.first().map_or(0, Val::size);
        let second = args.get(1).map_or(0, Val::size);
        if !matches!(self, Self::Compare | Self::Affix) {
            budget.read(args.iter().map(|arg| arg.bytes().len()).sum())?;
        }
        let cost = match (self, args) {
            (Self::Compare | Self::Concat | Self::Membership, _) if ambiguous => 1,
            (Self::Traverse | Self::Includes, [list, ..]) => traversal(list, budget)?,
            (Self::Range, [Val::Int(count)]) => {
                self.by_size(u64::try_from(*count).unwrap_or(0), 0, false)
            }
            (Self::Validate, [format, _]) => search(second, pattern_length(format)),
            (Self::Join, [Val::List(list), ..]) => {
                let items = list
                    .iter()
                    .map(|item| Ok(item?.size() + second))
                    .sum::<EvalResult<u64>>()?;
                read(2 * items.saturating_sub(second))
            }
            _ => self.by_size(first, second, matches!(args.get(1), Some(Val::Str(_)))),
        };
        budget.charge(cost)
    }
}

/// The length of the regular expression behind a named format.
fn pattern_length(format: &Val<'_>) -> u64 {
    match format.opaque() {
        Some(Opaque::Format(format)) => format.pattern_length,
        _ => 0,
    }
}

fn traversal(value: &Val<'_>, budget: &mut Budget) -> EvalResult<u64> {
    budget.work(1)?;
    match value {
        Val::Str(_) | Val::Bytes(_) => Ok(value.size() / 10),
        Val::List(list) => list.iter().map(|item| traversal(&item?, budget)).sum(),
        Val::Map(map) => map
            .iter()
            .map(|(key, value)| Ok(key.size() / 10 + traversal(&value?, budget)?))
            .sum(),
        _ => Ok(1),
    }
}
