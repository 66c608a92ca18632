//! A sealed copy of another cluster, on which `skeg check` and `skeg rehearse` try changes. It
//! starts with the source's objects, stays in memory, and opens no connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_egress::Seal;
use skeg_kinds::simulation::Unseen;
use skeg_object::{Path, Status, Str, User, Value, json};
use skeg_registry::{Authorizer, Encoded, Registry, StoreWrite, bypass_commit};
use skeg_schema::Mistyped;
use skeg_server::Document;
use skeg_testkit::Observer;

use crate::{Config, StartError, Storage};

/// How many objects one task prepares, so that a large import uses all cores.
const BATCH_SIZE: usize = 256;

/// The settings that make a cluster a copy.
#[derive(Clone)]
pub struct Copied {
    /// Keeps it from opening connections, and records the calls that it would have made.
    pub seal: Seal,
    /// What it does not know of its source, and so must not take for missing.
    pub unseen: Arc<Unseen>,
    /// Bounds the pods that its controllers create.
    pub pod_limit: Arc<crate::PodLimit>,
    /// What it answers at `/version` in place of its own version, since charts depend on that.
    pub version: Option<Value>,
    /// The user who makes the change that is tried on it, unless that is its administrator.
    pub caller: Option<Caller>,
    /// The users of the operators that run against it, if any do.
    pub operators: Option<OperatorAccounts>,
}

/// The users of the operators that run against a copy.
#[derive(Clone)]
pub struct OperatorAccounts {
    /// Each one's bearer token and user.
    pub users: Vec<(String, User)>,
    /// Follows their requests.
    pub observer: Arc<dyn Observer>,
}

/// A user of the source, in a copy.
#[derive(Clone)]
pub struct Caller {
    /// Their name and groups in the source.
    pub user: User,
    /// The bearer token by which the copy knows them.
    pub token: String,
    /// Knows what they may do in the source, beyond what the copied roles grant.
    pub authorizer: Arc<dyn Authorizer>,
}

impl Copied {
    /// The document that is served in place of the copy's own version.
    pub(crate) fn version_document(&self) -> Option<Document> {
        Some(Document {
            path: "/version",
            media_type: "application/json",
            body: json::to_vec(self.version.as_ref()?).into(),
        })
    }
}

/// An object that could not be imported.
pub struct LeftOut {
    /// Its index among the objects that were given.
    pub index: usize,
    /// Its kind.
    pub kind: Str,
    /// Its name.
    pub name: Str,
    /// What is wrong with it.
    pub fault: Fault,
}

/// Why an object could not be imported.
pub struct Fault {
    /// The field at fault.
    pub field: Path,
    /// What is wrong with that field.
    pub why: String,
}

impl From<Status> for Fault {
    fn from(error: Status) -> Self {
        Self {
            field: "kind".into(),
            why: error.message,
        }
    }
}

impl From<Mistyped> for Fault {
    fn from(error: Mistyped) -> Self {
        Self {
            why: error.to_string(),
            field: error.path,
        }
    }
}

/// Refuses the flags with which a copy would open a connection, or write its source's Secrets to
/// disk.
pub(crate) fn check(config: &Config) -> Result<(), StartError> {
    if config.copied.is_none() {
        return Ok(());
    }
    if config.data_dir.join(skeg_store::DATA_FILE).exists() {
        return Err(StartError::flag(
            "--data-dir",
            "it holds a cluster, whose keys and kubeconfig a copy must not take",
        ));
    }
    let identity = &config.identity;
    let flags = [
        ("--etcd-servers", !matches!(config.storage, Storage::Memory)),
        ("--oidc-issuer-url", identity.oidc.is_some()),
        (
            "--authentication-config",
            identity.authentication_file.is_some(),
        ),
        (
            "--authentication-token-webhook-config-file",
            identity.token_webhook.is_some(),
        ),
        (
            "--authorization-webhook-config-file",
            identity.authorization_webhook.is_some(),
        ),
        (
            "--authorization-config",
            identity.authorization_file.is_some(),
        ),
        ("--strict-webhooks", config.companions.strict_webhooks),
        ("--audit-log-path", config.production.audit_log.is_some()),
        (
            "--audit-webhook-config-file",
            config.production.audit_webhook.is_some(),
        ),
    ];
    match flags.into_iter().find(|&(_, is_set)| is_set) {
        Some((flag, _)) => Err(StartError::flag(
            flag,
            "a copy stays in memory, and opens no connection",
        )),
        None => Ok(()),
    }
}

