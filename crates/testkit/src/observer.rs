//! Lets another part of the process follow what clients ask for, and how they are answered. A
//! rehearsal and the RBAC report learn this way what an operator does.

use skeg_object::{Access, Status, User};
use skeg_registry::{Object, Store};

/// Is told of every request of an authenticated user, once its response starts.
pub trait Observer: Send + Sync {
    /// It runs on the request's task, so it must not block.
    fn answered(&self, answer: &Answer<'_>);
}

/// A request, and how it went.
pub struct Answer<'a> {
    /// The user as whom it was made, after any impersonation.
    pub user: &'a User,
    /// What it asked for.
    pub access: &'a Access<'a>,
    /// Whether it asked only to try a write.
    pub is_dry_run: bool,
    /// Whether it was an update or a patch that succeeded, and left the object as it was.
    pub has_changed_nothing: bool,
    /// The response's status code.
    pub code: u16,
    /// The one object that the response holds, if it does.
    pub object: Option<&'a Object>,
    /// The store of the cluster that answered.
    pub store: &'a Store,
    /// Why it failed, if the response is a Status.
    pub error: Option<&'a Status>,
}
