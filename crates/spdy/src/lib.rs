//! As much of SPDY/3.1 as a client of a kubelet needs. It does no I/O.
//!
//! Kubernetes does not use flow control, and puts nothing into the headers of a reply, so those are
//! never inflated.

#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Compress, Compression, FlushCompress};

const HEADER_BYTES: usize = 8;
/// The first two bytes of a control frame: its mark, and the version.
const CONTROL: u16 = 0x8003;
const FIN: u8 = 1;
const STREAM_MASK: u32 = 0x7fff_ffff;
const MAX_CONTROL_BYTES: usize = 64 << 10;
/// Far below the format's limit of 16 MiB, so that the other side buffers little.
const MAX_SENT_BYTES: usize = 64 << 10;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const GOAWAY: u16 = 7;

#[derive(Debug, PartialEq)]
pub enum Event {
    Accepted {
        stream: u32,
    },
    /// A frame's data comes in pieces, as it arrives.
    Data {
        stream: u32,
        bytes: Bytes,
    },
    /// By a FIN or a reset.
    Ended {
        stream: u32,
    },
    GoingAway,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame is not of SPDY version 3")]
    Version,
    #[error("a control frame has {0} bytes")]
    ControlSize(usize),
}

/// Holds no more than one control frame.
#[derive(Default)]
pub struct Decoder {
    current: Option<DataFrame>,
}

struct DataFrame {
    stream: u32,
    left: usize,
    is_last: bool,
}

impl Decoder {
    /// Takes the next event off `input`. `None` asks for more input.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Event>, Malformed> {
        loop {
            match self.current.take() {
                Some(DataFrame {
                    stream,
                    left: 0,
                    is_last: true,
                }) => return Ok(Some(Event::Ended { stream })),
                Some(DataFrame { left: 0, .. }) | None => {}
                Some(frame) => {
                    let stream = frame.stream;
                    let bytes = input.split_to(frame.left.min(input.len())).freeze();
                    self.current = Some(DataFrame {
                        left: frame.left - bytes.len(),
                        ..frame
                    });
                    return Ok((!bytes.is_empty()).then_some(Event::Data { stream, bytes }));
                }
            }
            let Some(mut header) = input.get(..HEADER_BYTES) else {
                return Ok(None);
            };
            let first = header.get_u32();
            let flags = header.get_u8();
            let length = header.get_uint(3) as usize;
            if first <= STREAM_MASK {
                input.advance(HEADER_BYTES);
                self.current = Some(DataFrame {
                    stream: first,
                    left: length,
                    is_last: flags & FIN != 0,
                });
                continue;
            }
            if (first >> 16) as u16 != CONTROL {
                return Err(Malformed::Version);
            }
            // Every kind of control frame starts with four bytes of its own.
            if !(4..=MAX_CONTROL_BYTES).contains(&length) {
                return Err(Malformed::ControlSize(length));
            }
            let Some(mut body) = input.get(HEADER_BYTES..HEADER_BYTES + length) else {
                return Ok(None);
            };
            let stream = body.get_u32() & STREAM_MASK;
            input.advance(HEADER_BYTES + length);
            match first as u16 {
                SYN_REPLY => {
                    self.current = Some(DataFrame {
                        stream,
                        left: 0,
                        is_last: flags & FIN != 0,
                    });
                    return Ok(Some(Event::Accepted { stream }));
                }
                RST_STREAM => return Ok(Some(Event::Ended { stream })),
                GOAWAY => return Ok(Some(Event::GoingAway)),
                _ => {}
            }
        }
    }
}

/// Opens all the streams of a connection, each with its `streamtype`. Their numbers must be odd,
/// and rise.
pub fn open<'a>(
    streams: impl IntoIterator<Item = (u32, &'a str)>,
) -> Result<Vec<u8>, flate2::CompressError> {
    // All headers are one zlib stream. Its reader takes one that does not ask for SPDY's
    // dictionary.
    let mut zlib = Compress::new(Compression::none(), true);
    let mut out = Vec::new();
    for (stream, stream_type) in streams {
        let mut headers = 1_u32.to_be_bytes().to_vec();
        for text in ["streamtype", stream_type] {
            headers.put_u32(text.len() as u32);
            headers.put(text.as_bytes());
        }
        let mut body = Vec::with_capacity(headers.len() + 64);
        body.put_u32(stream);
        // It has no parent, priority or credential.
        body.put_bytes(0, 6);
        zlib.compress_vec(&headers, &mut body, FlushCompress::Sync)?;
        frame(control(SYN_STREAM), 0, &body, &mut out);
    }
    Ok(out)
}

pub fn data(stream: u32, bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.chunks(MAX_SENT_BYTES) {
        frame(stream, 0, chunk, out);
    }
}

/// Says that no more data follows on a stream.
pub fn finish(stream: u32, out: &mut Vec<u8>) {
    frame(stream, FIN, &[], out);
}

pub fn ping(out: &mut Vec<u8>) {
    frame(control(PING), 0, &1_u32.to_be_bytes(), out);
}

fn control(kind: u16) -> u32 {
    u32::from(CONTROL) << 16 | u32::from(kind)
}

fn frame(first: u32, flags: u8, body: &[u8], out: &mut Vec<u8>) {
    out.put_u32(first);
    out.put_u8(flags);
    out.put_uint(body.len() as u64, 3);
    out.put(body);
}
