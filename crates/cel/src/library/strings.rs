//! The string functions, such as `contains`, `split` and `replace`. Their positions count
//! characters, not bytes.

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::Val;

pub(super) fn declare(library: &mut Library) {
    library.add(".contains(string, string) bool", Cost::Substring, |call| {
        Ok(call.text(0).contains(call.text(1)).into())
    });
    library.add(".startsWith(string, string) bool", Cost::Affix, |call| {
        Ok(call.text(0).starts_with(call.text(1)).into())
    });
    library.add(".endsWith(string, string) bool", Cost::Affix, |call| {
        Ok(call.text(0).ends_with(call.text(1)).into())
    });
    library.add(".lowerAscii(string) string", Cost::Rewrite(1), |call| {
        call.string(&call.text(0).to_ascii_lowercase())
    });
    library.add(".upperAscii(string) string", Cost::Rewrite(1), |call| {
        call.string(&call.text(0).to_ascii_uppercase())
    });
    library.add(".trim(string) string", Cost::Rewrite(1), |call| {
        call.string(call.text(0).trim())
    });
    library.add("strings.quote(string) string", Cost::Rewrite(2), |call| {
        call.string(&quote(call.text(0)))
    });
    library.add(".charAt(string, int) string", Cost::Unit, |call| {
        let rest = &call.text(0)[offset(call, call.int(1))?..];
        call.string(&rest[..rest.ceil_char_boundary(1)])
    });
    library.add_each(
        &["int", "int, int"],
        ".substring(string, $) string",
        Cost::Rewrite(1),
        |call| {
            let range = offset(call, call.int(1))?..offset(call, call.int(2))?;
            match call.text(0).get(range) {
                Some(part) => call.string(part),
                None => fail(format!(
                    "invalid substring range. start: {}, end: {}",
                    call.int(1).unwrap_or(0),
                    call.int(2).unwrap_or(0)
                )),
            }
        },
    );
    let with_limit = ["string", "string, int"];
    library.add_each(
        &with_limit,
        ".indexOf|lastIndexOf(string, $) int",
        Cost::Traverse,
        find,
    );
    library.add_each(
        &with_limit,
        ".replace(string, string, $) string",
        Cost::Replace,
        replace,
    );
    library.add_each(
        &with_limit,
        ".split(string, $) list<string>",
        Cost::Split,
        split,
    );
    library.add_each(
        &["", "string"],
        ".join(list<string>, $) string",
        Cost::Join,
        join,
    );
}

/// The byte offset of the receiver's character at `position`, or of its end if there is no
/// position.
fn offset(call: &mut Invocation<'_, '_>, position: Option<i64>) -> EvalResult<usize> {
    let text = call.text(0);
    let Some(position) = position else {
        return Ok(text.len());
    };
    let mut rest = text.chars();
    match usize::try_from(position) {
        Ok(0) => Ok(0),
        Ok(count) if rest.nth(count - 1).is_some() => Ok(text.len() - rest.as_str().len()),
        _ => fail(format!("index out of range: {position}")),
    }
}

/// The limit in the argument at `index`. A missing or negative one means no limit.
pub(super) fn limit(call: &Invocation<'_, '_>, index: usize) -> usize {
    call.int(index)
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(usize::MAX)
}

fn find<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let text = call.text(0);
    let wanted = call.text(1);
    let forward = call.name() == "indexOf";
    let position = match call.int(2) {
        Some(position) if wanted.is_empty() => return Ok(position.into()),
        Some(position) if position >= text.chars().count() as i64 => return Ok(Val::Int(-1)),
        position => position.or(forward.then_some(0)),
    };
    let start = offset(call, position)?;
    let found = if forward {
        text[start..].find(wanted).map(|at| start + at)
    } else {
        text[..text.floor_char_boundary(start + wanted.len())].rfind(wanted)
    };
    Ok(Val::Int(
        found.map_or(-1, |at| text[..at].chars().count() as i64),
    ))
}

fn replace<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let text = call.text(0);
    let old = call.text(1);
    let new = call.text(2);
    let limit = limit(call, 3);
    call.budget.allocate(
        text.matches(old)
            .take(limit)
            .count()
            .saturating_mul(new.len()),
    )?;
    call.string(&text.replacen(old, new, limit))
}

fn split<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let text = call.text(0);
    let separator = call.text(1);
    let limit = limit(call, 2);
    if !separator.is_empty() || limit == 0 {
        return call.strings(text.splitn(limit, separator));
    }
    let characters = text.char_indices().take(limit).enumerate();
    call.strings(characters.map(|(index, (at, character))| {
        if index + 1 == limit {
            &text[at..]
        } else {
            &text[at..at + character.len_utf8()]
        }
    }))
}

fn join<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let mut joined = String::new();
    for (index, item) in call.list(0).iter().enumerate() {
        call.budget.work(1)?;
        let Val::Str(text) = item? else {
            return fail("only strings can be joined");
        };
        joined.extend([if index > 0 { call.text(1) } else { "" }, &text]);
    }
    call.string(&joined)
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match "\x07\x08\x0C\n\r\t\x0B\\\"".find(character) {
            Some(index) => quoted.extend(['\\', b"abfnrtv\\\""[index].into()]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}
