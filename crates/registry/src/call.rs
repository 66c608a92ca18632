//! One authorized request to one resource. This file has what all verbs share; the verbs
//! themselves are in `write.rs`, `delete.rs`, `list.rs`, `watch.rs` and `connect.rs`.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use skeg_audit::Level;
use skeg_object::{Access, Status, User, Value, Warning};
use skeg_release::Release;
use skeg_schema::Schema;
use skeg_schema::builtin::Scheme;
use skeg_store::{CommitError, Unavailable};

use crate::reinvocation::Reinvocation;
use crate::trace::{self, Phase};
use crate::{
    Action, Attempt, Hook, Object, Record, Registry, Resource, Result, StoreWrite, Subresource,
};

/// Keeps the `Warning` headers of one response to a size that clients and proxies accept.
const MAX_WARNINGS: usize = 100;

/// An authorized request whose resource has been found.
pub struct Call<'a> {
    registry: &'a Registry,
    user: &'a User,
    access: Access<'a>,
    resource: Arc<Resource>,
    pub(crate) runs_admission: bool,
    /// Whether a client asked for this call. The server also makes calls of its own on the way.
    pub(crate) is_requested: bool,
    warnings: Mutex<Vec<Warning>>,
    pub(crate) reinvocation: Mutex<Reinvocation>,
}

/// The answer to a request about one object.
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
    /// The body of the response.
    pub object: Object,
    /// The schema of `object` if it is not of the resource's own kind.
    pub schema: Option<&'static Schema>,
}

impl Reply {
    /// A reply with an object of the resource's own kind.
    pub(crate) fn stored(code: u16, object: Object) -> Self {
        Self {
            code,
            object,
            schema: None,
        }
    }

    /// A reply with an object of a built-in kind that is never stored, such as a `Scale`.
    pub(crate) fn transient(scheme: &'static Scheme, code: u16, mut tree: Value) -> Result<Self> {
        let schema = scheme
            .by_kind(tree.api_version(), tree.kind())
            .ok_or_else(|| Status::internal("unknown kind"))?;
        schema.conform(&mut tree).map_err(Status::internal)?;
        Ok(Self {
            code,
            object: Object::transient(schema, &tree),
            schema: Some(schema),
        })
    }
}

/// The object as it is in the store now, with its tree converted to the version of the call.
pub(crate) struct Live {
    pub record: Arc<Record>,
    pub tree: Value,
    is_defaulted: bool,
}

impl Live {
    /// The tree if it is known to have today's defaults and canonical form, and otherwise null. A
    /// write need not check again what it shares with that.
    pub(crate) fn defaulted(live: Option<&Self>) -> &Value {
        match live {
            Some(live) if live.is_defaulted => &live.tree,
            _ => &Value::Null,
        }
    }
}

impl<'a> Call<'a> {
    /// Finds the resource that `access` names, or fails with a 404.
    pub(crate) fn new(registry: &'a Registry, user: &'a User, access: Access<'a>) -> Result<Self> {
        let resource = registry
            .catalog()
            .find(access.group, access.version, access.resource)
            .ok_or_else(Status::no_such_resource)?;
        Self::to(resource, registry, user, access)
    }

    /// Starts a call to a known resource. It fails with a 404 if the resource has no such path.
    pub(crate) fn to(
        resource: Arc<Resource>,
        registry: &'a Registry,
        user: &'a User,
        access: Access<'a>,
    ) -> Result<Self> {
        let deprecation = resource.deprecation.clone().map(Warning::from);
        let warnings = Mutex::new(Vec::from_iter(deprecation));
        let call = Self {
            registry,
            user,
            access,
            resource,
            runs_admission: true,
            is_requested: false,
            warnings,
            reinvocation: Mutex::default(),
        };
        // A request for a Namespace object is authorized as being inside that namespace, so the two
        // names must agree. No other cluster-scoped resource has a namespace in its path.
        let is_own_namespace =
            call.resource.is("", "namespaces") && access.namespace == access.name;
        let has_stray_namespace =
            !call.resource.namespaced && !access.namespace.is_empty() && !is_own_namespace;
        let has_unknown_subresource = !access.subresource.is_empty() && call.endpoint().is_none();
        if has_stray_namespace || has_unknown_subresource {
            return Err(Status::no_such_resource());
        }
        Ok(call)
    }

    /// Fails with a 404 or a 405 unless `verb` is served at this call's path.
    pub(crate) fn check_verb(&self, verb: &str) -> Result<()> {
        let lacks_namespace = self.resource.namespaced && self.namespace().is_empty();
        let has_name = !self.name().is_empty();
        let is_list_or_watch = matches!(verb, "list" | "watch");
        if lacks_namespace && has_name && !is_list_or_watch {
            return Err(Status::no_such_resource());
        }
        let verbs = self
            .endpoint()
            .map_or(&self.resource.verbs, |endpoint| &endpoint.verbs);
        let name_fits_verb = match verb {
            // An object is posted to its collection, and a subresource to a named object.
            "create" => self.endpoint().is_some() == has_name,
            "update" | "patch" => has_name,
            _ => true,
        };
        // A proxy also passes on HTTP methods that have no verb, such as OPTIONS.
        let is_served = verbs.iter().any(|served| served == verb)
            || (verb.is_empty() && self.subresource() == "proxy");
        if is_served && name_fits_verb && (is_list_or_watch || !lacks_namespace) {
            return Ok(());
        }
        let refusal = Status::method_not_allowed(
            "the server does not allow this method on the requested resource",
        );
        Err(refusal.caused_by([]))
    }

