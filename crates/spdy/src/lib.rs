//! The subset of SPDY/3.1 that `exec` and `attach` need: as the client of a kubelet, and as the
//! server for a simulated pod.
//!
//! This crate only encodes and decodes frames; `skeg-server` does the I/O. Kubernetes does not use
//! SPDY's flow control, and puts nothing into the headers of a reply. Headers are never
//! decompressed.

#![warn(missing_docs)]

#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Compress, Compression, FlushCompress};

const HEADER_BYTES: usize = 8;
/// The first two bytes of a control frame: the control bit and version 3.
const CONTROL: u16 = 0x8003;
/// The flag that marks the last frame of a stream.
const FIN: u8 = 1;
const STREAM_MASK: u32 = 0x7fff_ffff;
const MAX_CONTROL_BYTES: usize = 64 << 10;
/// The most data sent in one frame. It is far below the format's limit of 16 MiB, so that the
/// receiver buffers little.
const MAX_SENT_BYTES: usize = 64 << 10;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const GOAWAY: u16 = 7;

/// Something that the peer has sent.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// The peer asks to open a stream (`SYN_STREAM`).
    Opened {
        /// The stream's ID.
        stream: u32,
    },
    /// The peer accepted a stream (`SYN_REPLY`).
    Accepted {
        /// The stream's ID.
        stream: u32,
    },
    /// Data arrived on a stream. A frame's data is delivered in pieces, without waiting for all of
    /// it.
    Data {
        /// The stream's ID.
        stream: u32,
        /// The next piece of data, which is never empty.
        bytes: Bytes,
    },
    /// The peer ended a stream, by the `FIN` flag or by `RST_STREAM`.
    Ended {
        /// The stream's ID.
        stream: u32,
    },
    /// The peer is closing the connection (`GOAWAY`).
    GoingAway,
}

/// The reason why input is not valid SPDY.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    /// A control frame has a version other than 3.
    #[error("a frame is not of SPDY version 3")]
    Version,
    /// A control frame's body has this length, which is too short or too long.
    #[error("a control frame has {0} bytes")]
    ControlSize(usize),
}

/// An incremental decoder of frames. It never needs more than one control frame to be buffered.
#[derive(Default)]
pub struct Decoder {
    current: Option<DataFrame>,
}

/// The data frame that is being read.
struct DataFrame {
    stream: u32,
    /// The number of its bytes that have yet to arrive.
    remaining: usize,
    is_last: bool,
}

impl Decoder {
    /// Consumes and returns the next event from `input`. Returns `None` if more input is needed.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Event>, Malformed> {
        loop {
            match self.current.take() {
                Some(DataFrame {
                    stream,
                    remaining: 0,
                    is_last: true,
                }) => return Ok(Some(Event::Ended { stream })),
                Some(DataFrame { remaining: 0, .. }) | None => {}
                Some(frame) => {
                    let stream = frame.stream;
                    let bytes = input.split_to(frame.remaining.min(input.len())).freeze();
                    self.current = Some(DataFrame {
                        remaining: frame.remaining - bytes.len(),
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
            // The top bit is clear in a data frame, whose first word is its stream ID.
            if first <= STREAM_MASK {
                input.advance(HEADER_BYTES);
                self.current = Some(DataFrame {
                    stream: first,
                    remaining: length,
                    is_last: flags & FIN != 0,
                });
                continue;
            }
            let version = (first >> 16) as u16;
            let frame_type = first as u16;
            if version != CONTROL {
                return Err(Malformed::Version);
            }
            // The body of every kind of control frame has at least four bytes.
            if !(4..=MAX_CONTROL_BYTES).contains(&length) {
                return Err(Malformed::ControlSize(length));
            }
            let Some(mut body) = input.get(HEADER_BYTES..HEADER_BYTES + length) else {
                return Ok(None);
            };
            let stream = body.get_u32() & STREAM_MASK;
            input.advance(HEADER_BYTES + length);
            match frame_type {
                SYN_STREAM => return Ok(Some(Event::Opened { stream })),
                SYN_REPLY => {
                    self.current = Some(DataFrame {
                        stream,
                        remaining: 0,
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

/// Encodes the `SYN_STREAM` frames that open all streams of a connection, each given by its ID and
/// its `streamtype` header. The IDs must be odd and increasing.
pub fn open<'a>(
    streams: impl IntoIterator<Item = (u32, &'a str)>,
) -> Result<Vec<u8>, flate2::CompressError> {
    // The headers of all frames form one zlib stream. The peer accepts one that does not use SPDY's
    // preset dictionary.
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
        // The stream has no associated stream, priority or credential slot.
        body.put_bytes(0, 6);
        zlib.compress_vec(&headers, &mut body, FlushCompress::Sync)?;
        frame(control(SYN_STREAM), 0, &body, &mut out);
    }
    Ok(out)
}

/// Accepts the streams of one connection.
pub struct Acceptor(Compress);

impl Default for Acceptor {
    fn default() -> Self {
        Self(Compress::new(Compression::none(), true))
    }
}

impl Acceptor {
    /// Encodes the `SYN_REPLY` frame for a stream.
    pub fn accept(&mut self, stream: u32) -> Result<Vec<u8>, flate2::CompressError> {
        let mut body = Vec::with_capacity(64);
        body.put_u32(stream);
        let no_headers = 0_u32.to_be_bytes();
        self.0
            .compress_vec(&no_headers, &mut body, FlushCompress::Sync)?;
        let mut out = Vec::new();
        frame(control(SYN_REPLY), 0, &body, &mut out);
        Ok(out)
    }
}

/// Appends the data frames that carry `bytes` on a stream.
pub fn data(stream: u32, bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.chunks(MAX_SENT_BYTES) {
        frame(stream, 0, chunk, out);
    }
}

/// Appends the frame that half-closes a stream, after which no more data may be sent on it.
pub fn finish(stream: u32, out: &mut Vec<u8>) {
    frame(stream, FIN, &[], out);
}

/// Appends a `PING` frame.
pub fn ping(out: &mut Vec<u8>) {
    frame(control(PING), 0, &1_u32.to_be_bytes(), out);
}

/// Returns the first word of a control frame of this kind.
fn control(kind: u16) -> u32 {
    u32::from(CONTROL) << 16 | u32::from(kind)
}

/// Appends a frame. `first` is its first word: a stream ID, or the result of [`control`].
fn frame(first: u32, flags: u8, body: &[u8], out: &mut Vec<u8>) {
    out.put_u32(first);
    out.put_u8(flags);
    out.put_uint(body.len() as u64, 3);
    out.put(body);
}
