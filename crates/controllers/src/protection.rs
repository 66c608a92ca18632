//! What the protection controllers share. Each keeps a finalizer on the objects of one kind, and
//! removes it from a deleted object once that is no longer in use.

use skeg_client::{Entry, Key, Resource, unless_gone};
use skeg_object::Value;
use skeg_runtime::{Action, Controller};

use crate::Context;

/// Runs one protection controller. `controller` must already watch whatever can end a use.
pub(crate) async fn protect(
    context: &Context,
    resource: &Resource,
    finalizer: &str,
    controller: Controller<'_>,
    is_used: impl Fn(&Entry) -> bool,
) {
    let objects = context.informer(resource);
    let reconcile = async |key: Key| {
        let Some(entry) = objects.get(&key) else {
            return Ok(Action::await_change());
        };
        let has_finalizer = entry.has_finalizer(finalizer);
        let needs_finalizer = !entry.is_deleted || (has_finalizer && is_used(&entry));
        if has_finalizer != needs_finalizer {
            let mut finalizers: Vec<_> =
                entry.finalizers.iter().map(|name| name.as_str()).collect();
            finalizers.retain(|name| *name != finalizer);
            if needs_finalizer {
                finalizers.push(finalizer);
            }
            // The roles of these controllers allow an update, but no patch.
            let mut tree = entry.tree();
            tree.entry("metadata")
                .set("finalizers", Value::from_iter(finalizers));
            unless_gone(context.client.update(resource, tree).await)?;
        }
        Ok(Action::await_change())
    };
    controller.watch(&objects).run(reconcile).await;
}
