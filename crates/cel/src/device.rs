//! The CEL environment of device selectors in dynamic resource allocation (DRA). Its one input is
//! `device`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use skeg_object::Value;
use skeg_release::Feature;

use crate::{
    Budget, CompileError, Env, EvalError, Form, Input, Origin, Program, Scope, Shape, Type,
};

/// The most attributes and capacities that a device has.
const MAX_ENTRIES: u64 = 32;

static DEVICE: LazyLock<Arc<Shape>> = LazyLock::new(|| device(true));
static ENV: LazyLock<Env> = LazyLock::new(|| env(DEVICE.clone()));

/// The shape of `device`. It has `allowMultipleAllocations` only with consumable capacity.
fn device(has_consumable_capacity: bool) -> Arc<Shape> {
    let map = |value| Shape::new(Form::Map(value), MAX_ENTRIES);
    let by_domain_and_name = |form| map(map(Shape::new(form, 64)));
    let mut fields = BTreeMap::from([
        ("driver".into(), Shape::new(Form::String, 63)),
        ("attributes".into(), by_domain_and_name(Form::Attribute)),
        ("capacity".into(), by_domain_and_name(Form::Quantity)),
    ]);
    if has_consumable_capacity {
        fields.insert("allowMultipleAllocations".into(), Shape::new(Form::Bool, 0));
    }
    Shape::new(Form::Object(fields), 0)
}

fn env(device: Arc<Shape>) -> Env {
    Env {
        is_for_devices: true,
        ..Env::new([("device", Type::Object(device))])
    }
}

/// Compiles a selector, and returns it with the most that it can cost on one device. Its type may
/// be `dyn`, as that of a lone attribute is.
pub fn compile(source: &str, origin: Origin) -> Result<(Program, u64), CompileError> {
    compile_to(source, origin, &[Type::Bool, Type::Dyn])
}

/// As [`compile`], for the expression of a derived attribute. It gives what an attribute can be.
pub fn compile_attribute(source: &str, origin: Origin) -> Result<(Program, u64), CompileError> {
    let version = Type::Opaque("kubernetes.Semver");
    let scalars = [Type::Bool, Type::Int, Type::String, version, Type::Dyn];
    let lists = scalars.clone().map(Type::list);
    compile_to(source, origin, &[scalars, lists].concat())
}

fn compile_to(
    source: &str,
    origin: Origin,
    results: &[Type],
) -> Result<(Program, u64), CompileError> {
    static WITHOUT_SHARING: LazyLock<Env> = LazyLock::new(|| env(device(false)));
    let env = match origin {
        Origin::New(release) if !release.is_enabled(Feature::DRAConsumableCapacity) => {
            &WITHOUT_SHARING
        }
        _ => &ENV,
    };
    let program = env.compile(source, origin, results)?;
    let cost = program.max_cost(&DEVICE);
    Ok((program, cost))
}

/// Whether a selector matches a device. `device` has a `driver`, `allowMultipleAllocations`, and
/// `attributes` and `capacity` by domain and then by name. An attribute is a scalar or a list of
/// them, and a version is written `{"version": TEXT}`.
pub fn selects(selector: &Program, device: &Value) -> Result<bool, EvalError> {
    let mut budget = Budget::PER_MATCH;
    let result = Scope::new(&ENV, [Input::Shaped(device, &DEVICE)]).run(selector, &mut budget)?;
    result
        .as_bool()
        .ok_or_else(|| EvalError::Failed("the result is no boolean".to_owned()))
}
