//! The CEL environments of structured authentication and authorization configuration: claim
//! mappings, validation rules and the match conditions of authorization webhooks.

use std::sync::{Arc, LazyLock};

use skeg_object::Value;

use crate::admission::{list, object, shape, user};
use crate::{
    Budget, CompileError, Env, EvalError, Form, Input, Origin, Program, Scope, Shape, Type,
};

/// The one variable that an expression can read.
#[derive(Clone, Copy)]
pub enum Variable {
    /// `claims`: the claims of a token.
    Claims,
    /// `user`: the `UserInfo` that the claims were mapped to.
    User,
    /// `request`: the `spec` of a SubjectAccessReview.
    Request,
}

impl Variable {
    fn environment(self) -> &'static (Env, Arc<Shape>) {
        static ENVIRONMENTS: LazyLock<[(Env, Arc<Shape>); 3]> = LazyLock::new(|| {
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
        &ENVIRONMENTS[self as usize]
    }
}

/// A compiled expression from a configuration file.
pub struct Expression {
    /// The expression as it was written.
    pub source: String,
    variable: Variable,
    program: Program,
}

impl Expression {
    /// Compiles an expression that must give a boolean.
    pub fn condition(variable: Variable, source: &str) -> Result<Self, CompileError> {
        Self::compile(variable, source, &[Type::Bool])
    }

    /// Compiles an expression over `claims`. Its type is not checked, since the claims' types are
    /// not known before it runs.
    pub fn mapping(source: &str) -> Result<Self, CompileError> {
        Self::compile(Variable::Claims, source, &[])
    }

    fn compile(variable: Variable, source: &str, results: &[Type]) -> Result<Self, CompileError> {
        let (env, _) = variable.environment();
        let program = env.compile(source, Origin::Stored, results)?;
        Ok(Self {
            source: source.to_owned(),
            variable,
            program,
        })
    }

    /// Evaluates the expression with `input` as the value of its variable.
    pub fn run(&self, input: &Value) -> Result<Value, EvalError> {
        let (env, shape) = self.variable.environment();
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
