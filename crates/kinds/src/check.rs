//! The small checks that validation is built from, as methods on a list of field errors.
//!
//! A typed view knows its own path, so `errors.required(spec.image())` both tests the field and
//! reports `spec.image: Required value`.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::RangeInclusive;

use skeg_object::{Errors, Path, Value, names};
use skeg_schema::{Int, List, Raw, Text, View};

/// Whether a field is unset, an empty string or an empty list.
pub(crate) fn is_blank<'a>(field: impl View<'a>) -> bool {
    field
        .value()
        .is_none_or(|value| *value == "" || matches!(value, Value::List(items) if items.is_empty()))
}

/// Each method adds an error, at the field's own path, if its check fails. The `why` argument is
/// the detail of the error's message.
pub(crate) trait Check {
    fn errors(&mut self) -> &mut Errors;

    /// Requires that the field is not blank, and returns whether it is filled in.
    fn required<'a>(&mut self, field: impl View<'a>) -> bool {
        self.required_because(field, "")
    }

    /// Like [`Self::required`], with a detail for the message.
    fn required_because<'a>(&mut self, field: impl View<'a>, why: &str) -> bool {
        self.required_if(is_blank(field), field, why);
        !is_blank(field)
    }

    /// Like [`Self::invalid_if`], but the message shows `""` in place of the value, as some of
    /// upstream's do.
    fn malformed_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        if broken {
            self.errors().push(field.path().invalid("", why));
        }
    }

    /// Reports "Required value" if `broken`.
    fn required_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        if broken {
            self.errors().push(field.required(why));
        }
    }

    /// Reports "Invalid value" if `broken`.
    fn invalid_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        if broken {
            self.errors().push(field.invalid(why));
        }
    }

    /// Reports "Forbidden" if `broken`.
    fn forbidden_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        if broken {
            self.errors().push(field.forbidden(why));
        }
    }

    /// Reports "Forbidden" if the field is set.
    fn forbidden<'a>(&mut self, field: impl View<'a>, why: &str) {
        self.forbidden_if(field.is_set(), field, why);
    }

    /// Checks the format of a string with `rule`, even if the string is empty.
    fn format(&mut self, text: Text<'_>, rule: names::Rule) {
        if let Err(why) = rule(text.get()) {
            self.errors().push(text.invalid(why));
        }
    }

    /// Requires a string, and checks its format with `rule`.
    fn required_format(&mut self, text: Text<'_>, rule: names::Rule) {
        if self.required(text) {
            self.format(text, rule);
        }
    }

    /// Checks the format of a string with `rule`, if the string is set.
    fn optional_format(&mut self, text: Text<'_>, rule: names::Rule) {
        if text.is_set() {
            self.format(text, rule);
        }
    }

    /// Reports "Unsupported value" unless the string, even an empty one, is one of `choices`.
    fn one_of(&mut self, text: Text<'_>, choices: &[&str]) {
        if !choices.contains(&text.get()) {
            self.errors().push(text.not_supported(choices));
        }
    }

    fn required_one_of(&mut self, text: Text<'_>, choices: &[&str]) {
        if self.required(text) {
            self.one_of(text, choices);
        }
    }

    fn optional_one_of(&mut self, text: Text<'_>, choices: &[&str]) {
        if text.is_set() {
            self.one_of(text, choices);
        }
    }

    fn max_length(&mut self, text: Text<'_>, max: usize) {
        if text.get().len() > max {
            self.errors().push(text.too_long(max));
        }
    }

    fn max_items<'a, T: View<'a>>(&mut self, list: List<'a, T>, max: usize) {
        if list.len() > max {
            self.errors().push(list.too_many(max));
        }
    }

    fn non_negative(&mut self, number: Int<'_>) {
        self.invalid_if(
            number.get() < 0,
            number,
            "must be greater than or equal to 0",
        );
    }

    /// Checks that the number is above zero, if it is set.
    fn positive(&mut self, number: Int<'_>) {
        self.invalid_if(
            number.opt().is_some_and(|number| number <= 0),
            number,
            "must be greater than zero",
        );
    }

    /// Checks that the number is in `range`. An unset number counts as zero.
    fn within(&mut self, number: Int<'_>, range: RangeInclusive<i64>) {
        if !range.contains(&number.get()) {
            let why = format!(
                "must be between {} and {}, inclusive",
                range.start(),
                range.end()
            );
            self.errors().push(number.invalid(why));
        }
    }

    /// Checks that the number is at least `min`. An unset number counts as zero.
    fn at_least(&mut self, number: Int<'_>, min: i64, why: &str) {
        self.invalid_if(number.get() < min, number, why);
    }

    /// Checks that the number is at least `min`, if it is set.
    fn optional_at_least(&mut self, number: Int<'_>, min: i64, why: &str) {
        self.invalid_if(number.opt().is_some_and(|number| number < min), number, why);
    }

    /// Checks the `expirationSeconds` of a service account token, if it is set.
    fn token_lifetime(&mut self, seconds: Int<'_>) {
        self.optional_at_least(
            seconds,
            600,
            "may not specify a duration less than 10 minutes",
        );
        self.invalid_if(
            seconds.get() > 1 << 32,
            seconds,
            "may not specify a duration larger than 2^32 seconds",
        );
    }

    fn optional_within(&mut self, number: Int<'_>, range: RangeInclusive<i64>) {
        if number.is_set() {
            self.within(number, range);
        }
    }

    /// Reports "Duplicate value" for each string that repeats an earlier one.
    fn unique<'a>(&mut self, texts: impl IntoIterator<Item = Text<'a>>) {
        let mut seen = HashSet::new();
        for text in texts {
            if !seen.insert(text.get()) {
                self.errors().push(text.duplicate());
            }
        }
    }

    /// Reports "Duplicate value" for each item of a keyed list whose `key` repeats an earlier one.
    fn unique_by<'a, T: View<'a>, K: Eq + Hash>(
        &mut self,
        list: List<'a, T>,
        key: impl Fn(T) -> K,
    ) {
        let mut seen = HashSet::new();
        for item in list {
            if !seen.insert(key(item)) {
                self.errors().push(item.duplicate());
            }
        }
    }

    /// Checks a union: returns the index of the first of `fields` that is set, and reports any
    /// later one that is set as forbidden.
    fn first_of<const N: usize>(&mut self, fields: [Raw<'_>; N], why: &str) -> Option<usize> {
        let first = fields.iter().position(|field| field.is_set())?;
        for &field in fields[first + 1..].iter() {
            self.forbidden(field, why);
        }
        Some(first)
    }

    fn immutable<'a, V: View<'a>>(&mut self, field: V, old: V) {
        self.immutable_if(!field.same(old), field, "field is immutable");
    }

    /// As [`Self::invalid_if`], for a change that no update may make.
    fn immutable_if<'a>(&mut self, changed: bool, field: impl View<'a>, why: &str) {
        if changed {
            self.errors().push(field.invalid(why).immutable());
        }
    }

    /// As [`Self::forbidden_if`], for a change that no update may make.
    fn forbidden_change_if<'a>(&mut self, changed: bool, field: impl View<'a>, why: &str) {
        if changed {
            self.errors().push(field.forbidden(why).immutable());
        }
    }

    /// Runs `checks`, and tags their errors with `category`. An update may fail them if the stored
    /// object already has an error of that category. Upstream calls this ratcheting, and does it
    /// with options such as `AllowInvalidLabelValueInSelector`.
    fn ratcheted(&mut self, category: &'static str, checks: impl FnOnce(&mut Errors)) {
        let errors = self.errors();
        let first_new = errors.len();
        checks(errors);
        for error in &mut errors[first_new..] {
            error.tolerance = Some(category);
        }
    }

    /// Runs `checks`, and moves their errors at or below `field` to the path `to`. Some of
    /// upstream's errors name a path that differs from where the field really is.
    fn relocated<'a>(
        &mut self,
        field: impl View<'a>,
        to: impl Fn() -> Path,
        checks: impl FnOnce(&mut Errors),
    ) {
        let errors = self.errors();
        let first_new = errors.len();
        checks(errors);
        for error in &mut errors[first_new..] {
            if let Some(rest) = error.path.as_str().strip_prefix(field.path().as_str()) {
                error.path = format!("{}{rest}", to()).into();
            }
        }
    }
}

impl Check for Errors {
    fn errors(&mut self) -> &mut Errors {
        self
    }
}
