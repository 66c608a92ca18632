//! Killing the server, and filling its disk, in the middle of writes.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, Client, holds};
use crate::server::{Server, first_line, signal, up};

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
    let mut random = fastrand::Rng::with_seed(writer);
    let mut names = Vec::new();
    for step in 0.. {
        let method = if names.is_empty() {
            "POST"
        } else {
            ["POST", "POST", "PUT", "PUT", "DELETE"][random.usize(..5)]
        };
        let name = if method == "POST" {
            format!("w{writer}-{step}")
        } else {
            names.swap_remove(random.usize(..names.len()))
        };
        let path = if method == "POST" {
            CONFIG_MAPS.to_owned()
        } else {
            format!("{CONFIG_MAPS}/{name}")
        };
        let data =
            value!({"step": (step.to_string()), "filler": ("x".repeat(random.usize(..6000)))});
        let body = if method == "DELETE" {
            value!({})
        } else {
            value!({"metadata": {"name": (&name)}, "data": data})
        };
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
    let mut server = Server::start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = BTreeMap::<String, Value>::new();
    let mut revisions = BTreeSet::new();
    let mut floor = 0;
    for round in 0..ROUNDS {
        let (sender, receiver) = mpsc::channel();
        for writer in 0..WRITERS {
            let client = server.admin();
            let sender = sender.clone();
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
                    assert!(
                        revision(&object) > floor && revisions.insert(revision(&object)),
                        "reused: {object}"
                    );
                    object
                        .make_map()
                        .retain(|key, _| !matches!(key, "apiVersion" | "kind"));
                    expected.insert(object.name().to_owned(), object);
                }
                Note::Deleted(name) => drop(expected.remove(&name)),
                Note::Unknown(name) => drop(unknown.insert(name)),
            }
        }
        assert_eq!(
            unknown.len() as u64,
            WRITERS,
            "every writer runs until the kill"
        );

        server.resume();
        let list = server.admin().get(CONFIG_MAPS).expect(200);
        let found: BTreeMap<_, _> = list["items"]
            .items()
            .iter()
            .map(|item| (item.name().to_owned(), item.clone()))
            .collect();
        for name in found.keys().chain(expected.keys()) {
            let found = found.get(name);
            let expected = expected.get(name);
            let is_later = unknown.contains(name)
                && found
                    .zip(expected)
                    .is_none_or(|(a, b)| revision(a) > revision(b));
            assert!(
                found == expected || is_later,
                "round {round}: {name} is {found:?}, not {expected:?}"
            );
        }
        expected = found;
        floor = revision(&list);
        assert!(
            revisions.last().is_some_and(|&last| floor >= last),
            "the revision went back"
        );
    }
}

#[test]
fn a_file_that_cannot_grow_refuses_large_writes_says_so_and_keeps_those_that_were_acknowledged() {
    let mut server = Server::start();
    server.stop(Signal::TERM);
    let skeg = up(server.data_dir(), &["--api-only"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 16384; exec "$@""#, "sh"]);
    limited.arg(skeg.get_program()).args(skeg.get_args());
    let mut child = limited
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    first_line(&mut child);

    let admin = server.admin();
    let filler = "x".repeat(500_000);
    let create = |index: usize| {
        let object =
            value!({"metadata": {"name": (format!("c{index}"))}, "data": {"a": (&filler)}});
        admin.send("POST", CONFIG_MAPS, object.to_string()).code
    };
    let acknowledged = (0..100).take_while(|&index| create(index) == 201).count();
    assert!(
        [503, 504].contains(&create(100)),
        "after {acknowledged} writes"
    );
    // The store opens its file again within a second, so the write is repeated until the server is
    // caught before that.
    holds(|| {
        create(100);
        admin.get("/readyz").code == 500 && create(100) == 503
    })
    .unwrap();
    admin.get(&format!("{CONFIG_MAPS}/c0")).expect(200);
    // The server must recover without a restart.
    holds(|| {
        admin
            .send(
                "POST",
                CONFIG_MAPS,
                r#"{"metadata": {"generateName": "small-"}}"#,
            )
            .code
            == 201
    })
    .unwrap();
    signal(&mut child, Signal::KILL);
    let log = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    assert!(
        log.contains("cannot write to the store") && log.contains("File too large"),
        "{log}"
    );

    server.resume();
    for index in 0..acknowledged {
        assert!(
            server
                .admin()
                .get(&format!("{CONFIG_MAPS}/c{index}"))
                .expect(200)["data"]["a"]
                .text()
                == filler
        );
    }
    server
        .admin()
        .create(CONFIG_MAPS, value!({"metadata": {"name": "c100"}}));
}
