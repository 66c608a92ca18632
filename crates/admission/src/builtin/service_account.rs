//! The plugin ServiceAccount. Each pod runs as a ServiceAccount that exists, and gets that
//! account's token as a projected volume, and its image pull secrets.

use std::time::Duration;

use async_trait::async_trait;
use skeg_kinds::core::pod::references::{projections, secrets, secrets_in_environment};
use skeg_kinds::core::pod::{MIRROR_ANNOTATION, all_containers};
use skeg_object::{Value, names, value};
use skeg_registry::{Admission, Attempt, Call, Operation};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerMut, Pod, PodMut, PodSpec, ServiceAccount};

use crate::{Result, creates, updates};

const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// How long a pod waits for the ServiceAccount `default`. A controller creates that in a new
/// namespace a moment later.
const DEFAULT_ACCOUNT_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct ServiceAccounts;

#[async_trait]
impl Admission for ServiceAccounts {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") || updates(attempt, "", "pods/ephemeralcontainers")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object.filter(|_| attempt.operation == Operation::Create) else {
            return Ok(());
        };
        if pod.annotation(MIRROR_ANNOTATION).is_some() {
            return check_mirror(attempt, Pod::of(pod).spec());
        }
        PodMut::of(pod)
            .spec()
            .service_account_name()
            .set_if_unset("default");
        PodMut::of(pod)
            .spec()
            .service_account()
            .set_if_unset("default");
        let account = account_of(attempt, Pod::of(pod).spec()).await?;
        let account = ServiceAccount::of(&account);
        let spec = Pod::of(pod).spec();
        let wants_token = spec
            .automount_service_account_token()
            .opt()
            .or(account.automount_service_account_token().opt());
        if spec.image_pull_secrets().is_empty() {
            PodMut::of(pod)
                .spec()
                .image_pull_secrets()
                .copy_from(account.image_pull_secrets());
        }
        if wants_token != Some(false) {
            mount_token(pod);
        }
        check_secrets(attempt, Pod::of(pod).spec(), account)
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let spec = Pod::of(pod).spec();
        if attempt.operation == Operation::Create && pod.annotation(MIRROR_ANNOTATION).is_some() {
            return check_mirror(attempt, spec);
        }
        let account = account_of(attempt, spec).await?;
        check_secrets(attempt, spec, ServiceAccount::of(&account))
    }
}

/// Reads the ServiceAccount that a pod names.
async fn account_of(attempt: &Attempt<'_>, spec: PodSpec<'_>) -> Result<Value> {
    let namespace = attempt.call.namespace();
    let name = spec.service_account_name().get();
    let registry = attempt.call.registry();
    let call = registry.system("v1", "serviceaccounts", namespace, name)?;
    let timeout = if name == "default" {
        DEFAULT_ACCOUNT_TIMEOUT
    } else {
        Duration::ZERO
    };
    match tokio::time::timeout(timeout, wait_for(&call)).await {
        Ok(Some(account)) => Ok(account),
        Ok(None) | Err(_) => Err(attempt.forbidden(format_args!(
            "error looking up service account {namespace}/{name}: \
             serviceaccount {name:?} not found"
        ))),
    }
}

/// Waits until the object of a call exists. Returns `None` if it cannot be read or watched.
async fn wait_for(call: &Call<'_>) -> Option<Value> {
    loop {
        let revision = call.registry().store().revision();
        if let Some(object) = call.find().await.ok()? {
            return Some(object);
        }
        let collection = call.resource().collection();
        let mut watch = collection.watch(revision, Default::default()).ok()?;
        watch.next_batch().await.ok()?;
    }
}

fn check_mirror(attempt: &Attempt<'_>, spec: PodSpec<'_>) -> Result<()> {
    let uses_token = projections(spec).any(|source| source.service_account_token().is_set());
    if !spec.service_account_name().is_empty() || uses_token || secrets(spec).next().is_some() {
        let why = "a mirror pod may not reference service accounts, their tokens, or secrets";
        return Err(attempt.forbidden(why));
    }
    Ok(())
}

/// With the annotation `kubernetes.io/enforce-mountable-secrets`, a ServiceAccount's pods may use
/// only the Secrets that it lists.
fn check_secrets(
    attempt: &Attempt<'_>,
    spec: PodSpec<'_>,
    account: ServiceAccount<'_>,
) -> Result<()> {
    let annotations = account.metadata().annotations();
    let enforces = annotations.text("kubernetes.io/enforce-mountable-secrets");
    if enforces.and_then(skeg_object::formats::parse_bool) != Some(true) {
        return Ok(());
    }
    let Some(secret) = unlisted_secret(attempt.operation, spec, account) else {
        return Ok(());
    };
    let account = account.metadata().name().get();
    let why = format!("service account {account} does not reference the secret {secret:?}");
    Err(attempt.forbidden(why))
}

/// The first Secret that a pod uses and its account does not list. An update can only add ephemeral
/// containers, so only those are looked at then.
fn unlisted_secret<'a>(
    operation: Operation,
    spec: PodSpec<'a>,
    account: ServiceAccount<'_>,
) -> Option<&'a str> {
    let is_unlisted = |name: &&str| {
        !account
            .secrets()
            .iter()
            .any(|listed| listed.name() == *name)
    };
    if operation != Operation::Create {
        let added = spec.ephemeral_containers().iter();
        return added
            .flat_map(|container| secrets_in_environment(container.cast()))
            .find(is_unlisted);
    }
    let mounted = spec
        .volumes()
        .iter()
        .filter_map(|volume| volume.secret().secret_name().opt());
    let in_environment = all_containers(spec).flat_map(secrets_in_environment);
    if let Some(name) = mounted.chain(in_environment).find(is_unlisted) {
        return Some(name);
    }
    let listed = account.image_pull_secrets();
    spec.image_pull_secrets()
        .iter()
        .map(|secret| secret.name().get())
        .find(|name| !listed.iter().any(|listed| listed.name() == *name))
}

/// Mounts the token volume in each container that has nothing at its path, and adds that volume
/// unless the pod has one or no container needs it.
fn mount_token(pod: &mut Value) {
    let volumes = Pod::of(pod).spec().volumes().iter();
    let existing = volumes
        .map(|volume| volume.name().get())
        .find(|name| name.starts_with(TOKEN_VOLUME_PREFIX));
    let is_new = existing.is_none();
    let name = existing.map_or_else(|| names::generate(TOKEN_VOLUME_PREFIX), Into::into);
    let mut pod = PodMut::of(pod);
    let mut is_used = false;
    for container in pod.spec().init_containers().iter() {
        is_used |= mount_token_in(container, &name);
    }
    for container in pod.spec().containers().iter() {
        is_used |= mount_token_in(container, &name);
    }
    if is_new && is_used {
        pod.spec().volumes().push(token_volume(&name));
    }
}

/// Returns whether it added the mount.
fn mount_token_in(mut container: ContainerMut<'_>, volume: &str) -> bool {
    let mut mounts = container.view().volume_mounts().iter();
    if mounts.any(|mount| mount.mount_path() == TOKEN_PATH) {
        return false;
    }
    let mount = value!({"name": volume, "readOnly": true, "mountPath": TOKEN_PATH});
    container.volume_mounts().push(mount);
    true
}

/// The projected volume with the three files that an in-cluster client reads.
fn token_volume(name: &str) -> Value {
    let sources = value!([
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{
            "path": "namespace",
            "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"},
        }]}},
    ]);
    value!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}})
}
