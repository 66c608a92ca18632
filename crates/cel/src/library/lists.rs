//! Kubernetes' list library (`isSorted`, `sum`, `min`, `indexOf`), and the `sets` and `lists`
//! extensions.

use std::cmp::Ordering;

use super::operators::{calculate, position};
use super::{Invocation, Library, ORDERED};
use crate::Budget;
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::{List, Val};

pub(super) fn declare(library: &mut Library) {
    library.add_each(
        &ORDERED,
        ".isSorted(list<$>) bool",
        Cost::Traverse,
        |call| {
            let list = call.list(0);
            let mut pairs = list.iter().zip(list.iter().skip(1));
            pairs
                .try_fold(true, |sorted, (a, b)| Ok(sorted && a?.order(&b?)?.is_le()))
                .map(Val::Bool)
        },
    );
    library.add_each(&ORDERED, ".min|max(list<$>) $", Cost::Traverse, extreme);
    library.add(".sum(list<int>) int", Cost::Traverse, |call| {
        sum(call, Val::Int(0))
    });
    library.add(".sum(list<uint>) uint", Cost::Traverse, |call| {
        sum(call, Val::Uint(0))
    });
    library.add(".sum(list<double>) double", Cost::Traverse, |call| {
        sum(call, Val::Double(0.0))
    });
    library.add(".sum(list<duration>) duration", Cost::Traverse, |call| {
        sum(call, Val::Duration(0))
    });
    library.add(".indexOf(list<A>, A) int", Cost::Traverse, |call| {
        Ok(Val::Int(
            position(call.list(0).iter(), &call.args[1], call.budget)?
                .map_or(-1, |index| index as i64),
        ))
    });
    library.add(".lastIndexOf(list<A>, A) int", Cost::Traverse, |call| {
        let list = call.list(0);
        let from_end = position(list.iter().rev(), &call.args[1], call.budget)?;
        Ok(Val::Int(
            from_end.map_or(-1, |index| (list.len() - 1 - index) as i64),
        ))
    });
    library.add(
        "sets.contains(list<A>, list<A>) bool",
        Cost::Pairs(1),
        |call| Ok((!any_has(call, 1, false)?).into()),
    );
    library.add(
        "sets.intersects(list<A>, list<A>) bool",
        Cost::Pairs(1),
        |call| any_has(call, 0, true).map(Val::Bool),
    );
    library.add(
        "sets.equivalent(list<A>, list<A>) bool",
        Cost::Pairs(2),
        |call| Ok((!any_has(call, 1, false)? && !any_has(call, 0, false)?).into()),
    );
}

/// `includes` lets one expression take both a scalar and a list of them.
pub(super) fn declare_includes(library: &mut Library) {
    library.add(".includes(dyn, dyn) bool", Cost::Includes, |call| {
        let wanted = &call.args[1];
        let is_included = match &call.args[0] {
            Val::List(list) => position(list.iter(), wanted, call.budget)?.is_some(),
            single => single.equals(wanted, call.budget)?,
        };
        Ok(is_included.into())
    });
}

/// The functions of the `lists` extension.
pub(super) fn declare_extension(library: &mut Library) {
    library.add("lists.range(int) list<int>", Cost::Range, |call| {
        List::build(
            (0..call.int(0).unwrap_or(0)).map(|number| Ok(Val::Int(number))),
            call.budget,
        )
    });
    library.add(".reverse(list<A>) list<A>", Cost::Copy, |call| {
        List::build(call.list(0).iter().rev(), call.budget)
    });
    library.add(".slice(list<A>, int, int) list<A>", Cost::Copy, |call| {
        let list = call.list(0);
        let bound = |index| usize::try_from(call.int(index)?).ok();
        match [bound(1), bound(2)] {
            [Some(start), Some(end)] if start <= end && end <= list.len() => List::build(
                (start..end).filter_map(|index| list.get(index)),
                call.budget,
            ),
            _ => fail(format!(
                "the slice is not within a list of {} items",
                list.len()
            )),
        }
    });
    for signature in [
        ".flatten(list<list<A>>) list<A>",
        ".flatten(list<dyn>, int) list<dyn>",
    ] {
        library.add(signature, Cost::Copy, |call| {
            let Ok(levels) = call.int(1).unwrap_or(1).try_into() else {
                return fail("the depth must not be negative");
            };
            let mut flat = Vec::new();
            flatten(&call.list(0), levels, &mut flat, call.budget)?;
            List::build(flat.into_iter().map(Ok), call.budget)
        });
    }
    library.add(".distinct(list<A>) list<A>", Cost::Sort, |call| {
        let mut kept: Vec<Val<'_>> = Vec::new();
        for item in call.list(0).iter() {
            let item = item?;
            if position(kept.iter().cloned().map(Ok), &item, call.budget)?.is_none() {
                kept.push(item);
            }
        }
        List::build(kept.into_iter().map(Ok), call.budget)
    });
    library.add_each(&ORDERED, ".sort(list<$>) list<$>", Cost::Sort, |call| {
        let items: Vec<_> = call.list(0).iter().collect::<EvalResult<_>>()?;
        sort_by_keys(&items, &items, call.budget)
    });
}

/// Whether any item of the argument at `side` is in the other list if `present`, or missing from it
/// if not.
fn any_has(call: &mut Invocation<'_, '_>, side: usize, present: bool) -> EvalResult<bool> {
    let other = call.list(1 - side);
    for item in call.list(side).iter() {
        call.budget.work(1)?;
        if position(other.iter(), &item?, call.budget)?.is_some() == present {
            return Ok(true);
        }
    }
    Ok(false)
}

fn sum<'a>(call: &Invocation<'_, 'a>, zero: Val<'a>) -> EvalResult<Val<'a>> {
    call.list(0)
        .iter()
        .try_fold(zero, |sum, item| calculate("+", &sum, &item?))
}

fn extreme<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let better = if call.name() == "min" {
        Ordering::Less
    } else {
        Ordering::Greater
    };
    let best = call.list(0).iter().reduce(|best, item| {
        let best = best?;
        let item = item?;
        Ok(if item.order(&best)? == better {
            item
        } else {
            best
        })
    });
    best.unwrap_or_else(|| fail(format!("{} called on empty list", call.name())))
}

fn flatten<'a>(
    list: &List<'a>,
    levels: u64,
    flat: &mut Vec<Val<'a>>,
    budget: &mut Budget,
) -> EvalResult<()> {
    for item in list.iter() {
        budget.allocate(size_of::<Val<'_>>())?;
        match item? {
            Val::List(inner) if levels > 0 => flatten(&inner, levels - 1, flat, budget)?,
            item => flat.push(item),
        }
    }
    Ok(())
}

pub(crate) fn sort_by_keys<'a>(
    items: &[Val<'a>],
    keys: &[Val<'a>],
    budget: &mut Budget,
) -> EvalResult<Val<'a>> {
    for key in keys {
        budget.allocate(key.bytes().len())?;
        key.order(key)?;
        if key.type_name() != keys[0].type_name() {
            return fail("only values of one type can be sorted");
        }
    }
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|a, b| a.0.order(b.0).unwrap_or(Ordering::Equal));
    List::build(pairs.into_iter().map(|(_, item)| Ok(item.clone())), budget)
}
