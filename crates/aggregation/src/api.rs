//! The in-memory view of the APIServices that point to a Service, and of what their extension API
//! servers last reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;
use skeg_client::Key;
use skeg_egress::Destination;
use skeg_kinds::conditions;
use skeg_object::{Str, Value};
use skeg_registry::{Object, Projection};
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;

/// One aggregated group version: an APIService whose `spec.service` is set.
pub struct Api {
    /// The APIService's name, which is `VERSION.GROUP`.
    pub name: Str,
    /// The API group.
    pub group: Str,
    /// The API version.
    pub version: Str,
    /// The `groupPriorityMinimum` and the `versionPriority`. Discovery lists higher ones first.
    pub priorities: (i64, i64),
    pub(crate) service: Key,
    pub(crate) destination: Destination,
    pub(crate) skips_verification: bool,
    /// The reason why the APIService is not Available, or `None` if it is.
    pub(crate) trouble: Option<String>,
    /// Whether a check has found it unavailable, as opposed to there having been none yet.
    pub(crate) has_failed_check: bool,
    /// The server's cached documents. They survive updates of the APIService, unless it points to
    /// another Service afterwards.
    pub(crate) discovered: Arc<Mutex<Discovered>>,
}

/// The discovery and OpenAPI information that was last fetched from an extension API server.
#[derive(Clone, Default)]
pub struct Discovered {
    /// The resources, in the form of aggregated discovery. `None` if discovery has never succeeded.
    pub resources: Option<Arc<Value>>,
    /// Whether the latest attempt at discovery succeeded.
    pub is_fresh: bool,
    /// This API's part of the server's OpenAPI v2 document.
    pub openapi_v2: Option<Document>,
    /// The path and query of this API's OpenAPI v3 document.
    pub openapi_v3: Option<String>,
    /// The number of consecutive failed checks, which sets the backoff.
    pub(crate) failures: u32,
}

impl Api {
    /// Returns a copy of the cached discovery and OpenAPI information.
    pub fn findings(&self) -> Discovered {
        self.discovered.lock().clone()
    }

    /// Returns the API's path, `/apis/GROUP/VERSION`.
    pub fn root(&self) -> String {
        format!("/apis/{}/{}", self.group, self.version)
    }
}

/// The aggregated APIs by name, kept up to date from the stored APIServices.
#[derive(Default)]
pub(crate) struct Apis(pub BTreeMap<Str, Arc<Api>>);

impl Projection for Apis {
    fn put(&mut self, _: usize, tree: Value, _: Object) {
        let spec = APIService::of(&tree).spec();
        let known = self.0.remove(tree.name());
        // The core group and `apiregistration.k8s.io` are never delegated. If another server took
        // either over, nobody could repair the cluster.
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
            has_failed_check: trouble.is_some() && conditions::find(&tree, "Available").is_some(),
            trouble,
            discovered: known
                .filter(|known| known.service == key)
                .map(|known| known.discovered.clone())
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

/// The part of a server's OpenAPI v2 document that belongs to one API: its paths, and the
/// definitions that they refer to.
#[derive(Clone)]
pub struct Document {
    /// A hash of the content.
    pub fingerprint: u64,
    pub(crate) json: Bytes,
    /// The server's ETag, which makes the next fetch conditional.
    pub(crate) tag: Option<HeaderValue>,
}
