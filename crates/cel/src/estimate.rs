//! The most that an expression can cost. The figures are upstream's, so that the same rules are
//! refused.

use crate::cost::{Cost, NEW_LIST, NEW_MAP, Operand, Size};
use crate::shape::ANY;
use crate::syntax::{Call, Expr, Fold, Item, Literal, Loop, Mode, Node, is_reserved};
use crate::{Form, Shape, Type};

pub(crate) fn max_cost(root: &Expr, input: &Shape) -> u64 {
    Estimator {
        input,
        locals: Vec::new(),
    }
    .expr(root)
    .cost
}

/// Where in the input a value comes from.
#[derive(Clone, Copy, Default)]
enum Source<'a> {
    /// From no part of it. Upstream takes any step from such a value to lead to the input itself.
    #[default]
    Computed,
    At(&'a Shape),
    Lost,
}

/// What is known of an expression.
#[derive(Clone, Copy, Default)]
struct Facts<'a> {
    cost: u64,
    source: Source<'a>,
    size: Option<Size>,
    /// The sizes of the keys and values in a list or map that the expression builds.
    entries: Option<[Size; 2]>,
}

impl Facts<'_> {
    fn bounds(&self) -> Size {
        self.size.unwrap_or(Size::UNKNOWN)
    }

    fn merged_entries(&self, other: &Self) -> Option<[Size; 2]> {
        self.entries
            .zip(other.entries)
            .map(|(a, b)| [a[0].union(b[0]), a[1].union(b[1])])
    }
}

impl Source<'_> {
    fn size(self) -> Option<Size> {
        if let Self::At(shape) = self {
            Some(Size::up_to(shape.max_size))
        } else {
            None
        }
    }
}

fn sum(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}

fn costing<'a>(costs: impl IntoIterator<Item = u64>) -> Facts<'a> {
    Facts {
        cost: sum(costs),
        ..Facts::default()
    }
}

fn widest(members: &[Facts<'_>]) -> Size {
    members
        .iter()
        .map(Facts::bounds)
        .reduce(Size::union)
        .unwrap_or(Size::up_to(0))
}

struct Estimator<'a> {
    input: &'a Shape,
    locals: Vec<Facts<'a>>,
}

impl<'a> Estimator<'a> {
    fn step(
        &self,
        from: Source<'a>,
        child: impl FnOnce(&'a Shape) -> Option<&'a Shape>,
    ) -> Source<'a> {
        match from {
            Source::Computed => Source::At(self.input),
            Source::At(shape) => child(shape).map_or(Source::Lost, Source::At),
            Source::Lost => Source::Lost,
        }
    }

