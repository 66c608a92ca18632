//! One APIService that names a Service.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::Key;
use skeg_egress::Destination;
use skeg_kinds::conditions;
use skeg_object::{Str, Value};
use skeg_registry::{Object, Projection};
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;

use crate::Document;

pub struct Api {
    pub name: Str,
    pub group: Str,
    pub version: Str,
    /// Of the group and of the version. In discovery, the higher comes first.
    pub priorities: (i64, i64),
    pub(crate) service: Key,
    pub(crate) destination: Destination,
    pub(crate) skips_verification: bool,
    /// Why it is not available.
    pub(crate) trouble: Option<String>,
    /// They outlast a change to the object.
    pub(crate) findings: Arc<Mutex<Findings>>,
}

/// What a server last said of itself.
#[derive(Clone, Default)]
pub struct Findings {
    /// As aggregated discovery lists them. `None` if it has never answered.
    pub resources: Option<Arc<Value>>,
    /// Whether it answered the last time.
    pub is_fresh: bool,
    pub openapi_v2: Option<Document>,
    /// The path and query of its document in version 3.
    pub openapi_v3: Option<String>,
    pub(crate) failures: u32,
}

impl Api {
    pub fn findings(&self) -> Findings {
        self.findings.lock().clone()
    }

    /// `/apis/GROUP/VERSION`.
    pub fn root(&self) -> String {
        format!("/apis/{}/{}", self.group, self.version)
    }
}

/// By name.
#[derive(Default)]
pub(crate) struct Apis(pub BTreeMap<Str, Arc<Api>>);

impl Projection for Apis {
    fn put(&mut self, _: usize, tree: Value, _: Object) {
        let spec = APIService::of(&tree).spec();
        let known = self.0.remove(tree.name());
        // Nobody could put things right if another server took over the core group, or APIServices
        // themselves.
        let service = spec
            .service()
            .present()
            .filter(|_| !["", crate::GROUP].contains(&spec.group().get()));
        let Some(service) = service else { return };
        let key = Key::new(service.namespace().get(), service.name().get());
        let port = service.port().get().try_into().unwrap_or_default();
        let trouble = (!conditions::holds(&tree, "Available")).then(|| {
            conditions::find(&tree, "Available")
                .map_or("it has yet to be checked", |found| found["message"].text())
                .into()
        });
        let api = Api {
            name: tree.name().into(),
            group: spec.group().get().into(),
            version: spec.version().get().into(),
            priorities: (
                spec.group_priority_minimum().get(),
                spec.version_priority().get(),
            ),
            destination: Destination::of_service(
                &key.namespace,
                &key.name,
                port,
                &spec.ca_bundle().get(),
            ),
            skips_verification: spec.insecure_skip_tls_verify().get(),
            trouble,
            findings: known
                .filter(|known| known.service == key)
                .map(|known| known.findings.clone())
                .unwrap_or_default(),
            service: key,
        };
        self.0.insert(api.name.clone(), Arc::new(api));
    }

    fn remove(&mut self, _: usize, _: &str, name: &str) {
        self.0.remove(name);
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
