//! The `format` library, which validates a string against a named format:
//! `format.dns1123Label().validate(name)`.

use skeg_object::{formats, names};

use super::Library;
use crate::cost::Cost;
use crate::value::{NamedFormat, Opaque, Val};

static FORMATS: [NamedFormat; 13] = [
    NamedFormat {
        name: "dns1123Label",
        rule: Some(names::dns_label),
        pattern_length: 30,
    },
    NamedFormat {
        name: "dns1123LabelPrefix",
        rule: Some(names::dns_label),
        pattern_length: 30,
    },
    NamedFormat {
        name: "dns1123Subdomain",
        rule: Some(names::dns_subdomain),
        pattern_length: 60,
    },
    NamedFormat {
        name: "dns1123SubdomainPrefix",
        rule: Some(names::dns_subdomain),
        pattern_length: 60,
    },
    NamedFormat {
        name: "dns1035Label",
        rule: Some(names::dns_1035_label),
        pattern_length: 30,
    },
    NamedFormat {
        name: "dns1035LabelPrefix",
        rule: Some(names::dns_1035_label),
        pattern_length: 30,
    },
    NamedFormat {
        name: "qualifiedName",
        rule: Some(names::qualified_name),
        pattern_length: 60,
    },
    NamedFormat {
        name: "labelValue",
        rule: Some(names::label_value),
        pattern_length: 40,
    },
    NamedFormat {
        name: "uri",
        rule: None,
        pattern_length: 1103,
    },
    NamedFormat {
        name: "uuid",
        rule: None,
        pattern_length: 70,
    },
    NamedFormat {
        name: "byte",
        rule: None,
        pattern_length: 84,
    },
    NamedFormat {
        name: "date",
        rule: None,
        pattern_length: 71,
    },
    NamedFormat {
        name: "datetime",
        rule: None,
        pattern_length: 71,
    },
];

pub(super) fn declare(library: &mut Library) {
    library.add(
        "format.named(string) optional<NamedFormat>",
        Cost::Unit,
        |call| Val::optional(named(call.text(0))),
    );
    for NamedFormat { name, .. } in &FORMATS {
        library.add(
            &format!("format.{name}() NamedFormat"),
            Cost::Unit,
            |call| Ok(named(call.name().trim_start_matches("format.")).unwrap_or_default()),
        );
    }
    library.add(
        ".validate(NamedFormat, string) optional<list<string>>",
        Cost::Validate,
        |call| {
            let problem = format_of(&call.args[0]).and_then(|format| format.problem(call.text(1)));
            Val::optional(problem.map(|problem| call.strings([problem])).transpose()?)
        },
    );
}

fn named<'a>(name: &str) -> Option<Val<'a>> {
    FORMATS
        .iter()
        .find(|format| format.name == name)
        .map(|format| Opaque::Format(format).into())
}

fn format_of(value: &Val<'_>) -> Option<&'static NamedFormat> {
    if let Opaque::Format(format) = value.opaque()? {
        Some(format)
    } else {
        None
    }
}

impl NamedFormat {
    fn problem(&self, text: &str) -> Option<String> {
        let Some(rule) = self.rule else {
            return (formats::allows(self.name, text) != Some(true))
                .then(|| format!("must be a valid {}", self.name));
        };
        // A prefix may end in a dash, since a suffix will follow it.
        let stem = text
            .strip_suffix('-')
            .filter(|stem| self.name.ends_with("Prefix") && !stem.is_empty());
        stem.map_or_else(|| rule(text), |stem| rule(&format!("{stem}a")))
            .err()
            .map(str::to_owned)
    }
}
