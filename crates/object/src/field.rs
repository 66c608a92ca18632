//! Validation errors of single fields, as in upstream's `util/validation/field`.
//!
//! Validation builds a [`FieldError`] from the field's [`Path`], and `Status::invalid` turns a list
//! of them into the answer to a request.

use std::fmt::{self, Display};

use crate::Value;

/// A field's place in its object, such as `spec.containers[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(String);

impl Path {
    /// How much of a key that a user wrote goes into a path. Many errors may repeat it.
    pub const MAX_SHOWN_KEY: usize = 512;

    /// The path of a field of this struct: `self.name`.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.0.is_empty() {
            name.to_owned()
        } else {
            format!("{self}.{name}")
        })
    }

    /// The path of an item of this list: `self[index]`.
    pub fn index(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]"))
    }

    /// The path of an entry of this map: `self[key]`.
    pub fn key(&self, key: &str) -> Self {
        Self(format!("{self}[{key}]"))
    }

    /// The path as text. The path of the object itself is empty.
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
            is_immutable: false,
        }
    }

    /// An error for a field that must be set.
    pub fn required(&self, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Required, detail)
    }

    /// An error for a field that must not be set or changed here.
    pub fn forbidden(&self, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Forbidden, detail)
    }

    /// An error for a value that breaks a rule.
    pub fn invalid(&self, value: impl Into<Value>, detail: impl Into<String>) -> FieldError {
        self.error(Problem::Invalid, detail).with_value(value)
    }

    /// An error for a value of the wrong type.
    pub fn type_invalid(&self, value: impl Into<Value>, detail: impl Into<String>) -> FieldError {
        self.error(Problem::TypeInvalid, detail).with_value(value)
    }

    /// An error for a value that must be unique, and repeats an earlier one.
    pub fn duplicate(&self, value: impl Into<Value>) -> FieldError {
        self.error(Problem::Duplicate, "").with_value(value)
    }

    /// An error for a value that refers to something that does not exist.
    pub fn not_found(&self, value: impl Into<Value>) -> FieldError {
        self.error(Problem::NotFound, "").with_value(value)
    }

    /// An error for a value that is none of the `supported` ones.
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

    /// An error for a text of more than `max` bytes.
    pub fn too_long(&self, max: usize) -> FieldError {
        self.error(
            Problem::TooLong,
            format!("may not be more than {max} byte{}", plural_ending(max)),
        )
    }

    /// An error for a list of more than `max` items.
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

/// The ways in which a field can be wrong: upstream's `field.ErrorType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Problem {
    /// The field must be set.
    Required,
    /// Its value breaks a rule.
    Invalid,
    /// Its value has the wrong type.
    TypeInvalid,
    /// Its value is not among a fixed set.
    NotSupported,
    /// It must not be set or changed here.
    Forbidden,
    /// Its value repeats an earlier one.
    Duplicate,
    /// Its value refers to something that does not exist.
    NotFound,
    /// Its text is too long.
    TooLong,
    /// Its list has too many items.
    TooMany,
    /// It could not be validated.
    Internal,
}

impl Problem {
    /// The `reason` of a `Status` cause.
    pub fn reason(self) -> &'static str {
        self.words().0
    }

    /// The reason, and the words that start the message.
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
    /// The way in which the field is wrong.
    pub problem: Problem,
    /// The field.
    pub path: Path,
    /// The offending value as JSON, cut short if it is long.
    pub value: Option<String>,
    /// The rule that was broken, in words.
    pub detail: String,
    /// Names a sort of error that an update may have if the stored object has one too (ratcheting).
    /// Earlier releases of Kubernetes let these through, as do other feature gates.
    pub tolerance: Option<&'static str>,
    /// Whether the field was refused only because an update may not change it.
    pub is_immutable: bool,
}

/// Validation reports every problem at once.
pub type Errors = Vec<FieldError>;

impl FieldError {
    const MAX_SHOWN_VALUE: usize = 256;

    /// Shows the offending value in the message, as Go would print it.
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

    /// The same error, marked as a change to an immutable field. Its message stays as it is.
    pub fn immutable(self) -> Self {
        Self {
            is_immutable: true,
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
        for part in [self.value.as_deref().unwrap_or_default(), &self.detail] {
            if !part.is_empty() {
                body.push_str(": ");
                body.push_str(part);
            }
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
