//! Connections that change their protocol.

use std::io::{Read, Write};

use rustix::process::Signal;
use skeg_object::{json, value};
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use super::{PODS, Rig, Stream, WEBSOCKET};
use crate::client::CONFIG_MAPS;

const V5: &str = "v5.channel.k8s.io";

fn receive(socket: &mut WebSocket<Stream>) -> String {
    String::from_utf8_lossy(&socket.read().unwrap().into_data()).into_owned()
}

fn send(socket: &mut WebSocket<Stream>, bytes: &[u8]) {
    socket.send(Message::binary(bytes.to_vec())).unwrap();
}

#[test]
fn a_session_carries_input_its_close_and_the_exit_status_as_spdy() {
    let rig = Rig::start(&["web"]);
    for (query, passed, streams, resized) in [
        (
            "exec?command=a&command=b+c&stderr=1",
            "exec/default/web/main?command=a&command=b+c&error=1&",
            "stderr error",
            false,
        ),
        (
            "attach?tty=1",
            "attach/default/web/main?input=1&output=1&tty=1 ",
            "error resize",
            true,
        ),
    ] {
        let mut socket = rig.websocket(&format!("{PODS}/web/{query}&stdin=1&stdout=1"), V5, "");
        assert_eq!(receive(&mut socket), "\x01");
        assert_eq!(receive(&mut socket), format!("\x01stdin stdout {streams}"));
        let (_, head) = rig.kubelet.next_request();
        assert!(
            head.starts_with(&format!("POST /{passed}")) && head.contains("v4.channel.k8s.io"),
            "{head}"
        );

        for message in [
            &b""[..],
            b"\x01not an input",
            b"\x09no channel",
            b"\xff\x09",
            b"\x04size",
            b"\x00in",
            b"\xff\x00",
        ] {
            send(&mut socket, message);
        }
        let expected = ["\x01size", "\x01in", "\x03{\"reason\":\"NonZeroExitCode\"}"];
        for expected in &expected[usize::from(!resized)..] {
            assert_eq!(receive(&mut socket), *expected);
        }
        assert!(socket.read().unwrap().is_close());
    }
}

#[test]
fn a_session_that_fails_never_looks_like_success() {
    let rig = Rig::start(&["vanishes", "answers-404", "answers-200"]);
    for (pod, why) in [
        ("vanishes", "ended before the process did"),
        ("answers-404", "unable to upgrade connection: why"),
        ("answers-200", "unable to upgrade connection: why"),
    ] {
        let mut socket = rig.websocket(&format!("{PODS}/{pod}/exec?stdin=1&stdout=1"), V5, "");
        send(&mut socket, b"\xff\x00");
        let last = std::iter::repeat_with(|| receive(&mut socket))
            .find(|text| text.starts_with('\x03'))
            .unwrap();
        let status = json::parse(&last.as_bytes()[1..]).unwrap();
        assert!(
            status["status"] == "Failure" && status["message"].text().contains(why),
            "{status}"
        );
    }
}

#[test]
fn other_upgrades_pass_through_without_the_clients_credentials_until_the_server_stops() {
    let mut rig = Rig::start(&["echo"]);
    let secrets = "Authorization: Bearer secret\r\nImpersonate-User: secret\r\nImpersonate-Group: system:masters\r\n\
        X-Remote-User: secret\r\nX-Hop: secret\r\nX-Kept: 1";
    let v4 = format!(
        "{WEBSOCKET}\r\nSec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.c2VjcmV0, v4.channel.k8s.io"
    );
    let mut streams = Vec::new();
    for (method, path, headers, passed) in [
        (
            "POST",
            "portforward?ports=1,2",
            format!("Upgrade: SPDY/3.1\r\n{secrets}"),
            "/portForward/default/echo?port=1%2C2 ",
        ),
        (
            "GET",
            "exec?command=a",
            format!("{v4}\r\nX-Kept: 1"),
            "sec-websocket-protocol: v4.channel.k8s.io\r\n",
        ),
    ] {
        let (head, mut stream) = rig.upgrade(method, &format!("{PODS}/echo/{path}"), &headers);
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        let (_, head) = rig.kubelet.next_request();
        assert!(
            head.starts_with(method) && head.contains(passed) && head.contains("x-kept: 1"),
            "{head}"
        );
        assert!(
            !head.contains("secret") && !head.contains("impersonate"),
            "{head}"
        );
        let mut echoed = [0; 5];
        stream
            .write_all(b"bytes")
            .and_then(|()| stream.read_exact(&mut echoed))
            .unwrap();
        assert_eq!(&echoed, b"bytes");
        streams.push(stream);
    }
    assert!(rig.server.stop(Signal::TERM).success());
    assert!(
        streams
            .iter_mut()
            .all(|stream| !matches!(stream.read(&mut [0]), Ok(1)))
    );
}

