//! The ValidatingAdmissionPolicy status controller. It checks the types in each new generation of
//! a policy against the kinds that the policy matches, and writes `status.typeChecking`.

use skeg_client::resources::{CRDS, VALIDATING_ADMISSION_POLICIES as POLICIES};
use skeg_client::{Informer, Key};
use skeg_kinds::admissionregistration::type_checking::{
    SchemaResolver, TypedKind, expression_warnings,
};
use skeg_object::{Value, split_api_version, value};
use skeg_release::Release;
use skeg_runtime::{Action, Controller};
use skeg_schema::api::admissionregistration::v1::ValidatingAdmissionPolicy;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::{Schema, View, builtin};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let policies = context.informer(POLICIES);
    let kinds = ServedKinds {
        release: context.connection.release(),
        crds: context.informer(CRDS),
    };
    let reconcile = async |key: Key| {
        let Some(mut policy) = policies.get(&key).map(|found| found.tree()) else {
            return Ok(Action::await_change());
        };
        let view = ValidatingAdmissionPolicy::of(&policy);
        let generation = view.metadata().generation().get();
        if generation > view.status().observed_generation().get() {
            let warnings = expression_warnings(view.spec(), &kinds);
            let status = policy.entry("status");
            status.set("observedGeneration", generation);
            status.set("typeChecking", value!({"expressionWarnings": warnings}));
            context.client.update_status(POLICIES, policy).await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("validatingadmissionpolicy-status")
        .watch_with(&policies, |change| vec![change.entry().key.clone()])
        .run(reconcile)
        .await;
}

/// The built-in and the custom kinds of the cluster.
struct ServedKinds {
    release: Release,
    crds: Informer,
}

impl ServedKinds {
    /// The built-in kind in `api_version` whose resource is wanted.
    fn built_in(
        &self,
        api_version: &str,
        is_wanted: impl Fn(&builtin::Resource) -> bool,
    ) -> Option<TypedKind> {
        let wanted = split_api_version(api_version);
        let resource = builtin::served(self.release)
            .find(|resource| (resource.group, resource.version) == wanted && is_wanted(resource))?;
        let scheme = builtin::Scheme::of(self.release.minor());
        let schema = scheme.by_kind(api_version, resource.kind)?;
        Some(TypedKind::new(api_version, resource.kind, schema))
    }
}

/// The kind that a CRD serves in `api_version`.
fn custom(definition: &Value, api_version: &str) -> Option<TypedKind> {
    let spec = CustomResourceDefinition::of(definition).spec();
    let (_, name) = split_api_version(api_version);
    let mut versions = spec.versions().iter();
    let version = versions.find(|version| version.name() == name && version.served().get())?;
    let schema = Schema::from_openapi(version.validation_schema().open_api_v3_schema().value()?);
    let kind = spec.names().kind().get();
    Some(TypedKind::new(api_version, kind, &schema))
}

impl SchemaResolver for ServedKinds {
    fn of_resource(&self, api_version: &str, plural: &str) -> Option<TypedKind> {
        let (group, _) = split_api_version(api_version);
        match self.crds.find("", &format!("{plural}.{group}")) {
            Some(definition) => custom(&definition.tree(), api_version),
            None => self.built_in(api_version, |resource| resource.plural == plural),
        }
    }

    fn of_kind(&self, api_version: &str, kind: &str) -> Option<TypedKind> {
        let (group, _) = split_api_version(api_version);
        for entry in self.crds.all() {
            if entry.key.name.split_once('.').map(|(_, rest)| rest) != Some(group) {
                continue;
            }
            let definition = entry.tree();
            if definition["spec"]["names"]["kind"] == kind {
                return custom(&definition, api_version);
            }
        }
        self.built_in(api_version, |resource| resource.kind == kind)
    }
}
