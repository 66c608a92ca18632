//! The ServiceAccount controller, which keeps a service account named `default` in every namespace.

use skeg_client::resources::{NAMESPACES, SERVICE_ACCOUNTS};
use skeg_client::{Informer, Key};
use skeg_object::value;
use skeg_runtime::{Action, Controller};

use crate::Context;

const NAME: &str = "default";

pub(crate) async fn run(context: Context) {
    let namespaces = context.informer(NAMESPACES);
    let accounts = context.informer(SERVICE_ACCOUNTS);
    let reconcile = async |key: Key| {
        if is_active(&namespaces, &key.name) && accounts.find(&key.name, NAME).is_none() {
            let account = value!({"metadata": {"namespace": (&key.name), "name": NAME}});
            context.client.create(SERVICE_ACCOUNTS, account).await?;
        }
        Ok(Action::await_change())
    };
    one_per_namespace(&context, "serviceaccount", &accounts, NAME)
        .run(reconcile)
        .await;
}

/// Whether a namespace exists and is not terminating.
pub(crate) fn is_active(namespaces: &Informer, name: &str) -> bool {
    namespaces
        .find("", name)
        .is_some_and(|namespace| !namespace.is_deleted)
}

/// A controller that reconciles a namespace when it changes, and when the one of `objects` in it
/// changes that is called `name`.
pub(crate) fn one_per_namespace(
    context: &Context,
    queue_name: &'static str,
    objects: &Informer,
    name: &'static str,
) -> Controller<'static> {
    Controller::new(queue_name)
        .watch(&context.informer(NAMESPACES))
        .watch_with(objects, move |change| {
            let key = &change.entry().key;
            if key.name == name {
                vec![Key::new("", &key.namespace)]
            } else {
                Vec::new()
            }
        })
}
