//! The methods that extract a part of a timestamp or duration, such as `getHours()`.

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail, quoted};
use crate::value::Val;

const CLOCK: &str = "getHours|getMinutes|getSeconds|getMilliseconds";
const CALENDAR: &str = "getFullYear|getMonth|getDayOfYear|getDayOfMonth|getDate|getDayOfWeek";

pub(super) fn declare(library: &mut Library) {
    library.add_each(
        &["timestamp", "timestamp, string"],
        &format!(".{CLOCK}|{CALENDAR}($) int"),
        Cost::Unit,
        part,
    );
    library.add(&format!(".{CLOCK}(duration) int"), Cost::Unit, part);
}

fn part<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let time = match (&call.args[0], call.name()) {
        (Val::Duration(nanos), "getHours") => return Ok(Val::Int(nanos / 3_600_000_000_000)),
        (Val::Duration(nanos), "getMinutes") => return Ok(Val::Int(nanos / 60_000_000_000)),
        (Val::Duration(nanos), "getSeconds") => return Ok(Val::Int(nanos / 1_000_000_000)),
        (Val::Duration(nanos), _) => return Ok(Val::Int(nanos / 1_000_000)),
        (Val::Timestamp(timestamp), _) => timestamp.in_zone(call.text(1)),
        _ => None,
    };
    let Some(time) = time else {
        return fail(format!(
            "unknown time zone {}",
            quoted(call.text(1)).trim_matches('"')
        ));
    };
    let part: i16 = match call.name() {
        "getFullYear" => time.year(),
        "getMonth" => (time.month() - 1).into(),
        "getDayOfYear" => time.day_of_year() - 1,
        "getDayOfMonth" => (time.day() - 1).into(),
        "getDate" => time.day().into(),
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        _ => time.millisecond(),
    };
    Ok(Val::Int(part.into()))
}
