//! The evaluator. A [`Scope`] walks a checked expression's tree, and charges each step to a
//! [`Budget`].

mod access;
mod loops;

use std::collections::HashMap;

use skeg_object::{Access, User, Value};

use crate::cost::{NEW_LIST, NEW_MAP, NEW_OBJECT};
use crate::error::{EvalResult, fail};
use crate::library::{self, Invocation, MAX_ARGUMENTS, regex};
use crate::syntax::{Call, Expr, Item, Literal, MAX_HEIGHT, Node};
use crate::value::{CheckBuilder, List, MapBuilder, Text, Val};
use crate::{Authorizer, Budget, Env, EvalError, Program, Shape};

/// A policy's variable is evaluated inside the first expression that needs it. This limit on their
/// combined height bounds the stack.
const MAX_STACKED_HEIGHT: usize = 2 * MAX_HEIGHT;

/// The value of one of the inputs of an [`Env`].
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A value without a schema.
    Json(&'a Value),
    /// A value that is read according to its shape.
    Shaped(&'a Value, &'a Shape),
    /// A CEL optional of such a value, as `oldSelf` is with `optionalOldSelf`.
    Optional(Option<&'a Value>, &'a Shape),
    /// An authorizer for a user. Given an access, it is a check on that access's resource.
    Authorizer(&'a User, Option<&'a Access<'a>>),
    /// The variables that the environment defines.
    Variables,
    /// No value. Using the input is an error.
    Missing,
}

/// Runs the programs of one environment on the same inputs. Each variable is evaluated at most
/// once.
pub struct Scope<'a> {
    env: &'a Env,
    inputs: Vec<Input<'a>>,
    authorizer: Option<&'a dyn Authorizer>,
    variables: HashMap<&'a str, EvalResult<Val<'a>>>,
    patterns: regex::PatternCache,
    budget: Budget,
    /// The values of comprehensions' variables. The running program's variables start at `base`.
    locals: Vec<Val<'a>>,
    base: usize,
    height: usize,
}

impl<'a> Scope<'a> {
    /// A scope with a value for each of the environment's inputs, in the same order.
    pub fn new(env: &'a Env, inputs: impl Into<Vec<Input<'a>>>) -> Self {
        Self {
            env,
            inputs: inputs.into(),
            authorizer: None,
            variables: HashMap::new(),
            patterns: regex::PatternCache::default(),
            budget: Budget::PER_OBJECT,
            locals: Vec::new(),
            base: 0,
            height: 0,
        }
    }

    /// Sets the authorizer that answers the expressions' `check` calls.
    pub fn with_authorizer(self, authorizer: &'a dyn Authorizer) -> Self {
        Self {
            authorizer: Some(authorizer),
            ..self
        }
    }

