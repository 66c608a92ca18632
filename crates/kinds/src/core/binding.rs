//! Bindings, which assign a pod to a node and are not stored.

use skeg_object::{Errors, Value};
use skeg_schema::api::core::v1::Binding;

use crate::check::Check;
use crate::{Strategy, Write};

pub(crate) struct Bindings;

impl Strategy for Bindings {
    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let target = Binding::of(object).target();
        errors.optional_one_of(target.kind(), &["Node"]);
        errors.required(target.name());
    }
}