/// Stores objects as they are, with their uids and statuses, without admission or validation. If
/// two have the same name, the later one is kept.
pub(crate) async fn import(
    registry: &Arc<Registry>,
    objects: Vec<Value>,
) -> Result<Vec<LeftOut>, Status> {
    let (definitions, others): (Vec<_>, _) = objects
        .into_iter()
        .enumerate()
        .partition(|(_, object)| object.kind() == "CustomResourceDefinition");
    let mut left_out = Vec::new();
    // CRDs are committed first, so that their objects' kinds are served.
    for objects in [definitions, others] {
        let mut rest = objects.into_iter();
        let mut tasks = Vec::new();
        while rest.len() > 0 {
            let batch = rest.by_ref().take(BATCH_SIZE).collect();
            tasks.push(tokio::spawn(stage_all(registry.clone(), batch)));
        }
        let mut writes = BTreeMap::new();
        for task in tasks {
            let (staged, refused) = task.await.map_err(Status::internal)?;
            writes.extend(staged);
            left_out.extend(refused);
        }
        if !writes.is_empty() {
            bypass_commit(registry.store(), writes.into_values().collect())
                .await
                .map_err(Status::internal)?;
        }
    }
    Ok(left_out)
}

async fn stage_all(
    registry: Arc<Registry>,
    objects: Vec<(usize, Value)>,
) -> (Vec<(String, StoreWrite)>, Vec<LeftOut>) {
    let mut staged = Vec::new();
    let mut left_out = Vec::new();
    for (index, object) in objects {
        let kind = Str::from(object.kind());
        let name = object.name().into();
        match stage(&registry, object).await {
            Ok(write) => staged.push(write),
            Err(mut fault) => {
                // The message would quote the value.
                if kind == "Secret" {
                    fault.why = "it is malformed".to_owned();
                }
                left_out.push(LeftOut {
                    index,
                    kind,
                    name,
                    fault,
                });
            }
        }
    }
    (staged, left_out)
}

/// Returns the key and the write that store one object.
async fn stage(registry: &Registry, mut object: Value) -> Result<(String, StoreWrite), Fault> {
    let unserved = || {
        Status::bad_request(format_args!(
            "no definition serves it as {}",
            object.api_version()
        ))
    };
    let resource = registry
        .catalog()
        .of_kind(object.api_version(), object.kind());
    let resource = resource
        .filter(|resource| !resource.storage_api_version.is_empty())
        .ok_or_else(unserved)?;
    if object.name().is_empty() || resource.namespaced == object.namespace().is_empty() {
        return Err(
            Status::bad_request("its name or its namespace is missing or out of place").into(),
        );
    }
    let mut rules = resource.rules()?;
    rules
        .schema
        .conform(&mut object)
        .and_then(|_| rules.complete(&mut object))?;
    // A custom object stays in its version, since converting it might need a webhook.
    let stored = registry
        .catalog()
        .of_kind(&resource.storage_api_version, &resource.kind)
        .filter(|_| !resource.is_custom());
    if let Some(stored) = stored
        .as_ref()
        .filter(|stored| stored.api_version != resource.api_version)
    {
        object = resource.convert_one(object, &stored.api_version).await?;
        rules = stored.rules()?;
    }
    object.entry("metadata").remove("resourceVersion");
    let key = resource.key(object.namespace(), object.name())?;
    let encoded = Encoded::new(rules.schema, &object);
    let write = StoreWrite::create(resource.collection(), key.clone(), encoded);
    Ok((key, write))
}
