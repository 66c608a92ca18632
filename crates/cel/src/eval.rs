//! Runs programs.

mod access;
mod loops;

use std::collections::HashMap;

use skeg_object::{Access, User, Value};

use crate::cost::{NEW_LIST, NEW_MAP};
use crate::error::{Outcome, fail};
use crate::library::authorizer::Inquiry;
use crate::library::{self, Invocation, MAX_ARGUMENTS, regex};
use crate::syntax::{Call, Expr, Item, MAX_HEIGHT, Node};
use crate::value::{List, MapBuilder, Val};
use crate::{Authorizer, Budget, Env, EvalError, Program, Shape};

/// Variables run within the expression that first needs them. This bounds the stack that they take
/// together.
const MAX_STACKED_HEIGHT: usize = 2 * MAX_HEIGHT;

/// The value of one of the inputs of an [`Env`].
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Json(&'a Value),
    Shaped(&'a Value, &'a Shape),
    Optional(Option<&'a Value>, &'a Shape),
    /// Asks about a user, and about the resource that the access names, if there is one.
    Authorizer(&'a User, Option<&'a Access<'a>>),
    /// The variables that the environment defines.
    Variables,
    /// Using it is an error.
    Missing,
}

/// Runs the programs of one environment on the same inputs. Each variable is evaluated at most
/// once.
pub struct Scope<'a> {
    env: &'a Env,
    inputs: Vec<Input<'a>>,
    authorizer: Option<&'a dyn Authorizer>,
    variables: HashMap<&'a str, Outcome<Val<'a>>>,
    patterns: regex::Recent,
    budget: Budget,
    /// The values of loops' variables. Those of the running program start at `base`.
    locals: Vec<Val<'a>>,
    base: usize,
    height: usize,
}

impl<'a> Scope<'a> {
    pub fn new(env: &'a Env, inputs: impl Into<Vec<Input<'a>>>) -> Self {
        Self {
            env,
            inputs: inputs.into(),
            authorizer: None,
            variables: HashMap::new(),
            patterns: regex::Recent::default(),
            budget: Budget::PER_OBJECT,
            locals: Vec::new(),
            base: 0,
            height: 0,
        }
    }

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
                let text = |item: Outcome<Val<'_>>| match item? {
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

    /// Finds out whether an expression without inputs fails.
    pub(crate) fn try_constant(&mut self, expr: &'a Expr) -> Outcome<()> {
        self.enter(expr).map(drop)
    }

    fn enter(&mut self, root: &'a Expr) -> Outcome<Val<'a>> {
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

    fn eval(&mut self, expr: &'a Expr) -> Outcome<Val<'a>> {
        self.budget.work(1)?;
        let value = match &expr.node {
            Node::Literal(literal) => Ok(Val::from_literal(literal)),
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
            Node::Choice(parts) => self
                .condition(&parts[0])
                .and_then(|holds| self.eval(&parts[if holds { 1 } else { 2 }])),
            Node::List {
                constant: Some(constant),
                ..
            } => Val::from_json(constant),
            Node::List { items, .. } => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Loop(each) => self.fold(each),
        }?;
        self.budget.read(value.decoded_size()).map(|()| value)
    }

    fn input(&mut self, index: usize) -> Outcome<Val<'a>> {
        self.budget.charge(1)?;
        match self.inputs.get(index).copied().unwrap_or(Input::Missing) {
            Input::Json(value) => Val::from_json(value),
            Input::Shaped(value, shape) => Val::from_tree(value, shape),
            Input::Optional(value, shape) => Val::optional(
                value
                    .map(|value| Val::from_tree(value, shape))
                    .transpose()?,
            ),
            Input::Authorizer(user, access) => Ok(Inquiry::start(user, access)),
            Input::Variables => Ok(Val::Variables),
            Input::Missing => fail(format!(
                "'{}' has no value here",
                self.env.inputs.get(index).map_or("", |input| input.0)
            )),
        }
    }

    fn condition(&mut self, expr: &'a Expr) -> Outcome<bool> {
        match self.eval(expr)? {
            Val::Bool(flag) => Ok(flag),
            other => fail(format!(
                "no such overload: a condition must be a bool, not {}",
                other.type_name()
            )),
        }
    }

    fn logic(&mut self, decisive: bool, terms: &'a [Expr]) -> Outcome<Val<'a>> {
        decide(decisive, terms.iter().map(|term| self.condition(term)))
    }

    fn item(&mut self, item: &'a Item) -> Outcome<Option<Val<'a>>> {
        match self.eval(&item.value)? {
            value if !item.optional => Ok(Some(value)),
            Val::Optional(value) => Ok(value.as_deref().cloned()),
            other => fail(format!("expected an optional, found {}", other.type_name())),
        }
    }

    fn list(&mut self, items: &'a [Item]) -> Outcome<Val<'a>> {
        self.budget.charge(NEW_LIST)?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.extend(self.item(item)?);
        }
        List::build(values.into_iter().map(Ok), &mut self.budget)
    }

    fn map(&mut self, entries: &'a [(Expr, Item)]) -> Outcome<Val<'a>> {
        let constant = entries
            .iter()
            .all(|(key, item)| key.literal().is_some() && item.value.literal().is_some());
        self.budget.charge(if constant { 0 } else { NEW_MAP })?;
        let mut map = MapBuilder::default();
        for (key, item) in entries {
            let key = self.eval(key)?;
            if let Some(value) = self.item(item)? {
                map.insert(key, value, &mut self.budget)?;
            }
        }
        Ok(map.finish())
    }

    fn call(&mut self, call: &'a Call) -> Outcome<Val<'a>> {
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

    fn invoke(&mut self, call: &'a Call, args: &[Val<'a>]) -> Outcome<Val<'a>> {
        let fitting = call.overloads.iter().find(|overload| {
            args.iter()
                .zip(&overload.params)
                .all(|(arg, ty)| arg.fits(ty))
        });
        let Some(overload) = fitting else {
            return fail(library::no_overload(
                call,
                args.iter().map(|arg| arg.type_name().to_owned()),
            ));
        };
        // Upstream turns a constant list after `in` into a set, and charges nothing for looking
        // into that.
        if !(call.name == "in"
            && matches!(
                call.args[1].node,
                Node::List {
                    constant: Some(_),
                    ..
                }
            ))
        {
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

/// One `decisive` term settles the matter, even if others fail.
fn decide<'a>(decisive: bool, terms: impl Iterator<Item = Outcome<bool>>) -> Outcome<Val<'a>> {
    let mut verdict = Ok(Val::Bool(!decisive));
    for term in terms {
        match term {
            Ok(flag) if flag == decisive => return Ok(flag.into()),
            Ok(_) => {}
            Err(error @ EvalError::Failed(_)) => verdict = verdict.and(Err(error)),
            Err(error) => return Err(error),
        }
    }
    verdict
}
