//! The token cleaner, which deletes the Secrets of bootstrap tokens that have expired.

use skeg_authn::bootstrap_token;
use skeg_client::resources::SECRETS;
use skeg_client::{Entry, Informer, Key, Result};
use skeg_runtime::{Action, Clock, Controller};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let secrets = context.informer(SECRETS);
    Controller::new("token_cleaner")
        .watch_if(&secrets, |change| {
            change.new.as_deref().is_some_and(is_bootstrap_token)
        })
        .run(|key| reconcile(&context, &secrets, key))
        .await;
}

pub(crate) fn is_bootstrap_token(secret: &Entry) -> bool {
    secret.key.namespace == bootstrap_token::NAMESPACE
        && secret.field("type") == bootstrap_token::TYPE
}

async fn reconcile(context: &Context, secrets: &Informer, key: Key) -> Result<Action> {
    let Some(secret) = secrets
        .get(&key)
        .filter(|secret| is_bootstrap_token(secret))
    else {
        return Ok(Action::await_change());
    };
    let now = Clock::now();
    let Some(expiry) = bootstrap_token::expiry(&secret.tree(), now) else {
        return Ok(Action::await_change());
    };
    if expiry > now {
        return Ok(Action::requeue_at(expiry));
    }
    context.client.delete(SECRETS, &secret).await?;
    Ok(Action::await_change())
}
