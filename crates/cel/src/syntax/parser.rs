//! A recursive-descent parser, which builds the syntax tree of an expression from its tokens.

use super::lexer::{Lexer, Token};
use super::{
    Call, Expr, Item, Literal, MAX_HEIGHT, MAX_LENGTH, Node, SelectMode, build, macros, too_deep,
};
use crate::error::{Issue, issue};
use crate::words::is_reserved;

type Parsed<T = Expr> = Result<T, Issue>;

/// The binary operators, from the lowest precedence to the highest.
const OPERATORS: [&[&str]; 5] = [
    &["||"],
    &["&&"],
    &["==", "!=", "<", "<=", ">", ">=", "in"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub(crate) fn parse(source: &str, has_bind: bool) -> Parsed {
    if source.chars().nth(MAX_LENGTH).is_some() {
        return issue(
            0,
            format!("the expression has more than {MAX_LENGTH} characters"),
        );
    }
    let mut parser = Parser {
        lexer: Lexer::new(source),
        token: Token::End,
        at: 0,
        depth: 0,
        has_bind,
    };
    parser.advance()?;
    let expr = parser.expression()?;
    if matches!(parser.token, Token::End) {
        Ok(expr)
    } else {
        parser.expected("an operator")
    }
}

fn call(name: &str, member: bool, args: Vec<Expr>, at: usize) -> Parsed {
    let call = Call {
        name: name.into(),
        member,
        args,
        overloads: Vec::new(),
        pattern: None,
    };
    build(macros::expand(call)?, at)
}

/// `cel.bind(name, value, body)` means `optional.of(value).optMap(name, body).value()`.
fn bind(args: Vec<Expr>, at: usize) -> Parsed {
    let Ok([_, name, value, body]) = <[Expr; 4]>::try_from(args) else {
        return issue(at, "cel.bind takes a name, its value and an expression");
    };
    let bound = call(
        "optMap",
        true,
        vec![call("optional.of", false, vec![value], at)?, name, body],
        at,
    )?;
    call("value", true, vec![bound], at)
}

/// Builds a binary operation. A run of `&&` or of `||` becomes one flat node, however long it is.
fn join(sign: &str, mut left: Expr, right: Expr, at: usize) -> Parsed {
    match (sign, &mut left.node) {
        (
            "||",
            Node::Logic {
                decisive: true,
                terms,
            },
        )
        | (
            "&&",
            Node::Logic {
                decisive: false,
                terms,
            },
        ) => {
            left.height = left.height.max(right.height + 1);
            terms.push(right);
            Ok(left)
        }
        ("||" | "&&", _) => build(
            Node::Logic {
                decisive: sign == "||",
                terms: vec![left, right],
            },
            at,
        ),
        _ => call(sign, false, vec![left, right], at),
    }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token, and its offset.
    token: Token<'a>,
    at: usize,
    depth: usize,
    has_bind: bool,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Parsed<Token<'a>> {
        let (token, at) = self.lexer.next()?;
        self.at = at;
        Ok(std::mem::replace(&mut self.token, token))
    }

    fn sign(&self) -> &'static str {
        if let Token::Sign(sign) = self.token {
            sign
        } else {
            ""
        }
    }

    fn eat(&mut self, sign: &str) -> Parsed<bool> {
        if self.sign() == sign {
            self.advance().map(|_| true)
        } else {
            Ok(false)
        }
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign)? {
            Ok(())
        } else {
            self.expected(&format!("'{sign}'"))
        }
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let ending = if matches!(self.token, Token::End) {
            ", but the expression ends"
        } else {
            ""
        };
        issue(self.at, format!("Syntax error: expected {what}{ending}"))
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.token else {
            return self.expected("a name");
        };
        self.advance().map(|_| word)
    }

    fn expression(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_HEIGHT {
            return too_deep(self.at);
        }
        let parsed = self.binary(0).and_then(|first| self.conditional(first));
        self.depth -= 1;
        parsed
    }

    fn conditional(&mut self, condition: Expr) -> Parsed {
        let at = self.at;
        if !self.eat("?")? {
            return Ok(condition);
        }
        let yes = self.binary(0)?;
        self.expect(":")?;
        build(
            Node::Conditional(Box::new([condition, yes, self.expression()?])),
            at,
        )
    }

    fn binary(&mut self, loosest: usize) -> Parsed {
        let mut left = self.unary()?;
        while let Some(level) =
            (loosest..OPERATORS.len()).find(|&level| OPERATORS[level].contains(&self.sign()))
        {
            let sign = self.sign();
            let at = self.at;
            self.advance()?;
            // Each open level of precedence uses stack, as a bracket does.
            self.depth += 1;
            left = join(sign, left, self.binary(level + 1)?, at)?;
            self.depth -= 1;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let sign = self.sign();
        let at = self.at;
        let mut odd = false;
        while matches!(sign, "!" | "-") && self.eat(sign)? {
            odd = !odd;
        }
        let negated = if odd && sign == "-" {
            self.number(true)?
        } else {
            None
        };
        let operator = odd && negated.is_none();
        let operand = negated
            .map_or_else(|| self.primary(), Ok)
            .and_then(|operand| self.postfix(operand));
        if operator {
            call(sign, false, vec![operand?], at)
        } else {
            operand
        }
    }

    fn number(&mut self, negative: bool) -> Parsed<Option<Expr>> {
        let sign = if negative { -1 } else { 1 };
        let at = self.at;
        let literal = match self.token {
            Token::Digits(digits) => match i64::try_from(i128::from(digits) * i128::from(sign)) {
                Ok(number) => Literal::Int(number),
                Err(_) => return issue(at, "the number is out of range"),
            },
            Token::Literal(Literal::Double(number)) => Literal::Double(number * f64::from(sign)),
            _ => return Ok(None),
        };
        self.advance()?;
        build(Node::Literal(literal), at).map(Some)
    }

    fn postfix(&mut self, mut operand: Expr) -> Parsed {
        loop {
            operand = match self.sign() {
                "." => self.member(operand)?,
                "[" => self.index(operand)?,
                "{" => self.object(&operand)?,
                _ => return Ok(operand),
            };
        }
    }

    /// Parses the fields of an object literal, whose type `name` spells.
    fn object(&mut self, name: &Expr) -> Parsed {
        let at = self.at;
        let Some(type_name) = name.qualified_name() else {
            return self.expected("an operator");
        };
        let fields = self.sequence("}", Self::field)?;
        let type_name = type_name.into();
        build(Node::Object { type_name, fields }, at)
    }

    fn field(&mut self) -> Parsed<(Expr, Item)> {
        let optional = self.eat("?")?;
        let at = self.at;
        let name = build(Node::Literal(Literal::Str(self.word()?.into())), at)?;
        self.expect(":")?;
        let value = self.expression()?;
        Ok((name, Item { value, optional }))
    }

    fn member(&mut self, operand: Expr) -> Parsed {
        self.advance()?;
        let mode = if self.eat("?")? {
            SelectMode::Optional
        } else {
            SelectMode::Plain
        };
        let at = self.at;
        let field = self.word()?;
        if mode == SelectMode::Plain && self.sign() == "(" {
            let is_bind = self.has_bind
                && field == "bind"
                && matches!(&operand.node, Node::Name(name) if name == "cel");
            let args = self.arguments(vec![operand])?;
            return if is_bind {
                bind(args, at)
            } else {
                call(field, true, args, at)
            };
        }
        build(
            Node::Select {
                operand: operand.into(),
                field: field.into(),
                mode,
            },
            at,
        )
    }

    fn index(&mut self, operand: Expr) -> Parsed {
        let at = self.at;
        self.advance()?;
        let Item { value, optional } = self.item()?;
        self.expect("]")?;
        build(
            Node::Index {
                parts: Box::new([operand, value]),
                optional,
            },
            at,
        )
    }

    fn arguments(&mut self, mut args: Vec<Expr>) -> Parsed<Vec<Expr>> {
        self.advance()?;
        let mut more = self.sign() != ")";
        while more {
            args.push(self.expression()?);
            more = self.eat(",")?;
        }
        self.expect(")").map(|()| args)
    }

    fn item(&mut self) -> Parsed<Item> {
        Ok(Item {
            optional: self.eat("?")?,
            value: self.expression()?,
        })
    }

    fn entry(&mut self) -> Parsed<(Expr, Item)> {
        let Item {
            value: key,
            optional,
        } = self.item()?;
        self.expect(":")?;
        Ok((
            key,
            Item {
                value: self.expression()?,
                optional,
            },
        ))
    }

    fn sequence<T>(&mut self, closing: &str, part: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.advance()?;
        let mut parts = Vec::new();
        while self.sign() != closing {
            parts.push(part(self)?);
            if !self.eat(",")? {
                break;
            }
        }
        self.expect(closing).map(|()| parts)
    }

    fn primary(&mut self) -> Parsed {
        let at = self.at;
        match self.token {
            Token::Sign("(") => self.bracketed(),
            Token::Sign("[") => self.sequence("]", Self::item).and_then(|items| {
                build(
                    Node::List {
                        items,
                        constant: None,
                    },
                    at,
                )
            }),
            Token::Sign("{") => self
                .sequence("}", Self::entry)
                .and_then(|entries| build(Node::Map(entries), at)),
            Token::Sign(".") | Token::Word(_) => self.name(),
            _ => self.literal(),
        }
    }

    fn bracketed(&mut self) -> Parsed {
        self.advance()?;
        let inner = self.expression()?;
        self.expect(")").map(|()| inner)
    }

    fn literal(&mut self) -> Parsed {
        let at = self.at;
        let negative = self.eat("-")?;
        if let Some(number) = self.number(negative)? {
            return Ok(number);
        }
        let missing = self.expected("a value");
        match self.advance()? {
            Token::Literal(literal) if !negative => build(Node::Literal(literal), at),
            _ => missing,
        }
    }

    fn name(&mut self) -> Parsed {
        self.eat(".")?;
        let at = self.at;
        let name = self.word()?;
        if is_reserved(name) {
            issue(at, format!("'{name}' is a reserved word"))
        } else if self.sign() == "(" {
            call(name, false, self.arguments(Vec::new())?, at)
        } else {
            build(Node::Name(name.into()), at)
        }
    }
}
