//! The checks that the rules of many kinds are made of.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use skeg_object::{Errors, Path, Value, names};
use skeg_schema::{Int, List, Raw, Text, View};

/// Whether a field is unset, or is an empty text or list.
pub(crate) fn is_blank<'a>(field: impl View<'a>) -> bool {
    field
        .value()
        .is_none_or(|value| *value == "" || matches!(value, Value::List(items) if items.is_empty()))
}

/// Each check adds an error, at the field's own path, if it does not hold.
pub(crate) trait Check {
    fn errors(&mut self) -> &mut Errors;

    /// The field is not blank. Returns whether that holds.
    fn required<'a>(&mut self, field: impl View<'a>) -> bool {
        self.required_because(field, "")
    }

    fn required_because<'a>(&mut self, field: impl View<'a>, why: &str) -> bool {
        self.required_if(is_blank(field), field, why);
        !is_blank(field)
    }

    /// As [`Self::invalid_if`], for where upstream shows an empty text in place of the value.
    fn malformed_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        self.errors()
            .extend(broken.then(|| field.path().invalid("", why)));
    }

    fn required_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        self.errors().extend(broken.then(|| field.required(why)));
    }

    fn invalid_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        self.errors().extend(broken.then(|| field.invalid(why)));
    }

    fn forbidden_if<'a>(&mut self, broken: bool, field: impl View<'a>, why: &str) {
        self.errors().extend(broken.then(|| field.forbidden(why)));
    }

    /// The field is unset.
    fn forbidden<'a>(&mut self, field: impl View<'a>, why: &str) {
        self.forbidden_if(field.is_set(), field, why);
    }

    /// The text, even if it is empty, has the form that `rule` asks for.
    fn form(&mut self, text: Text<'_>, rule: names::Rule) {
        self.errors()
            .extend(rule(text.get()).err().map(|why| text.invalid(why)));
    }

    fn required_form(&mut self, text: Text<'_>, rule: names::Rule) {
        if self.required(text) {
            self.form(text, rule);
        }
    }

    /// The text is unset, or has the form that `rule` asks for.
    fn optional_form(&mut self, text: Text<'_>, rule: names::Rule) {
        if text.is_set() {
            self.form(text, rule);
        }
    }

    /// The text, even if it is empty, is one of `choices`.
    fn one_of(&mut self, text: Text<'_>, choices: &[&str]) {
        self.errors()
            .extend((!choices.contains(&text.get())).then(|| text.not_supported(choices)));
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
        self.errors()
            .extend((text.get().len() > max).then(|| text.too_long(max)));
    }

    fn max_items<'a, T: View<'a>>(&mut self, list: List<'a, T>, max: usize) {
        self.errors()
            .extend((list.len() > max).then(|| list.too_many(max)));
    }

    fn non_negative(&mut self, number: Int<'_>) {
        self.invalid_if(
            number.get() < 0,
            number,
            "must be greater than or equal to 0",
        );
    }

    /// The number is unset, or above zero.
    fn positive(&mut self, number: Int<'_>) {
        self.invalid_if(
            number.opt().is_some_and(|number| number <= 0),
            number,
            "must be greater than zero",
        );
    }

    /// The number, which is zero if unset, is in `range`.
    fn within(&mut self, number: Int<'_>, range: RangeInclusive<i64>) {
        let why = || {
            format!(
                "must be between {} and {}, inclusive",
                range.start(),
                range.end()
            )
        };
        self.errors()
            .extend((!range.contains(&number.get())).then(|| number.invalid(why())));
    }

    /// The number, which is zero if unset, is at least `min`.
    fn at_least(&mut self, number: Int<'_>, min: i64, why: &str) {
        self.invalid_if(number.get() < min, number, why);
    }

    /// The number is unset, or at least `min`.
    fn optional_at_least(&mut self, number: Int<'_>, min: i64, why: &str) {
        self.invalid_if(number.opt().is_some_and(|number| number < min), number, why);
    }

    /// The number of seconds is unset, or fit for the life of a service account's token.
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

    /// No text repeats an earlier one.
    fn unique<'a>(&mut self, texts: impl IntoIterator<Item = Text<'a>>) {
        let mut seen = HashSet::new();
        self.errors().extend(
            texts
                .into_iter()
                .filter(|text| !seen.insert(text.get()))
                .map(|text| text.duplicate()),
        );
    }

    /// The place of the first of `fields` that is set. Any further one is forbidden.
    fn first_of<const N: usize>(&mut self, fields: [Raw<'_>; N], why: &str) -> Option<usize> {
        let first = fields.iter().position(|field| field.is_set())?;
        for &field in fields[first + 1..].iter() {
            self.forbidden(field, why);
        }
        Some(first)
    }

    fn immutable<'a, V: View<'a>>(&mut self, field: V, old: V) {
        self.invalid_if(!field.same(old), field, "field is immutable");
    }

    /// Runs `checks`. An update may fail them if the stored object has a fault of the same `sort`.
    fn tolerated_if_stored(&mut self, sort: &'static str, checks: impl FnOnce(&mut Errors)) {
        let errors = self.errors();
        let known = errors.len();
        checks(errors);
        for error in &mut errors[known..] {
            error.tolerance = Some(sort);
        }
    }

    /// Runs `checks`, and reports what they find at or below `field` under another path, as
    /// upstream does.
    fn relocated<'a>(
        &mut self,
        field: impl View<'a>,
        to: impl Fn() -> Path,
        checks: impl FnOnce(&mut Errors),
    ) {
        let errors = self.errors();
        let known = errors.len();
        checks(errors);
        for error in &mut errors[known..] {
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
