//! Removes the Secrets of bootstrap tokens that have expired.

use skeg_authn::bootstrap_token;
use skeg_client::resources::SECRETS;
use skeg_client::{Informer, Key, Result};
use skeg_runtime::{Action, Clock, Controller};

use crate::Context;

pub(crate) async fn clean(context: Context) {
    let secrets = context.informer(SECRETS);
    let controller = Controller::new("token_cleaner").watch_with(&secrets, |change| {
        let secrets = change
            .new
            .iter()
            .filter(|secret| secret.key.namespace == bootstrap_token::NAMESPACE);
        secrets
            .filter(|secret| secret.field("type") == bootstrap_token::TYPE)
            .map(|token| token.key.clone())
            .collect()
    });
    controller
        .run(|key| reconcile(&context, &secrets, key))
        .await;
}

async fn reconcile(context: &Context, secrets: &Informer, key: Key) -> Result<Action> {
    let Some(secret) = secrets
        .get(&key)
        .filter(|secret| secret.field("type") == bootstrap_token::TYPE)
    else {
        return Ok(Action::await_change());
    };
    let now = Clock::now();
    match bootstrap_token::expiry(&secret.tree(), now) {
        None => Ok(Action::await_change()),
        Some(expiry) if expiry > now => Ok(Action::requeue_at(expiry)),
        Some(_) => context
            .client
            .delete(SECRETS, &secret)
            .await
            .map(|()| Action::await_change()),
    }
}
