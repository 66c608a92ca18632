//! Problems with single fields, each with its path.

use std::fmt::{self, Display, Write};

use crate::Value;

/// A field's place in its object, such as `spec.containers[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(String);

impl Path {
    /// How much of a key that a user wrote goes into a path. Many errors may repeat it.
    pub const MAX_SHOWN_KEY: usize = 512;

    pub fn child(&self, name: &str) -> Self {
        Self(if self.0.is_empty() {
            name.to_owned()
        } else {
            format!("{self}.{name}")
        })
    }

    pub fn index(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]"))
    }

    pub fn key(&self, key: &str) -> Self {
        Self(format!("{self}[{key}]"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// An error at this path, with no value shown.
    pub fn error(&self, problem: Problem, detail: impl Into<String>) -> FieldError {
        FieldError {
            problem,
            path: self.clone(),
            value: None,
            detail: detail.into(),
            tolerance: None,
        }
    }

    pub fn required(&self, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Required, detail)
    }

    pub fn forbidden(&self, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Forbidden, detail)
    }

    pub fn invalid(&self, value: impl Into<Value>, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Invalid, detail).with_value(value)
    }

    pub fn type_invalid(&self, value: impl Into<Value>, detail: impl Into<String>) -> FieldError {
        self.error(Problem::TypeInvalid, detail).with_value(value)
    }

    pub fn duplicate(&self, value: impl Into<Value>) -> FieldError {
        self.error(Problem::Duplicate, "").with_value(value)
    }

    pub fn not_found(&self, value: impl Into<Value>) -> FieldError {
        self.error(Problem::NotFound, "").with_value(value)
    }

    pub fn not_supported(
        &self,
        value: impl Into<Value>,
        supported: &[impl AsRef<str>],
    ) -> FieldError {
        let quoted: Vec<_> = supported
            .iter()
            .map(|choice| format!("{:?}", choice.as_ref()))
            .collect();
        self.error(
            Problem::NotSupported,
            format!("supported values: {}", quoted.join(", ")),
        )
        .with_value(value)
    }

    pub fn too_long(&self, max: usize) -> FieldError {
        self.error(
            Problem::TooLong,
            format!("may not be more than {max} byte{}", plural_ending(max)),
        )
    }

    pub fn too_many(&self, actual: usize, max: usize) -> FieldError {
        self.error(
            Problem::TooMany,
            format!("must have at most {max} item{}", plural_ending(max)),
        )
        .with_value(actual)
    }
}

fn plural_ending(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

impl From<&str> for Path {
    fn from(path: &str) -> Self {
        Self(path.to_owned())
    }
}

impl From<String> for Path {
    fn from(path: String) -> Self {
        Self(path)
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The ways in which a field can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Problem {
    Required,
    Invalid,
    TypeInvalid,
    NotSupported,
    Forbidden,
    Duplicate,
    NotFound,
    TooLong,
    TooMany,
    Internal,
}

impl Problem {
    /// The `reason` of a `Status` cause.
    pub fn reason(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::TypeInvalid => ("FieldValueTypeInvalid", "Invalid value"),
            Self::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::Internal => ("InternalError", "Internal error"),
        }
    }
}

/// One problem with one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub problem: Problem,
    pub path: Path,
    /// The offending value as JSON, cut short if it is long.
    pub value: Option<String>,
    pub detail: String,
    /// Names a sort of fault that an update may have if the stored object has one too. Earlier
    /// releases of Kubernetes let these through, as do other feature gates.
    pub tolerance: Option<&'static str>,
}

/// Validation reports every problem at once.
pub type Errors = Vec<FieldError>;

impl FieldError {
    const MAX_SHOWN_VALUE: usize = 256;

    pub fn with_value(mut self, value: impl Into<Value>) -> Self {
        let mut shown = match value.into() {
            Value::Str(text) => format!("{text:?}"),
            Value::Float(number) => go_float(number),
            other => other.to_string(),
        };
        if shown.len() > Self::MAX_SHOWN_VALUE {
            shown = format!(
                "{}…",
                &shown[..shown.floor_char_boundary(Self::MAX_SHOWN_VALUE)]
            );
        }
        self.value = Some(shown);
        self
    }

    /// The same error at another path, for where upstream names a field other than the one it read.
    pub fn at(self, path: impl Into<Path>) -> Self {
        Self {
            path: path.into(),
            ..self
        }
    }

    /// The same error with another explanation.
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self {
            detail: detail.into(),
            ..self
        }
    }

    /// The field as a `Status` cause names it.
    pub fn field(&self) -> &str {
        if self.path.0.is_empty() {
            "<nil>"
        } else {
            &self.path.0
        }
    }

    /// The message without the path.
    pub fn body(&self) -> String {
        let mut body = self.problem.words().1.to_owned();
        for part in self
            .value
            .iter()
            .chain([&self.detail])
            .filter(|part| !part.is_empty())
        {
            let _ = write!(body, ": {part}");
        }
        body
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field(), self.body())
    }
}

/// A number as Go prints it in a message: from a million on, and below 0.0001, with an exponent.
pub fn go_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>() {
        Ok(exponent) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// Cuts a key of a Secret, or a path that ends in one, where a value may start.
///
/// YAML reads `{password:hunter2}` and `{PASSWORD=hunter2}` as one key, and the message that
/// refuses it is logged.
pub fn without_glued_value(key: &str) -> String {
    match key.find([':', '=', ' ']) {
        Some(separator) => format!("{}…", &key[..=separator]),
        None => key.to_owned(),
    }
}
