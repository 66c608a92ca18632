//! What some resources do that involves other objects. Each part plugs into the registry as a hook
//! or an action.

pub mod certificates;
pub mod definitions;
pub mod deletions;
pub mod devices;
pub mod flow_control;
pub mod nodes;
pub mod pods;
pub mod policies;
pub mod rbac;
pub mod reviews;
pub mod services;
pub mod streams;
pub mod tokens;

type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;