    /// Runs a program whose result is a boolean, a string, a list of strings or null.
    pub fn run(&mut self, program: &'a Program, budget: &mut Budget) -> Result<Value, EvalError> {
        std::mem::swap(&mut self.budget, budget);
        let result = self.enter(&program.root);
        std::mem::swap(&mut self.budget, budget);
        match result? {
            Val::Null => Ok(Value::Null),
            Val::Bool(flag) => Ok(flag.into()),
            Val::Str(text) => Ok((*text).into()),
            Val::List(list) => {
                let text = |item: EvalResult<Val<'_>>| match item? {
                    Val::Str(text) => Ok(Value::from(&*text)),
                    other => fail(format!(
                        "the result has an item of the unexpected type {}",
                        other.type_name()
                    )),
                };
                list.iter().map(text).collect()
            }
            other => fail(format!(
                "the result has the unexpected type {}",
                other.type_name()
            )),
        }
    }

    /// Runs the program of a mutation, and returns the object or the list that it builds, as JSON.
    pub fn build(&mut self, program: &'a Program, budget: &mut Budget) -> Result<Value, EvalError> {
        std::mem::swap(&mut self.budget, budget);
        let result = self.enter(&program.root);
        std::mem::swap(&mut self.budget, budget);
        result?.to_patch(budget)
    }

    /// Evaluates an expression that has no inputs, to find out whether it fails.
    pub(crate) fn try_constant(&mut self, expr: &'a Expr) -> EvalResult<()> {
        self.enter(expr)?;
        Ok(())
    }

    fn enter(&mut self, root: &'a Expr) -> EvalResult<Val<'a>> {
        if self.height + root.height > MAX_STACKED_HEIGHT {
            return fail("variables refer to each other too deeply");
        }
        let interrupted = self.budget.begin();
        let base = self.base;
        self.base = self.locals.len();
        self.height += root.height;
        let result = self.eval(root);
        self.base = base;
        self.height -= root.height;
        self.budget.resume(&interrupted);
        result
    }

    fn eval(&mut self, expr: &'a Expr) -> EvalResult<Val<'a>> {
        self.budget.work(1)?;
        let value = match &expr.node {
            Node::Literal(literal) => Ok(value_of(literal)),
            Node::Name(_) => fail("a name was not resolved"),
            Node::Input(index) => self.input(*index),
            Node::Local(index) => self
                .budget
                .charge(1)
                .map(|()| self.locals[self.base + index].clone()),
            Node::Select {
                operand,
                field,
                mode,
            } => self.select(operand, field, *mode),
            Node::Index { parts, optional } => self.index(parts, *optional),
            Node::Call(call) => self.call(call),
            Node::Logic { decisive, terms } => self.logic(*decisive, terms),
            Node::Conditional(parts) => self
                .condition(&parts[0])
                .and_then(|holds| self.eval(&parts[if holds { 1 } else { 2 }])),
            Node::List {
                constant: Some(constant),
                ..
            } => Val::from_json(constant),
            Node::List { items, .. } => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Object { type_name, fields } => self.object(type_name, fields),
            Node::Comprehension(comprehension) => self.fold(comprehension),
        }?;
        self.budget.read(value.decoded_size()).map(|()| value)
    }

    fn input(&mut self, index: usize) -> EvalResult<Val<'a>> {
        self.budget.charge(1)?;
        match self.inputs.get(index).copied().unwrap_or(Input::Missing) {
            Input::Json(value) => Val::from_json(value),
            Input::Shaped(value, shape) => Val::from_tree(value, shape),
            Input::Optional(value, shape) => Val::optional(
                value
                    .map(|value| Val::from_tree(value, shape))
                    .transpose()?,
            ),
            Input::Authorizer(user, access) => Ok(CheckBuilder::start(user, access)),
            Input::Variables => Ok(Val::Variables),
            Input::Missing => fail(format!(
                "'{}' has no value here",
                self.env.inputs.get(index).map_or("", |input| input.0)
            )),
        }
    }

    fn condition(&mut self, expr: &'a Expr) -> EvalResult<bool> {
        match self.eval(expr)? {
            Val::Bool(flag) => Ok(flag),
            other => fail(format!(
                "no such overload: a condition must be a bool, not {}",
                other.type_name()
            )),
        }
    }

    fn logic(&mut self, decisive: bool, terms: &'a [Expr]) -> EvalResult<Val<'a>> {
        decide(decisive, terms.iter().map(|term| self.condition(term)))
    }

    fn item(&mut self, item: &'a Item) -> EvalResult<Option<Val<'a>>> {
        match self.eval(&item.value)? {
            value if !item.optional => Ok(Some(value)),
            Val::Optional(value) => Ok(value.as_deref().cloned()),
            other => fail(format!("expected an optional, found {}", other.type_name())),
        }
    }

    fn list(&mut self, items: &'a [Item]) -> EvalResult<Val<'a>> {
        self.budget.charge(NEW_LIST)?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            if let Some(value) = self.item(item)? {
                values.push(value);
            }
        }
        List::build(values.into_iter().map(Ok), &mut self.budget)
    }

    fn map(&mut self, entries: &'a [(Expr, Item)]) -> EvalResult<Val<'a>> {
        let constant = entries
            .iter()
            .all(|(key, item)| key.literal().is_some() && item.value.literal().is_some());
        self.budget.charge(if constant { 0 } else { NEW_MAP })?;
        self.fill(MapBuilder::default(), entries)
    }

    fn object(&mut self, type_name: &'a str, fields: &'a [(Expr, Item)]) -> EvalResult<Val<'a>> {
        self.budget.charge(NEW_OBJECT)?;
        self.fill(MapBuilder::object(type_name), fields)
    }

    fn fill(
        &mut self,
        mut map: MapBuilder<'a>,
        entries: &'a [(Expr, Item)],
    ) -> EvalResult<Val<'a>> {
        for (key, item) in entries {
            let key = self.eval(key)?;
            if let Some(value) = self.item(item)? {
                map.insert(key, value, &mut self.budget)?;
            }
        }
        Ok(map.finish())
    }

    fn call(&mut self, call: &'a Call) -> EvalResult<Val<'a>> {
        let mut args: [Val<'a>; MAX_ARGUMENTS] = Default::default();
        for (index, arg) in call.args.iter().enumerate() {
            // The second argument of `or` and `orValue` is needed only if the first has no value.
            if let (1, Val::Optional(Some(inner)), "or" | "orValue") =
                (index, &args[0], &*call.name)
            {
                return Ok(if call.name == "or" {
                    args[0].clone()
                } else {
                    (**inner).clone()
                });
            }
            args[index] = self.eval(arg)?;
        }
        self.invoke(call, &args[..call.args.len()])
    }

    fn invoke(&mut self, call: &'a Call, args: &[Val<'a>]) -> EvalResult<Val<'a>> {
        let fitting = call.overloads.iter().find(|overload| {
            args.iter()
                .zip(&overload.params)
                .all(|(arg, ty)| arg.fits(ty))
        });
        let Some(overload) = fitting else {
            let types = args.iter().map(|arg| arg.type_name().to_owned());
            let call = library::describe_call(call, types);
            return fail(format!("no such overload: {call}"));
        };
        // Upstream turns a constant list after `in` into a set, and charges nothing for a lookup in
        // it.
        let is_free = call.name == "in"
            && matches!(
                call.args[1].node,
                Node::List {
                    constant: Some(_),
                    ..
                }
            );
        if !is_free {
            overload
                .cost
                .charge(args, call.overloads.len() > 1, &mut self.budget)?;
        }
        let Self {
            budget,
            patterns,
            authorizer,
            ..
        } = self;
        (overload.run)(&mut Invocation {
            call,
            args,
            budget,
            patterns,
            authorizer: *authorizer,
        })
    }
}

/// Combines the terms of `||` (`decisive` is true) or `&&` (it is false). One term with the
/// decisive value gives the result, even if others fail.
fn decide<'a>(
    decisive: bool,
    terms: impl Iterator<Item = EvalResult<bool>>,
) -> EvalResult<Val<'a>> {
    let mut verdict = Ok(Val::Bool(!decisive));
    for term in terms {
        match term {
            Ok(flag) if flag == decisive => return Ok(flag.into()),
            Ok(_) => {}
            Err(error) if !error.is_cost_limit() => verdict = verdict.and(Err(error)),
            Err(error) => return Err(error),
        }
    }
    verdict
}

fn value_of(literal: &Literal) -> Val<'_> {
    match literal {
        Literal::Null => Val::Null,
        Literal::Bool(flag) => Val::Bool(*flag),
        Literal::Int(number) => Val::Int(*number),
        Literal::Uint(number) => Val::Uint(*number),
        Literal::Double(number) => Val::Double(*number),
        Literal::Str(text) => Val::Str(Text::Borrowed(text)),
        Literal::Bytes(bytes) => Val::Bytes(bytes[..].into()),
        Literal::Type(name) => Val::Type(name),
    }
}
