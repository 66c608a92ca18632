//! Webhooks and policies from the files in a `staticManifestsDir`.
//!
//! They are in force from the first request, and nobody can remove them through the API. So they
//! also see the requests that change other webhooks and policies. They cannot depend on an object
//! in the cluster: a webhook has a URL, and a policy has no parameters.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use skeg_kinds::{Rules, Write};
use skeg_object::{FieldError, Str, Value};
use skeg_pki::{FileError, InvalidCredential, ManifestFile, Reloading};
use skeg_release::{Feature, Release};
use skeg_schema::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration,
};
use skeg_schema::builtin::Scheme;
use skeg_schema::{Mistyped, View, yaml};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// The end of every name. The API refuses such names, so the two sources cannot collide.
const SUFFIX: &str = ".static.k8s.io";

/// What one plugin has made of its folder. The default is that of a plugin without one.
pub(crate) struct StaticManifests<T>(Option<Arc<Reloading<Vec<T>>>>);

/// Why an object in a file is refused.
#[derive(Debug, thiserror::Error)]
enum ManifestError {
    #[error(transparent)]
    Syntax(#[from] yaml::Error),
    #[error(transparent)]
    Mistyped(#[from] Mistyped),
    #[error("a list must have `items`, which is a list")]
    NoItems,
    #[error("duplicate field {0:?}")]
    DuplicateField(String),
    #[error("unknown field {0:?}")]
    UnknownField(String),
    #[error("unsupported resource type {found}: this folder is for {API_VERSION} {wanted}")]
    WrongKind { found: String, wanted: String },
    #[error("{0:?} must have a name ending with {SUFFIX:?}")]
    Name(Str),
    #[error("duplicate name {0:?}")]
    DuplicateName(Str),
    #[error("{name:?} is invalid: {first}")]
    Invalid { name: Str, first: Box<FieldError> },
    #[error("{name:?}: {field} is not supported for static manifests")]
    DependsOnCluster { name: Str, field: &'static str },
}

impl<T> Default for StaticManifests<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Clone for StaticManifests<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + 'static> StaticManifests<T> {
    /// Reads `folder`, whose objects must be of `kinds`. `build` gets them in the order of their
    /// names, now and whenever the files change.
    pub(crate) fn load(
        folder: Option<&Path>,
        release: Release,
        kinds: &'static [&'static str],
        build: fn(Vec<Value>) -> Vec<T>,
    ) -> Result<Self, FileError> {
        let Some(folder) = folder else {
            return Ok(Self::default());
        };
        if !release.is_enabled(Feature::ManifestBasedAdmissionControlConfig) {
            let why = "a staticManifestsDir needs the feature gate \
                       ManifestBasedAdmissionControlConfig";
            return Err(FileError::new(folder, why));
        }
        let parse = move |files: &[ManifestFile<'_>]| read_all(files, release, kinds).map(build);
        let manifests = Reloading::of_manifests(folder.to_owned(), parse)?;
        Ok(Self(Some(Arc::new(manifests))))
    }

    pub(crate) fn current(&self) -> Vec<T> {
        match &self.0 {
            Some(manifests) => manifests.current().to_vec(),
            None => Vec::new(),
        }
    }
}

fn read_all(
    files: &[ManifestFile<'_>],
    release: Release,
    kinds: &[&str],
) -> Result<Vec<Value>, InvalidCredential> {
    let mut objects = Vec::new();
    let mut names = HashSet::new();
    for file in files {
        let refuse = |why| InvalidCredential::because(format_args!("{:?}: {why}", file.name));
        for object in objects_in(file.text).map_err(refuse)? {
            let object = accept(object, release, kinds).map_err(refuse)?;
            if !names.insert((Str::from(object.kind()), Str::from(object.name()))) {
                return Err(refuse(ManifestError::DuplicateName(object.name().into())));
            }
            objects.push(object);
        }
    }
    for binding in objects.iter().filter(|object| is_binding(object)) {
        let kind = binding.kind().trim_end_matches("Binding");
        let spec = ValidatingAdmissionPolicyBinding::of(binding).spec();
        let policy = spec.policy_name().get();
        if !names.contains(&(kind.into(), policy.into())) {
            return Err(InvalidCredential::because(format_args!(
                "binding {:?} references policy {policy:?} which does not exist in the manifest \
                 directory",
                binding.name()
            )));
        }
    }
    objects.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(objects)
}

/// Whether an object binds a policy, of either kind.
pub(crate) fn is_binding(object: &Value) -> bool {
    object.kind().ends_with("Binding")
}

/// The documents of a file, and the items of those that are lists.
fn objects_in(text: &str) -> Result<Vec<Value>, ManifestError> {
    let mut objects = Vec::new();
    for document in yaml::parse_all(text)? {
        if let Some(field) = document.duplicates.first() {
            return Err(ManifestError::DuplicateField(field.as_str().to_owned()));
        }
        let object = document.value;
        let Some(item_kind) = object.kind().strip_suffix("List") else {
            objects.extend(Some(object).filter(|object| !object.is_null()));
            continue;
        };
        let items = object["items"].as_list().ok_or(ManifestError::NoItems)?;
        for mut item in items.iter().cloned() {
            // The items of a typed list need not repeat their type.
            if item.kind().is_empty() && item.as_map().is_some() {
                item.set("apiVersion", object.api_version());
                item.set("kind", item_kind);
            }
            objects.push(item);
        }
    }
    Ok(objects)
}

/// Gives an object its defaults, and validates it as the API would.
fn accept(mut object: Value, release: Release, kinds: &[&str]) -> Result<Value, ManifestError> {
    let is_wanted = object.api_version() == API_VERSION && kinds.contains(&object.kind());
    let schema = Scheme::of(release.minor()).by_kind(API_VERSION, object.kind());
    let Some(schema) = schema.filter(|_| is_wanted) else {
        return Err(ManifestError::WrongKind {
            found: format!("{} {}", object["apiVersion"], object["kind"]),
            wanted: kinds.join(" and "),
        });
    };
    if let Some(field) = schema.conform(&mut object)?.first() {
        return Err(ManifestError::UnknownField(field.as_str().to_owned()));
    }
    let name = Str::from(object.name());
    let Some(stem) = name.strip_suffix(SUFFIX) else {
        return Err(ManifestError::Name(name));
    };
    let rules = Rules {
        release,
        schema,
        strategy: skeg_kinds::strategy(API_VERSION, object.kind()),
        namespaced: false,
        has_status: false,
    };
    rules.complete(&mut object)?;
    // The kind's own rules would refuse the suffix.
    object.entry("metadata").set("name", stem);
    if let Err(mut errors) = rules.enforce(&mut object, &Write::create(release)) {
        let first = Box::new(errors.remove(0));
        return Err(ManifestError::Invalid { name, first });
    }
    object.entry("metadata").set("name", &name);
    match reference_to_cluster(&object) {
        Some(field) => Err(ManifestError::DependsOnCluster { name, field }),
        None => Ok(object),
    }
}

/// The field by which an object names something in the cluster. The mutating kinds have these
/// fields in the same places.
fn reference_to_cluster(object: &Value) -> Option<&'static str> {
    let mut webhooks = ValidatingWebhookConfiguration::of(object).webhooks().iter();
    let policy = ValidatingAdmissionPolicy::of(object).spec();
    let binding = ValidatingAdmissionPolicyBinding::of(object).spec();
    if webhooks.any(|webhook| webhook.client_config().service().is_set()) {
        Some("clientConfig.service")
    } else if policy.param_kind().is_set() {
        Some("spec.paramKind")
    } else if binding.param_ref().is_set() {
        Some("spec.paramRef")
    } else {
        None
    }
}
