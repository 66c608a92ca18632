//! The CEL environment of admission policies and of webhooks' match conditions: `object`,
//! `oldObject`, `request`, `params` and the rest.

use std::sync::{Arc, LazyLock};

use skeg_object::{Access, User, Value};

use crate::value::Stage;
use crate::{CompileError, Env, Form, Identity, Input, Origin, Program, Shape, Type};

/// The index of `authorizer` among the inputs. `authorizer.requestResource` is the next.
const AUTHORIZER: usize = 5;

/// What an expression is for, which decides the type of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A validation or a match condition, which gives a boolean.
    Condition,
    /// A `messageExpression`, which gives a string. It cannot use the authorizer.
    Message,
    /// The `valueExpression` of an audit annotation, which gives a string or null.
    AuditAnnotation,
    /// A mutation's `applyConfiguration`, which gives an `Object`.
    ApplyConfiguration,
    /// A mutation's `jsonPatch`, which gives a list of `JSONPatch`.
    JsonPatch,
}

/// The values of an admission request that expressions can read. Any that is absent is null.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// `object`.
    pub object: &'a Value,
    /// `oldObject`.
    pub old_object: &'a Value,
    /// `request`: an `AdmissionRequest` without its objects.
    pub request: &'a Value,
    /// `namespaceObject`.
    pub namespace: &'a Value,
    /// `params`.
    pub params: &'a Value,
    /// The user that `authorizer` checks.
    pub user: &'a User,
    /// The resource that `authorizer.requestResource` checks.
    pub access: &'a Access<'a>,
}

impl<'a> Request<'a> {
    /// The inputs for a [`Scope`](crate::Scope), in the order in which [`policy_env`] declares
    /// them.
    pub fn inputs(&self) -> Vec<Input<'a>> {
        vec![
            Input::Json(self.object),
            Input::Json(self.old_object),
            Input::Json(self.request),
            Input::Json(self.namespace),
            Input::Json(self.params),
            Input::Authorizer(self.user, None),
            Input::Authorizer(self.user, Some(self.access)),
            Input::Variables,
        ]
    }
}

/// The environment of match conditions, which has no `variables`. Expressions may refer to `params`
/// only if that argument is true.
pub fn env(params: bool) -> Env {
    static SHAPES: LazyLock<[Arc<Shape>; 2]> = LazyLock::new(|| [request(), namespace()]);
    let inputs = vec![
        ("object", Some(Type::Dyn)),
        ("oldObject", Some(Type::Dyn)),
        ("request", SHAPES[0].ty()),
        ("namespaceObject", SHAPES[1].ty()),
        ("params", params.then_some(Type::Dyn)),
        ("authorizer", Some(Type::Opaque(Stage::User.type_name()))),
        (
            "authorizer.requestResource",
            Some(Type::Opaque(Stage::Resource.type_name())),
        ),
    ];
    Env {
        inputs,
        ..Env::default()
    }
}

/// The environment of a policy's other expressions. It has `variables`, which [`Env::define`] adds
/// to.
pub fn policy_env(params: bool) -> Env {
    let mut env = env(params);
    env.inputs.push(("variables", Some(Type::VARIABLES)));
    env
}

/// The environment in which a policy is checked against one kind: `object` and `params` have the
/// types of their schemas, and not `dyn`.
pub fn typed_policy_env(object: Type, params: Option<Type>) -> Env {
    let mut env = policy_env(false);
    for (name, ty) in &mut env.inputs {
        match *name {
            "object" | "oldObject" => *ty = Some(object.clone()),
            "params" => ty.clone_from(&params),
            _ => {}
        }
    }
    env
}

/// Lets the expressions that are compiled from now on build an `Object` or a `JSONPatch`. A
/// policy's `variables` may not, so they are defined first.
pub fn add_patch_types(env: &mut Env) {
    env.has_patch_types = true;
}

/// Compiles an expression, and checks that it suits its `purpose`.
pub fn compile(
    env: &Env,
    source: &str,
    purpose: Purpose,
    origin: Origin,
) -> Result<Program, CompileError> {
    let results: &[Type] = match purpose {
        Purpose::Condition => &[Type::Bool],
        Purpose::Message => &[Type::String],
        Purpose::AuditAnnotation => &[Type::String, Type::Null],
        Purpose::ApplyConfiguration => &[Type::Constructed(Type::OBJECT.into())],
        Purpose::JsonPatch => &[Type::list(Type::Constructed(Type::JSON_PATCH.into()))],
    };
    let program = env.compile(source, origin, results)?;
    if purpose == Purpose::Message && (program.uses(AUTHORIZER) || program.uses(AUTHORIZER + 1)) {
        let at = source.find("authorizer").unwrap_or(0);
        return crate::error::issue(at, "a message cannot use the authorizer")
            .map_err(|issue| issue.locate(source));
    }
    Ok(program)
}

pub(crate) fn shape(form: Form) -> Arc<Shape> {
    Shape::new(form, 0)
}

pub(crate) fn list(item: Arc<Shape>) -> Arc<Shape> {
    shape(Form::List(item, Identity::Position))
}

/// The shape of an object whose string fields are named in `strings`, separated by spaces, and
/// whose other fields are `others`.
pub(crate) fn object<const N: usize>(strings: &str, others: [(&str, Arc<Shape>); N]) -> Arc<Shape> {
    let strings = strings
        .split_whitespace()
        .map(|name| (name, shape(Form::String)));
    shape(Form::Object(
        strings
            .chain(others)
            .map(|(name, shape)| (name.into(), shape))
            .collect(),
    ))
}

pub(crate) fn user() -> Arc<Shape> {
    let texts = list(shape(Form::String));
    object(
        "username uid",
        [
            ("groups", texts.clone()),
            ("extra", shape(Form::Map(texts))),
        ],
    )
}

fn request() -> Arc<Shape> {
    let kind = object("group version kind", []);
    let resource = object("group version resource", []);
    let others = [
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        ("userInfo", user()),
        ("dryRun", shape(Form::Bool)),
        ("options", shape(Form::Any)),
    ];
    object(
        "subResource requestSubResource name namespace operation",
        others,
    )
}

fn namespace() -> Arc<Shape> {
    let texts = list(shape(Form::String));
    let labels = shape(Form::Map(shape(Form::String)));
    let time = shape(Form::DateTime);
    let number = shape(Form::Int);
    let metadata = [
        ("labels", labels.clone()),
        ("annotations", labels),
        ("finalizers", texts.clone()),
        ("creationTimestamp", time.clone()),
        ("deletionTimestamp", time.clone()),
        ("deletionGracePeriodSeconds", number.clone()),
        ("generation", number),
    ];
    let condition = object("type status reason message", [("lastTransitionTime", time)]);
    let parts = [
        (
            "metadata",
            object("name generateName namespace UID resourceVersion", metadata),
        ),
        ("spec", object("", [("finalizers", texts)])),
        ("status", object("phase", [("conditions", list(condition))])),
    ];
    object("", parts)
}
