//! Content negotiation: chooses a response's encoding, and any conversion to a Table or to
//! metadata, from the `Accept` header.

use std::cmp::Reverse;

use skeg_object::Status;

use crate::Result;

/// An encoding of API objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Yaml,
    Protobuf,
}

impl Format {
    pub(crate) const ALL: [Self; 3] = [Self::Json, Self::Yaml, Self::Protobuf];

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// Returns the format with this media type, ignoring case.
    pub(crate) fn named(media_type: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|format| media_type.eq_ignore_ascii_case(format.media_type()))
    }
}

/// The conversion that the `as`, `g` and `v` parameters of a media type ask for. A variant's string
/// is the requested `apiVersion`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    /// The object or list itself, unconverted.
    Unconverted,
    /// A Table.
    Table(&'static str),
    /// A PartialObjectMetadata.
    Metadata(&'static str),
    /// A PartialObjectMetadataList.
    MetadataList(&'static str),
    /// An APIGroupDiscoveryList.
    AggregatedDiscovery,
}

/// A media type with its parameters, such as one entry of an `Accept` header.
pub(crate) struct MediaRange<'a> {
    /// The type and subtype, without parameters.
    pub media_type: &'a str,
    parameters: &'a str,
}

impl<'a> MediaRange<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let (media_type, parameters) = text.split_once(';').unwrap_or((text, ""));
        Self {
            media_type: media_type.trim(),
            parameters,
        }
    }

    pub(crate) fn parameter(&self, key: &str) -> &'a str {
        let mut parameters = self
            .parameters
            .split(';')
            .filter_map(|parameter| parameter.split_once('='));
        parameters
            .find(|(name, _)| name.trim() == key)
            .map_or("", |(_, value)| value.trim())
    }

    /// Returns the format that this clause accepts. A wildcard selects JSON.
    pub(crate) fn format(&self) -> Option<Format> {
        match self.media_type {
            "*/*" | "application/*" => Some(Format::Json),
            named => Format::named(named),
        }
    }

    fn conversion(&self) -> Option<Conversion> {
        let api_version = match (
            self.parameter("g"),
            self.parameter("v"),
            self.parameter("as"),
        ) {
            ("", "", "") => return Some(Conversion::Unconverted),
            ("apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList") => {
                return Some(Conversion::AggregatedDiscovery);
            }
            ("meta.k8s.io", "v1", _) => "meta.k8s.io/v1",
            ("meta.k8s.io", "v1beta1", _) => "meta.k8s.io/v1beta1",
            _ => return None,
        };
        match self.parameter("as") {
            "Table" => Some(Conversion::Table(api_version)),
            "PartialObjectMetadata" => Some(Conversion::Metadata(api_version)),
            "PartialObjectMetadataList" => Some(Conversion::MetadataList(api_version)),
            _ => None,
        }
    }
}

/// Parses an `Accept` header, and sorts its entries by quality, then by how specific they are.
pub(crate) fn clauses(accept: &str) -> Vec<MediaRange<'_>> {
    let accept = if accept.is_empty() { "*/*" } else { accept };
    let mut clauses: Vec<_> = accept.split(',').map(MediaRange::parse).collect();
    clauses.sort_by_cached_key(|clause| {
        let quality: f32 = clause.parameter("q").parse().unwrap_or(1.0);
        let wildcards = clause.media_type.matches('*').count();
        (Reverse((quality * 1000.0) as i32), wildcards)
    });
    clauses
}

/// Returns the client's most preferred format and conversion among those that are `offered`, or a
/// 406 error.
pub(crate) fn negotiate(
    accept: &str,
    offered: impl Fn(Format, Conversion) -> bool,
) -> Result<(Format, Conversion)> {
    for clause in clauses(accept) {
        if let Some(format) = clause.format()
            && let Some(conversion) = clause.conversion()
            && offered(format, conversion)
        {
            return Ok((format, conversion));
        }
    }
    let formats = Format::ALL
        .into_iter()
        .filter(|&format| offered(format, Conversion::Unconverted));
    Err(not_acceptable(format_args!(
        "only the following media types are accepted: {}",
        listed(formats)
    )))
}

pub(crate) fn not_acceptable(message: impl std::fmt::Display) -> Status {
    Status::new(406, "NotAcceptable", message)
}

/// Joins the media types of `formats` for an error message.
pub(crate) fn listed(formats: impl Iterator<Item = Format>) -> String {
    formats
        .map(Format::media_type)
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_offer_wins_by_quality_then_precision_then_order() {
        let table = Conversion::Table("meta.k8s.io/v1");
        let cases = [
            ("", Some((Format::Json, Conversion::Unconverted))),
            (
                "text/html, */*",
                Some((Format::Json, Conversion::Unconverted)),
            ),
            (
                "*/*, application/yaml",
                Some((Format::Yaml, Conversion::Unconverted)),
            ),
            (
                "application/yaml;q=0.5, */*",
                Some((Format::Json, Conversion::Unconverted)),
            ),
            (
                "application/vnd.kubernetes.protobuf, application/yaml",
                Some((Format::Yaml, Conversion::Unconverted)),
            ),
            (
                "application/json; as=Table; v=v1; g=meta.k8s.io, application/json",
                Some((Format::Json, table)),
            ),
            ("application/json;as=Table;v=v9;g=meta.k8s.io", None),
            ("text/html", None),
        ];
        for (accept, expected) in cases {
            assert_eq!(
                negotiate(accept, |format, _| format != Format::Protobuf).ok(),
                expected,
                "{accept}"
            );
        }
    }
}
