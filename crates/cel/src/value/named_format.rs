//! The value of the `format` library: a named rule for strings.

use skeg_object::names;

pub(crate) struct NamedFormat {
    pub name: &'static str,
    /// The format's rule. Without one, `name` is an OpenAPI format.
    pub rule: Option<names::Rule>,
    /// The length of upstream's regular expression for the format, on which the cost depends.
    pub pattern_length: u64,
}

impl PartialEq for NamedFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
