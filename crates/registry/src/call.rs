//! One authorized request to one resource.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use skeg_audit::Level;
use skeg_object::{Access, Status, User, Value, Warning};
use skeg_schema::{Schema, builtin};
use skeg_store::{CommitError, Unavailable};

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
    pub(crate) admits: bool,
    /// Whether a client asked for it, rather than the server on the way.
    pub(crate) is_requested: bool,
    warnings: Mutex<Vec<Warning>>,
}

/// The answer to a request about one object.
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
    pub object: Object,
    /// The schema of `object` if it is not of the resource's own kind.
    pub schema: Option<&'static Schema>,
}

impl Reply {
    pub(crate) fn stored(code: u16, object: Object) -> Self {
        Self {
            code,
            object,
            schema: None,
        }
    }

    /// An object of a built-in kind that is not stored.
    pub(crate) fn transient(code: u16, mut tree: Value) -> Result<Self> {
        let schema = builtin::by_kind(tree.api_version(), tree.kind())
            .ok_or_else(|| Status::internal("unknown kind"))?;
        schema.conform(&mut tree).map_err(Status::internal)?;
        Ok(Self {
            code,
            object: Object::transient(schema, &tree),
            schema: Some(schema),
        })
    }
}

/// A stored object, and its tree in the version of the call.
pub(crate) struct Live {
    pub record: Arc<Record>,
    pub tree: Value,
}

