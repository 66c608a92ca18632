//! The CEL environment of device selectors in dynamic resource allocation (DRA). Its one input is
//! `device`.

use std::sync::{Arc, LazyLock};

use skeg_object::Value;

use crate::{
    Budget, CompileError, Env, EvalError, Form, Input, Origin, Program, Scope, Shape, Type,
};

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
    Shape::new(
        Form::Object(
            fields
                .into_iter()
                .map(|(name, shape)| (name.into(), shape))
                .collect(),
        ),
        0,
    )
});

static ENV: LazyLock<Env> = LazyLock::new(|| Env {
    has_bind: true,
    ..Env::new([("device", Type::Object(DEVICE.clone()))])
});

/// Compiles a selector, and returns it with the most that it can cost on one device. Its type may
/// be `dyn`, as that of a lone attribute is.
pub fn compile(source: &str, origin: Origin) -> Result<(Program, u64), CompileError> {
    let program = ENV.compile(source, origin, &[Type::Bool, Type::Dyn])?;
    let cost = program.max_cost(&DEVICE);
    Ok((program, cost))
}

/// Whether a selector matches a device. `device` has a `driver`, and `attributes` and `capacity` by
/// domain and then by name. An attribute that is a version is written `{"version": TEXT}`.
pub fn selects(selector: &Program, device: &Value) -> Result<bool, EvalError> {
    let mut budget = Budget::PER_MATCH;
    let result = Scope::new(&ENV, [Input::Shaped(device, &DEVICE)]).run(selector, &mut budget)?;
    result
        .as_bool()
        .ok_or_else(|| EvalError::Failed("the result is no boolean".to_owned()))
}
