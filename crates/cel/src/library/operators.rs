//! CEL's operators for arithmetic, comparison and membership, and `size()`.

use jiff::SignedDuration;

use super::{Invocation, Library, ORDERED};
use crate::Budget;
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::Val;

const NUMBERS: [&str; 3] = ["int", "uint", "double"];

/// The index of the first item that equals `wanted`.
pub(super) fn position<'a>(
    items: impl Iterator<Item = EvalResult<Val<'a>>>,
    wanted: &Val<'a>,
    budget: &mut Budget,
) -> EvalResult<Option<usize>> {
    for (index, item) in items.enumerate() {
        if item?.equals(wanted, budget)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

pub(super) fn declare(library: &mut Library) {
    library.add("!(bool) bool", Cost::Unit, |call| {
        Ok(matches!(call.args[0], Val::Bool(false)).into())
    });
    library.add_each(
        &["int", "double"],
        "-($) $",
        Cost::Unit,
        |call| match &call.args[0] {
            Val::Double(number) => Ok(Val::Double(-number)),
            number => calculate("-", &Val::Int(0), number),
        },
    );
    library.add_each(&NUMBERS, "+|-|*|/($, $) $", Cost::Unit, arithmetic);
    for signature in [
        "%(int, int) int",
        "%(uint, uint) uint",
        "+|-(duration, duration) duration",
        "+|-(timestamp, duration) timestamp",
        "+(duration, timestamp) timestamp",
        "-(timestamp, timestamp) duration",
    ] {
        library.add(signature, Cost::Unit, arithmetic);
    }
    library.add("+(string, string) string", Cost::Concat, |call| {
        call.string(&[call.text(0), call.text(1)].concat())
    });
    library.add("+(bytes, bytes) bytes", Cost::Concat, |call| {
        let joined = [call.args[0].bytes(), call.args[1].bytes()].concat();
        call.budget
            .allocate(joined.len())
            .map(|()| Val::Bytes(joined.into()))
    });
    library.add("+(list<A>, list<A>) list<A>", Cost::Append, |call| {
        call.list(0).concat(&call.list(1), call.budget)
    });

    library.add("==|!=(A, A) bool", Cost::Compare, |call| {
        Ok((call.args[0].equals(&call.args[1], call.budget)? == (call.name() == "==")).into())
    });
    for ty in ORDERED {
        let cost = if matches!(ty, "string" | "bytes") {
            Cost::Compare
        } else {
            Cost::Unit
        };
        let others = if NUMBERS.contains(&ty) {
            &NUMBERS[..]
        } else {
            &[ty]
        };
        library.add_each(others, &format!("<|<=|>|>=({ty}, $) bool"), cost, compare);
    }
    library.add("in(A, list<A>) bool", Cost::Membership, |call| {
        Ok(position(call.list(1).iter(), &call.args[0], call.budget)?
            .is_some()
            .into())
    });
    library.add("in(A, map<A, B>) bool", Cost::Unit, |call| {
        match &call.args[1] {
            Val::Map(map) => Ok(map.get(&call.args[0], call.budget)?.is_some().into()),
            _ => Ok(false.into()),
        }
    });
    for signature in ["size($) int", ".size($) int"] {
        library.add_each(
            &["string", "bytes", "list<A>", "map<A, B>"],
            signature,
            Cost::Unit,
            |call| match &call.args[0] {
                Val::Str(text) => Ok(Val::Int(text.chars().count() as i64)),
                other => Ok(Val::Int(other.size() as i64)),
            },
        );
    }
}

fn compare<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    call.budget
        .read(call.args[0].bytes().len().min(call.args[1].bytes().len()))?;
    let order = call.args[0].order(&call.args[1])?;
    Ok(Val::Bool(match call.name() {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
}

fn arithmetic<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    calculate(call.name(), &call.args[0], &call.args[1])
}

pub(super) fn calculate<'a>(sign: &str, a: &Val<'a>, b: &Val<'a>) -> EvalResult<Val<'a>> {
    let exact = |a: i128, b: i128| match sign {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        _ => a.checked_rem(b),
    };
    let signed = |a: &i64, b: &i64| exact((*a).into(), (*b).into())?.try_into().ok();
    let result = match (a, b) {
        (_, Val::Int(0) | Val::Uint(0)) if sign == "/" => return fail("division by zero"),
        (_, Val::Int(0) | Val::Uint(0)) if sign == "%" => return fail("modulus by zero"),
        (Val::Int(a), Val::Int(b)) => signed(a, b).map(Val::Int),
        (Val::Uint(a), Val::Uint(b)) => exact((*a).into(), (*b).into())
            .and_then(|n| n.try_into().ok())
            .map(Val::Uint),
        (Val::Double(a), Val::Double(b)) => Some(Val::Double(match sign {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            _ => a / b,
        })),
        (Val::Duration(a), Val::Duration(b)) => signed(a, b).map(Val::Duration),
        (Val::Timestamp(timestamp), Val::Duration(nanos))
        | (Val::Duration(nanos), Val::Timestamp(timestamp)) => {
            let duration = SignedDuration::from_nanos(*nanos);
            timestamp
                .plus(if sign == "-" { -duration } else { duration })
                .map(Val::Timestamp)
        }
        (Val::Timestamp(a), Val::Timestamp(b)) => a
            .utc
            .duration_since(b.utc)
            .as_nanos()
            .try_into()
            .ok()
            .map(Val::Duration),
        _ => {
            return fail(format!(
                "no such overload: {} {sign} {}",
                a.type_name(),
                b.type_name()
            ));
        }
    };
    match (result, a, b) {
        (Some(result), ..) => Ok(result),
        (None, Val::Uint(_), _) => fail("unsigned integer overflow"),
        (None, Val::Timestamp(_), Val::Duration(_))
        | (None, Val::Duration(_), Val::Timestamp(_)) => fail("timestamp overflow"),
        (None, ..) => fail("integer overflow"),
    }
}