impl<'a> Call<'a> {
    pub(crate) fn new(registry: &'a Registry, user: &'a User, access: Access<'a>) -> Result<Self> {
        let resource = registry
            .catalog()
            .find(access.group, access.version, access.resource);
        Self::to(
            resource.ok_or_else(Status::no_such_resource)?,
            registry,
            user,
            access,
        )
    }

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
            admits: true,
            is_requested: false,
            warnings,
        };
        // A request for a namespace is authorized as being inside it, and so must not be for any
        // other.
        let is_itself = call.resource.is("", "namespaces") && access.namespace == access.name;
        let misplaced = !call.resource.namespaced && !access.namespace.is_empty() && !is_itself;
        if misplaced || (!access.subresource.is_empty() && call.endpoint().is_none()) {
            return Err(Status::no_such_resource());
        }
        Ok(call)
    }

    pub(crate) fn check_verb(&self, verb: &str) -> Result<()> {
        let unplaced = self.resource.namespaced && self.namespace().is_empty();
        let named = !self.name().is_empty();
        let lists = matches!(verb, "list" | "watch");
        if unplaced && named && !lists {
            return Err(Status::no_such_resource());
        }
        let verbs = self
            .endpoint()
            .map_or(&self.resource.verbs, |endpoint| &endpoint.verbs);
        let fits = match verb {
            "create" => self.endpoint().is_some() == named,
            "update" | "patch" => named,
            _ => true,
        };
        // A proxy also passes on methods that are no verb, such as OPTIONS.
        let is_known = verbs.iter().any(|known| known == verb)
            || (verb.is_empty() && self.subresource() == "proxy");
        if fits && (lists || !unplaced) && is_known {
            return Ok(());
        }
        let refusal = Status::method_not_allowed(
            "the server does not allow this method on the requested resource",
        );
        Err(refusal.caused_by([]))
    }

    pub(crate) fn requested(self) -> Self {
        if self.resource.deprecation.is_some() {
            self.annotate(|| ("k8s.io/deprecated".into(), "true".into()));
        }
        Self {
            is_requested: true,
            ..self
        }
    }

    /// Skips admission. This is for writes that follow from one that was admitted, such as the
    /// delete within an eviction.
    pub fn without_admission(self) -> Self {
        Self {
            admits: false,
            ..self
        }
    }

    pub fn registry(&self) -> &'a Registry {
        self.registry
    }

    pub fn user(&self) -> &'a User {
        self.user
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    /// Empty for the object itself.
    pub fn subresource(&self) -> &'a str {
        self.access.subresource
    }

    /// Empty for a cluster-scoped resource, and for all namespaces.
    pub fn namespace(&self) -> &'a str {
        if self.resource.namespaced {
            self.access.namespace
        } else {
            ""
        }
    }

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
    pub(crate) fn foreign_endpoint(&self) -> Option<&Subresource> {
        self.endpoint()
            .filter(|endpoint| endpoint.kind != self.resource.kind)
    }

    /// The `apiVersion` and `kind` of the objects that this call takes.
    pub fn kind(&self) -> (&str, &str) {
        match self.foreign_endpoint() {
            Some(endpoint) => (&endpoint.api_version, &endpoint.kind),
            None => (&self.resource.api_version, &self.resource.kind),
        }
    }

    /// The schema of the objects that this call takes.
    pub fn schema(&self) -> Result<&Schema> {
        match self.foreign_endpoint() {
            Some(endpoint) => builtin::by_kind(&endpoint.api_version, &endpoint.kind)
                .ok_or_else(|| self.not_built()),
            None => Ok(self.resource.rules()?.schema),
        }
    }

    /// Whether the objects that this call takes are of a custom kind.
    pub fn is_custom(&self) -> bool {
        self.resource.is_custom() && self.foreign_endpoint().is_none()
    }

    /// Fails unless the caller may also do `verb` to the same object.
    pub(crate) async fn authorize_as(&self, verb: &str) -> Result<()> {
        self.registry
            .authorize(
                self.user,
                &Access {
                    verb,
                    ..self.access
                },
            )
            .await
    }

    /// What was authorized.
    pub fn access(&self) -> &Access<'a> {
        &self.access
    }

    pub(crate) fn not_built(&self) -> Status {
        let path = [self.access.resource, self.access.subresource].join("/");
        Status::new(
            501,
            "NotImplemented",
            format_args!("Skeg does not implement {}", path.trim_end_matches('/')),
        )
    }

    /// Adds a remark to the response, once.
    pub fn warn(&self, warning: impl Into<Warning>) {
        let warning = warning.into();
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// The remarks so far. They go with failures too.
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

    pub(crate) fn record(&self, name: &str) -> Result<Option<Arc<Record>>> {
        let collection = self.resource.collection();
        let key = self.resource.key(self.namespace(), name)?;
        let record = collection.get(&key);
        collection
            .check(&key)
            .map(|()| record)
            .map_err(Status::internal)
    }

    pub(crate) async fn live(&self, name: &str) -> Result<Option<Live>> {
        let Some(record) = self.record(name)? else {
            return Ok(None);
        };
        let stored = Object::from(&*record);
        let tree = match self.resource.read(&stored).await {
            // The clean-up of a definition must get rid of the objects that no client can read any
            // more.
            Err(error) if !self.admits => self.resource.read_stranded(&stored).ok_or(error)?,
            outcome => outcome?,
        };
        Ok(Some(Live { record, tree }))
    }

    pub(crate) fn action(&self) -> Option<&dyn Action> {
        let wanted = (self.access.resource, self.access.subresource);
        let mut actions = self.registry.plugins.actions.iter();
        let found = actions.find(|(group, path, _)| {
            *group == self.access.group && path.split_once('/').unwrap_or((path, "")) == wanted
        });
        found.map(|(.., action)| &**action)
    }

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

    pub(crate) fn used_store(&self, operation: &str, ok: bool, since: Instant) {
        self.registry.metrics().stored(
            &self.resource,
            operation,
            ok,
            trace::spent(Phase::Store, since),
        );
    }

    /// The revision of the first write, or `None` if another writer came first.
    pub(crate) async fn commit(&self, writes: Vec<StoreWrite>) -> Result<Option<u64>> {
        let since = Instant::now();
        let operation = writes.first().map_or("", StoreWrite::operation);
        let outcome = self.registry.store().commit(writes).await;
        self.used_store(
            operation,
            matches!(outcome, Ok(_) | Err(CommitError::Conflict { .. })),
            since,
        );
        match outcome {
            Ok(changes) => Ok(changes.first().map(|change| change.revision)),
            Err(CommitError::Conflict { .. }) => Ok(None),
            Err(error) => Err(refusal(error)),
        }
    }
}

/// Converts a failed commit to a `Status`. Clients retry on `Retry-After` by themselves, so it is
/// set only for a write that is known not to have happened.
pub(crate) fn refusal(error: CommitError) -> Status {
    match error {
        CommitError::Conflict { .. } => Status::new(409, "Conflict", "another writer came first"),
        CommitError::Rejected { reason, .. } => Status::internal(reason),
        CommitError::Unavailable(Unavailable::Etcd(_)) => Status::unavailable(error).retry_after(1),
        CommitError::Unavailable(_) => Status::unavailable(error),
        CommitError::Uncertain(_) => Status::timeout(error),
    }
}