    /// Marks the call as a client's own request, whose body and outcome are audited.
    pub(crate) fn requested(self) -> Self {
        if self.resource.deprecation.is_some() {
            self.annotate(|| ("k8s.io/deprecated".into(), "true".into()));
        }
        Self {
            is_requested: true,
            ..self
        }
    }

    /// The registry that the call runs in.
    pub fn registry(&self) -> &'a Registry {
        self.registry
    }

    /// Who makes the request.
    pub fn user(&self) -> &'a User {
        self.user
    }

    /// The resource, in the version that the request names.
    pub fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    /// The subresource, such as `status`. Empty for the object itself.
    pub fn subresource(&self) -> &'a str {
        self.access.subresource
    }

    /// The request's namespace. Empty for a cluster-scoped resource, and for all namespaces.
    pub fn namespace(&self) -> &'a str {
        if self.resource.namespaced {
            self.access.namespace
        } else {
            ""
        }
    }

    /// The name in the request's path. Empty for a request to a collection.
    pub fn name(&self) -> &'a str {
        self.access.name
    }

    fn endpoint(&self) -> Option<&Subresource> {
        self.resource
            .subresources
            .iter()
            .find(|endpoint| endpoint.name == self.access.subresource)
    }

    /// The subresource, if it takes objects of a kind of its own, such as `Scale`.
    pub(crate) fn subresource_with_own_kind(&self) -> Option<&Subresource> {
        self.endpoint()
            .filter(|endpoint| endpoint.kind != self.resource.kind)
    }

    /// The `apiVersion` and `kind` of the objects that this call takes.
    pub fn kind(&self) -> (&str, &str) {
        match self.subresource_with_own_kind() {
            Some(endpoint) => (&endpoint.api_version, &endpoint.kind),
            None => (&self.resource.api_version, &self.resource.kind),
        }
    }

    /// The release of Kubernetes that the cluster is.
    pub fn release(&self) -> Release {
        self.resource.release
    }

    /// The built-in types of that release.
    pub fn scheme(&self) -> &'static Scheme {
        Scheme::of(self.release().minor())
    }

    /// The schema of the objects that this call takes.
    pub fn schema(&self) -> Result<&Schema> {
        match self.subresource_with_own_kind() {
            Some(endpoint) => self
                .scheme()
                .by_kind(&endpoint.api_version, &endpoint.kind)
                .ok_or_else(|| self.not_implemented()),
            None => Ok(self.resource.rules()?.schema),
        }
    }

    /// Whether the objects that this call takes are of a custom kind.
    pub fn is_custom(&self) -> bool {
        self.resource.is_custom() && self.subresource_with_own_kind().is_none()
    }

    /// Fails unless the caller may also do `verb` to the same object.
    pub(crate) async fn authorize_as(&self, verb: &str) -> Result<()> {
        let access = Access {
            verb,
            ..self.access
        };
        self.registry.authorize(self.user, &access).await
    }

    /// The attributes that the request was authorized with.
    pub fn access(&self) -> &Access<'a> {
        &self.access
    }

    /// The 501 for a subresource that discovery lists but Skeg does not implement.
    pub(crate) fn not_implemented(&self) -> Status {
        let path = [self.access.resource, self.access.subresource].join("/");
        Status::new(
            501,
            "NotImplemented",
            format_args!("Skeg does not implement {}", path.trim_end_matches('/')),
        )
    }

    /// Adds a `Warning` header to the response, unless it has the same one already.
    pub fn warn(&self, warning: impl Into<Warning>) {
        let warning = warning.into();
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Takes the warnings so far. A failed request carries them too.
    pub fn take_warnings(&self) -> Vec<String> {
        let warnings = self.take_warnings_with_causes().into_iter();
        warnings.map(|warning| warning.text).collect()
    }

    /// As [`Self::take_warnings`], for a caller in the same process.
    pub fn take_warnings_with_causes(&self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings.lock())
    }

    /// Adds a key and a value to the request's audit event, if it has one. The first value of a key
    /// stays.
    pub fn annotate(&self, note: impl FnOnce() -> (String, String)) {
        trace::audit(Level::Metadata, |event| {
            let (key, value) = note();
            event.annotate(key, value);
        });
    }

    pub(crate) fn not_found(&self, name: &str) -> Status {
        Status::not_found(self.resource.group_resource(), name)
    }

    /// The object that the call names, if it exists.
    pub async fn find(&self) -> Result<Option<Value>> {
        Ok(self.live(self.name()).await?.map(|live| live.tree))
    }

    /// The stored record of an object. One that cannot be decoded is a 500, never a missing object.
    pub(crate) fn record(&self, name: &str) -> Result<Option<Arc<Record>>> {
        let collection = self.resource.collection();
        let key = self.resource.key(self.namespace(), name)?;
        let record = collection.get(&key);
        collection.check(&key).map_err(Status::internal)?;
        Ok(record)
    }

    /// Like [`Self::live`], but a missing object is a 404.
    pub(crate) async fn existing(&self, name: &str) -> Result<Live> {
        self.live(name).await?.ok_or_else(|| self.not_found(name))
    }

    /// Reads an object, and converts it to the version of the call.
    pub(crate) async fn live(&self, name: &str) -> Result<Option<Live>> {
        let Some(record) = self.record(name)? else {
            return Ok(None);
        };
        let stored = Object::from(&*record);
        let tree = match self.resource.read(&stored).await {
            // When a CRD is deleted, its cleanup must also remove the objects that are stored in a
            // version that it no longer has. No client can read those.
            Err(error) if !self.runs_admission => {
                self.resource.read_stranded(&stored).ok_or(error)?
            }
            outcome => outcome?,
        };
        let is_defaulted = self.is_defaulted(&record);
        Ok(Some(Live {
            record,
            tree,
            is_defaulted,
        }))
    }

    /// As [`Self::live`], but only for an object that is [defaulted](Live::defaulted). It needs no
    /// conversion.
    pub(crate) fn defaulted_live(&self, name: &str) -> Option<Live> {
        let record = self.record(name).ok()??;
        if !self.is_defaulted(&record) {
            return None;
        }
        let tree = Object::from(&*record).tree().ok()?;
        Some(Live {
            record,
            tree,
            is_defaulted: true,
        })
    }

    /// Whether this server has written the object of a built-in kind in the call's version. One that
    /// was read from the disk or from etcd may have the defaults of another release.
    fn is_defaulted(&self, record: &Record) -> bool {
        !self.resource.is_custom() && record.object.is_settled_for(self.resource.id)
    }

    /// The action that answers a POST to this call's path, if there is one.
    pub(crate) fn action(&self) -> Option<&dyn Action> {
        let wanted = (self.access.resource, self.access.subresource);
        let mut actions = self.registry.plugins.actions.iter();
        let found = actions.find(|(group, path, _)| {
            *group == self.access.group && path.split_once('/').unwrap_or((path, "")) == wanted
        });
        found.map(|(.., action)| &**action)
    }

    /// The resource's hook, if it has one.
    pub(crate) fn hook(&self) -> Option<&dyn Hook> {
        let mut hooks = self.registry.plugins.hooks.iter();
        hooks
            .find(|(group, plural, _)| self.resource.is(group, plural))
            .map(|(.., hook)| &**hook)
    }

    /// `write`, followed by what the resource's hook wants committed with it.
    pub(crate) async fn with_companions(
        &self,
        write: StoreWrite,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        let mut writes = vec![write];
        if let Some(hook) = self.hook() {
            writes.extend(hook.companions(attempt, object).await?);
        }
        Ok(writes)
    }

    /// Records the time that the store took, in the metrics and the request's trace.
    pub(crate) fn used_store(&self, operation: &str, ok: bool, since: Instant) {
        let elapsed = trace::spent(Phase::Store, since);
        self.registry
            .metrics()
            .stored(&self.resource, operation, ok, elapsed);
    }

    /// Commits `writes` atomically. Returns the revision of the first, or `None` if another writer
    /// came first.
    #[expect(
        clippy::disallowed_methods,
        reason = "this is the last step of the pipeline"
    )]
    pub(crate) async fn commit(&self, writes: Vec<StoreWrite>) -> Result<Option<u64>> {
        let since = Instant::now();
        let operation = writes.first().map_or("", StoreWrite::operation);
        let outcome = self.registry.store().commit(writes).await;
        let store_answered = matches!(outcome, Ok(_) | Err(CommitError::Conflict { .. }));
        self.used_store(operation, store_answered, since);
        match outcome {
            Ok(changes) => Ok(changes.first().map(|change| change.revision)),
            Err(CommitError::Conflict { .. }) => Ok(None),
            Err(error) => Err(status_of_failed_commit(error)),
        }
    }
}

/// What a client is told when a commit fails. client-go repeats a request that has `Retry-After`,
/// so only a write that surely did not happen gets that header.
pub(crate) fn status_of_failed_commit(error: CommitError) -> Status {
    match error {
        CommitError::Conflict { .. } => Status::new(409, "Conflict", "another writer came first"),
        CommitError::Rejected { reason, .. } => Status::internal(reason),
        CommitError::Unavailable(Unavailable::Etcd(_)) => Status::unavailable(error).retry_after(1),
        CommitError::Unavailable(_) => Status::unavailable(error),
        CommitError::Uncertain(_) => Status::timeout(error),
    }
}
