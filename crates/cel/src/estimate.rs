//! Estimates the most that an expression can cost, from the size limits in its input's shape. The
//! figures are upstream's, so that Skeg and upstream reject the same rules.

use crate::cost::{Cost, NEW_LIST, NEW_MAP, Operand, Size};
use crate::shape::ANY;
use crate::syntax::{Call, Comprehension, Expr, Item, Literal, Macro, Node, SelectMode};
use crate::words::is_reserved;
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
enum Provenance<'a> {
    /// It is not part of the input. Upstream treats any field or item of such a value as the input
    /// itself.
    #[default]
    Computed,
    /// It is a part of the input that has this shape.
    At(&'a Shape),
    /// It is a part of the input whose shape is unknown.
    Lost,
}

/// The estimated cost of an expression, and what is known about the size of its value.
#[derive(Clone, Copy, Default)]
struct Estimate<'a> {
    cost: u64,
    provenance: Provenance<'a>,
    size: Option<Size>,
    /// The sizes of the keys and values in a list or map that the expression builds.
    entries: Option<[Size; 2]>,
}

impl Estimate<'_> {
    fn bounds(&self) -> Size {
        self.size.unwrap_or(Size::UNKNOWN)
    }

    fn merged_entries(&self, other: &Self) -> Option<[Size; 2]> {
        self.entries
            .zip(other.entries)
            .map(|(a, b)| [a[0].union(b[0]), a[1].union(b[1])])
    }
}

impl Provenance<'_> {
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

fn costing<'a>(costs: impl IntoIterator<Item = u64>) -> Estimate<'a> {
    Estimate {
        cost: sum(costs),
        ..Estimate::default()
    }
}

fn widest(members: &[Estimate<'_>]) -> Size {
    members
        .iter()
        .map(Estimate::bounds)
        .reduce(Size::union)
        .unwrap_or(Size::up_to(0))
}

struct Estimator<'a> {
    input: &'a Shape,
    locals: Vec<Estimate<'a>>,
}

impl<'a> Estimator<'a> {
    fn step(
        &self,
        from: Provenance<'a>,
        child: impl FnOnce(&'a Shape) -> Option<&'a Shape>,
    ) -> Provenance<'a> {
        match from {
            Provenance::Computed => Provenance::At(self.input),
            Provenance::At(shape) => child(shape).map_or(Provenance::Lost, Provenance::At),
            Provenance::Lost => Provenance::Lost,
        }
    }

    fn expr(&mut self, expr: &Expr) -> Estimate<'a> {
        let mut estimate = match &expr.node {
            Node::Name(_) | Node::Input(_) | Node::Literal(Literal::Type(_)) => Estimate {
                provenance: Provenance::At(self.input),
                ..costing([1])
            },
            Node::Literal(Literal::Str(text)) => Estimate {
                size: Some(Size::exactly(text.chars().count())),
                ..costing([])
            },
            Node::Literal(Literal::Bytes(bytes)) => Estimate {
                size: Some(Size::exactly(bytes.len())),
                ..costing([])
            },
            Node::Literal(_) => Estimate {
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
            Node::Conditional(parts) => self.conditional(parts),
            Node::List { items, .. } => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Object { fields, .. } => self.map(fields),
            Node::Comprehension(comprehension) => self.fold(comprehension),
        };
        estimate.size = estimate
            .size
            .or(estimate.provenance.size())
            .or(expr.ty.is_scalar().then(|| Size::exactly(1)));
        estimate
    }

