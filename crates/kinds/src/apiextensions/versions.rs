//! Validates a CRD's `spec.versions`: their names, schemas, subresources, printer columns and
//! selectable fields.

use std::collections::HashSet;

use skeg_object::{Errors, Path, Value, names};
use skeg_release::Release;
use skeg_schema::api::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
    CustomResourceDefinitionVersion as Version, CustomResourceSubresourceScale,
};
use skeg_schema::{List, Text, View};

use crate::check::Check;

const SIMPLE_PATH: &str = "must be a simple json path starting with .";
const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_LENGTH: usize = 256;
const NO_SCHEMA: &str = "may only be set when `version.schema.openAPIV3Schema` is not included";

pub(super) fn validate(
    definition: CustomResourceDefinition<'_>,
    old: Option<CustomResourceDefinition<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    let versions = definition.spec().versions();
    for version in versions {
        errors.format(version.name(), names::dns_1035_label);
        errors.ratcheted("no schema", |errors| {
            errors.required(version.validation_schema().open_api_v3_schema());
        });
        validate_deprecation(version, errors);
    }
    let names = validate_names(versions, errors);
    validate_schemas(versions, old, release, errors);
    validate_subresources(versions, errors);
    validate_columns(versions, errors);
    validate_selectable_fields(versions, errors);
    validate_stored(definition, &names, errors);
}

/// Checks that names are unique and that one version is the storage version. Returns the names.
fn validate_names<'a>(versions: List<'a, Version<'a>>, errors: &mut Errors) -> HashSet<&'a str> {
    if let Some(first) = versions
        .iter()
        .next()
        .map(|version| version.name())
        .filter(|name| !name.get().is_empty())
    {
        errors.relocated(
            first,
            || "spec.version".into(),
            |errors| errors.format(first, names::dns_1035_label),
        );
    }
    let names: HashSet<_> = versions
        .iter()
        .map(|version| version.name().get())
        .collect();
    let mut invalid_if = |broken: bool, why: &str| {
        if broken {
            errors.push(
                versions
                    .path()
                    .invalid(Value::from_iter(names.iter().copied()), why),
            );
        }
    };
    invalid_if(
        names.len() < versions.len(),
        "must contain unique version names",
    );
    invalid_if(
        versions
            .iter()
            .filter(|version| version.storage().get())
            .count()
            != 1,
        "must have exactly one version marked as storage version",
    );
    names
}

fn validate_schemas<'a>(
    versions: List<'a, Version<'a>>,
    old: Option<CustomResourceDefinition<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    let has_status = versions
        .iter()
        .any(|version| version.subresources().status().is_set());
    each_distinct(
        versions,
        "validation",
        |version| version.validation_schema(),
        errors,
        |version, errors| {
            let schema = version.validation_schema().open_api_v3_schema();
            // A schema that is already stored is not checked again. It must stay acceptable, and
            // checking a large one is slow.
            let stored = old.is_some_and(|old| {
                old.spec().versions().iter().any(|old| {
                    old.validation_schema().same(version.validation_schema())
                        && old.subresources().same(version.subresources())
                })
            });
            if let Some(value) = schema.value().filter(|_| !stored) {
                let mut found = skeg_schema::check_structural(
                    value,
                    &schema.path(),
                    crate::metadata::embedded_rule(release),
                );
                let old_versions = old.into_iter().flat_map(|old| old.spec().versions());
                let old_schemas = old_versions
                    .filter_map(|old| old.validation_schema().open_api_v3_schema().value());
                super::rules::validate(value, &schema.path(), old_schemas, release, &mut found);
                if has_status {
                    errors.extend(skeg_schema::check_status_root(value, &schema.path()));
                }
                errors.extend(found);
            }
        },
    );
}

fn validate_subresources<'a>(versions: List<'a, Version<'a>>, errors: &mut Errors) {
    each_distinct(
        versions,
        "subresources",
        |version| version.subresources(),
        errors,
        |version, errors| {
            if let Some(scale) = version.subresources().scale().present() {
                validate_scale(scale, errors);
            }
        },
    );
}

