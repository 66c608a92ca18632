//! The quantity library: `quantity('500m')` and its methods.

use std::cmp::Ordering;

use skeg_object::Quantity;

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::fail;
use crate::value::{Opaque, Val};

pub(super) fn declare(library: &mut Library) {
    library.add("isQuantity(string) bool", Cost::Read(1), |call| {
        Ok(call.text(0).parse::<Quantity>().is_ok().into())
    });
    library.add(
        "quantity(string) Quantity",
        Cost::Read(1),
        |call| match call.text(0).parse() {
            Ok(quantity) => Ok(Opaque::Quantity(quantity).into()),
            Err(why) => fail(why.to_string()),
        },
    );
    library.add("sign(Quantity) int", Cost::Unit, |call| {
        Ok(Val::Int(amount(call, 0).nanos().signum() as i64))
    });
    library.add(".isInteger(Quantity) bool", Cost::Unit, |call| {
        Ok(integer(amount(call, 0)).is_some().into())
    });
    library.add(
        ".asInteger(Quantity) int",
        Cost::Unit,
        |call| match integer(amount(call, 0)) {
            Some(number) => Ok(number.into()),
            None => fail("cannot convert value to integer"),
        },
    );
    library.add(".asApproximateFloat(Quantity) double", Cost::Unit, |call| {
        Ok(Val::Double(amount(call, 0).nanos() as f64 / 1e9))
    });
    library.add_each(
        &["Quantity", "int"],
        ".add|sub(Quantity, $) Quantity",
        Cost::Unit,
        |call| {
            let a = amount(call, 0);
            let b = amount(call, 1);
            Ok(Opaque::Quantity(if call.name() == "add" { a + b } else { a - b }).into())
        },
    );
    for signature in comparisons("Quantity") {
        library.add(&signature, Cost::Unit, |call| {
            Ok(compared(call, amount(call, 0).cmp(&amount(call, 1))))
        });
    }
}

/// The signatures of the comparison methods of the type `ty`, which [`compared`] implements.
pub(super) fn comparisons(ty: &str) -> [String; 2] {
    [
        format!(".isGreaterThan|isLessThan({ty}, {ty}) bool"),
        format!(".compareTo({ty}, {ty}) int"),
    ]
}

pub(super) fn compared<'a>(call: &Invocation<'_, 'a>, order: Ordering) -> Val<'a> {
    match call.name() {
        "isGreaterThan" => order.is_gt().into(),
        "isLessThan" => order.is_lt().into(),
        _ => Val::Int(order as i64),
    }
}

fn amount(call: &Invocation<'_, '_>, index: usize) -> Quantity {
    match call.args[index].opaque() {
        Some(Opaque::Quantity(quantity)) => *quantity,
        _ => call.int(index).unwrap_or(0).into(),
    }
}

fn integer(quantity: Quantity) -> Option<i64> {
    Some(quantity.units()).filter(|&units| Quantity::from(units) == quantity)
}
