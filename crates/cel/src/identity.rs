//! The expressions in the files that configure authentication and authorization.

use std::sync::{Arc, LazyLock};

use skeg_object::Value;

use crate::admission::{list, object, shape, user};
use crate::{
    Budget, CompileError, Env, EvalError, Form, Input, Origin, Program, Scope, Shape, Type,
};

/// The one variable that an expression has.
#[derive(Clone, Copy)]
pub enum Variable {
    /// The claims of a token.
    Claims,
    /// The `UserInfo` that was made of them.
    User,
    /// The `spec` of a SubjectAccessReview.
    Request,
}

impl Variable {
    fn setting(self) -> &'static (Env, Arc<Shape>) {
        static SETTINGS: LazyLock<[(Env, Arc<Shape>); 3]> = LazyLock::new(|| {
            [
                ("claims", shape(Form::Claims)),
                ("user", user()),
                ("request", review()),
            ]
            .map(|(name, shape)| {
                let is_open = matches!(shape.form, Form::Claims);
                let ty = if is_open {
                    Some(Type::map(Type::String, Type::Dyn))
                } else {
                    shape.ty()
                };
                (
                    Env {
                        inputs: vec![(name, ty)],
                        ..Env::default()
                    },
                    shape,
                )
            })
        });
        &SETTINGS[self as usize]
    }
}

pub struct Expression {
    pub source: String,
    variable: Variable,
    program: Program,
}

impl Expression {
    /// One that must give a boolean.
    pub fn condition(variable: Variable, source: &str) -> Result<Self, CompileError> {
        Self::compile(variable, source, &[Type::Bool])
    }

    /// One that picks from the claims, whose types are not known before it runs.
    pub fn mapping(source: &str) -> Result<Self, CompileError> {
        Self::compile(Variable::Claims, source, &[])
    }

    fn compile(variable: Variable, source: &str, results: &[Type]) -> Result<Self, CompileError> {
        let program = variable
            .setting()
            .0
            .compile(source, Origin::Stored, results)?;
        Ok(Self {
            source: source.to_owned(),
            variable,
            program,
        })
    }

    pub fn run(&self, input: &Value) -> Result<Value, EvalError> {
        let (env, shape) = self.variable.setting();
        Scope::new(env, [Input::Shaped(input, shape)])
            .run(&self.program, &mut Budget::PER_MATCH.clone())
    }
}

fn review() -> Arc<Shape> {
    let texts = list(shape(Form::String));
    let selector = object(
        "rawSelector",
        [(
            "requirements",
            list(object("key operator", [("values", texts.clone())])),
        )],
    );
    let selectors = [
        ("fieldSelector", selector.clone()),
        ("labelSelector", selector),
    ];
    let parts = [
        (
            "resourceAttributes",
            object(
                "namespace verb group version resource subresource name",
                selectors,
            ),
        ),
        ("nonResourceAttributes", object("path verb", [])),
        ("groups", texts.clone()),
        ("extra", shape(Form::Map(texts))),
    ];
    object("user uid", parts)
}
