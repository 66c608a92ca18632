//! The semver library: `semver('1.2.3')` and its methods.

use super::quantity::{compared, comparisons};
use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::{Opaque, Val, Version};

pub(super) fn declare(library: &mut Library) {
    library.add_each(
        &["", "bool"],
        "isSemver(string, $) bool",
        Cost::Read(1),
        |call| Ok(read(call).is_some().into()),
    );
    library.add_each(
        &["", "bool"],
        "semver(string, $) Semver",
        Cost::Read(1),
        |call| match read(call) {
            Some(version) => Ok(Opaque::Semver(version).into()),
            None if call.text(0).split('.').count() < 3 => {
                fail("No Major.Minor.Patch elements found")
            }
            None => fail("the text is not a semantic version"),
        },
    );
    library.add(".major|minor|patch(Semver) int", Cost::Unit, |call| {
        let index = match call.name() {
            "major" => 0,
            "minor" => 1,
            _ => 2,
        };
        Ok(Val::Int(
            version(&call.args[0])?.numbers[index].cast_signed(),
        ))
    });
    for signature in comparisons("Semver") {
        library.add(&signature, Cost::Unit, |call| {
            let a = version(&call.args[0])?;
            let b = version(&call.args[1])?;
            call.budget.work(a.prerelease.len() as u64)?;
            Ok(compared(call, a.cmp(b)))
        });
    }
}

fn version<'v>(value: &'v Val<'_>) -> EvalResult<&'v Version> {
    if let Some(Opaque::Semver(version)) = value.opaque() {
        Ok(version)
    } else {
        fail("expected a semantic version")
    }
}

fn read(call: &Invocation<'_, '_>) -> Option<Version> {
    if let Some(Val::Bool(true)) = call.args.get(1) {
        Version::parse(&normalize(call.text(0))?)
    } else {
        Version::parse(call.text(0))
    }
}

/// Drops a leading `v` and leading zeros, and adds the numbers that are missing.
fn normalize(text: &str) -> Option<String> {
    let parts: Vec<_> = text
        .strip_prefix('v')
        .unwrap_or(text)
        .splitn(3, '.')
        .collect();
    if parts.len() < 3 && text.contains(['+', '-']) {
        return None;
    }
    let trimmed = parts.into_iter().chain(["0", "0"]).take(3).map(|part| {
        let zeros = part.bytes().take_while(|&byte| byte == b'0').count();
        let digit_follows = part.as_bytes().get(zeros).is_some_and(u8::is_ascii_digit);
        let surplus = if digit_follows {
            zeros
        } else {
            zeros.saturating_sub(1)
        };
        &part[surplus..]
    });
    Some(trimmed.collect::<Vec<_>>().join("."))
}
