//! Lists in pages, and watches.

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, Client};
use crate::server::Server;

fn add(client: &Client, name: &str) -> Value {
    client.create(CONFIG_MAPS, value!({"metadata": {"name": name}}))
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].items().iter().map(Value::name).collect()
}

fn page(client: &Client, after: &Value) -> crate::client::Answer {
    client.get(&format!(
        "{CONFIG_MAPS}?limit=2&continue={}",
        after["metadata"]["continue"].text()
    ))
}

fn summary(event: Value) -> String {
    format!("{} {}", event["type"].text(), event["object"].name())
}

#[test]
fn the_pages_of_a_list_show_one_moment() {
    let server = Server::start();
    let admin = server.admin();
    for name in ["a", "b", "c", "e"].iter() {
        drop(add(&admin, name));
    }
    let first = page(&admin, &Value::Null).expect(200);
    add(&admin, "d");
    admin
        .send("DELETE", &format!("{CONFIG_MAPS}/c"), "")
        .expect(200);
    let second = page(&admin, &first).expect(200);
    assert_eq!([names(&first), names(&second)], [["a", "b"], ["c", "e"]]);
    assert_eq!(first["metadata"]["remainingItemCount"], value!(2));
    assert_eq!(
        second["metadata"],
        value!({"resourceVersion": (first.resource_version())})
    );
}

#[test]
fn a_version_from_before_a_restart_is_gone_but_its_list_can_go_on() {
    let mut server = Server::start();
    for name in ["a", "b", "c"].iter() {
        drop(add(&server.admin(), name));
    }
    let first = page(&server.admin(), &Value::Null).expect(200);
    add(&server.admin(), "d");
    server.stop(Signal::TERM);
    server.resume();

    let admin = server.admin();
    let old = format!("{CONFIG_MAPS}?resourceVersion={}", first.resource_version());
    assert_eq!(
        admin
            .get(&format!("{old}&resourceVersionMatch=Exact"))
            .expect(410)["reason"],
        "Expired"
    );
    let events: Vec<_> = admin.watch(&format!("{old}&watch=1")).collect();
    assert_eq!(
        (
            events.len(),
            &events[0]["type"],
            &events[0]["object"]["code"]
        ),
        (1, &value!("ERROR"), &value!(410))
    );
    assert_eq!(
        names(&page(&admin, &page(&admin, &first).expect(410)).expect(200)),
        ["c", "d"]
    );
}

#[test]
fn a_watch_follows_its_selector_and_skips_writes_that_change_nothing() {
    let server = Server::start();
    let admin = server.admin();
    let path = format!("{CONFIG_MAPS}/a");
    let start = add(&admin, "a");
    let events = admin.watch(&format!(
        "{CONFIG_MAPS}?watch=1&labelSelector=tier&resourceVersion={}",
        start.resource_version()
    ));
    let label = |tier: Value| admin.merge(&path, value!({"metadata": {"labels": {"tier": tier}}}));
    assert_eq!(label(value!("web")), label(value!("web")));
    for tier in [value!("db"), value!(null), value!("db")] {
        drop(label(tier));
    }
    admin.send("DELETE", &path, "").expect(200);
    assert_eq!(
        events.take(5).map(summary).collect::<Vec<_>>(),
        ["ADDED a", "MODIFIED a", "DELETED a", "ADDED a", "DELETED a"]
    );
}

#[test]
fn initial_events_end_with_a_bookmark() {
    let server = Server::start();
    let admin = server.admin();
    let existing = add(&admin, "a");
    let query =
        "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut events = admin.watch(&format!("{CONFIG_MAPS}?{query}"));
    assert_eq!(
        events.next().unwrap(),
        value!({"type": "ADDED", "object": (&existing)})
    );
    let end = value!({
        "resourceVersion": (existing.resource_version()),
        "annotations": {"k8s.io/initial-events-end": "true"},
    });
    assert_eq!(events.next().unwrap()["object"]["metadata"], end);
    add(&admin, "b");
    assert_eq!(events.next().map(summary).unwrap(), "ADDED b");
}
