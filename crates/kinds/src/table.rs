//! The columns and rows of the `Table` that `kubectl get` prints, and helpers that format cells as
//! upstream's printers do.

use std::borrow::Cow;

use skeg_object::{Time, Value, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::meta::v1::ObjectMeta;

/// The definition of a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// The heading.
    pub name: Cow<'static, str>,
    /// What the column shows.
    pub description: Cow<'static, str>,
    /// An OpenAPI type, or `date`.
    pub kind: Cow<'static, str>,
    /// An OpenAPI format. The format `name` marks the column that identifies the object.
    pub format: Cow<'static, str>,
    /// Above 0, the column is shown only by `-o wide`.
    pub priority: i64,
    /// The releases that have the column. A row has a cell for it in all of them.
    pub releases: Releases,
}

/// Which releases have a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Releases {
    /// Every release.
    All,
    /// This version and the later ones.
    Since(Minor),
    /// The versions before this one.
    Before(Minor),
    /// Those in which this feature is on.
    With(Feature),
}

impl Column {
    /// The first column of most tables.
    pub const NAME: Self = Self::new("Name", "The object's name.", "name");
    /// The time since `creationTimestamp`.
    pub const AGE: Self = Self::text("Age", "The time since the object was made.");

    const fn new(name: &'static str, description: &'static str, format: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            description: Cow::Borrowed(description),
            kind: Cow::Borrowed("string"),
            format: Cow::Borrowed(format),
            priority: 0,
            releases: Releases::All,
        }
    }

    /// A column of strings.
    pub const fn text(name: &'static str, description: &'static str) -> Self {
        Self::new(name, description, "")
    }

    /// A column of integers.
    pub fn integer(name: &'static str, description: &'static str) -> Self {
        Self::text(name, description).of_type("integer")
    }

    /// Changes the column's type.
    pub fn of_type(self, kind: &'static str) -> Self {
        Self {
            kind: kind.into(),
            ..self
        }
    }

    /// Shows the column only with `-o wide`.
    pub fn wide(self) -> Self {
        Self {
            priority: 1,
            ..self
        }
    }

    /// Limits the column to some releases.
    pub fn only(self, releases: Releases) -> Self {
        Self { releases, ..self }
    }

    /// Whether the tables of `release` have the column.
    pub fn is_in(&self, release: Release) -> bool {
        match self.releases {
            Releases::All => true,
            Releases::Since(minor) => release.is_at_least(minor),
            Releases::Before(minor) => !release.is_at_least(minor),
            Releases::With(feature) => release.is_enabled(feature),
        }
    }

    /// Renders the column as a `TableColumnDefinition`.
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
    /// One value for each column.
    pub cells: Vec<Value>,
    /// The row's `TableRowCondition`s, such as the one that marks a pod as completed.
    pub conditions: Vec<Value>,
}

impl Row {
    /// Removes the cells of those `columns` that `release` does not have.
    pub fn narrow_to(&mut self, columns: &[Column], release: Release) {
        let mut columns = columns.iter();
        self.cells
            .retain(|_| columns.next().is_none_or(|column| column.is_in(release)));
    }
}

/// Builds a [`Row`] from cells of any types that convert to [`Value`].
macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        $crate::table::Row {
            cells: vec![$(skeg_object::Value::from($cell)),*],
            conditions: Vec::new(),
        }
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

/// Like [`join`], but gives `<none>` for an empty result.
pub(crate) fn joined(texts: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    or_none(join(texts, separator))
}

/// Joins the first `most` texts, and says how many more there are.
pub(crate) fn abridged(texts: &[String], most: usize) -> String {
    first_of(texts, most, texts.len())
}

/// Like [`abridged`], for a lazy iterator of `count` texts.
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

/// Appends ` + N more...` to `shown`, if anything was omitted.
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
        ObjectMeta::of(&object["metadata"])
            .creation_timestamp()
            .opt(),
        now,
    )
}

/// Formats the time that has passed since `time`.
pub(crate) fn since(time: Option<Time>, now: Time) -> String {
    time.map_or_else(
        || "<unknown>".to_owned(),
        |time| duration(now.unix() - time.unix()),
    )
}

/// Formats a duration with two or three significant figures, such as `95s`, `3m5s` or `12d`, like
/// upstream's `HumanDuration`.
pub(crate) fn duration(seconds: i64) -> String {
    type Unit = (i64, char);
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    // Each row has the shortest duration that it applies to, a major unit, and an optional minor
    // unit.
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
        // Tolerate one second of clock skew.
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
