//! Fuzzes the SPDY decoder, whose result must not depend on how its input is split. The first byte
//! of the input sets the size of the pieces, and the rest is the stream.

use bytes::BytesMut;
use skeg_spdy as spdy;
use skeg_spdy::{Decoder, Event, Malformed};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let (&piece, bytes) = input.split_first()?;
    let piece = usize::from(piece) + 1;

    let mut sent = Vec::new();
    spdy::data(3, input, &mut sent);
    spdy::ping(&mut sent);
    spdy::finish(3, &mut sent);
    let expected = vec![
        Event::Data {
            stream: 3,
            bytes: input.to_vec().into(),
        },
        Event::Ended { stream: 3 },
    ];
    assert_eq!(read(&sent, piece), (expected, None));

    let whole = read(bytes, usize::MAX);
    assert_eq!(read(bytes, piece), whole);
    let (_, error) = whole;
    error.is_none().then_some(())
}

/// Decodes `bytes` in pieces up to the first error, and rejoins the data that this split.
fn read(bytes: &[u8], piece: usize) -> (Vec<Event>, Option<Malformed>) {
    let mut decoder = Decoder::default();
    let mut buffer = BytesMut::new();
    let mut events = Vec::new();
    for piece in bytes.chunks(piece) {
        buffer.extend_from_slice(piece);
        while let Some(event) = decoder.decode(&mut buffer).transpose() {
            match (events.last_mut(), event) {
                (_, Err(error)) => return (events, Some(error)),
                (
                    Some(Event::Data { stream, bytes }),
                    Ok(Event::Data {
                        stream: same,
                        bytes: more,
                    }),
                ) if *stream == same => {
                    *bytes = [&bytes[..], &more].concat().into();
                }
                (_, Ok(event)) => events.push(event),
            }
        }
    }
    (events, None)
}
