//! Tests of seat borrowing, fair queuing and FlowSchema matching.

use skeg_object::{Value, value};
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use super::*;

/// Builds levels `a` and `b`, of 40 seats each. `b` lends half of its seats, and `a` has the given
/// fields.
fn levels(fields: &str) -> Levels {
    let level = |name: &str, fields: &str| {
        let limited = skeg_schema::yaml::parse(
            format!("{{nominalConcurrencyShares: 1, {fields}}}").as_bytes(),
        )
        .unwrap();
        value!({"metadata": {"name": name}, "spec": {"type": "Limited", "limited": limited}})
    };
    let exempt = value!({"metadata": {"name": "exempt"}, "spec": {"type": "Exempt"}});
    let mut levels = Levels::new(80);
    levels.configure(&[
        level("a", fields),
        level("b", "lendablePercent: 50"),
        exempt,
    ]);
    levels
}

const QUEUING: &str = "borrowingLimitPercent: 0, \
    limitResponse: {queuing: {queues: 64, handSize: 2, queueLengthLimit: 5}}";

type Waiting = Vec<(QueuePosition, Receiver<()>)>;

/// Sends requests of one flow until one is rejected. Returns the running and the waiting ones.
fn flood(levels: &mut Levels, level: &str, flow: u64, seats: u32) -> (Vec<QueuePosition>, Waiting) {
    let mut running = Vec::new();
    let mut waiting = Vec::new();
    for (position, turn) in (0..100).map_while(|_| levels.enter(level, flow, seats).ok()) {
        match turn {
            None => running.push(position),
            Some(turn) => waiting.push((position, turn)),
        }
    }
    (running, waiting)
}

/// Whether a waiting request has been dispatched.
fn has_come(turn: &mut Receiver<()>) -> bool {
    turn.try_recv() == Err(TryRecvError::Closed)
}

#[test]
fn a_level_borrows_only_what_is_lent_and_unused_and_its_own_seats_are_always_there() {
    let cases = [
        ("", ["a", "b"], [60, 40]),
        ("", ["b", "a"], [40, 40]),
        ("borrowingLimitPercent: 10", ["a", "b"], [44, 40]),
        ("lendablePercent: 25", ["b", "a"], [50, 40]),
        ("", ["exempt", "a"], [100, 40]),
    ];
    for (fields, order, expected) in cases {
        let mut levels = levels(fields);
        assert_eq!(
            order.map(|level| flood(&mut levels, level, 0, 1).0.len()),
            expected,
            "{fields} {order:?}"
        );
    }
}

#[test]
fn a_flood_fills_only_its_own_queues_and_another_flow_goes_ahead_of_it() {
    let mut levels = levels(QUEUING);
    let (running, mut waiting) = flood(&mut levels, "a", 1, 1);
    assert_eq!(
        (running.len(), waiting.len(), levels.enter("a", 1, 1).err()),
        (40, 10, Some(Rejection::QueueFull))
    );

    let mut other = levels.enter("a", 2, 1).unwrap().1.unwrap();
    assert!(!has_come(&mut other));
    levels.leave("a", &running[0], Duration::from_secs(1));
    assert!(has_come(&mut other) && !waiting.iter_mut().any(|(_, turn)| has_come(turn)));

    // Requests that give up waiting hold no seats afterwards.
    let (leaving, staying) = waiting.split_at_mut(9);
    for (position, _) in leaving.iter() {
        levels.leave("a", position, Duration::ZERO);
    }
    assert!(!has_come(&mut staying[0].1));
    for position in running[1..].iter().chain([&staying[0].0]) {
        levels.leave("a", position, Duration::ZERO);
    }
    assert_eq!(flood(&mut levels, "a", 1, 1).0.len(), 39);
}

#[test]
fn large_lists_leave_room_for_small_requests() {
    let mut levels = levels(QUEUING);
    let (running, _waiting) = flood(&mut levels, "a", 1, 10);
    assert_eq!(
        running
            .iter()
            .map(|position| position.seats)
            .collect::<Vec<_>>(),
        [6; 5]
    );
    let small = (2..20)
        .map(|flow| levels.enter("a", flow, 1).unwrap().1)
        .collect::<Vec<_>>();
    assert_eq!(
        small
            .into_iter()
            .flatten()
            .map(|mut turn| u32::from(has_come(&mut turn)))
            .sum::<u32>(),
        10
    );
}

#[test]
fn clients_are_told_to_wait_longer_while_refusals_go_on() {
    let mut levels = levels("");
    let start = Instant::now();
    let mut at = |tenths: u32| levels.retry_after("a", start + tenths * Duration::from_millis(100));
    let mut told: Vec<_> = (0..1000).map(&mut at).collect();
    told.dedup();
    assert_eq!((told, at(9000)), (vec![1, 2, 4, 8, 16, 32], 1));
}

#[test]
fn a_schema_matches_by_subject_verb_resource_namespace_and_path() {
    let pod = Access {
        verb: "get",
        resource: "pods",
        namespace: "a",
        ..Access::default()
    };
    let path = |path| Access {
        verb: "get",
        path,
        ..Access::default()
    };
    let requests = [
        pod,
        Access {
            subresource: "log",
            ..pod
        },
        Access {
            namespace: "",
            ..pod
        },
        path("/a/b"),
        path("/ab"),
    ];
    let user = User::new("system:serviceaccount:n:s", &["g"]);
    let pods = |rest| format!("resourceRules: [{{verbs: [get], apiGroups: [''], {rest}}}]");
    let paths =
        |pattern| format!("nonResourceRules: [{{verbs: ['*'], nonResourceURLs: ['{pattern}']}}]");
    let cases = [
        (
            "group: {name: g}",
            pods("resources: [pods], namespaces: [a]"),
            "10000",
        ),
        (
            "user: {name: '*'}",
            pods("resources: [pods/log], namespaces: ['*']"),
            "01000",
        ),
        (
            "serviceAccount: {namespace: 'n', name: s}",
            pods("resources: ['*'], clusterScope: true"),
            "00100",
        ),
        (
            "serviceAccount: {namespace: 'n', name: '*'}",
            paths("*"),
            "00011",
        ),
        (
            "serviceAccount: {namespace: m, name: '*'}",
            paths("*"),
            "00000",
        ),
        ("group: {name: '*'}", paths("/a"), "00010"),
        ("group: {name: g}", paths("/a/*"), "00010"),
        ("user: {name: g}", paths("*"), "00000"),
    ];
    for (subject, rule, expected) in cases {
        let rules =
            skeg_schema::yaml::parse(format!("[{{subjects: [{{{subject}}}], {rule}}}]").as_bytes())
                .unwrap();
        let schema = |name: &str, level: &str, rules: Value| {
            value!({
                "metadata": {"name": name},
                "spec": {"priorityLevelConfiguration": {"name": level}, "rules": rules},
            })
        };
        let all = [
            schema("0", "missing", rules.clone()),
            schema("1", "l", rules),
            schema("catch-all", "l", Value::Null),
        ];
        let compiled = schemas::compile(&all, &[value!({"metadata": {"name": "l"}})]);
        let found = requests.map(|access| {
            if schemas::classify(&compiled, &user, &access).name == "1" {
                "1"
            } else {
                "0"
            }
        });
        assert_eq!(found.concat(), expected, "{subject} {rule}");
    }
}
