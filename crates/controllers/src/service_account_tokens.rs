//! The token controller for legacy service account tokens. It fills in each Secret of the type
//! `kubernetes.io/service-account-token`, and deletes it when its service account is gone.

use std::sync::Arc;

use skeg_authn::service_account::Reference;
use skeg_client::resources::{SECRETS, SERVICE_ACCOUNTS};
use skeg_client::{Change, Entry, Informer, Key, Result, unless_gone};
use skeg_object::{Status, Value};
use skeg_runtime::{Action, Controller};
use skeg_schema::Bytes;
use skeg_schema::api::core::v1::{SecretMut, ServiceAccount, ServiceAccountMut};

use crate::Context;

const QUEUE_NAME: &str = "serviceaccount_tokens_service";
const NAME: &str = "kubernetes.io/service-account.name";
const UID: &str = "kubernetes.io/service-account.uid";

pub(crate) async fn run(context: Context) {
    let secrets = context.informer(SECRETS);
    let accounts = context.informer(SERVICE_ACCOUNTS);
    let tokens_in_namespace_of_removed = |change: &Change| {
        if !change.is_removal() {
            return Vec::new();
        }
        let in_namespace = secrets.in_namespace(&change.entry().key.namespace);
        let tokens = in_namespace.iter().filter(|secret| is_token(secret));
        tokens.map(|token| token.key.clone()).collect()
    };
    let existing_tokens = Controller::new(QUEUE_NAME)
        .watch_if(&secrets, |change| {
            !change.is_removal() && is_token(change.entry())
        })
        .watch_with(&accounts, tokens_in_namespace_of_removed);
    let removed_tokens = Controller::new(QUEUE_NAME).watch_if(&secrets, |change| {
        change.is_removal() && is_token(change.entry())
    });
    tokio::join!(
        existing_tokens.run(|key| reconcile(&context, &secrets, &accounts, key)),
        removed_tokens.run(|key| unlist(&context, &secrets, &accounts, key)),
    );
}

pub(crate) fn is_token(secret: &Entry) -> bool {
    secret.field("type") == "kubernetes.io/service-account-token"
}

/// The service account that a token Secret names. If the Secret also has a UID, that must match.
pub(crate) fn account_of(accounts: &Informer, secret: &Value) -> Option<Arc<Entry>> {
    let account = accounts.find(secret.namespace(), secret.annotation(NAME)?)?;
    let uid = secret.annotation(UID).unwrap_or_default();
    (uid.is_empty() || uid == account.uid).then_some(account)
}

/// Takes a removed token out of the `secrets` of the service accounts that list it.
async fn unlist(
    context: &Context,
    secrets: &Informer,
    accounts: &Informer,
    key: Key,
) -> Result<Action> {
    if secrets.get(&key).is_some() {
        return Ok(Action::await_change());
    }
    for entry in accounts
        .in_namespace(&key.namespace)
        .iter()
        .filter(|account| account.mentions(&key.name))
    {
        let mut account = entry.tree();
        if ServiceAccount::of(&account)
            .secrets()
            .iter()
            .any(|listed| listed.name() == key.name.as_str())
        {
            ServiceAccountMut::of(&mut account)
                .secrets()
                .retain(|listed| listed.name() != key.name.as_str());
            unless_gone(context.client.update(SERVICE_ACCOUNTS, account).await)?;
        }
    }
    Ok(Action::await_change())
}

async fn reconcile(
    context: &Context,
    secrets: &Informer,
    accounts: &Informer,
    key: Key,
) -> Result<Action> {
    // Another Secret may have taken the name since it was enqueued.
    let Some(entry) = secrets
        .get(&key)
        .filter(|entry| is_token(entry) && !entry.is_deleted)
    else {
        return Ok(Action::await_change());
    };
    let found = entry.tree();
    let Some(account) = account_of(accounts, &found) else {
        context.client.delete(SECRETS, &entry).await?;
        return Ok(Action::await_change());
    };

    let mut filled = found.clone();
    let mut secret = SecretMut::of(&mut filled);
    secret.metadata().annotations().insert(UID, &account.uid);
    secret.data().insert(
        "ca.crt",
        Bytes::encode(context.settings.ca_certificate.current().as_bytes()),
    );
    secret
        .data()
        .insert("namespace", Bytes::encode(key.namespace.as_bytes()));
    if secret.view().data().get("token").is_empty() {
        let account = Reference {
            name: account.key.name.to_string(),
            uid: account.uid.to_string(),
        };
        let token = context
            .settings
            .issuer
            .sign_for_secret(&key.namespace, &key.name, account)
            .map_err(Status::internal)?;
        secret
            .data()
            .insert("token", Bytes::encode(token.as_bytes()));
    }
    if filled != found {
        context.client.update(SECRETS, filled).await?;
    }
    Ok(Action::await_change())
}
