//! Validates environment variables, and the downward API selectors that they share with volumes.

use skeg_object::{Errors, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ConfigMapKeySelector, Container, EnvVar, FileKeySelector, ObjectFieldSelector, PodSpec,
    ResourceFieldSelector,
};

use crate::check::Check;

const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub(super) const FILE_FIELDS: &[&str] = &[
    "metadata.annotations",
    "metadata.labels",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
];

const SEVERAL_SOURCES: &str = "may not have more than one field specified at a time";

fn variable_name(name: &str) -> Result<(), &'static str> {
    let valid = name
        .bytes()
        .all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=');
    if valid {
        Ok(())
    } else {
        Err(
            "a valid environment variable name must consist only of printable ASCII characters \
             other than '='",
        )
    }
}

/// Checks the name of a ConfigMap or Secret in `envFrom`. Upstream checks it as a prefix, so it may
/// end in a dash.
fn source_name(name: &str) -> Result<(), &'static str> {
    names::dns_subdomain(
        name.strip_suffix('-')
            .filter(|stem| !stem.is_empty())
            .map_or(name.to_owned(), |stem| format!("{stem}a"))
            .as_str(),
    )
}

pub(super) fn validate(
    container: Container<'_>,
    spec: PodSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    for variable in container.env().iter() {
        validate_variable(variable, release, errors);
        if let Some(file) = variable.value_from().file_key_ref().present() {
            validate_file_key(file, spec, errors);
        }
    }
    for source in container.env_from() {
        errors.optional_format(source.prefix(), variable_name);
        let map = source.config_map_ref();
        let secret = source.secret_ref();
        for reference in [map, secret.cast()]
            .into_iter()
            .filter(|reference| reference.is_set())
        {
            errors.required_format(reference.name(), source_name);
        }
        if map.is_set() == secret.is_set() {
            let why = if map.is_set() {
                SEVERAL_SOURCES
            } else {
                "must specify one of: `configMapRef` or `secretRef`"
            };
            errors.push(container.env_from().path().invalid("", why));
        }
    }
}

fn validate_file_key(file: FileKeySelector<'_>, spec: PodSpec<'_>, errors: &mut Errors) {
    let name = file.volume_name();
    errors.required_format(file.key(), variable_name);
    errors.required_format(name, names::dns_label);
    errors.required_format(file.path(), super::without_backsteps);
    match spec
        .volumes()
        .iter()
        .rfind(|volume| volume.name() == name.get())
    {
        Some(volume) => errors.invalid_if(
            !volume.empty_dir().is_set(),
            name,
            "referenced volume must be of type emptyDir",
        ),
        None => errors.push(name.not_found()),
    }
}

fn validate_variable(variable: EnvVar<'_>, release: Release, errors: &mut Errors) {
    errors.required_format(variable.name(), variable_name);
    let Some(source) = variable.value_from().present() else {
        return;
    };
    validate_field(source.field_ref(), VARIABLE_FIELDS, errors);
    validate_resource(source.resource_field_ref(), errors);
    let keys: [ConfigMapKeySelector<'_>; 2] =
        [source.config_map_key_ref(), source.secret_key_ref().cast()];
    for key in keys.into_iter().filter(|key| key.is_set()) {
        errors.format(key.name(), names::dns_subdomain);
        errors.required_format(key.key(), names::config_key);
    }
    let sources = source.value().map_or(0, |source| source.entries().count());
    let why = match sources {
        0 if release.is_enabled(Feature::EnvFiles) => {
            "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, \
             `secretKeyRef` or `fileKeyRef`"
        }
        0 => {
            "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or \
             `secretKeyRef`"
        }
        _ if variable.value().is_set() => "may not be specified when `value` is not empty",
        1 => return,
        _ => SEVERAL_SOURCES,
    };
    errors.push(source.path().invalid("", why));
}

pub(super) fn validate_field(
    selector: ObjectFieldSelector<'_>,
    supported: &[&str],
    errors: &mut Errors,
) {
    let path = selector.field_path();
    if !selector.is_set() || !errors.required(path) {
        return;
    }
    let subscript = path
        .get()
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"));
    let key = |key: &str| {
        names::qualified_name(key)
            .err()
            .map(|why| selector.path().invalid(key, why))
    };
    let is_known = |path| {
        [
            VARIABLE_FIELDS,
            FILE_FIELDS,
            &["spec.restartPolicy", "spec.schedulerName", "status.phase"],
        ]
        .iter()
        .any(|known| known.contains(&path))
    };
    errors.extend(match subscript {
        _ if selector.api_version() != "v1" => Some(path.invalid(format!(
            "error converting fieldPath: unsupported pod version: {}",
            selector.api_version().get()
        ))),
        Some(("metadata.annotations", annotation)) => key(&annotation.to_lowercase()),
        Some(("metadata.labels", label)) => key(label),
        None if supported.contains(&path.get())
            || (path == "spec.host" && supported.contains(&"spec.nodeName")) =>
        {
            None
        }
        None if is_known(path.get()) || path == "spec.host" => Some(path.not_supported(supported)),
        _ => Some(path.invalid(format!(
            "error converting fieldPath: field label not supported: {}",
            path.get()
        ))),
    });
}

pub(super) fn validate_resource(selector: ResourceFieldSelector<'_>, errors: &mut Errors) {
    let resource = selector.resource();
    let divisor = selector.divisor();
    if !selector.is_set() || !errors.required(resource) {
        return;
    }
    let bytes = [
        "1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei",
    ];
    let divisors: &[&str] = match resource.get().split_once('.') {
        Some(("limits" | "requests", "cpu")) => &["1m", "1"],
        Some(("limits" | "requests", name))
            if matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-") =>
        {
            &bytes
        }
        _ => {
            let names = ["cpu", "ephemeral-storage", "memory"];
            let supported =
                ["limits", "requests"].map(|side| names.map(|name| format!("{side}.{name}")));
            return errors.push(
                resource
                    .path()
                    .not_supported(resource.get(), supported.as_flattened()),
            );
        }
    };
    if !divisor.get().is_zero() && !divisors.contains(&divisor.get().to_string().as_str()) {
        let why = if resource.get().ends_with(".cpu") {
            "only divisor's values 1m and 1 are supported with the cpu resource".to_owned()
        } else {
            format!(
                "only divisor's values {} are supported with this resource",
                divisors.join(", ")
            )
        };
        errors.push(resource.invalid(why).at(divisor.path()));
    }
}
