//! Checks in the words of upstream's declarative validation, which it generates from `+k8s:` tags.
//!
//! The newest kinds have no other validation. Older kinds have some rules in both forms, which
//! refuse the same objects in different words. [`decides`] says whose words a client sees.

use skeg_object::{Errors, Value, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::{Int, Text, View};

use crate::check::Check;
pub(crate) use crate::wording::{long_name, short_name};

/// Whether a rule that upstream has in both forms is reported in the declarative one.
pub(crate) fn decides(release: Release) -> bool {
    match release.minor() {
        Minor::V1_34 | Minor::V1_36 => false,
        Minor::V1_35 => release.is_enabled(Feature::DeclarativeValidationTakeover),
        Minor::V1_37 => release.is_enabled(Feature::DeclarativeValidationBeta),
    }
}

/// Like [`decides`], for the kinds outside `resource.k8s.io`, in which only 1.37 has that choice.
pub(crate) fn decides_everywhere(release: Release) -> bool {
    release.is_at_least(Minor::V1_37) && decides(release)
}

/// The format `k8s-long-name-caseless`: a DNS subdomain in any case.
pub(crate) fn caseless_long_name(text: &str) -> Result<(), &'static str> {
    names::ensure(text.len() <= 253, "must be no more than 253 bytes")?;
    names::ensure(
        names::dns_subdomain(&text.to_lowercase()).is_ok(),
        "an RFC 1123 subdomain must consist of alphanumeric characters, '-' or '.', with a letter \
         or digit at each end and around each dot",
    )
}

/// The format `k8s-prefixed-label-key`, such as `example.com/name`.
pub(crate) fn prefixed_label_key(text: &str) -> Result<(), &'static str> {
    names::qualified_name(text)?;
    names::ensure(
        text.contains('/'),
        "must include a prefix (e.g. 'example.com/key')",
    )
}

/// The format `k8s-uuid`.
pub(crate) fn uuid(text: &str) -> Result<(), &'static str> {
    let has_groups = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let is_hex = text
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    names::ensure(
        has_groups && is_hex,
        "must be a lowercase UUID in 8-4-4-4-12 format",
    )
}

/// Like [`Check`], for the rules that declarative validation words differently.
pub(crate) trait Declarative: Check {
    /// Requires that exactly one of a union's `members` is set. Each is a field's name, and whether
    /// it is set.
    fn union<'a>(&mut self, parent: impl View<'a>, members: &[(&str, bool)]) {
        let set = members.iter().filter(|(_, is_set)| *is_set);
        let set: Vec<_> = set.map(|(name, _)| *name).collect();
        if set.len() == 1 {
            return;
        }
        let all: Vec<_> = members
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        let all = all.join(", ");
        let error = if set.is_empty() {
            parent
                .path()
                .invalid("", format!("must specify one of: {all}"))
        } else {
            let shown = format!("{{{}}}", set.join(", "));
            let why = format!("must specify exactly one of: {all}");
            parent.path().invalid(shown, why)
        };
        self.errors().push(error);
    }

    /// Checks that the number is at least `min`, if it is set.
    fn minimum(&mut self, number: Int<'_>, min: i64) {
        if number.opt().is_some_and(|number| number < min) {
            let why = format!("must be greater than or equal to {min}");
            self.errors().push(number.invalid(why));
        }
    }

    /// Checks that the number is at most `max`, if it is set.
    fn maximum(&mut self, number: Int<'_>, max: i64) {
        if number.opt().is_some_and(|number| number > max) {
            let why = format!("must be less than or equal to {max}");
            self.errors().push(number.invalid(why));
        }
    }

    /// Requires a number above zero. The field cannot tell zero from unset.
    fn required_count(&mut self, number: Int<'_>) {
        if number.get() == 0 {
            self.errors().push(number.required(""));
        } else {
            self.minimum(number, 1);
        }
    }

    /// Reports "Too long" for a string of more than `max` characters.
    fn max_characters(&mut self, text: Text<'_>, max: usize) {
        if text.get().chars().count() > max {
            let why = format!("may not be more than {max} characters");
            self.errors().push(text.too_long(max).because(why));
        }
    }

    /// Checks the name of a driver.
    fn driver_name(&mut self, name: Text<'_>, release: Release) {
        self.required_format(name, caseless_long_name);
        if release.is_at_least(Minor::V1_36) {
            self.max_characters(name, 63);
        } else if name.get().chars().count() > 63 {
            self.errors().push(name.too_long(63));
        }
    }

    /// Checks an immutable field. Returns whether its contents are still to be validated, which
    /// they are only on a create, when there is no `old`.
    fn write_once<'a, V: View<'a>>(&mut self, field: V, old: Option<V>) -> bool {
        if old.is_some_and(|old| !field.same(old)) {
            self.refuse_change(field, "field is immutable");
        }
        old.is_none()
    }

    /// Reports that an update clears a field that was set.
    fn no_unset<'a, V: View<'a>>(&mut self, field: V, old: V) {
        if old.is_set() && !field.is_set() {
            self.refuse_change(field, "field cannot be cleared once set");
        }
    }

    /// Reports that an update changes a field that was set to another value.
    fn no_modify<'a, V: View<'a>>(&mut self, field: V, old: V) {
        if old.is_set() && field.is_set() && !field.same(old) {
            self.refuse_change(field, "field cannot be modified once set");
        }
    }

    /// Reports a change that no update may make. The message shows `null` in place of the value.
    fn refuse_change<'a>(&mut self, field: impl View<'a>, why: &str) {
        let error = field.path().invalid(Value::Null, why);
        self.errors().push(error.immutable());
    }
}

impl Declarative for Errors {}