    fn expr(&mut self, expr: &Expr) -> Facts<'a> {
        let mut facts = match &expr.node {
            Node::Name(_) | Node::Input(_) | Node::Literal(Literal::Type(_)) => Facts {
                source: Source::At(self.input),
                ..costing([1])
            },
            Node::Literal(Literal::Str(text)) => Facts {
                size: Some(Size::exactly(text.chars().count())),
                ..costing([])
            },
            Node::Literal(Literal::Bytes(bytes)) => Facts {
                size: Some(Size::exactly(bytes.len())),
                ..costing([])
            },
            Node::Literal(_) => Facts {
                size: Some(Size::exactly(1)),
                ..costing([])
            },
            Node::Local(index) => self.locals[*index],
            Node::Select {
                operand,
                field,
                mode,
            } => self.select(operand, field, *mode),
            Node::Index { parts, optional } => self.index(parts, *optional),
            Node::Call(call) => self.call(call),
            Node::Logic { terms, .. } => costing(terms.iter().map(|term| self.expr(term).cost)),
            Node::Choice(parts) => self.choice(parts),
            Node::List { items, .. } => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Loop(each) => self.fold(each),
        };
        facts.size = facts
            .size
            .or(facts.source.size())
            .or(expr.ty.is_scalar().then(|| Size::exactly(1)));
        facts
    }

    fn select(&mut self, operand: &Expr, field: &str, mode: Mode) -> Facts<'a> {
        let parent = self.expr(operand);
        match mode {
            Mode::Test => costing([parent.cost]),
            Mode::Optional => costing([parent.cost, 1]),
            Mode::Plain => {
                // Upstream knows the size of `self.__namespace__`, but not that of
                // `self.namespace`.
                let source = self.step(parent.source, |shape| match shape.element() {
                    Some(element) => {
                        Some(element).filter(|element| matches!(element.form, Form::Attribute))
                    }
                    None => shape
                        .field(field)
                        .filter(|_| !is_reserved(field))
                        .map(|f| &**f),
                });
                Facts {
                    source,
                    ..costing([
                        parent.cost,
                        matches!(operand.ty, Type::Map(_) | Type::Object(_)).into(),
                    ])
                }
            }
        }
    }

    fn index(&mut self, [operand, key]: &[Expr; 2], optional: bool) -> Facts<'a> {
        let parent = self.expr(operand);
        let facts = costing([parent.cost, self.expr(key).cost, 1]);
        if optional || matches!(operand.ty, Type::Optional(_)) {
            return facts;
        }
        Facts {
            source: self.step(parent.source, Shape::element),
            size: parent.entries.map(|[_, value]| value),
            ..facts
        }
    }

    fn choice(&mut self, parts: &[Expr; 3]) -> Facts<'a> {
        let [condition, yes, no] = parts.each_ref().map(|part| self.expr(part));
        let size = Some(yes.bounds().union(no.bounds()));
        Facts {
            size,
            entries: yes.merged_entries(&no),
            ..costing([condition.cost, yes.cost.max(no.cost)])
        }
    }

    fn list(&mut self, items: &[Item]) -> Facts<'a> {
        let items: Vec<_> = items.iter().map(|item| self.expr(&item.value)).collect();
        let facts = costing(items.iter().map(|item| item.cost).chain([NEW_LIST]));
        Facts {
            size: Some(Size::exactly(items.len())),
            entries: Some([Size::exactly(1), widest(&items)]),
            ..facts
        }
    }

    fn map(&mut self, entries: &[(Expr, Item)]) -> Facts<'a> {
        let (keys, values): (Vec<_>, Vec<_>) = entries
            .iter()
            .map(|(key, item)| (self.expr(key), self.expr(&item.value)))
            .unzip();
        let facts = costing(
            keys.iter()
                .chain(&values)
                .map(|part| part.cost)
                .chain([NEW_MAP]),
        );
        Facts {
            size: Some(Size::exactly(keys.len())),
            entries: Some([widest(&keys), widest(&values)]),
            ..facts
        }
    }

    fn call(&mut self, call: &Call) -> Facts<'a> {
        let mut args = Vec::new();
        for arg in &call.args {
            args.push(self.expr(arg));
        }
        self.price(call, &args)
    }

    fn price(&self, call: &Call, args: &[Facts<'a>]) -> Facts<'a> {
        if call.name == "dyn" {
            return Facts {
                cost: sum([args[0].cost, 1]),
                source: Source::Computed,
                ..args[0]
            };
        }
        let operands: Vec<_> = call
            .args
            .iter()
            .zip(args)
            .map(|(expr, facts)| operand(expr, facts))
            .collect();
        let estimates: Vec<_> = call
            .overloads
            .iter()
            .map(|overload| overload.cost.estimate(&operands))
            .collect();
        let appends = call
            .overloads
            .iter()
            .any(|overload| overload.cost == Cost::Append);
        Facts {
            size: estimates
                .iter()
                .filter_map(|estimate| estimate.1)
                .reduce(Size::union),
            entries: if appends {
                args[0].merged_entries(&args[1])
            } else {
                None
            },
            ..costing(
                args.iter()
                    .map(|arg| arg.cost)
                    .chain(estimates.iter().map(|estimate| estimate.0).max()),
            )
        }
    }

    fn bind(&mut self, each: &Loop, range: &Facts<'a>) {
        let variable = |source: Source<'a>, side: usize| Facts {
            source,
            size: source.size().or(range.entries.map(|entries| entries[side])),
            ..costing([1])
        };
        let key = variable(
            self.step(range.source, |shape| {
                matches!(shape.form, Form::Map(_)).then_some(&ANY)
            }),
            0,
        );
        let value = variable(self.step(range.source, Shape::element), 1);
        match (&each.range.ty, each.names.len()) {
            (Type::Optional(_), _) => self.locals.push(costing([1])),
            (Type::List(_), 1) => self.locals.push(value),
            (_, 1) => self.locals.push(key),
            _ => self.locals.extend([key, value]),
        }
    }

    fn fold(&mut self, each: &Loop) -> Facts<'a> {
        let range = self.expr(&each.range);
        let outer = self.locals.len();
        self.bind(each, &range);
        let filter = each
            .filter
            .as_ref()
            .map_or(0, |filter| self.expr(filter).cost);
        let body = self.expr(&each.body);
        self.locals.truncate(outer);
        let (once, per_item) = each.fold.overhead();
        let steps = range
            .bounds()
            .max
            .saturating_mul(sum([filter, body.cost, per_item]));
        let facts = costing([range.cost, once, steps]);
        match each.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => facts,
            Fold::OptMap | Fold::OptFlatMap => costing([range.cost, range.cost, once, body.cost]),
            Fold::Collect => Facts {
                size: Some(range.bounds()),
                entries: Some([Size::exactly(1), Size::up_to(body.bounds().max)]),
                ..facts
            },
            Fold::TransformMap | Fold::TransformMapEntry | Fold::SortBy => Facts {
                size: Some(range.bounds()),
                ..facts
            },
        }
    }
}

fn operand<'e>(expr: &'e Expr, facts: &Facts<'_>) -> Operand<'e> {
    let item = if let Source::At(shape) = facts.source {
        shape.element().map(|item| item.max_size)
    } else {
        None
    };
    let count = if let Some(Literal::Int(count)) = expr.literal() {
        Some(count.cast_unsigned())
    } else {
        None
    };
    Operand {
        ty: &expr.ty,
        size: facts.bounds(),
        item: item.unwrap_or(u64::MAX),
        count,
    }
}

impl Fold {
    /// The cost, once and for each item, of the expression that upstream expands the macro into.
    pub(crate) fn overhead(self) -> (u64, u64) {
        match self {
            Self::All => (1, 3),
            Self::Exists => (1, 4),
            Self::ExistsOne => (2, 2),
            Self::Collect | Self::SortBy => (NEW_LIST + 1, NEW_LIST + 2),
            Self::TransformMap => (NEW_MAP + 1, 3),
            Self::TransformMapEntry => (NEW_MAP + 1, 2),
            Self::OptMap => (NEW_LIST + 3, 0),
            Self::OptFlatMap => (NEW_LIST + 2, 0),
        }
    }
}
