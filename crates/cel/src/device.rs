//! The environment of device selectors, in dynamic resource allocation.

use std::sync::{Arc, LazyLock};

use crate::{CompileError, Env, Form, Origin, Program, Shape, Type};

/// The most attributes and capacities that a device has.
const MAX_ENTRIES: u64 = 32;

static DEVICE: LazyLock<Arc<Shape>> = LazyLock::new(|| {
    let map = |value| Shape::new(Form::Map(value), MAX_ENTRIES);
    let by_domain_and_name = |form| map(map(Shape::new(form, 64)));
    let fields = [
        ("driver", Shape::new(Form::String, 63)),
        ("attributes", by_domain_and_name(Form::Attribute)),
        ("capacity", by_domain_and_name(Form::Quantity)),
    ];
    Shape::new(Form::Object(fields.into_iter().map(|(name, shape)| (name.into(), shape)).collect()), 0)
});

/// Compiles a selector, and gives the most that it can cost on one device. It may be a lone attribute.
pub fn compile(source: &str, origin: Origin) -> Result<(Program, u64), CompileError> {
    let env = Env { has_bind: true, ..Env::new([("device", Type::Object(DEVICE.clone()))]) };
    let program = env.compile(source, origin, &[Type::Bool, Type::Dyn])?;
    let cost = program.max_cost(&DEVICE);
    Ok((program, cost))
}
