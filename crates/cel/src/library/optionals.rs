//! The functions of CEL's optional types, such as `optional.of()`, `hasValue()` and `orValue()`.

use super::Library;
use crate::cost::Cost;
use crate::error::fail;
use crate::value::{List, Val};

pub(super) fn declare(library: &mut Library) {
    library.add("optional.none() optional<A>", Cost::Unit, |_| {
        Val::optional(None)
    });
    library.add("optional.of(A) optional<A>", Cost::Unit, |call| {
        Val::optional(Some(call.args[0].clone()))
    });
    library.add(
        "optional.ofNonZeroValue(A) optional<A>",
        Cost::Unit,
        |call| Val::optional(Some(call.args[0].clone()).filter(|value| !is_zero(value))),
    );
    library.add(".hasValue(optional<A>) bool", Cost::Unit, |call| {
        Ok(inner(&call.args[0]).is_some().into())
    });
    library.add(".value(optional<A>) A", Cost::Unit, |call| {
        inner(&call.args[0]).map_or_else(|| fail("optional.none() dereference"), Ok)
    });
    // `or` and `orValue` get here only if the receiver has no value. The evaluator handles the
    // other case.
    library.add(
        ".or(optional<A>, optional<A>) optional<A>",
        Cost::Unit,
        |call| Ok(call.args[1].clone()),
    );
    library.add(".orValue(optional<A>, A) A", Cost::Unit, |call| {
        Ok(call.args[1].clone())
    });
    library.add(".first(list<A>) optional<A>", Cost::Unit, |call| {
        Val::optional(call.list(0).iter().next().transpose()?)
    });
    library.add(".last(list<A>) optional<A>", Cost::Unit, |call| {
        Val::optional(call.list(0).iter().next_back().transpose()?)
    });
    for signature in [
        "optional.unwrap(list<optional<A>>) list<A>",
        ".unwrapOpt(list<optional<A>>) list<A>",
    ] {
        library.add(signature, Cost::Unit, |call| {
            let list = call.list(0);
            call.budget.work(list.len() as u64)?;
            List::build(
                list.iter()
                    .filter_map(|item| item.map(|item| inner(&item)).transpose()),
                call.budget,
            )
        });
    }
}

fn inner<'a>(optional: &Val<'a>) -> Option<Val<'a>> {
    if let Val::Optional(inner) = optional {
        inner.as_deref().cloned()
    } else {
        None
    }
}

fn is_zero(value: &Val<'_>) -> bool {
    match value {
        Val::Null | Val::Bool(false) | Val::Duration(0) => true,
        Val::Timestamp(timestamp) => timestamp.utc == jiff::civil::date(1, 1, 1).at(0, 0, 0, 0),
        Val::Str(_) | Val::Bytes(_) | Val::List(_) | Val::Map(_) => value.size() == 0,
        _ => value.whole() == Some(0),
    }
}