    fn select(&mut self, operand: &Expr, field: &str, mode: SelectMode) -> Estimate<'a> {
        let parent = self.expr(operand);
        match mode {
            SelectMode::Test => costing([parent.cost]),
            SelectMode::Optional => costing([parent.cost, 1]),
            SelectMode::Plain => {
                // Upstream knows the size of `self.__namespace__`, but not that of
                // `self.namespace`.
                let provenance = self.step(parent.provenance, |shape| match shape.element() {
                    Some(element) => {
                        Some(element).filter(|element| matches!(element.form, Form::Attribute))
                    }
                    None => shape
                        .field(field)
                        .filter(|_| !is_reserved(field))
                        .map(|f| &**f),
                });
                Estimate {
                    provenance,
                    ..costing([
                        parent.cost,
                        matches!(operand.ty, Type::Map(_) | Type::Object(_)).into(),
                    ])
                }
            }
        }
    }

    fn index(&mut self, [operand, key]: &[Expr; 2], optional: bool) -> Estimate<'a> {
        let parent = self.expr(operand);
        let estimate = costing([parent.cost, self.expr(key).cost, 1]);
        if optional || matches!(operand.ty, Type::Optional(_)) {
            return estimate;
        }
        Estimate {
            provenance: self.step(parent.provenance, Shape::element),
            size: parent.entries.map(|[_, value]| value),
            ..estimate
        }
    }

    fn conditional(&mut self, parts: &[Expr; 3]) -> Estimate<'a> {
        let [condition, yes, no] = parts;
        let condition = self.expr(condition);
        let yes = self.expr(yes);
        let no = self.expr(no);
        let size = Some(yes.bounds().union(no.bounds()));
        Estimate {
            size,
            entries: yes.merged_entries(&no),
            ..costing([condition.cost, yes.cost.max(no.cost)])
        }
    }

    fn list(&mut self, items: &[Item]) -> Estimate<'a> {
        let items: Vec<_> = items.iter().map(|item| self.expr(&item.value)).collect();
        let estimate = costing(items.iter().map(|item| item.cost).chain([NEW_LIST]));
        Estimate {
            size: Some(Size::exactly(items.len())),
            entries: Some([Size::exactly(1), widest(&items)]),
            ..estimate
        }
    }

    fn map(&mut self, entries: &[(Expr, Item)]) -> Estimate<'a> {
        let (keys, values): (Vec<_>, Vec<_>) = entries
            .iter()
            .map(|(key, item)| (self.expr(key), self.expr(&item.value)))
            .unzip();
        let estimate = costing(
            keys.iter()
                .chain(&values)
                .map(|part| part.cost)
                .chain([NEW_MAP]),
        );
        Estimate {
            size: Some(Size::exactly(keys.len())),
            entries: Some([widest(&keys), widest(&values)]),
            ..estimate
        }
    }

    fn call(&mut self, call: &Call) -> Estimate<'a> {
        let mut args = Vec::new();
        for arg in &call.args {
            args.push(self.expr(arg));
        }
        self.price(call, &args)
    }

    fn price(&self, call: &Call, args: &[Estimate<'a>]) -> Estimate<'a> {
        if call.name == "dyn" {
            return Estimate {
                cost: sum([args[0].cost, 1]),
                provenance: Provenance::Computed,
                ..args[0]
            };
        }
        let operands: Vec<_> = call
            .args
            .iter()
            .zip(args)
            .map(|(expr, estimate)| operand(expr, estimate))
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
        Estimate {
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

    fn bind(&mut self, comprehension: &Comprehension, range: &Estimate<'a>) {
        let variable = |provenance: Provenance<'a>, side: usize| Estimate {
            provenance,
            size: provenance
                .size()
                .or(range.entries.map(|entries| entries[side])),
            ..costing([1])
        };
        let key = variable(
            self.step(range.provenance, |shape| {
                matches!(shape.form, Form::Map(_)).then_some(&ANY)
            }),
            0,
        );
        let value = variable(self.step(range.provenance, Shape::element), 1);
        match (&comprehension.range.ty, comprehension.names.len()) {
            (Type::Optional(_), _) => self.locals.push(costing([1])),
            (Type::List(_), 1) => self.locals.push(value),
            (_, 1) => self.locals.push(key),
            _ => self.locals.extend([key, value]),
        }
    }

    fn fold(&mut self, comprehension: &Comprehension) -> Estimate<'a> {
        let range = self.expr(&comprehension.range);
        let outer = self.locals.len();
        self.bind(comprehension, &range);
        let filter = comprehension
            .filter
            .as_ref()
            .map_or(0, |filter| self.expr(filter).cost);
        let body = self.expr(&comprehension.body);
        self.locals.truncate(outer);
        let (once, per_item) = comprehension.fold.overhead();
        let steps = range
            .bounds()
            .max
            .saturating_mul(sum([filter, body.cost, per_item]));
        let estimate = costing([range.cost, once, steps]);
        match comprehension.fold {
            Macro::All | Macro::Exists | Macro::ExistsOne => estimate,
            Macro::OptMap | Macro::OptFlatMap => costing([range.cost, range.cost, once, body.cost]),
            Macro::Collect => Estimate {
                size: Some(range.bounds()),
                entries: Some([Size::exactly(1), Size::up_to(body.bounds().max)]),
                ..estimate
            },
            Macro::TransformMap | Macro::TransformMapEntry | Macro::SortBy => Estimate {
                size: Some(range.bounds()),
                ..estimate
            },
        }
    }
}

fn operand<'e>(expr: &'e Expr, estimate: &Estimate<'_>) -> Operand<'e> {
    let item = if let Provenance::At(shape) = estimate.provenance {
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
        size: estimate.bounds(),
        item: item.unwrap_or(u64::MAX),
        count,
    }
}

impl Macro {
    /// The fixed cost and the cost per item of the comprehension that upstream expands the macro
    /// into.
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