#[test]
fn an_upgrade_that_the_kubelet_does_not_take_opens_no_tunnel() {
    let rig = Rig::start(&["answers-403", "answers-200"]);
    let tunnel = format!("{WEBSOCKET}\r\nSec-WebSocket-Protocol: SPDY/3.1+portforward.k8s.io");
    for headers in ["Upgrade: SPDY/3.1", &tunnel] {
        for (pod, code) in [("answers-403", 403), ("answers-200", 500)] {
            let (head, mut stream) =
                rig.upgrade("GET", &format!("{PODS}/{pod}/portforward"), headers);
            assert!(head.starts_with(&format!("HTTP/1.1 {code}")), "{head}");
            rig.kubelet.next_request();
            let mut rest = String::new();
            write!(
                stream,
                "GET /livez HTTP/1.1\r\nHost: skeg\r\nConnection: close\r\n\r\n"
            )
            .unwrap();
            stream.read_to_string(&mut rest).unwrap();
            assert!(
                rest.ends_with("\r\nok") && !rig.kubelet.was_asked(),
                "{rest}"
            );
        }
    }
}

#[test]
fn port_forwarding_unwraps_spdy_from_a_websocket() {
    let rig = Rig::start(&["echo"]);
    let mut socket = rig.websocket(
        &format!("{PODS}/echo/portforward"),
        "SPDY/3.1+portforward.k8s.io",
        "",
    );
    let (_, head) = rig.kubelet.next_request();
    assert!(
        head.starts_with("POST /portForward/default/echo ") && head.contains("upgrade: SPDY/3.1"),
        "{head}"
    );
    send(&mut socket, b"frame");
    assert_eq!(receive(&mut socket), "frame");
    socket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
}

#[test]
fn a_log_that_is_followed_arrives_before_its_end_in_either_websocket_protocol() {
    let rig = Rig::start(&["web"]);
    for (protocol, expected) in [
        ("binary.k8s.io", Message::binary("line\n")),
        ("base64.binary.k8s.io", Message::text("bGluZQo=")),
    ] {
        let mut socket = rig.websocket(&format!("{PODS}/web/log?follow=true"), protocol, "");
        assert_eq!(
            (receive(&mut socket), socket.read().unwrap()),
            (String::new(), expected)
        );
    }
    let (head, _) = rig.upgrade("GET", &format!("{PODS}/web/log"), "Upgrade: websocket");
    assert!(head.starts_with("HTTP/1.1 400"), "{head}");
}

#[test]
fn a_watch_over_a_websocket_has_a_message_for_each_event() {
    let rig = Rig::start(&[]);
    for name in ["a", "b"] {
        rig.admin
            .create(CONFIG_MAPS, value!({"metadata": {"name": name}}));
    }
    let mut socket = rig.websocket(&format!("{CONFIG_MAPS}?watch=1"), "any", "");
    rig.admin
        .create(CONFIG_MAPS, value!({"metadata": {"name": "c"}}));
    for name in ["a", "b", "c"] {
        let Message::Text(event) = socket.read().unwrap() else {
            panic!("JSON is not sent as text")
        };
        assert_eq!(
            json::parse(event.as_bytes()).unwrap()["object"].name(),
            name
        );
    }
    let accept = "Accept: application/vnd.kubernetes.protobuf\r\n";
    let mut socket = rig.websocket(
        &format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=1"),
        "any",
        accept,
    );
    for _ in 0..3 {
        assert!(
            matches!(socket.read().unwrap(), Message::Binary(event) if event.starts_with(b"\n\x05ADDED"))
        );
    }
    assert!(socket.read().unwrap().is_close());
}
