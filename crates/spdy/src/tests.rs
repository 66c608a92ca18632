//! Tests of the frame encoder and decoder.

use flate2::{Decompress, FlushDecompress};
use proptest::prelude::*;

use super::*;

/// Decodes `input` in pieces of the given size, and rejoins the data that this split.
fn events(input: &[u8], piece: usize) -> Result<Vec<Event>, Malformed> {
    let mut decoder = Decoder::default();
    let mut buffer = BytesMut::new();
    let mut events = Vec::new();
    for piece in input.chunks(piece) {
        buffer.extend_from_slice(piece);
        while let Some(event) = decoder.decode(&mut buffer)? {
            match (events.last_mut(), event) {
                (
                    Some(Event::Data { stream, bytes }),
                    Event::Data {
                        stream: next,
                        bytes: more,
                    },
                ) if *stream == next => {
                    *bytes = [&bytes[..], &more].concat().into();
                }
                (_, event) => events.push(event),
            }
        }
        assert!(buffer.len() < HEADER_BYTES + MAX_CONTROL_BYTES);
    }
    Ok(events)
}

#[test]
fn frames_become_events_however_they_are_split() {
    let input = [
        &b"\x80\x03\x00\x02\x00\x00\x00\x06\x00\x00\x00\x01zz"[..],
        b"\x80\x03\x00\x06\x00\x00\x00\x04\x00\x00\x00\x01",
        b"\x00\x00\x00\x01\x01\x00\x00\x02hi",
        b"\x80\x03\x00\x03\x00\x00\x00\x08\x00\x00\x00\x03\x00\x00\x00\x05",
        b"\x80\x03\x00\x07\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x00",
    ];
    let expected = [
        Event::Accepted { stream: 1 },
        Event::Data {
            stream: 1,
            bytes: "hi".into(),
        },
        Event::Ended { stream: 1 },
        Event::Ended { stream: 3 },
        Event::GoingAway,
    ];
    for piece in 1..70 {
        assert_eq!(events(&input.concat(), piece).unwrap(), expected);
    }
}

#[test]
fn a_malformed_control_frame_is_refused_by_its_header() {
    for (header, why) in [
        (b"\x80\x02\x00\x02\x00\x00\x00\x04", Malformed::Version),
        (
            b"\x80\x03\x00\x02\x00\x00\x00\x03",
            Malformed::ControlSize(3),
        ),
        (
            b"\x80\x03\x00\x02\x00\x01\x00\x01",
            Malformed::ControlSize(65537),
        ),
    ] {
        assert_eq!(events(header, 8), Err(why));
    }
}

#[test]
fn the_headers_of_each_stream_inflate_without_the_next() {
    let frames = open([(1, "error"), (3, "stdin")]).unwrap();
    let mut zlib = Decompress::new(true);
    let mut rest = &frames[..];
    for (stream, stream_type) in [(1, b"error"), (3, b"stdin")] {
        assert_eq!(rest.get_u32(), 0x8003_0001);
        let length = rest.get_u32() as usize;
        let mut headers = Vec::with_capacity(100);
        let mut body = rest.copy_to_bytes(length);
        assert_eq!((body.get_u32(), body.get_uint(6)), (stream, 0));
        zlib.decompress_vec(&body, &mut headers, FlushDecompress::Sync)
            .unwrap();
        assert_eq!(
            headers,
            [
                &b"\0\0\0\x01\0\0\0\x0astreamtype\0\0\0\x05"[..],
                stream_type
            ]
            .concat()
        );
    }
    assert!(rest.is_empty());
}

#[test]
fn data_larger_than_a_frame_arrives_whole() {
    let bytes = Bytes::from_iter((0..=250).cycle().take(17 << 20));
    let mut out = Vec::new();
    data(5, &bytes, &mut out);
    finish(5, &mut out);
    let mut decoder = Decoder::default();
    let mut input = BytesMut::from(&out[..]);
    let mut read = Vec::new();
    while let Some(Event::Data { stream: 5, bytes }) = decoder.decode(&mut input).unwrap() {
        read.extend_from_slice(&bytes);
    }
    assert!(read == bytes && input.is_empty());
}

proptest! {
    #[test]
    fn any_input_reads_the_same_in_pieces_as_whole(
        frames in prop::collection::vec((0x7fff_fffe..0x8003_000a_u32, 0..10_u16, any::<u8>(), any::<Vec<u8>>()), 0..8),
        noise: Vec<u8>,
        piece in 1..20_usize,
    ) {
        let mut input = Vec::new();
        for (first, kind, flags, body) in frames {
            frame([first, control(kind), u32::from(kind)][first as usize % 3], flags, &body, &mut input);
        }
        input.extend(noise);
        prop_assert_eq!(events(&input, piece), events(&input, usize::MAX));
    }
}
