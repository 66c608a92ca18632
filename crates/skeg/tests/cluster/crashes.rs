//! Killing the server in the middle of writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, Client};
use crate::server::Server;

const ROUNDS: u64 = 12;
const WRITERS: u64 = 8;

/// What became of one write.
enum Note {
    /// The object, as the server answered it.
    Stored(Value),
    Deleted(String),
    /// No answer came, so the write to this name may or may not count.
    Unknown(String),
}

/// Creates, updates and deletes objects of its own until the server is gone.
fn write(client: &Client, writer: u64, notes: &mpsc::Sender<Note>) {
    let (mut random, mut names) = (fastrand::Rng::with_seed(writer), Vec::new());
    for step in 0.. {
        let method =
            if names.is_empty() { "POST" } else { ["POST", "POST", "PUT", "PUT", "DELETE"][random.usize(..5)] };
        let name =
            if method == "POST" { format!("w{writer}-{step}") } else { names.swap_remove(random.usize(..names.len())) };
        let path = if method == "POST" { CONFIG_MAPS.to_owned() } else { format!("{CONFIG_MAPS}/{name}") };
        let data = value!({"step": (step.to_string()), "filler": ("x".repeat(random.usize(..6000)))});
        let body = if method == "DELETE" { value!({}) } else { value!({"metadata": {"name": (&name)}, "data": data}) };
        let Ok(answer) = client.try_send(method, &path, body.to_string()) else {
            return notes.send(Note::Unknown(name)).unwrap();
        };
        let object = answer.expect(if method == "POST" { 201 } else { 200 });
        if method == "DELETE" {
            notes.send(Note::Deleted(name)).unwrap();
        } else {
            names.push(name);
            notes.send(Note::Stored(object)).unwrap();
        }
    }
}

fn revision(object: &Value) -> u64 {
    object.resource_version().parse().unwrap()
}

#[test]
fn no_acknowledged_write_is_lost_and_no_resource_version_is_reused() {
    let (mut server, mut random) = (Server::start(), fastrand::Rng::with_seed(1));
    let (mut expected, mut revisions, mut floor) = (BTreeMap::<String, Value>::new(), BTreeSet::new(), 0);
    for round in 0..ROUNDS {
        let (sender, receiver) = mpsc::channel();
        for writer in 0..WRITERS {
            let (client, sender) = (server.admin(), sender.clone());
            std::thread::spawn(move || write(&client, round * WRITERS + writer, &sender));
        }
        drop(sender);
        let mut notes: Vec<_> = receiver.iter().take(random.usize(20..150)).collect();
        server.stop(Signal::KILL);
        notes.extend(receiver);

        let mut unknown = BTreeSet::new();
        for note in notes {
            match note {
                Note::Stored(mut object) => {
                    assert!(revision(&object) > floor && revisions.insert(revision(&object)), "reused: {object}");
                    object.make_map().retain(|key, _| !matches!(key, "apiVersion" | "kind"));
                    expected.insert(object.name().to_owned(), object);
                }
                Note::Deleted(name) => drop(expected.remove(&name)),
                Note::Unknown(name) => drop(unknown.insert(name)),
            }
        }
        assert_eq!(unknown.len() as u64, WRITERS, "every writer runs until the kill");

        server.resume();
        let list = server.admin().get(CONFIG_MAPS).expect(200);
        let found: BTreeMap<_, _> =
            list["items"].items().iter().map(|item| (item.name().to_owned(), item.clone())).collect();
        for name in found.keys().chain(expected.keys()) {
            let (found, expected) = (found.get(name), expected.get(name));
            let is_later = unknown.contains(name) && found.zip(expected).is_none_or(|(a, b)| revision(a) > revision(b));
            assert!(found == expected || is_later, "round {round}: {name} is {found:?}, not {expected:?}");
        }
        (expected, floor) = (found, revision(&list));
        assert!(revisions.last().is_some_and(|&last| floor >= last), "the revision went back");
    }
}
