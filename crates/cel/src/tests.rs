//! Tests of compiling, estimating and running expressions.

use std::sync::Arc;

use skeg_object::{Access, User, Value, value};
use skeg_release::{Minor, Release};

use crate::admission::{self, Purpose, Request};
use crate::{
    Answer, Authorizer, Budget, Env, EvalError, Form, Identity, Input, Origin, Question, Scope,
    Shape, Type,
};

/// The origin of an expression that is written to Kubernetes 1.34.
fn new() -> Origin {
    Origin::New(Release::of(Minor::V1_34))
}

fn object<const N: usize>(fields: [(&str, Arc<Shape>); N]) -> Arc<Shape> {
    Shape::new(
        Form::Object(
            fields
                .into_iter()
                .map(|(name, shape)| (name.into(), shape))
                .collect(),
        ),
        0,
    )
}

fn input() -> (Arc<Shape>, Value) {
    let text = Shape::new(Form::String, 400);
    let int = Shape::new(Form::Int, 0);
    let list = |item: &Arc<Shape>, identity| Shape::new(Form::List(item.clone(), identity), 50);
    let port = object([("name", text.clone()), ("port", int.clone())]);
    let shape = object([
        ("name", text.clone()),
        ("absent", text.clone()),
        ("nothing", text.clone()),
        ("namespace", text.clone()),
        ("n", int.clone()),
        ("x-y", int.clone()),
        ("ratio", Shape::new(Form::Double, 0)),
        ("port", Shape::new(Form::Any, 400)),
        ("hidden", Shape::new(Form::Hidden, 0)),
        ("data", Shape::new(Form::Bytes, 100)),
        ("every", Shape::new(Form::Duration, 32)),
        ("spoken", Shape::new(Form::Duration, 32)),
        ("day", Shape::new(Form::Date, 12)),
        ("at", Shape::new(Form::DateTime, 32)),
        ("labels", Shape::new(Form::Map(text.clone()), 20)),
        ("numbers", list(&int, Identity::Position)),
        ("tags", list(&text, Identity::Value)),
        ("ports", list(&port, Identity::Keys(vec!["name".into()]))),
    ]);
    let value = value!({
        "name": "héllo", "nothing": null, "namespace": "ns", "n": 3, "x-y": 1, "ratio": 2, "port": "80%",
        "hidden": [1], "data": "aGk=", "every": "90m", "spoken": "2 days", "day": "2024-02-29",
        "at": "2024-02-29T23:30:00+01:00", "labels": {"app": "web", "tier": "db"}, "numbers": [3, 1, 2],
        "tags": ["a", "b"], "ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2}],
    });
    (shape, value)
}

/// Compiles and runs an expression. Returns the outcome as `tests/cases.txt` writes it (the
/// estimated cost if the result is true, any other result, `refused` or `fails`), and the error
/// message.
fn verdict(source: &str, origin: Origin) -> (String, String) {
    let (shape, value) = input();
    let env = Env::new([("self", shape.ty().unwrap())]);
    let program = match env.compile(source, origin, &[Type::Bool]) {
        Ok(program) => program,
        Err(why) => return ("refused".into(), why.to_string()),
    };
    match Scope::new(&env, [Input::Shaped(&value, &shape)])
        .run(&program, &mut Budget::PER_OBJECT.clone())
    {
        Ok(Value::Bool(true)) => (program.max_cost(&shape).to_string(), String::new()),
        Ok(other) => (other.to_string(), String::new()),
        Err(why) => ("fails".into(), why.to_string()),
    }
}

