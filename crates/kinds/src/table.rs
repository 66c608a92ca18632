//! The columns and rows that `kubectl get` prints.

use std::borrow::Cow;

use skeg_object::{Time, Value, value};

/// A column's heading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// An OpenAPI type, or `date`.
    pub kind: Cow<'static, str>,
    pub format: Cow<'static, str>,
    /// Above 0, the column is shown only by `-o wide`.
    pub priority: i64,
}

impl Column {
    pub const NAME: Self = Self::new("Name", "The object's name.", "name");
    pub const AGE: Self = Self::text("Age", "The time since the object was made.");

    const fn new(name: &'static str, description: &'static str, format: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            description: Cow::Borrowed(description),
            kind: Cow::Borrowed("string"),
            format: Cow::Borrowed(format),
            priority: 0,
        }
    }

    pub const fn text(name: &'static str, description: &'static str) -> Self {
        Self::new(name, description, "")
    }

    pub fn integer(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).of_type("integer")
    }

    pub fn of_type(self, kind: &'static str) -> Self {
        Self {
            kind: kind.into(),
            ..self
        }
    }

    pub fn wide(self) -> Self {
        Self {
            priority: 1,
            ..self
        }
    }

    /// As a `TableColumnDefinition`.
    pub fn to_value(&self) -> Value {
        value!({
            "name": (&*self.name),
            "type": (&*self.kind),
            "format": (&*self.format),
            "description": (&*self.description),
            "priority": (self.priority),
        })
    }
}

/// One object's line in a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub cells: Vec<Value>,
    /// `TableRowCondition`s.
    pub conditions: Vec<Value>,
}

/// A [`Row`] of anything that converts to values.
macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        $crate::table::Row { cells: vec![$(skeg_object::Value::from($cell)),*], conditions: Vec::new() }
    };
}
pub(crate) use row;

/// The text, or `<none>` if it is empty.
pub(crate) fn or_none(text: impl Into<String>) -> String {
    Some(text.into())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "<none>".to_owned())
}

/// The texts with `separator` between them.
pub(crate) fn join(texts: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    texts
        .into_iter()
        .map(|text| text.as_ref().to_owned())
        .collect::<Vec<_>>()
        .join(separator)
}

/// As [`join`], or `<none>` if there are none.
pub(crate) fn joined(texts: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    or_none(join(texts, separator))
}

/// The first `most` texts, and how many more there are.
pub(crate) fn abridged(texts: &[String], most: usize) -> String {
    first_of(texts, most, texts.len())
}

/// As [`abridged`], for `count` texts that need not all be made.
pub(crate) fn first_of(
    texts: impl IntoIterator<Item = impl AsRef<str>>,
    most: usize,
    count: usize,
) -> String {
    and_more(
        join(texts.into_iter().take(most), ","),
        count.saturating_sub(most),
    )
}

/// Says how many were left out of `shown`, if any were.
pub(crate) fn and_more(shown: String, omitted: usize) -> String {
    if omitted > 0 {
        format!("{shown} + {omitted} more...")
    } else {
        shown
    }
}

/// The cell for [`Column::AGE`].
pub(crate) fn age(object: &Value, now: Time) -> String {
    since(
        object["metadata"]["creationTimestamp"].text().parse().ok(),
        now,
    )
}

/// The time that has passed, in words.
pub(crate) fn since(time: Option<Time>, now: Time) -> String {
    time.map_or_else(
        || "<unknown>".to_owned(),
        |time| duration(now.unix() - time.unix()),
    )
}

/// A length of time with two or three significant figures, such as `95s`, `3m5s` or `12d`.
pub(crate) fn duration(seconds: i64) -> String {
    type Unit = (i64, char);
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    const SCALES: [(i64, Unit, Option<Unit>); 8] = [
        (8 * YEAR, (YEAR, 'y'), None),
        (2 * YEAR, (YEAR, 'y'), Some((DAY, 'd'))),
        (8 * DAY, (DAY, 'd'), None),
        (2 * DAY, (DAY, 'd'), Some((HOUR, 'h'))),
        (8 * HOUR, (HOUR, 'h'), None),
        (3 * HOUR, (HOUR, 'h'), Some((MINUTE, 'm'))),
        (10 * MINUTE, (MINUTE, 'm'), None),
        (2 * MINUTE, (MINUTE, 'm'), Some((1, 's'))),
    ];
    match SCALES.iter().find(|(from, ..)| seconds >= *from) {
        Some(&(_, (major, a), Some((minor, b)))) if seconds % major >= minor => {
            format!("{}{a}{}{b}", seconds / major, seconds % major / minor)
        }
        Some((_, (major, a), _)) => format!("{}{a}", seconds / major),
        // A second of skew between clocks is not worth a complaint.
        None if seconds < -1 => "<invalid>".to_owned(),
        None => format!("{}s", seconds.max(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_lose_detail_as_they_grow() {
        let cases = [
            (-2, "<invalid>"),
            (-1, "0s"),
            (119, "119s"),
            (120, "2m"),
            (185, "3m5s"),
            (10_799, "179m"),
        ];
        for (seconds, text) in
            cases
                .into_iter()
                .chain([(10_860, "3h1m"), (180_000, "2d2h"), (63_158_400, "2y1d")])
        {
            assert_eq!(duration(seconds), text);
        }
    }
}
