//! The strategy of StorageVersions, in the `internal.apiserver.k8s.io` group. In each, the API
//! servers report how they encode one resource.

use std::collections::HashMap;

use skeg_object::{Errors, Time, Value, names};
use skeg_schema::api::apiserverinternal::v1alpha1::{
    ServerStorageVersion, StorageVersion, StorageVersionStatus,
};
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, metadata};

pub(crate) struct StorageVersions;

impl Strategy for StorageVersions {
    fn traits(&self) -> Traits {
        Traits {
            name: |name| {
                let form = "name must be in the form of <group>.<resource>";
                let (group, resource) = name.rsplit_once('.').ok_or(form)?;
                names::ensure(
                    names::dns_subdomain(group).is_ok(),
                    "the group segment a lowercase RFC 1123 subdomain must consist of lower case \
                     alphanumeric characters, '-' or '.'",
                )?;
                names::ensure(
                    names::dns_1035_label(resource).is_ok(),
                    "the resource segment a DNS-1035 label must consist of lower case alphanumeric \
                     characters or '-'",
                )
            },
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if !write.is_status() {
            return;
        }
        let status = StorageVersion::of(object).status();
        let servers = status.storage_versions();
        errors.unique(servers.iter().map(ServerStorageVersion::api_server_id));
        for server in servers {
            validate_server(server, errors);
        }
        validate_common_version(status, errors);
        validate_conditions(status, errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text(
                "CommonEncodingVersion",
                "The version that all servers write.",
            ),
            Column::text("StorageVersions", "The version that each server writes."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let status = StorageVersion::of(object).status();
        let servers = status.storage_versions();
        let reports = servers.iter().map(|server| {
            format!(
                "{}={}",
                server.api_server_id().get(),
                server.encoding_version().get()
            )
        });
        let reports = table::first_of(reports, 3, servers.len());
        table::row![
            object.name(),
            status.common_encoding_version().opt().unwrap_or("<unset>"),
            if servers.is_empty() {
                "<unset>"
            } else {
                &reports
            },
            table::age(object, now),
        ]
    }
}

fn validate_server(server: ServerStorageVersion<'_>, errors: &mut Errors) {
    errors.format(server.api_server_id(), names::dns_subdomain);
    let encoding = server.encoding_version();
    let decodable = server.decodable_versions();
    let served = server.served_versions();
    for version in [encoding].into_iter().chain(decodable).chain(served) {
        validate_api_version(version, errors);
    }
    if !decodable.contains(encoding.get()) {
        let why = format!(
            "decodableVersions must include encodingVersion {}",
            encoding.get()
        );
        errors.push(decodable.invalid(why));
    }
    for version in served
        .iter()
        .filter(|version| !decodable.contains(version.get()))
    {
        errors.push(version.invalid(format!(
            "individual served version : {} must be included in decodableVersions : [{}]",
            version.get(),
            table::join(decodable.strs().take(32), " "),
        )));
    }
}

fn validate_api_version(field: Text<'_>, errors: &mut Errors) {
    let mut validate_part = |name: &str, text: &str, rule: names::Rule| {
        if let Err(why) = names::ensure(!text.is_empty(), "must be non-empty").and(rule(text)) {
            errors.push(field.invalid(format!("{name} part: {why}")));
        }
    };
    let version = match field.get().split_once('/') {
        Some((group, version)) => {
            validate_part("group", group, names::dns_subdomain);
            version
        }
        None => field.get(),
    };
    validate_part("version", version, names::dns_1035_label);
}

/// Checks that `commonEncodingVersion` is set exactly if all servers agree, and to that version.
fn validate_common_version(status: StorageVersionStatus<'_>, errors: &mut Errors) {
    let servers = status.storage_versions().iter();
    let mut versions = servers.map(|server| server.encoding_version().get());
    let first = versions.next();
    let agreed = first.filter(|first| versions.all(|version| version == *first));
    let field = status.common_encoding_version();
    let why = match (agreed, field.opt()) {
        (agreed, claimed) if agreed == claimed => return,
        (None, _) => "should be nil if servers do not agree on the same encoding version, or if \
                      there is no server reporting the supported versions yet"
            .to_owned(),
        (Some(agreed), None) => format!("the common encoding version is {agreed}"),
        (Some(agreed), Some(_)) => format!("the actual common encoding version is {agreed}"),
    };
    errors.push(field.invalid(why));
}

fn validate_conditions(status: StorageVersionStatus<'_>, errors: &mut Errors) {
    let mut places = HashMap::new();
    for (index, condition) in status.conditions().iter().enumerate() {
        // Upstream leaves `conditions` out of these paths.
        let path = || status.path().index(index);
        errors.relocated(condition, path, |errors| {
            let kind = condition.r#type();
            if let Some(earlier) = places.insert(kind.get(), index) {
                errors.push(kind.invalid(format!(
                    "the type of the condition is not unique, it also appears in \
                     conditions[{earlier}]"
                )));
            }
            errors.format(kind, names::qualified_name);
            errors.format(condition.status(), names::qualified_name);
            errors.required(condition.reason());
            errors.required(condition.message());
        });
    }
}