#[test]
fn expressions_have_the_results_and_costs_that_upstream_gives_them() {
    let cases = include_str!("tests/cases.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let wrong: Vec<_> = (cases.filter_map(|line| line.split_once(' ')))
        .map(|(expected, source)| (expected, verdict(source, new()), source))
        .filter(|(expected, (found, _), _)| expected != found)
        .map(|(expected, (found, why), source)| format!("{found} for {expected}: {source} {why}"))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn stored_expressions_may_use_the_newest_list_functions() {
    for source in [
        "lists.range(3).reverse() == [2, 1, 0] && self.numbers.slice(1, 3) == [1, 2]",
        "[[1], [2, 1]].flatten().distinct() == [1, 2] && [[[1]]].flatten(2) == [1]",
        "self.numbers.sort() == [1, 2, 3] && self.ports.sortBy(p, -p.port)[0].name == 'b'",
    ] {
        let (found, why) = verdict(source, Origin::Stored);
        assert!(found.parse::<u64>().is_ok(), "{source}: {found} {why}");
    }
}

#[test]
fn errors_name_the_cause_and_the_place() {
    for (source, message) in [
        (
            "true &&\n  self.nme == ''",
            "undefined field 'nme' (at 2:8: nme == '')",
        ),
        (
            "self.name.size(1)",
            "found no matching overload for 'size' applied to 'string.(int)' (at 1:11: size(1))",
        ),
        (
            "1 > '1'",
            "found no matching overload for '_>_' applied to '(int, string)' (at 1:3: > '1')",
        ),
        (
            "(true",
            "Syntax error: expected ')', but the expression ends (at 1:6)",
        ),
        ("self.labels.x == ''", "no such key: x"),
    ] {
        assert_eq!(verdict(source, new()).1, message);
    }
}

#[test]
fn runaway_expressions_are_stopped() {
    let nested = |open: &str, core: &str, close: &str, n| {
        format!("{}{core}{}", open.repeat(n), close.repeat(n))
    };
    let doubled =
        |seed: &str, step: &str| format!("[{seed}]{}", format!(".map(a, {step})").repeat(60));
    for (source, reason) in [
        (nested("(", "true", ")", 5000), "nested more than 250 deep"),
        (
            nested("1 || 1 && 1 == 1 + 1 * -[", "1", "]", 249),
            "nested more than 250 deep",
        ),
        (nested("", "1", " + 1", 5000), "nested more than 250 deep"),
        (
            nested("", "true", " || true", 20_000),
            "more than 100000 characters",
        ),
        (doubled("1", "{a: a}"), "too complex"),
        (r"'a'.matches(r'\pL{999}')".into(), "the limit is 500000"),
        (
            nested("self.numbers.all(n, ", "true", ")", 30) + " || true",
            "cost limit exceeded",
        ),
        (doubled("'a'", "a + a") + " == []", "cost limit exceeded"),
        (doubled("[1]", "a + a") + " == []", "cost limit exceeded"),
        (
            doubled("dyn(1)", "dyn([a, a])") + ".all(a, '%s'.format([a]) == '')",
            "cost limit exceeded",
        ),
        (
            doubled("dyn(1)", "dyn([[a]])") + " == []",
            "nested more than 100 deep",
        ),
    ] {
        let (_, why) = verdict(&source, new());
        assert!(why.contains(reason), "{source:.60}: {why}");
    }
    for source in [
        nested("(", "true", ")", 240),
        nested("[1].all(n, ", "true", ")", 240),
        nested("bool(", "true", ")", 240),
    ] {
        assert_eq!(verdict(&source, new()).1, "", "{source:.60}");
    }
}

struct OnlyReaders;

impl Authorizer for OnlyReaders {
    fn check(&self, question: &Question) -> Answer {
        let Access {
            verb,
            resource,
            namespace,
            path,
            label_selector,
            ..
        } = question.access();
        let reason = format!(
            "{} {verb} {resource}{path} {namespace} {label_selector}",
            question.user.name
        );
        Answer {
            allowed: verb == "get",
            reason,
            error: None,
        }
    }
}

fn admit(
    variables: &[(&str, &str)],
    source: &str,
    budget: &mut Budget,
) -> Result<Value, EvalError> {
    let mut env = admission::policy_env(false);
    for (name, source) in variables {
        env.define(name, source, new()).unwrap();
    }
    let program = admission::compile(&env, source, Purpose::Condition, new()).unwrap();
    let object = value!({"spec": {"replicas": 3}});
    let request = value!({"namespace": "a"});
    let user = User::new("ann", &[]);
    let null = &Value::Null;
    let access = Access {
        resource: "pods",
        namespace: "a",
        ..Access::default()
    };
    let request = Request {
        object: &object,
        old_object: null,
        request: &request,
        namespace: null,
        params: null,
        user: &user,
        access: &access,
    };
    Scope::new(&env, request.inputs())
        .with_authorizer(&OnlyReaders)
        .run(&program, budget)
}

#[test]
fn admission_expressions_see_the_request_the_authorizer_and_variables() {
    let variables = [
        ("n", "object.spec.replicas"),
        ("big", "variables.n > 2"),
        ("unused", "1 / 0"),
    ];
    for source in [
        "oldObject == null && request.namespace == 'a' && !has(oldObject.spec) && \
         object.?a.b.orValue(1) == 1",
        "variables.big && variables.n + 1 == 4 && has(variables.n)",
        "authorizer.requestResource.check('get').allowed() && \
         !authorizer.path('/x').check('put').allowed()",
        "authorizer.group('').resource('pods').labelSelector('a=b').check('list').reason() == \
         'ann list pods  a=b'",
        "authorizer.serviceAccount('a', \
         'b').path('/').check('get').reason().startsWith('system:serviceaccount:a:b')",
    ] {
        assert_eq!(
            admit(&variables, source, &mut Budget::PER_OBJECT.clone()),
            Ok(true.into()),
            "{source}"
        );
    }
    let failure = admit(
        &[("a", "dyn(variables).a")],
        "variables.a == 1",
        &mut Budget::PER_OBJECT.clone(),
    );
    assert_eq!(
        failure.unwrap_err().to_string(),
        "variable 'a' failed: it depends on itself"
    );
}

#[test]
fn expressions_share_a_budget_and_each_has_a_limit() {
    let checks = |count| vec!["authorizer.path('/').check('get').allowed()"; count].join(" && ");
    let mut budget = Budget::PER_MATCH;
    let results = [3, 2, 2, 1].map(|count| admit(&[], &checks(count), &mut budget));
    assert_eq!(
        results,
        [
            Err(EvalError::TooCostly {
                limit: Budget::PER_CALL
            }),
            Ok(true.into()),
            Ok(true.into()),
            Err(EvalError::OutOfBudget)
        ]
    );
}

#[test]
fn a_new_expression_gets_a_function_one_release_after_a_stored_one() {
    for (source, expected) in [
        ("[2, 1].sort() == [1, 2]", [false, true, true, true]),
        ("[1].includes(1) && 'a'.includes('a')", [false; 4]),
    ] {
        let is_accepted = |origin| verdict(source, origin).0.parse::<u64>().is_ok();
        let accepted = Minor::ALL.map(|minor| is_accepted(Origin::New(Release::of(minor))));
        assert_eq!(accepted, expected, "{source}");
        assert!(is_accepted(Origin::Stored), "{source}");
    }
}

#[test]
fn a_mutation_builds_json_from_literals_that_are_named_after_their_paths() {
    let mut env = admission::policy_env(false);
    assert!(env.compile("Object{}", new(), &[]).is_err());
    admission::add_patch_types(&mut env);
    for (purpose, source, expected) in [
        (
            Purpose::ApplyConfiguration,
            "Object{spec: Object.spec{ports: [Object.spec.ports{port: 1}], ?a: optional.none()}}",
            Some(value!({"spec": {"ports": [{"port": 1}]}})),
        ),
        (
            Purpose::ApplyConfiguration,
            "Object{spec: Object.status{}}",
            None,
        ),
        (
            Purpose::JsonPatch,
            "[JSONPatch{op: 'add', path: '/' + jsonpatch.escapeKey('a/~'), value: {'b': [1]}}]",
            Some(value!([{"op": "add", "path": "/a~1~0", "value": {"b": [1]}}])),
        ),
    ] {
        let program = admission::compile(&env, source, purpose, new()).unwrap();
        let built = Scope::new(&env, []).build(&program, &mut Budget::PER_OBJECT.clone());
        assert_eq!(built.ok(), expected, "{source}");
    }
}