fn validate_columns<'a>(versions: List<'a, Version<'a>>, errors: &mut Errors) {
    each_distinct(
        versions,
        "additionalPrinterColumns",
        |version| version.additional_printer_columns(),
        errors,
        |version, errors| {
            for column in version.additional_printer_columns().iter() {
                validate_column(column, errors);
            }
        },
    );
}

fn validate_selectable_fields<'a>(versions: List<'a, Version<'a>>, errors: &mut Errors) {
    let is_split = is_shared(versions, Version::validation_schema)
        != is_shared(versions, Version::selectable_fields);
    each_distinct(
        versions,
        "selectableFields",
        Version::selectable_fields,
        errors,
        |version, errors| {
            if is_split {
                let fields = version.selectable_fields();
                // Upstream requires the selectable fields to be the same in all versions exactly
                // when the schemas are.
                let why = if is_shared(versions, Version::validation_schema) {
                    NO_SCHEMA
                } else {
                    "may only be set when validations.schema is included"
                };
                errors.malformed_if(!fields.is_empty(), fields, why);
            } else {
                validate_selectable(version, errors);
            }
        },
    );
}

/// Whether `part` is the same in all versions.
fn is_shared<'a, P: View<'a>>(
    versions: List<'a, Version<'a>>,
    part: impl Fn(Version<'a>) -> P,
) -> bool {
    versions
        .iter()
        .skip(1)
        .all(|version| part(version).same(part(versions.at(0))))
}

/// Runs `check` on each version. If `part` is the same in all of them, it runs only once, and the
/// errors move to `spec.<shared_name>`, where upstream reports them.
fn each_distinct<'a, P: View<'a>>(
    versions: List<'a, Version<'a>>,
    shared_name: &str,
    part: impl Fn(Version<'a>) -> P,
    errors: &mut Errors,
    check: impl Fn(Version<'a>, &mut Errors),
) {
    match versions
        .iter()
        .next()
        .filter(|_| is_shared(versions, &part))
    {
        Some(first) => {
            let shared = Path::from("spec").child(shared_name);
            let errors_before = errors.len();
            errors.relocated(
                part(first),
                || shared.clone(),
                |errors| check(first, errors),
            );
            for error in &mut errors[errors_before..] {
                error.detail = error
                    .detail
                    .replace(part(first).path().as_str(), shared.as_str());
            }
        }
        None => {
            for version in versions.iter() {
                check(version, errors);
            }
        }
    }
}

fn validate_deprecation(version: Version<'_>, errors: &mut Errors) {
    let warning = version.deprecation_warning();
    let Some(text) = warning.opt() else { return };
    errors.invalid_if(
        !version.deprecated().get(),
        warning,
        "can only be set for deprecated versions",
    );
    errors.invalid_if(
        text.len() > MAX_WARNING_LENGTH,
        warning,
        "must be <= 256 characters long",
    );
    errors.invalid_if(text.is_empty(), warning, "must not be an empty string");
    errors.invalid_if(
        text.contains(char::is_control),
        warning,
        "must only contain printable UTF-8 characters",
    );
}

fn validate_scale(scale: CustomResourceSubresourceScale<'_>, errors: &mut Errors) {
    let mut check = |path: Text<'_>, required: bool, roots: &[&str]| {
        errors.required_if(required && path.get().is_empty(), path, "");
        let misplaced =
            !path.get().is_empty() && !roots.iter().any(|root| path.get().starts_with(root));
        let why = match roots {
            _ if !path.get().starts_with('.') => SIMPLE_PATH.to_owned(),
            [root] => format!("should be a json path under {}", root.trim_end_matches('.')),
            _ => "should be a json path under either .spec or .status".to_owned(),
        };
        errors.invalid_if(misplaced, path, &why);
        let is_too_deep = path.get().matches('.').count() >= skeg_object::json::MAX_DEPTH;
        errors.invalid_if(is_too_deep, path, "is deeper than any object may be");
    };
    check(scale.spec_replicas_path(), true, &[".spec."]);
    check(scale.status_replicas_path(), true, &[".status."]);
    check(scale.label_selector_path(), false, &[".spec.", ".status."]);
}

fn validate_column(column: CustomResourceColumnDefinition<'_>, errors: &mut Errors) {
    errors.required(column.name());
    let types = "must be one of boolean,date,integer,number,string";
    if errors.required_because(column.r#type(), types) {
        let is_known = matches!(
            column.r#type().get(),
            "boolean" | "date" | "integer" | "number" | "string"
        );
        errors.invalid_if(!is_known, column.r#type(), types);
    }
    errors.optional_format(column.format(), |format| match format {
        "byte" | "date" | "date-time" | "double" | "float" | "int32" | "int64" | "password" => {
            Ok(())
        }
        _ => Err("must be one of byte,date,date-time,double,float,int32,int64,password"),
    });
    errors.relocated(
        column.json_path(),
        || column.path().child("JSONPath"),
        |errors| {
            errors.required_format(column.json_path(), |path| {
                if path.starts_with('.') {
                    Ok(())
                } else {
                    Err(SIMPLE_PATH)
                }
            });
        },
    );
}

fn validate_selectable(version: Version<'_>, errors: &mut Errors) {
    let fields = version.selectable_fields();
    let Some(schema) = version.validation_schema().open_api_v3_schema().value() else {
        return errors.malformed_if(!fields.is_empty(), fields, NO_SCHEMA);
    };
    let mut seen = HashSet::new();
    for path in fields.iter().map(|field| field.json_path()) {
        if !errors.required(path) {
            continue;
        }
        let Some(target) = path.get().strip_prefix('.').and_then(|keys| {
            keys.split('.').try_fold(schema, |schema, key| {
                schema["properties"]
                    .get(key)
                    .or(schema.get("additionalProperties"))
            })
        }) else {
            let why = if path.get().starts_with('.') {
                "does not refer to a valid field".to_owned()
            } else {
                format!(
                    "expected [ or . but got: {}",
                    path.get().split('.').next().unwrap_or_default()
                )
            };
            errors.push(path.invalid(format!("is an invalid path: {why}")));
            continue;
        };
        errors.invalid_if(
            path.get().split('.').nth(1) == Some("metadata"),
            path,
            "must not point to fields in metadata",
        );
        let scalar = matches!(target["type"].text(), "string" | "boolean" | "integer");
        errors.invalid_if(
            !scalar,
            path,
            "must point to a field of type string, boolean or integer. Enum and format make no \
             difference",
        );
        if !seen.insert(path.get()) {
            errors.push(path.duplicate());
        }
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        errors.push(fields.too_many(MAX_SELECTABLE_FIELDS));
    }
}

fn validate_stored(
    definition: CustomResourceDefinition<'_>,
    names: &HashSet<&str>,
    errors: &mut Errors,
) {
    let stored = definition.status().stored_versions();
    // If names repeat, an entry in `storedVersions` accounts for only the first version of its
    // name.
    let mut unclaimed: HashSet<_> = stored.strs().collect();
    errors.invalid_if(
        stored.is_empty(),
        stored,
        "must have at least one stored version",
    );
    for version in definition
        .spec()
        .versions()
        .iter()
        .filter(|_| !stored.is_empty())
    {
        let name = version.name().get();
        if !unclaimed.remove(name) && version.storage().get() {
            errors.push(stored.invalid(format!("must have the storage version {name}")));
        }
    }
    for version in stored
        .iter()
        .filter(|version| !names.contains(version.get()))
    {
        errors.push(version.invalid(format!(
            "missing from spec.versions; {} was previously a storage version, and must remain in \
             spec.versions until its objects are migrated and it is removed from \
             status.storedVersions",
            version.get()
        )));
    }
}
