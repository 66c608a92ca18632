//! The in-process [`Transport`]. Its requests skip HTTP, but are authorized, admitted and audited
//! like any other.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use skeg_audit::{Event, Level, Origin, Stage};
use skeg_object::{Access, Time, Value, json, split_api_version};
use skeg_registry::trace::{self, Trace};
use skeg_registry::{NODE_FIELD, Registry, Reply, WriteOptions, version_order};

use crate::resources::Served;
use crate::{Identity, Informer, Operation, Request, Resource, Result, Transport};

pub(crate) struct Local(pub Arc<Registry>);

impl Local {
    async fn perform(
        &self,
        identity: &Identity,
        access: Access<'_>,
        operation: Operation,
    ) -> Result<Reply> {
        // A controller sends a GET when its informer is not proof enough, so the answer must
        // include what other replicas have written.
        if let Operation::Get = operation {
            self.0.catch_up().await?;
        }
        let call = self.0.call(&identity.user, access).await?;
        let options = WriteOptions {
            field_manager: identity.field_manager.to_owned(),
            ..WriteOptions::default()
        };
        match operation {
            Operation::Get => call.get("").await,
            Operation::Create(object) => call.create(object.into(), &options).await,
            Operation::Update(object) => call.update(object.into(), &options).await,
            Operation::Patch(patch_type, patch) => {
                call.patch(patch_type, patch.into(), &options).await
            }
            Operation::Delete(options) => {
                trace::audit(Level::Request, |event| {
                    event.request = Some(json::to_vec(&options.to_value()))
                });
                call.delete(&options).await
            }
        }
    }
}

/// Runs a request, and writes its audit event.
async fn audited(event: Event, work: impl Future<Output = Result<Reply>>) -> Result<Reply> {
    let record = Arc::new(Trace::default());
    record.arrive(event)?;
    let outcome = record
        .follow(async {
            work.await
                .inspect(trace::replied)
                .inspect_err(trace::failed)
        })
        .await;
    record.write_event(
        Stage::ResponseComplete,
        outcome
            .as_ref()
            .map_or_else(|error| error.code, |reply| reply.code),
    );
    outcome
}

/// The path that the same request would have over the network.
fn path_of(access: &Access<'_>) -> String {
    let Access {
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        ..
    } = *access;
    let root = if group.is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() || resource == "namespaces" {
        ["", ""]
    } else {
        ["namespaces", namespace]
    };
    let segments = [
        root,
        group,
        version,
        scope[0],
        scope[1],
        resource,
        name,
        subresource,
    ];
    segments
        .into_iter()
        .filter(|segment| !segment.is_empty())
        .flat_map(|segment| ["/", segment])
        .collect()
}

#[async_trait]
impl Transport for Local {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        let access = request.access();
        let Request {
            operation,
            reads_answer,
            ..
        } = request;
        let origin = || Origin {
            id: skeg_audit::new_id().into(),
            uri: path_of(&access),
            addresses: Vec::new(),
            user_agent: identity.field_manager.to_owned(),
            received: Time::now(),
        };
        let work = self.perform(identity, access, operation);
        let audit = self.0.audit();
        let event = audit.and_then(|audit| audit.begin(Some(&identity.user), &access, origin));
        let reply = match event {
            Some(event) => Box::pin(audited(event, work)).await?,
            None => work.await?,
        };
        if reads_answer {
            reply.object.tree_without_managed_fields()
        } else {
            Ok(Value::Null)
        }
    }

    async fn flush(&self) {
        if let Err(error) = self.0.store().flush().await {
            tracing::debug!(?error, "cannot wait for the writes in flight");
        }
    }

    fn informer(&self, resource: &Resource) -> Informer {
        let versions = self
            .0
            .catalog()
            .versions(resource.group(), &resource.plural);
        let Some(stored) = versions.first() else {
            return Informer::empty();
        };
        // Asking a custom resource would build its schema, which is large and may never be needed.
        let has_node_name = !stored.is_custom()
            && stored
                .rules()
                .is_ok_and(|rules| rules.strategy.selectable(NODE_FIELD).is_some());
        let supervisor = self.0.store().supervisor();
        Informer::of(stored.collection().clone(), has_node_name, supervisor)
    }

    async fn served(&self) -> Result<Vec<Served>> {
        let mut seen = HashSet::new();
        let mut served = Vec::new();
        for group in self.0.catalog().groups() {
            for resource in group
                .versions
                .into_iter()
                .flat_map(|(_, resources)| resources)
            {
                if seen.insert((resource.group.clone(), resource.plural.clone()))
                    && let Some(preferred) =
                        self.served_as(&resource.group, &resource.plural).await?
                {
                    served.push(preferred);
                }
            }
        }
        Ok(served)
    }

    async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        let catalog = self.0.catalog();
        let mut versions = catalog.versions(group, plural);
        versions.retain(|resource| catalog.find(group, &resource.version, plural).is_some());
        let Some(preferred) = versions
            .iter()
            .min_by_key(|resource| version_order(&resource.version))
        else {
            return Ok(None);
        };
        // Events are served in two groups, and must be listed only in the one that stores them.
        let is_stored_here = split_api_version(&preferred.storage_api_version).0 == group;
        let has_verb = |verb| preferred.verbs.iter().any(|served| served == verb);
        if !is_stored_here || !["list", "watch", "delete"].iter().all(has_verb) {
            return Ok(None);
        }
        Ok(Some(Served {
            resource: Resource {
                api_version: preferred.api_version.clone(),
                kind: preferred.kind.clone(),
                plural: plural.into(),
            },
            namespaced: preferred.namespaced,
            versions: versions
                .iter()
                .map(|resource| resource.version.clone())
                .collect(),
        }))
    }
}
